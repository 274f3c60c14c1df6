"""URL templates, streams and bodies of the HTTP adapter."""

import asyncio
import json

import pytest
from aiohttp import web
from yarl import URL

from agentreach.testing.ports import free_port
from agentreach.wire.payloads import JSON
from reach_common.policy.protocols.http import Options
from reach_router.adapters import formats
from reach_router.adapters.codecs.http_requests import RequestBuilder
from reach_router.failures import Failed
from tests.waiting import fails, gathered


def url_for(payload, **options):
    builder = RequestBuilder(URL("http://erp.test/api/?k=1"), Options(**options), formats.JSON.write)
    return str(builder.build(payload.encode(), JSON).url)


def streaming(*pieces, content_type="text/event-stream", pause=0):
    async def step(request):
        response = web.StreamResponse(headers={"Content-Type": content_type})
        await response.prepare(request)
        for piece in pieces:
            await response.write(piece)
            await asyncio.sleep(pause)
        return response

    return step


async def test_an_event_that_outgrows_the_limit_as_json_is_too_large(agents, reach, name):
    await agents.http(streaming(b"data: " + b"\x01" * (3 << 20) + b"\n\n"))
    await fails("TOO_LARGE", reach.call(name), "a chunk")


def test_values_are_escaped_and_exact():
    payload = '{"item": {"code": "a/b?c#%2e 苏"}, "price": 1.10, "q": "x&y=z+", "on": true}'
    url = url_for(payload, path="/stock/{item.code}", query={"p": "{price}", "q": "{q}-{on}", "n": 5})
    assert url == "http://erp.test/api/stock/a%2Fb%3Fc%23%252e%20%E8%8B%8F?k=1&p=1.10&q=x%26y%3Dz%2B-true&n=5"


@pytest.mark.parametrize(
    "sku", ["..", ".", "", "../admin", "a/../b", "..\\x", "..;", None, [], [[1]], "x" * 9000, "\ud83d"]
)
def test_a_value_cannot_leave_its_place_in_the_path(sku):
    with pytest.raises(Failed) as caught:
        url_for(json.dumps({"sku": sku}), path="/stock/{sku}/level")
    assert caught.value.failure.code == "INVALID"


async def test_a_get_is_made_from_the_payload_and_has_no_body(system, reach, name):
    async def mirror(request):
        return web.json_response([request.method, request.raw_path, await request.text()])

    runner, port = web.ServerRunner(web.Server(mirror), shutdown_timeout=0.05), free_port()
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    try:
        options = {"method": "GET", "path": "/stock/{sku}", "query": {"at": "{at}", "n": 10}}
        await system(f"http://127.0.0.1:{port}/v2", options)
        assert (await reach.call(name, {"sku": "A/1", "at": 7})).payload == ["GET", "/v2/stock/A%2F1?at=7&n=10", ""]
        await fails("INVALID", reach.call(name, {"at": 7}), "sku is missing")
    finally:
        await runner.cleanup()


@pytest.mark.parametrize("sign", [b": alive\n", b'event: progress\ndata: {"message": "on it", "fraction": 0.5}\n\n'])
async def test_comments_and_progress_keep_a_call_alive(agents, reach, name, sign):
    await agents.http(streaming(*[sign] * 15, b"data: 1\n\nevent: done\ndata: {}\n\n", pause=0.1), timeout_seconds=1)
    reports = []
    assert await gathered(reach.stream(name, on_progress=reports.append)) == ["1"]
    assert (reports[0].message, reports[0].fraction) == (("on it", 0.5) if b"progress" in sign else ("", None))


@pytest.mark.parametrize(
    ("step", "naming"),
    [
        (streaming(b'data: {"n": 1}\n\nevent: error\ndata: model crashed\n\n'), "model crashed"),
        (streaming(b'{"n": 1}\n{"a":', content_type="application/x-ndjson"), "not JSON"),
        (streaming(b'data: {"n": 1}\n\ndata: 1.10\n\n'), "set the option events"),
    ],
)
async def test_a_stream_that_fails_does_not_look_complete(agents, reach, name, step, naming):
    await agents.http(step, idempotent=True)
    await fails("AGENT_ERROR", gathered(reach.stream(name), chunks := []), naming)
    assert chunks == [{"n": 1}]


def test_json_is_checked_without_being_built():
    assert formats.is_json(b"[" * 300 + b"]" * 300)
    assert not any(map(formats.is_json, (b'{"a":', b"NaN", b'"\xff"', b"1 2")))
