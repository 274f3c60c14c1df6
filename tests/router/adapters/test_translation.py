"""What an agent is told of a call, and what becomes of its answer."""

import asyncio

import pytest
from aiohttp import web

from reach_common import dial
from tests.waiting import fails, gathered

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


def answering(body, content_type="application/json", **options):
    async def step(request):
        return web.Response(body=body, content_type=content_type, **options)

    return step


async def test_numbers_stay_exact(start, reach, http, name):
    await start()
    numbers = [1, 1.0, 0.1, 9007199254740993, -(2**70)]
    answers = [
        (await reach.call(name, numbers)).payload,
        await (await http.post(f"/v1/call/{name}", json=numbers)).json(),
        await (await http.post("/v1/send", json={"capability": name, "payload": numbers})).json(),
    ]
    assert repr(answers) == repr([numbers] * 3)


async def test_each_attempt_is_a_span_of_the_callers_trace(agents, start, reach, name):
    agent = await start("fail", "echo", idempotent=True)
    reply = await reach.call(name, traceparent=f"00-{TRACE}-{PARENT}-01")
    seen = [hit.envelope.meta.traceparent if start == agents.sdk else hit.headers["traceparent"] for hit in agent.hits]
    _, traces, parents, flags = map(set, zip(*(each.split("-") for each in seen), strict=True))
    assert (reply.trace_id, traces, flags) == (TRACE, {TRACE}, {"01"})
    assert len(parents - {PARENT}) == 2


async def test_an_http_agent_gets_the_documented_headers_and_nothing_else_of_the_callers(agents, http, name):
    agent = await agents.http()
    sent = {
        "Cookie": "a=b",
        "Reach-Tenant": "forged",
        "Reach-Source": "forged",
        "Reach-Session": "chat-7",
        "Reach-Timeout": "30",
    }
    await http.post(f"/v1/call/{name}", json={}, headers=sent | {"Idempotency-Key": "mine", "Reach-Call-Path": "up"})
    headers = dict(agent.hits[0].headers)
    assert 20 < float(headers.pop("Reach-Timeout")) <= 30
    assert headers.pop("Idempotency-Key") not in ("", "mine")
    assert headers.pop("traceparent")
    assert headers == {
        "Host": f"127.0.0.1:{agent.port}",
        "Content-Type": "application/json",
        "Content-Length": "2",
        "Accept": "*/*",
        "Accept-Encoding": "identity",
        "User-Agent": "Agent-Reach",
        "Reach-Capability": name,
        "Reach-Source": "admin",
        "Reach-Tenant": "default",
        "Reach-Session": "chat-7",
        "Reach-Conversation": "default/admin/chat-7",
        "Reach-Call-Path": f"up,{name}",
    }


async def test_a_write_reuses_only_a_connection_idle_for_under_a_second(agents, each_router, name):
    agent = await agents.http()
    await each_router[0].call(name)
    await asyncio.sleep(1)
    await each_router[0].call(name)
    assert agent.hits[0].peer != agent.hits[1].peer


async def test_no_library_timeout_limits_a_slow_agent():
    async with dial.http_session(idle_seconds=1) as session:
        assert (session.timeout.total, session.timeout.sock_read) == (None, None)


async def test_a_redirect_is_not_followed(agents, reach, name):
    agent = await agents.http(answering(b"", status=307, headers={"Location": "/elsewhere"}), "echo")
    await fails("AGENT_ERROR", reach.call(name), "307")
    assert len(agent.hits) == 1


async def test_an_agents_retry_after_reaches_the_caller(agents, http, name):
    await agents.http(answering(b"", status=429, headers={"Retry-After": "7"}))
    response = await http.post(f"/v1/call/{name}", json={})
    assert (response.status, response.headers["Retry-After"]) == (429, "7")


@pytest.mark.parametrize(
    ("content_type", "body", "chunks"),
    [
        ("application/json", b"", [None]),
        ("text/plain", b"007", [b"007"]),
        ("application/x-ndjson", b'{"a":1}\r\n\n2', [{"a": 1}, 2]),
        ("text/event-stream", b": hello\r\n\r\ndata: one\r\ndata: two\r\n\r\ndata:3\n\n", ["one\ntwo", "3"]),
        ("text/event-stream", b"\xef\xbb\xbfdata: 1\n\n", ["1"]),
        ("text/event-stream", b"", []),
    ],
)
async def test_an_http_answer_is_read_by_its_content_type(agents, reach, name, content_type, body, chunks):
    await agents.http(answering(body, content_type))
    assert await gathered(reach.stream(name)) == chunks


async def test_an_event_stream_that_stops_inside_an_event_does_not_look_complete(agents, reach, name):
    async def die(request):
        # With neither a length nor chunks, as from Python's http.server, only the events show the break.
        request.transport.write(b'HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: 1\n\ndata: {"ha')
        request.transport.close()
        return web.Response()

    await agents.http(die, idempotent=True)
    await fails("AGENT_ERROR", gathered(reach.stream(name), chunks := []))
    assert chunks == ["1"]
