"""A breaker counts what its agent's callers see fail, and only what is that agent's own fault."""

import asyncio

import pytest
from aiohttp import web

from tests.promises.observing import rollout_outcome
from tests.waiting import code_of, fails

TOUCHY = {"circuit_breaker": {"min_calls": 2, "open_seconds": 60}, "retry": {"max_retries": 0}}
ONLY_V1 = [{"version": "v1", "weight": 1}]


def relay(capability):
    async def handle(payload, ctx):
        return "alone" if payload == "alone" else (await ctx.call(capability, payload)).payload

    return handle


def answering(body, content_type="application/json"):
    async def answer(request):
        return web.Response(body=body, content_type=content_type)

    return answer


@pytest.mark.parametrize("cause", ["rejected", "rate limited", "failed", "unmatched"])
async def test_a_nested_failure_that_is_let_through_leaves_the_breaker_closed(agents, each_router, rules, name, cause):
    reach, inner = each_router[0], f"{name}-inner"
    await agents.serve(relay(inner))
    await rules({name: TOUCHY})
    if cause != "unmatched":
        await agents.http({"rejected": 400, "rate limited": 429, "failed": 500}[cause], capability=inner)
    codes = {await code_of(reach.call(name)) for _ in range(6)}
    assert not codes & {"OK", "BREAKER_OPEN"}
    assert (await reach.call(name, "alone")).payload == "alone"


async def test_a_slow_nested_call_leaves_the_breaker_closed(agents, each_router, rules, name):
    reach, inner = each_router[0], f"{name}-inner"
    await agents.http("hold", capability=inner)
    await agents.serve(relay(inner), idempotent=True)
    await rules({name: {**TOUCHY, "timeout": 1}})
    assert await asyncio.gather(*(code_of(reach.call(name)) for _ in range(6))) == ["TIMEOUT"] * 6
    assert (await reach.call(name, "alone")).payload == "alone"


async def test_a_handlers_own_crash_after_a_nested_failure_opens_the_breaker(agents, each_router, rules, name):
    async def crash(payload, ctx):
        await code_of(ctx.call(f"{name}-absent"))
        raise KeyError("its own bug")

    await agents.serve(crash)
    await rules({name: TOUCHY})
    assert [await code_of(each_router[0].call(name)) for _ in range(4)] == ["AGENT_ERROR"] * 3 + ["BREAKER_OPEN"]


async def test_a_rollout_counts_nested_failures_that_are_let_through(stack, agents, reach, policy, name):
    await agents.http("reject", capability=f"{name}-inner")
    await policy(split=ONLY_V1)
    await agents.sdk(version="v1")
    await agents.serve(relay(f"{name}-inner"), version="v2")
    assert await rollout_outcome(stack, reach, name) == "REVERTED"


@pytest.mark.parametrize("body", [b'{"total": ', b"<html>Welcome</html>", b'"\xff"'])
async def test_a_success_with_broken_json_opens_the_breaker(agents, each_router, policy, name, body):
    await agents.http(answering(body))
    await policy(**TOUCHY)
    assert [await code_of(each_router[0].call(name)) for _ in range(4)] == ["AGENT_ERROR"] * 3 + ["BREAKER_OPEN"]


async def test_broken_json_is_a_failure_for_http_callers_and_tasks_too(agents, reach, http, name):
    await agents.http(answering(b'{"total": '))
    assert (await http.post(f"/v1/call/{name}", json={})).status == 502
    task = await reach.submit(name)
    await fails("AGENT_ERROR", task)
    assert (await task.status())["state"] == "FAILED"


async def test_a_canary_that_answers_broken_json_is_reverted(stack, agents, reach, policy, name):
    await policy(split=ONLY_V1)
    await agents.http(version="v1")
    await agents.http(answering(b'{"total": '), version="v2")
    assert await rollout_outcome(stack, reach, name) == "REVERTED"
