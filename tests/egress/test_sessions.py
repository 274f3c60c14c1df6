"""Agents come and go with their addresses, and so must the sessions that a router keeps for them."""

import asyncio
import contextlib

from agentreach.v1.store_pb2 import InstanceRecord
from reach_common.identity.secrets import Secrets
from reach_common.net.guard import Egress
from reach_router.adapters import Adapters
from tests.waiting import eventually


async def test_a_sources_sessions_close_with_its_last_adapter(tmp_path):
    record = InstanceRecord(instance={"agent": {"endpoint": "http://127.0.0.2:9000", "protocol": "http+json"}})
    async with contextlib.AsyncExitStack() as exits:
        adapters = Adapters(Secrets(tmp_path))
        exits.push_async_callback(adapters.close)
        first, second = (adapters.create("default", record, egress=Egress(source="127.0.0.2")) for _ in range(2))
        reads, writes = first.context.session(True), first.context.session(False)
        del first
        await asyncio.sleep(0.05)
        assert second.context.session(True) is reads and not reads.closed
        del second
        await eventually(lambda: reads.closed and writes.closed)
