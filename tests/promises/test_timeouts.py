"""A caller's explicit timeout is believed, unless policy or the agent sets an idle timeout."""

import asyncio

import pytest

from tests.waiting import code_of, fails

_PAST_THE_DEFAULT_IDLE_TIMEOUT = 25.5


async def test_a_silent_call_runs_once_within_its_callers_timeout(agents, reach, http, name):
    runs = []

    async def think(payload):
        runs.append(payload)
        await asyncio.sleep(_PAST_THE_DEFAULT_IDLE_TIMEOUT)

    async def relay(payload, ctx):
        await ctx.call(name, payload)

    async def over_http():
        response = await http.post(f"/v1/call/{name}", json="http", headers={"Reach-Timeout": "600"})
        return "OK" if response.ok else await response.text()

    await agents.serve(think, idempotent=True)
    await agents.serve(think, f"{name}-write")
    await agents.serve(relay, f"{name}-outer", idempotent=True)
    await agents.http("hold", agent=f"{name}-hung", capability=f"{name}-hung")
    calls = asyncio.gather(
        code_of(reach.call(name, "direct", timeout=600)),
        code_of(reach.call(f"{name}-outer", "nested", timeout=600)),
        code_of(reach.call(f"{name}-write", "keyed", timeout=600, idempotency_key="k")),
        over_http(),
        # Without a timeout of the caller's, the default idle timeout holds.
        code_of(reach.call(f"{name}-hung")),
    )
    assert await asyncio.wait_for(calls, 40) == ["OK"] * 4 + ["OUTCOME_UNKNOWN"]
    assert sorted(runs) == ["direct", "http", "keyed", "nested"]


@pytest.mark.parametrize("set_by", ["policy", "agent"])
@pytest.mark.parametrize(("idempotent", "code"), [(True, "TIMEOUT"), (False, "OUTCOME_UNKNOWN")])
async def test_an_idle_timeout_that_is_set_holds_and_says_what_to_do(
    agents, reach, policy, name, set_by, idempotent, code
):
    await agents.sdk("hold", idempotent=idempotent, timeout_seconds=0.3 if set_by == "agent" else None)
    await policy(timeout=0.3 if set_by == "policy" else None, retry={"max_retries": 0})
    error = await fails(code, asyncio.wait_for(reach.call(name, timeout=600), 20), "ctx.progress")
    assert "timeout" in error.message
    assert set_by in error.message
