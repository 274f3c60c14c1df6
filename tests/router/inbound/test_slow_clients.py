"""Clients that hold on to a door, by their number or their slowness, are refused or closed and harm no other."""

import asyncio
import contextlib
import socket
from types import SimpleNamespace

import aiohttp
import grpc
import pytest
from yarl import URL

from agentreach import ReachError
from agentreach.testing import Stack
from agentreach.transport import dial
from agentreach.transport.framing import ATTACH, SECRET_KEY, SEND, streams
from agentreach.v1.frame_pb2 import Frame
from agentreach.v1.reach_pb2 import CatalogRequest, SendRequest
from agentreach.v1.reach_pb2_grpc import ReachStub
from reach_gateway.inbound import MAX_BODY_BYTES, _counted
from tests.agents import Agents
from tests.waiting import eventually, fails

# Of 32, a tenant that is alone gets 24, and a caller who is alone in it 18.
CONNECTIONS, SHARE = 32, 18
LARGE = 15 << 20


@pytest.fixture(scope="module")
async def impatient():
    settings = {"slow_client_seconds": 0.25, "max_connections": CONNECTIONS}
    async with Stack(ledgers=0, governors=0, gateways=1, settings=settings) as stack:
        yield stack
        for name in ("router-1", "gateway"):
            assert '"exception"' not in stack.processes[name].log.read_text()


@pytest.fixture(scope="module")
async def small():
    settings = {"max_in_flight_mib": 16, "max_connections": CONNECTIONS, "slow_client_seconds": 7}
    async with Stack(ledgers=0, governors=0, gateways=1, settings=settings) as stack:
        yield stack


@pytest.fixture
async def exits():
    async with contextlib.AsyncExitStack() as stack:
        yield stack


async def connect(exits, url):
    """A client with so small a buffer that what it leaves unread stays with the server."""
    client, loop = exits.enter_context(socket.socket()), asyncio.get_running_loop()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32 * 1024)
    client.setblocking(False)
    await loop.sock_connect(client, (URL(url).host, URL(url).port))
    return client


def post(path, token, length):
    fields = f"Host: 127.0.0.1\r\nAuthorization: Bearer {token}\r\nContent-Length: {length}\r\n"
    accepts = "Content-Type: application/json\r\nAccept: application/json\r\n"
    return f"POST {path} HTTP/1.1\r\n{fields}{accepts}\r\n".encode()


async def until_closed(client, trickle=b""):
    loop, heard = asyncio.get_running_loop(), bytearray()
    async with asyncio.timeout(30):
        with contextlib.suppress(ConnectionError):
            while True:
                with contextlib.suppress(TimeoutError):
                    if not (piece := await asyncio.wait_for(loop.sock_recv(client, 1 << 20), 0.05)):
                        break
                    heard += piece
                    if heard.endswith(b"}}"):
                        break
                client.send(trickle)
    return heard


async def large(payload, ctx):
    return bytes(LARGE)


async def test_connections_that_are_silent_idle_or_trickle_are_closed(impatient, exits):
    async def closed(url, start, trickle):
        (client := await connect(exits, url)).send(start)
        await until_closed(client, trickle)
        return await until_closed(client)

    whole, begun = b"GET /healthz HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n", b"GET /healthz HTTP/1.1\r\nX: "
    clients = [(b"", b""), (begun, b"x"), (whole, b""), (whole + begun, b"x")]
    doors = (impatient.http[0], impatient.gateways[0])
    tries = [closed(url, *client) for url in doors for client in clients]
    tries.append(closed(impatient.gateways[0], post("/mcp", impatient.token, 100_000), b" "))
    assert not any(await asyncio.gather(*tries))


async def test_handshakes_that_stall_are_closed(impatient, exits):
    async def closed(url):
        await until_closed(client := await connect(exits, url))
        return await until_closed(client)

    settings = {"slow_client_seconds": 0.25}
    secure = await exits.enter_async_context(Stack(ledgers=0, governors=0, gateways=1, tls=True, settings=settings))
    doors = (secure.http[0], secure.gateways[0], f"https://{secure.routers[0]}", f"http://{impatient.routers[0]}")
    assert not any(await asyncio.gather(*map(closed, doors)))


