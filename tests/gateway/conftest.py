"""These tests have a stack of their own, with two gateways."""

import pytest

from agentreach.testing import Stack
from tests.gateway.chat import FrontEnd, openai_client


@pytest.fixture(scope="package")
async def stack():
    async with Stack(routers=2, gateways=2) as running:
        yield running
        for name in ("gateway-1", "gateway-2", "router-1", "router-2"):
            log = running.processes[name].log.read_text()
            assert '"exception"' not in log, log[log.index('"exception"') - 300 :][:3000]
            assert running.token not in log


@pytest.fixture
async def client(stack):
    async with openai_client(stack.gateways[0], stack.token) as made:
        yield made


@pytest.fixture(params=["whole", "streamed"])
def chat(request, client, name):
    return FrontEnd(client, name, stream=request.param == "streamed")
