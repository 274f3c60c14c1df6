"""These tests have three routers. One that stops a process has it started again."""

import asyncio

import pytest

from agentreach.testing import Stack

_QUICK_KEEP_ALIVES = """
from reach_router import __main__
from reach_router.inbound.http import http_replies
http_replies.KEEP_ALIVE_SECONDS = 0.2
__main__.main()
"""


@pytest.fixture(scope="package")
async def three_routers():
    running = Stack(routers=3)
    running.processes["router-3"].command[1:] = ["-c", _QUICK_KEEP_ALIVES]
    async with running:
        yield running
        for name, process in running.processes.items():
            log = process.log.read_text()
            assert name == "etcd" or '"exception"' not in log, log[log.index('"exception"') - 300 :][:3000]


@pytest.fixture
async def stack(three_routers):
    yield three_routers
    await asyncio.gather(*(process.start() for process in three_routers.processes.values() if not process.pid))
