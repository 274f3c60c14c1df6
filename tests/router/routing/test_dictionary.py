import asyncio

import pytest

from agentreach import ReachError


async def test_an_alias_unites_callers_and_agents_that_use_either_name(team):
    await team.agent("old", {"check-stock": {}})
    await team.agent("new", {"check-inventory": {}})
    await team.admin("apply", {"capabilities": {"check-inventory": {"aliases": ["check-stock"]}}})
    for asked in ("check-stock", "check-inventory"):
        assert {await team.served_by(asked) for _ in range(20)} == {"check-stock", "check-inventory"}
    await team.admin("delete_policy", ["check-inventory"])
    assert {await team.served_by("check-stock") for _ in range(10)} == {"check-stock"}


async def test_an_alias_or_forward_grants_no_right(team):
    await team.agent("refund")
    policy = {"refund": {"aliases": ["public-refund"]}, "public-forward": {"forward_to": "refund"}}
    await team.admin("apply", {"capabilities": policy})
    guest = await team.client("guest", call=["public-*"])
    assert await team.served_by("public-refund", client=guest) == "FORBIDDEN"
    assert await team.served_by("public-forward", client=guest) == "FORBIDDEN"
    assert await team.served_by("public-forward") == "refund"


async def test_a_forward_keeps_its_own_timeout_and_fallback_and_the_targets_limit(team):
    agent = team.stack.agent("stock", token=team.token, idempotent=True)

    @agent.capability("check")
    async def check(seconds):
        await asyncio.sleep(seconds)

    policy = {
        "check": {"rate_limit": {"per_minute": 3}, "retry": {"max_retries": 0}, "fallback": {"message": "target's"}},
        "order": {"forward_to": "check", "timeout": 0.1, "fallback": {"message": "own"}},
    }
    await team.admin("apply", {"capabilities": policy})
    async with agent:
        hurried = await team.reach.call("order", 0.5)
        assert (hurried.reason, hurried.message) == ("TIMEOUT", "own")
        assert not (await team.reach.call("check", 0.5)).degraded
        assert not (await team.reach.call("check", 0)).degraded
        assert (await team.reach.call("order", 0)).reason == "RATE_LIMITED"


async def test_a_forward_follows_the_targets_instances(team):
    await team.admin("apply", {"capabilities": {"a": {"forward_to": "b"}, "b": {"forward_to": "c"}}})
    assert await team.served_by("a") == "NO_INSTANCE"
    await team.agent("c")
    assert [await team.served_by("a") for _ in range(2)] == ["c", "c"]


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ({"b": {"forward_to": "a"}}, "circle"),
        ({"c": {"aliases": ["a"]}}, "alias a of c"),
        ({"c": {"aliases": ["old-a"]}}, "alias old-a"),
        ({"c": {"forward_to": "b", "strategy": "round_robin"}}, "strategy has no effect"),
    ],
)
async def test_entries_that_contradict_the_live_policy_change_nothing(team, second, cause):
    await team.admin("apply", {"capabilities": {"a": {"forward_to": "b", "aliases": ["old-a"]}}})
    with pytest.raises(ReachError, match=f"INVALID.*{cause}"):
        await team.admin("apply", {"capabilities": second})
    assert (await team.admin("policy"))[0] == 1


async def test_a_strict_dictionary_refuses_unlisted_ids_and_suggests_one(team):
    await team.agent("rogue", labels=["stock"])
    await team.admin("apply", {"strict": True, "capabilities": {"check-inventory": {"aliases": ["check-stock"]}}})
    with pytest.raises(ReachError, match=r"INVALID.*did you mean check-inventory\?"):
        await team.agent("typo", {"check-inventroy": {}})
    with pytest.raises(ReachError, match=r"UNMATCHED.*dictionary; did you mean check-inventory\?"):
        await team.reach.call("check_inventory")
    assert await team.served_by("rogue") == "UNMATCHED"
    assert await team.served_by(labels=["stock"]) == "UNMATCHED"
    await team.agent("stock", {"check-stock": {}})
    assert await team.served_by("check-inventory") == "check-stock"


async def test_an_unknown_schema_version_is_refused(http):
    response = await http.post("/v1/agents", json={"name": "a", "endpoint": "http://127.0.0.1:1", "schema_version": 2})
    assert response.status == 400
    assert "schema_version: 2 is unknown" in (await response.json())["error"]["message"]


async def test_undo_walks_back_through_history(team):
    for seconds in (1, 2, 3):
        await team.admin("apply", {"capabilities": {"a": {"timeout": seconds}}})
    seen = []
    for _ in range(3):
        await team.admin("undo_policy")
        seen.append((await team.admin("policy"))[1])
    assert seen == [{"capabilities": {"a": {"timeout": 2}}}, {"capabilities": {"a": {"timeout": 1}}}, {}]
    with pytest.raises(ReachError, match="nothing to undo"):
        await team.admin("undo_policy")
    await team.admin("undo_policy", 3)
    assert await team.admin("policy") == (7, (await team.admin("policy", 3))[1])
    history = await team.admin("policy_history")
    assert [each.revision for each in history] == [7, 6, 5, 4, 3, 2, 1]
    assert (history[0].author, history[0].summary) == ("boss", "back to revision 3: added capabilities.a")
