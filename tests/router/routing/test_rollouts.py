import asyncio
import contextlib
from collections import Counter

import pytest

from agentreach import ReachError
from agentreach.testing import Stack
from agentreach.v1.rollout_pb2 import RolloutState

ONLY_V1 = {"capabilities": {"quote": {"split": [{"version": "v1", "weight": 100}]}}}


def quoter(stack, version, fails_every=0, **options):
    agent = stack.agent("quoter", version=version, **options)
    calls = Counter()

    @agent.capability("quote")
    async def quote(payload):
        calls["all"] += 1
        if fails_every and calls["all"] % fails_every == 0:
            raise RuntimeError("a bad release")

    return agent


async def versions(reach, calls=100):
    seen = Counter()
    for _ in range(calls):
        with contextlib.suppress(ReachError):
            seen[(await reach.call("quote")).version] += 1
    return seen


async def drive(reach, control, until):
    async with asyncio.timeout(60):
        while not until(rollout := (await asyncio.to_thread(control.rollouts))[0]):
            await versions(reach, 20)
    return rollout


def has_ended(rollout):
    return rollout.state != RolloutState.ROLLOUT_STATE_RUNNING


@pytest.fixture
async def two_versions(team):
    await team.admin("apply", ONLY_V1)
    for version in ("v1", "v2"):
        await team.agent("quoter", {"quote": {}}, version=version)
    return team


async def test_a_healthy_version_is_promoted_step_by_step(two_versions):
    team = two_versions
    await team.admin("start_rollout", "quote", "v2", steps=[10, 50, 100], step_calls=30, step_seconds=0)
    steps = set()
    rollout = await drive(team.reach, team.control, lambda each: steps.add(each.step) or has_ended(each))
    assert (rollout.state, steps) == (RolloutState.ROLLOUT_STATE_PROMOTED, {0, 1, 2}), rollout.reason
    await team.stack.synced()
    assert await versions(team.reach) == {"v2": 100}


async def test_a_healthy_version_that_is_slow_for_a_moment_at_the_last_step_is_promoted(team):
    agent, delays = team.stack.agent("quoter", version="v2", token=team.token), []

    @agent.capability("quote")
    async def quote(payload):
        await asyncio.sleep(delays.pop() if delays else 0)

    await deploy(team, "v1")
    async with agent:
        await team.admin("start_rollout", "quote", "v2", steps=[50, 100], step_calls=100, step_seconds=0)
        await drive(team.reach, team.control, lambda rollout: rollout.step == 1)
        delays += [1] * 100
        await asyncio.gather(*(team.reach.call("quote") for _ in range(100)))
        rollout = await drive(team.reach, team.control, has_ended)
    assert rollout.state == RolloutState.ROLLOUT_STATE_PROMOTED, rollout.reason


async def test_a_failing_version_is_reverted_with_the_reason(team):
    await team.admin("apply", ONLY_V1)
    async with quoter(team.stack, "v1", token=team.token), quoter(team.stack, "v2", 5, token=team.token):
        await team.admin("start_rollout", "quote", "v2")
        rollout = await drive(team.reach, team.control, has_ended)
        assert rollout.state == RolloutState.ROLLOUT_STATE_REVERTED
        assert rollout.reason.startswith("reverted at 10%: v2 failed ")
        await team.stack.synced()
        assert await versions(team.reach) == {"v1": 100}


async def test_a_rollout_overrides_the_split_until_that_split_changes(two_versions):
    team = two_versions
    await team.admin("start_rollout", "quote", "v2", steps=[20, 100], step_seconds=3600)
    assert await versions(team.reach) == {"v1": 80, "v2": 20}
    with pytest.raises(ReachError, match="is running"):
        await team.admin("start_rollout", "quote", "v3")
    await team.admin("apply", {"capabilities": {"quote": {**ONLY_V1["capabilities"]["quote"], "timeout": "fast"}}})
    assert await versions(team.reach) == {"v1": 80, "v2": 20}
    await team.admin("end_rollout", "quote")
    assert await versions(team.reach) == {"v1": 100}
    await team.admin("apply", {"capabilities": {"quote": {"split": [{"version": "v2", "weight": 1}]}}})
    assert await team.admin("rollouts") == []
    assert await versions(team.reach) == {"v2": 100}


