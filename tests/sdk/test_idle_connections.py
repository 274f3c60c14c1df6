"""A gRPC port keeps no connection for ever that has no call, and closing one fails no call of the SDK's."""

import asyncio

import grpc
import pytest

from agentreach.transport import dial
from agentreach.transport.timers import timeout

READY = grpc.ChannelConnectivity.READY


@pytest.fixture
async def address(monkeypatch):
    monkeypatch.setattr(dial, "IDLE_SECONDS", 4)

    async def echo(request, context):
        await asyncio.sleep(float(request))
        return request

    server, address = dial.listen("127.0.0.1:0")
    dial.serve(server, "/test.Echo/After", grpc.unary_unary_rpc_method_handler(echo))
    await server.start()
    yield address
    await server.stop(0)


async def test_the_sdk_leaves_an_idle_connection_before_the_server_closes_it(address):
    left = []

    async def idle(who, channel):
        async with channel:
            assert await channel.unary_unary("/test.Echo/After")(b"0") == b"0"
            await channel.wait_for_state_change(READY)
            left.append(who)
            assert await channel.unary_unary("/test.Echo/After")(b"0") == b"0"

    async def busy(channel):
        async with channel:
            assert await channel.unary_unary("/test.Echo/After")(b"5") == b"5"

    stock = grpc.aio.insecure_channel(address)
    async with timeout(20):
        await asyncio.gather(idle("stock", stock), idle("sdk", dial.channel(address)), busy(dial.channel(address)))
    assert left == ["sdk", "stock"]
