"""A status means one thing in every adapter."""

import time

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from reach_router.adapters import statuses
from tests.waiting import fails


def answering(status, **headers):
    async def step(request):
        return web.Response(status=status, headers=headers)

    return step


@pytest.mark.parametrize("protocol", ["http+json", "websocket", "mcp", "a2a"])
async def test_adapters_agree(system, secret, each_router, name, protocol):
    cases = {401: "UNAVAILABLE", 403: "REJECTED", 421: "UNAVAILABLE", 429: "RATE_LIMITED", 508: "LOOP"}

    async def answer(request):
        return web.Response(status=status, headers={"Retry-After": "600"})

    async with RawTestServer(answer) as server:
        url = server.make_url("/").with_scheme("ws" if protocol == "websocket" else "http")
        await system(str(url), protocol=protocol, auth={"bearer": {"secret_ref": secret("key", "s3cr3t")}})
        for status, code in cases.items():
            error = await fails(code, each_router[0].call(name, {}), str(status))
            assert (error.retry_after, error.retryable) == (600, status in (401, 421, 429))


@pytest.mark.parametrize(
    ("status", "write_gets", "write_runs"), [(408, "OUTCOME_UNKNOWN", 1), (503, "AGENT_ERROR", 1), (421, None, 2)]
)
async def test_a_write_is_sent_again_only_if_it_cannot_have_run(agents, reach, name, status, write_gets, write_runs):
    agent = await agents.http(answering(status, **{"Retry-After": "0"}), "echo")
    await (fails(write_gets, reach.call(name)) if write_gets else reach.call(name))
    assert len(agent.hits) == write_runs


async def test_a_read_is_retried_after_a_408_and_waits_as_long_as_a_503_asks(agents, reach, name):
    await agents.http(408, answering(503, **{"Retry-After": "1"}), "echo", idempotent=True)
    began = time.monotonic()
    assert (await reach.call(name)).attempts == 3
    assert time.monotonic() - began >= 1


async def test_not_modified_is_an_answer_and_no_failure_of_the_agent(agents, reach, name):
    agent = await agents.http(answering(304), idempotent=True)
    await fails("REJECTED", reach.call(name), "304")
    assert len(agent.hits) == 1


async def test_a_wait_beyond_the_deadline_is_left_to_the_caller(agents, reach, name):
    agent = await agents.http(answering(503, **{"Retry-After": "30"}), idempotent=True)
    error = await fails("AGENT_ERROR", reach.call(name, timeout=10))
    assert (error.retry_after, error.retryable, len(agent.hits)) == (30, True, 1)


async def test_one_instances_outage_does_not_make_a_read_wait(agents, reach, name):
    resting = await agents.http(answering(503, **{"Retry-After": "600"}), idempotent=True)
    await agents.http(idempotent=True)
    while not resting.hits:
        await reach.call(name)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("120", 120),
        ("Sun, 06 Nov 1994 08:50:07 GMT", 30),
        ("Sunday, 06-Nov-94 08:50:07 GMT", 30),
        ("Sun Nov  6 08:50:07 1994", 30),
        ("Sun, 06 Nov 1994 08:00:00 GMT", 0),
        ("Sun, 06 Nov 99999999999 08:00:00 GMT", 0),
        ("9" * 400, 86400),
        ("-1", 0),
        ("soon", 0),
    ],
)
def test_retry_after_is_seconds_or_a_date(text, seconds):
    assert statuses.retry_after({"Retry-After": text, "Date": "Sun, 06 Nov 1994 08:49:37 GMT"}) == seconds