async def test_old_versions_stand_in_while_a_running_rollouts_version_has_no_instance(team):
    await team.agent("quoter", {"quote": {}}, version="v1")
    await team.admin("start_rollout", "quote", "v2", steps=[100])
    assert await versions(team.reach, 10) == {"v1": 10}


@pytest.mark.parametrize(
    ("version", "steps", "cause"), [("v2", [50, 10], "rising"), ("v2", [150], "up to 100"), ("v1", [10], "go back to")]
)
async def test_a_rollout_that_makes_no_sense_is_refused(two_versions, version, steps, cause):
    with pytest.raises(ReachError, match=f"INVALID.*{cause}"):
        await two_versions.admin("start_rollout", "quote", version, steps=steps)


async def test_a_rollout_survives_a_governor_failover():
    async with Stack(governors=2) as stack, stack.client() as reach, quoter(stack, "v1"), quoter(stack, "v2"):
        await asyncio.to_thread(stack.control.start_rollout, "quote", "v2", step_calls=50, step_seconds=0.5)
        await drive(reach, stack.control, lambda rollout: rollout.step == 1)
        (leader,) = [
            name for name in ("governor-1", "governor-2") if (await stack.metrics(name))["reach_governor_leading"]
        ]
        await stack.processes[leader].kill()
        assert (await drive(reach, stack.control, has_ended)).state == RolloutState.ROLLOUT_STATE_PROMOTED


async def deploy(team, version):
    """An instance that the test stops with `await instance.aclose()`."""
    instance = await team.exits.enter_async_context(contextlib.AsyncExitStack())
    await instance.enter_async_context(quoter(team.stack, version, fails_every=version == "bad", token=team.token))
    await team.stack.synced()
    return instance


async def roll_out(team, version, steps=(100,)):
    calls = 100 if version == "bad" else 0
    await team.admin("start_rollout", "quote", version, steps=steps, step_calls=calls, step_seconds=0)
    await drive(team.reach, team.control, has_ended)


async def serving(team):
    await team.stack.synced()
    return set(await versions(team.reach, 10))


async def test_a_reverted_version_is_not_let_in_again_by_clearing(team):
    await deploy(team, "v1")
    bad = await deploy(team, "bad")
    await roll_out(team, "bad", [50, 100])
    with pytest.raises(ReachError, match=r"INVALID.*bad would serve quote again"):
        await team.admin("end_rollout", "quote", clear=True)
    await deploy(team, "v3")
    await roll_out(team, "v3")
    with pytest.raises(ReachError, match=r"INVALID.*bad would serve quote again"):
        await team.admin("end_rollout", "quote", clear=True)
    await bad.aclose()
    await team.admin("end_rollout", "quote", clear=True)
    assert await serving(team) == {"v1", "v3"}


@pytest.mark.parametrize("policy", [{}, ONLY_V1], ids=["no split", "a split"])
async def test_a_promotion_holds_only_while_its_version_has_an_instance(team, policy):
    await team.admin("apply", policy)
    v1, v2 = await deploy(team, "v1"), await deploy(team, "v2")
    await roll_out(team, "v2")
    v3 = await deploy(team, "v3")
    assert await serving(team) == {"v2"}
    await v2.aclose()
    assert await serving(team) == {"v3"}
    await v3.aclose()
    assert await serving(team) == {"v1"}
    await v1.aclose()
    for version in ("v4", "v5"):
        await deploy(team, version)
    assert await serving(team) == {"v4", "v5"}


async def test_a_reverted_version_never_serves_whatever_is_deployed_later(team):
    v1, _ = await deploy(team, "v1"), await deploy(team, "bad")
    await roll_out(team, "bad", [50, 100])
    await v1.aclose()
    await team.stack.synced()
    assert await team.served_by("quote") == "NO_INSTANCE"
    v3 = await deploy(team, "v3")
    assert await versions(team.reach, 10) == {"v3": 10}
    v4 = await deploy(team, "v4")
    await roll_out(team, "v4")
    assert [share.version for share in (await team.admin("rollouts"))[0].baseline] == ["v3"]
    await v3.aclose()
    await v4.aclose()
    await team.stack.synced()
    assert await team.served_by("quote") == "NO_INSTANCE"
