"""What the WebSocket adapter does beyond the contract of all adapters."""

import asyncio
import ssl

import pytest
import trustme
from aiohttp import web

from agentreach.wire import payloads
from tests.router.adapters.as_systems import as_system, token_server, write_secrets
from tests.router.adapters.contract.drivers.websocket import WebSocketJson
from tests.waiting import eventually, fails, gathered


@pytest.fixture
async def scripted(stack, name):
    """`await scripted(script, **options)` gives a write that `script(socket, message)` serves."""
    servers = []

    async def start(script, handshake=None, **options):
        class Scripted(WebSocketJson):
            def options(self, behaviour):
                return {"path": f"/{behaviour}"} | options

            async def accept(self, request):
                if handshake:
                    return handshake(request)
                socket = web.WebSocketResponse()
                await socket.prepare(request)
                await script(socket, await socket.receive())
                return socket

        servers.append(await Scripted(stack, name).__aenter__())
        return servers[-1].id("crash")

    yield start
    for server in servers:
        await server.__aexit__()


async def test_bytes_travel_as_binary_frames(scripted, reach):
    capability = await scripted(lambda socket, message: socket.send_bytes(message.data[::-1]))
    assert (await reach.call(capability, b"\x00\xff")).payload == b"\xff\x00"


async def test_a_reply_of_exactly_the_limit_passes(scripted, reach):
    capability = await scripted(lambda socket, _: socket.send_bytes(bytes(payloads.MAX_PAYLOAD)))
    assert len((await reach.call(capability, {})).payload) == payloads.MAX_PAYLOAD


async def test_an_id_field_passes_over_greetings_and_others_replies(scripted, reach):
    async def script(socket, message):
        await socket.send_str("welcome")
        await socket.send_json({"id": "another", "n": 0})
        await socket.send_str(message.data)

    capability = await scripted(script, id_field="id")
    assert (await reach.call(capability, {"n": 9007199254740993})).payload["n"] == 9007199254740993
    await fails("INVALID", reach.call(capability, {"id": 7}), "without the field id")


async def test_a_stream_is_complete_only_with_its_last_message(scripted, reach):
    async def script(socket, message):
        for done in message.json():
            await socket.send_json({"done": done})

    capability = await scripted(script, last="done")
    assert await gathered(reach.stream(capability, [False, True, False])) == [{"done": False}, {"done": True}]
    await fails("OUTCOME_UNKNOWN", gathered(reach.stream(capability, [False])), "before its reply was complete")


async def test_a_stream_that_breaks_does_not_look_complete(stack, name, reach):
    async def read():
        async for _ in reach.stream(server.id("count"), {}):
            await server.cut()

    async with WebSocketJson(stack, name) as server:
        await fails("AGENT_ERROR", read(), "lost its connection")


async def test_each_close_code_says_whether_a_write_may_be_sent_again(scripted, reach):
    capability = await scripted(lambda socket, message: socket.close(code=message.json()))
    for close, code, retryable in (
        (4404, "REJECTED", False),
        (4429, "RATE_LIMITED", True),
        (1009, "TOO_LARGE", False),
        (1013, "AGENT_ERROR", False),
        (1000, "OUTCOME_UNKNOWN", False),
        (1001, "OUTCOME_UNKNOWN", False),
    ):
        assert (await fails(code, reach.call(capability, close))).retryable == retryable, close


async def test_a_redirect_is_not_followed_and_the_write_did_not_run(scripted, reach):
    paths = set()

    def handshake(request):
        paths.add(request.path)
        return web.Response(status=307, headers={"Location": "/elsewhere"})

    error = await fails("UNAVAILABLE", reach.call(await scripted(None, handshake), {}), "307")
    assert (error.retryable, paths) == (True, {"/crash"})


async def test_a_write_whose_handshake_hangs_did_not_run(stack, name, reach):
    class Hanging(WebSocketJson):
        async def accept(self, request):
            await self.release.wait()
            return web.Response(status=503)

    async with Hanging(stack, name) as server:
        assert (await fails("TIMEOUT", reach.call(server.id("crash"), {}, timeout=0.3))).retryable


async def test_a_late_reply_reaches_no_other_call(stack, name, reach):
    async with WebSocketJson(stack, name) as server:
        await fails("OUTCOME_UNKNOWN", reach.call(server.id("hang"), {"n": 1}, timeout=0.5))
        second = asyncio.ensure_future(reach.call(server.id("hang"), {"n": 2}))
        await eventually(lambda: server.ran("hang") == 2)
        server.release.set()
        assert (await second).payload == {"n": 2}


async def test_a_refused_access_token_is_renewed(stack, name, reach):
    async with token_server() as url:

        class Guarded(as_system(WebSocketJson)):
            async def accept(self, request):
                is_valid = request.headers["Authorization"] == "Bearer token-2"
                return await super().accept(request) if is_valid else web.Response(status=401)

        client = {"token_url": url, "client_id": "reach"} | write_secrets(stack, name, client_secret="s3cret")
        async with Guarded(stack, name, {"oauth2": client}) as server:
            assert (await reach.call(server.id("echo"), {})).attempts == 1


async def test_tls_and_credentials_come_from_policy(stack, name, reach):
    ca, context, keys = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), []
    ca.issue_cert("127.0.0.1").configure_cert(context)

    class Secure(as_system(WebSocketJson)):
        async def listen(self, runner):
            self.endpoint = f"wss://{self.relay.address}"
            await web.TCPSite(runner, "127.0.0.1", self.port, ssl_context=context).start()

        async def accept(self, request):
            keys.append(request.headers["X-Key"])
            return await super().accept(request)

    tls = write_secrets(stack, name, ca=ca.cert_pem.bytes().decode())
    auth = {"tls": tls, "api_key": {"header": "X-Key"} | write_secrets(stack, name, secret="s3cret")}
    async with Secure(stack, name, auth) as server:
        assert (await reach.call(server.id("echo"), {"n": 1})).payload == {"n": 1}
    assert keys == ["s3cret"]
