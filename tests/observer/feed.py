"""Writes made-up events to an observer, as a router would, and looks into its folder."""

import asyncio
import secrets
import subprocess
import sys
import time

import msgspec

from agentreach.transport.replicas import Replicas
from agentreach.v1.observer_pb2 import RecordRequest
from agentreach.v1.observer_pb2_grpc import ObserverStub
from agentreach.v1.store_pb2 import ServiceRecord
from reach_common.store import keys
from reach_common.store.etcd import Etcd
from reach_common.wire.events import Event


def event(capability, ago=0, seconds=0.1, **fields):
    names = ("default", "shop", capability, "stock", "v1", "agent", "reach", "stock-1")
    times = (time.time() - ago - seconds, seconds, 0, 0.25, 0.5, seconds, 0, seconds / 2)
    return msgspec.structs.replace(Event(*names, "OK", *times, 1, secrets.token_hex(16)), **fields)


async def send(stack, events, secret=None, **fields):
    address, etcd = stack.processes["observer"].address, Etcd([stack.etcd])
    observer = Replicas([address], "observer")
    rows = msgspec.json.Encoder().encode_lines(events)
    request = RecordRequest(
        **{"router": "made-up", "batch_id": secrets.token_hex(8), "format": 1, "rows": rows} | fields
    )
    try:
        secret = secret or ServiceRecord.FromString((await etcd.get(keys.OBSERVERS + address))[0].value).secret
        await observer.call(ObserverStub, "Record", request, secret, 60)
    finally:
        await etcd.close()
        await observer.close()


async def run_sql(folder, *statements):
    """On a folder that no observer has open. The engine stays out of the tests' own process."""
    program = "import chdb, sys\nwith chdb.connect(sys.argv[1]) as c: [print(c.query(s, 'JSON')) for s in sys.argv[2:]]"
    command = [sys.executable, "-c", program, folder, *statements]
    return await asyncio.to_thread(subprocess.check_output, command, text=True, errors="replace")
