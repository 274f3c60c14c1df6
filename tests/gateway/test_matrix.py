"""Every door reaches every protocol, with the official clients at one end and real servers at the other."""

import pytest

from tests.gateway.clients import a2a_client, mcp_client, reply, send
from tests.router.adapters.contract.driver import all_drivers

SENT = {"code": "007", "one": 1, "tenth": 0.1, "text": "苏州"}


@pytest.mark.parametrize("kind", all_drivers(), ids=lambda kind: f"{kind.protocol}:{kind.__name__}")
async def test_each_of_the_four_doors_reaches_the_protocol(stack, name, reach, http, kind):
    gateway = stack.gateways[0]
    async with kind(stack, name) as driver:
        echo = driver.id("echo")
        answers = {"grpc": (await reach.call(echo, SENT)).payload}
        answers["http"] = await (await http.post(f"/v1/call/{echo}", json=SENT)).json()
        async with a2a_client(gateway, stack.token, name) as client:
            (part,) = reply(await send(client, SENT, metadata={"skill": echo}))
            # A2A carries {"text": …} as a text part.
            answers["a2a"] = {"text": part} if isinstance(part, str) else part
        async with mcp_client(gateway, stack.token) as client:
            answers["mcp"] = (await client.call_tool(echo, SENT)).structured_content
        assert answers == dict.fromkeys(("grpc", "http", "a2a", "mcp"), driver.carried(SENT))
        assert driver.ran("echo") == 4