async def test_a_body_that_trickles_is_refused(impatient, exits):
    (client := await connect(exits, impatient.http[0])).send(post("/v1/send", impatient.token, 100_000))
    answer = await until_closed(client, b" ")
    assert answer.startswith(b"HTTP/1.1 400")
    assert b"16 KiB in 0.25 s; --slow-client-seconds" in answer


async def test_a_client_that_waits_for_its_answer_is_not_slow(impatient, exits, name):
    async def slow(payload, ctx):
        await asyncio.sleep(2.5)
        return {"a": {}}

    await Agents(impatient, name, exits).sdk(slow)
    reach = await exits.enter_async_context(impatient.client())
    (client := await connect(exits, impatient.http[0])).send(post(f"/v1/call/{name}", impatient.token, 0))
    reply, answer = await asyncio.gather(reach.call(name), until_closed(client))
    assert (reply.payload, answer[:12]) == ({"a": {}}, b"HTTP/1.1 200")


async def was_cut_off(client):
    """Writing to a connection that the server has dropped fails, without a byte of the reply being read."""
    try:
        client.send(b"\r\n")
    except ConnectionError:
        return True
    return False


async def test_an_http_reader_that_stalls_is_cut_off(impatient, exits, name):
    await Agents(impatient, name, exits).sdk(large)
    (client := await connect(exits, impatient.http[0])).send(post(f"/v1/call/{name}", impatient.token, 0))
    await eventually(lambda: was_cut_off(client))


async def test_unread_replies_beyond_a_callers_share_of_memory_are_cut_off_at_once(small, exits, name):
    await Agents(small, name, exits).sdk(large)
    token = await small.create_token(name, call=["*"])
    clients = [await connect(exits, small.http[0]) for _ in range(2)]
    for client in clients:
        client.send(post(f"/v1/call/{name}", token, 0))

    async def one_was_cut_off():
        return any([await was_cut_off(client) for client in clients])

    await eventually(one_was_cut_off)


async def test_a_body_beyond_the_share_is_refused_before_it_is_read(small, exits, name):
    token, loop = await small.create_token(name, call=["*"]), asyncio.get_running_loop()
    first, second = await connect(exits, small.http[0]), await connect(exits, small.http[0])
    await loop.sock_sendall(first, post("/v1/send", token, LARGE) + bytes(LARGE - 1))
    second.send(post("/v1/send", token, 16 << 20))
    answer = await until_closed(second)
    assert answer.startswith(b"HTTP/1.1 503")
    assert b"32 MiB" in answer
    assert b"--max-in-flight-mib" in answer


async def test_a_grpc_payload_that_is_never_finished_is_refused(impatient, name):
    frames = [Frame(id=1, open={"header": {"target_capability": name}}, sliced_size=1 << 20), Frame(id=1, slice=b"x")]
    async with dial.channel(impatient.routers[0]) as channel:
        stream = ReachStub(channel).Send(metadata=dial.bearer(impatient.token))
        await stream.write(SendRequest(frames=frames))
        [refusal] = (await asyncio.wait_for(stream.read(), 30)).frames
        stream.cancel()
    assert (refusal.id, refusal.end.error.code) == (1, "INVALID")
    assert "--slow-client-seconds" in refusal.end.error.message


async def test_a_grpc_caller_that_never_reads_loses_its_stream(impatient, exits, name):
    async def large_or_endless(payload, ctx):
        return bytes(LARGE) if payload else await asyncio.Event().wait()

    agent = await Agents(impatient, name, exits).sdk(large_or_endless)
    frames = [Frame(id=n, open={"header": {"target_capability": name}, "payload": b"%d" % n}) for n in range(4)]
    async with grpc.aio.insecure_channel(impatient.routers[0], [("grpc.http2.bdp_probe", 0)]) as channel:
        stream = ReachStub(channel).Send(metadata=dial.bearer(impatient.token))
        await stream.write(SendRequest(frames=frames))
        await eventually(lambda: agent.cancelled)
        stream.cancel()


