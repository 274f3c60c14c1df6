"""What ordinary HTTP servers demand and send arrives unchanged, in both directions."""

import gzip
import json
import tracemalloc

import aiohttp
import brotli
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from agentreach import InputRequired, ReachError
from agentreach.wire.payloads import MAX_PAYLOAD
from reach_common import dial
from reach_common.policy import schema
from tests.relay import Relay
from tests.waiting import fails, gathered

EVENTS = "text/event-stream"
SIGNED = "/a%2Fb/c%3Ad%40e/%7e?sig=x%2Fy%3Az%40%2B%3d&list[]=1+2"
ERRCODE = [{"when": "errcode", "code": "REJECTED", "message": "errmsg"}]


def answering(body, content_type, **headers):
    async def step(request):
        return web.Response(body=body, headers={"Content-Type": content_type, **headers})

    return step


def events(*data):
    return "".join(f"data: {each}\n\n" for each in data).encode()


@pytest.fixture
async def backend(server, system):
    """`await backend(*script, options=…)` is a system that answers each call with the script's next step."""

    async def start(*script, options=None, **fields):
        await system((agent := await server(*script)).url, options, **fields)
        return agent

    return start


async def test_a_stream_has_one_type_and_ends_as_real_ones_do(backend, reach, name):
    words = [" 1.10", " true", ' "plan"', "null", " ", '{"a": 1}', "is"]
    cases = [
        (events(*words), words),
        (events('{"a": 1}', '{"a": 2}', "[DONE]"), [{"a": 1}, {"a": 2}]),
        (events("a") + b"event: ping\ndata: 12:00\n\ndata: b\n", ["a", "b"]),
        (events("a") + b"data: [DONE]", ["a"]),
    ]
    await backend(*(answering(body, EVENTS) for body, _ in cases))
    assert [await gathered(reach.stream(name)) for _ in cases] == [chunks for _, chunks in cases]


@pytest.mark.parametrize(
    ("options", "headers", "chunks"),
    [
        ({"events": "text"}, {}, ["{}", '"a"']),
        ({"events": "json"}, {}, [{}, "a"]),
        ({}, {"Reach-Events": "json"}, [{}, "a"]),
    ],
)
async def test_the_type_of_events_can_be_declared(backend, reach, name, options, headers, chunks):
    await backend(answering(events("{}", '"a"'), EVENTS, **headers), options=options)
    assert await gathered(reach.stream(name)) == chunks


async def test_a_router_behind_a_router_keeps_chunks_and_questions(stack, agents, system, secret, http, name):
    async def talk(payload):
        for chunk in (1.5, "1.10", [None]):
            yield chunk
        raise InputRequired("Go on?")

    await agents.serve(talk, f"{name}-far")
    # The relay stands for another installation's address.
    async with Relay(stack.http[0].removeprefix("http://")) as far:
        auth = {"bearer": {"secret_ref": secret("token", stack.token)}}
        await system(f"http://{far.address}/v1/call/{name}-far", auth=auth)
        text = await (await http.post(f"/v1/call/{name}", json={}, headers={"Accept": EVENTS})).text()
    *chunks, last = [json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: ")]
    assert (chunks, last["prompt"]) == ([1.5, "1.10", [None]], "Go on?")


async def test_text_is_read_in_its_declared_encoding(backend, reach, name):
    cases = [
        ("€œ", "iso-8859-15", "application/json; charset=ISO-8859-15"),
        ("€“", "cp1252", "application/json;charset=latin1"),
        ("苏镕𠀀", "gb18030", 'application/json;charset="GB2312"'),
        ("ไทย", "cp874", "application/json; charset=windows-874"),
        ("①", "cp932", "application/json; charset=Windows-31J"),
        ("苏", "gbk", "application/json; charset=x-gbk"),
        ("苏", "utf-8-sig", "application/json"),
        ("苏", "utf-16", "application/problem+json"),
        ("苏", "utf-8", "application/json; charset=utf8mb4"),
        ("苏", "gbk", "application/x-ndjson; charset=gbk"),
    ]
    script = [answering(f'"{text}"'.encode(codec), label) for text, codec, label in cases]
    script.append(answering("data: 苏\n\n".encode("gbk"), f"{EVENTS}; charset=gbk"))
    await backend(*script)
    assert [await gathered(reach.stream(name)) for _ in script] == [[text] for text, _, _ in cases] + [["苏"]]


async def test_a_rule_reads_a_body_under_any_label_and_passes_none_that_it_cannot_read(backend, reach, name):
    error = '{"errcode": 4001, "errmsg": "无效"}'
    labels = {"text/plain": "utf-8", "application/json;charset=GBK": "gbk", "text/html; charset=gbk": "gbk"}
    script = [answering(error.encode(codec), label) for label, codec in labels.items()]
    await backend(
        *script, answering(error.encode("gbk"), "text/plain"), answering(b"\x89PNG", "image/png"), errors=ERRCODE
    )
    for _ in labels:
        assert (await fails("REJECTED", reach.call(name), "无效")).payload == json.loads(error)
    await fails("AGENT_ERROR", reach.call(name), "cannot read its reply")
    assert (await reach.call(name)).payload == b"\x89PNG"


@pytest.mark.parametrize(
    ("options", "label", "body"),
    [
        ({}, "application/json", rb'{"key": "a\/b\u002Bc\u003d\u0026"}'),
        ({}, "application/json", b'{"key": "a%2Fb%2bc%3D%26"}'),
        ({"format": "xml"}, "text/xml", b"<error><key>a&#x2F;b&#43;c=&amp;</key></error>"),
    ],
)
async def test_an_error_does_not_quote_an_escaped_key(backend, secret, reach, name, options, label, body):
    async def refuse(request):
        return web.Response(status=403, body=body, content_type=label)

    await backend(refuse, options=options, auth={"api_key": {"secret_ref": secret("key", "a/b+c=&")}})
    assert (await fails("REJECTED", reach.call(name, {}), "[secret]")).payload == {"key": "[secret]"}


async def test_a_binary_reply_arrives_whole_with_its_content_type(backend, http, name):
    body, label = b"\xef\xbb\xbf" + bytes(range(256)) * 4096, "application/pdf; name=a.pdf"
    await backend(answering(body, label))
    response = await http.post(f"/v1/call/{name}", json={})
    assert (await response.read(), response.headers["Content-Type"]) == (body, label)


@pytest.mark.parametrize(
    ("coding", "compress"), [("gzip", gzip.compress), ("br", lambda data: brotli.compress(data, quality=3))]
)
async def test_a_compressed_reply_is_read_up_to_the_limit_and_no_further(coding, compress):
    bodies = [compress(b"small"), compress(bytes(6 * MAX_PAYLOAD))]

    async def answer(request):
        return web.Response(body=bodies.pop(0), headers={"Content-Encoding": coding})

    async with RawTestServer(answer) as server, dial.http_session(1) as session:
        assert await dial.read_body(await session.get(server.make_url("/"))) == b"small"
        tracemalloc.start()
        try:
            with pytest.raises(ReachError, match="TOO_LARGE"):
                await dial.read_body(await session.get(server.make_url("/")))
            assert tracemalloc.get_traced_memory()[1] < 2 * MAX_PAYLOAD
        finally:
            tracemalloc.stop()


@pytest.mark.parametrize("protocol", ["http+json", "websocket", "mcp"])
async def test_a_url_goes_out_as_it_was_written(system, secret, reach, name, protocol):
    seen = []

    async def note(request):
        seen.append((request.raw_path, request.headers["User-Agent"]))
        return web.json_response({"access_token": "t"}, status=200 if len(seen) == 1 else 403)

    async with RawTestServer(note) as server:
        address = f"127.0.0.1:{server.port}{SIGNED}"
        client = {"token_url": f"http://{address}", "client_id": "r", "client_secret_ref": secret("s", "s3cr3t")}
        scheme = "ws" if protocol == "websocket" else "http"
        await system(f"{scheme}://{address}", protocol=protocol, auth={"oauth2": client})
        await fails("REJECTED", reach.call(name, {}))
    assert len(seen) >= 2 and set(seen) == {(SIGNED, "Agent-Reach")}


@pytest.mark.parametrize(("method", "status"), [("HEAD", 200), ("POST", 204)])
async def test_a_call_without_bodies_keeps_its_cookies_and_gives_null(system, secret, reach, name, method, status):
    seen = []

    async def note(request):
        seen.append((request.headers["Cookie"], request.headers.get("Content-Type")))
        return web.Response(status=status, content_type="text/html")

    async with RawTestServer(note) as server:
        options = {"method": method, "body": False, "cookies": {"lang": "{lang}", "sid": "{sid}"}}
        key = {"header": "Cookie", "secret_ref": secret("key", "sid=ours")}
        await system(str(server.make_url("/")), options, auth={"api_key": key})
        assert (await reach.call(name, {"lang": "de", "sid": "theirs"})).payload is None
    assert seen == [("lang=de; sid=ours", None)]


@pytest.mark.parametrize("method", ["PUT", "DELETE"])
async def test_a_write_is_not_repeated_when_a_reused_connection_drops(method):
    peers = []

    async def drop_the_second(request):
        peers.append(request.get_extra_info("peername"))
        if len(peers) == 2:
            request.transport.close()
        return web.Response()

    async with RawTestServer(drop_the_second) as server, dial.http_session(60) as session:
        await (await session.request(method, server.make_url("/"))).read()
        with pytest.raises(aiohttp.ClientConnectionError):
            await session.request(method, server.make_url("/"))
    assert peers == [peers[0]] * 2


@pytest.mark.parametrize(
    "endpoint", ["http://127.0.0.1:9/${STAGE}/x", "http://127.0.0.1:${STAGE}/", "http://${STAGE}.invalid/", "${STAGE}"]
)
async def test_a_placeholder_is_not_taken_for_an_address(system, http, name, endpoint):
    await fails("INVALID", system(endpoint), "${STAGE} is a placeholder, and nothing fills it in: write its value")
    response = await http.post("/v1/agents", json={"name": name, "endpoint": endpoint})
    assert (response.status, "placeholder" in await response.text()) == (400, True)


def test_a_stored_policy_with_a_placeholder_still_opens():
    systems = [{"name": "erp", "endpoint": "http://erp.invalid/${STAGE}"}]
    stored = json.dumps({"format": schema.FORMAT, "policy": {"systems": systems}})
    assert schema.from_stored(stored.encode()).systems[0].endpoint.endswith("${STAGE}")