@pytest.mark.parametrize("method", [SEND, ATTACH])
async def test_a_caller_with_too_many_streams_is_refused_and_others_are_not(small, exits, name, method):
    hog = await small.create_token(name, tenant=name, call=["*"], offer=["*"])
    others = [await small.create_token("other", tenant=tenant, call=["*"]) for tenant in (name, "default")]

    async def open_stream(token, method=method):
        metadata = (*dial.bearer(token), (SECRET_KEY, name * 16))
        stream = await streams.connect(small.routers[0], method, metadata, "the router", 30)
        exits.push_async_callback(stream.close)
        return stream

    async def has_room():
        with contextlib.suppress(ReachError):
            return await open_stream(hog)

    # The streams of an earlier test may still be closing.
    held = [await eventually(has_room) for _ in range(SHARE)]
    await fails("OVERLOADED", open_stream(hog), "--max-connections")
    async with aiohttp.request("POST", f"{small.http[0]}/v1/send", headers=dict(dial.bearer(hog))) as response:
        assert (response.status, response.headers["Retry-After"]) == (503, "1")
    for stream in [await open_stream(token, SEND) for token in others] + held[:1]:
        await stream.close()
    await eventually(has_room)


async def test_idle_connections_beyond_the_limit_are_closed_early(small, exits):
    idle = [await connect(exits, small.http[0]) for _ in range(CONNECTIONS + 1)]
    for client in idle:
        client.send(b"GET /healthz HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")
    assert (await until_closed(idle[0])).startswith(b"HTTP/1.1 200")


async def test_the_gateway_bounds_a_tokens_open_requests(small, exits, name):
    token = await small.create_token(name, call=["*"])
    clients = [await connect(exits, small.gateways[0]) for _ in range(CONNECTIONS // 2 + 1)]
    for client in clients:
        client.send(post("/mcp", token, 100))
    answers = [asyncio.create_task(until_closed(client)) for client in clients]
    answer = await next(asyncio.as_completed(answers))
    for each in answers:
        each.cancel()
    await asyncio.wait(answers)
    assert answer.startswith(b"HTTP/1.1 503")
    assert b"16 requests open; --max-connections" in answer


async def test_the_gateway_bounds_a_tokens_bodies():
    async def receive():
        return {"type": "http.request", "body": bytes(5 << 20)}

    caller = SimpleNamespace(body_bytes=0)
    with contextlib.ExitStack() as held:
        for _ in range(21):
            held.enter_context(_counted(receive, caller, MAX_BODY_BYTES))
        with pytest.raises(ReachError, match=r"OVERLOADED.*512 MiB"):
            held.enter_context(_counted(receive, caller, MAX_BODY_BYTES))
        of_unknown_length = held.enter_context(_counted(receive, caller, 0))
        assert [(await of_unknown_length())["type"] for _ in range(2)] == ["http.request", "http.disconnect"]
    assert caller.body_bytes == 0


async def test_gathered_chunks_count_against_the_callers_share_of_memory(small, exits, name):
    """Of 32 MiB a lone caller gets 18, so the second of two replies of 12 MiB does not fit."""
    release = asyncio.Event()

    async def write(payload):
        for _ in range(48):
            yield "x" * (256 << 10)
        await release.wait()

    await Agents(small, name, exits).serve(write)
    headers = dict(dial.bearer(await small.create_token(name, call=["*"])))

    async def call():
        async with aiohttp.request("POST", f"{small.http[0]}/v1/call/{name}", headers=headers) as response:
            return await response.json()

    calls = [asyncio.create_task(call()) for _ in range(2)]
    refused, kept = await asyncio.wait(calls, timeout=20, return_when=asyncio.FIRST_COMPLETED)
    release.set()
    await asyncio.wait(calls)
    (error,) = [each.result()["error"] for each in refused]
    assert (error["code"], error["retryable"]) == ("OVERLOADED", False)
    assert [len(reply) for reply in (kept.pop().result(), await call())] == [48, 48]


async def test_grpc_connections_beyond_the_limit_are_refused_until_some_close(small):
    async def is_served(exits):
        channel = await exits.enter_async_context(dial.channel(small.routers[0]))
        with contextlib.suppress(grpc.RpcError):
            return await ReachStub(channel).Catalog(CatalogRequest(), metadata=dial.bearer(small.token)) is not None
        return False

    async with contextlib.AsyncExitStack() as held:
        assert 0 < sum([await is_served(held) for _ in range(CONNECTIONS + 4)]) <= CONNECTIONS
    async with contextlib.AsyncExitStack() as held:
        await eventually(lambda: is_served(held))
