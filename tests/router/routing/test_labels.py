import pytest

from agentreach import ReachError


async def test_the_exact_label_set_wins_over_a_superset(team):
    await team.agent("weather", labels=["weather"])
    await team.agent("marine", labels=["weather", "sea"])
    decision = await team.reach.route(labels=["weather"])
    assert (decision.agent, decision.tier) == ("weather", "exact")
    assert [(each.agent, each.tier, each.label_hits, each.score) for each in decision.candidates] == [
        ("weather", "exact", 1, 3),
        ("marine", "superset", 1, 3),
    ]
    assert await team.served_by(labels=["weather"]) == "weather"
    assert (await team.reach.route(labels=["sea"])).tier == "superset"
    assert await team.served_by(labels=["sea"]) == "marine"
    assert await team.served_by(labels=["sea", "ice"]) == "UNMATCHED"


@pytest.mark.parametrize("labels", [["ＡＰＩ", "天气"], ["\u3000天气 ", "api"], ["Api", "天气", "API", " "]])
async def test_labels_compare_equal_across_case_width_and_spaces(team, labels):
    await team.agent("weather", labels=["天气", " API"])
    assert (await team.reach.route(labels=labels)).tier == "exact"


async def test_a_tie_is_ambiguous_and_names_the_candidates(team):
    await team.agent("flights", labels=["travel", "air"])
    await team.agent("hotels", labels=["travel", "bed"])
    for attempt in (team.reach.call, team.reach.route):
        with pytest.raises(ReachError, match=r"AMBIGUOUS.*flights, hotels") as raised:
            await attempt(labels=["travel"])
        assert [each.agent for each in raised.value.candidates] == ["flights", "hotels"]


async def test_a_description_breaks_a_tie_only_if_it_fits_one(team):
    await team.agent("flights", labels=["travel"], description="Books flights and airline tickets")
    await team.agent("hotels", labels=["travel"], description="Reserves hotel rooms for the night")
    assert await team.served_by(labels=["travel"], description="I need a hotel room tonight") == "hotels"
    assert await team.served_by(labels=["travel"], description="Explain quantum chromodynamics") == "AMBIGUOUS"


async def test_labels_choose_among_the_agents_of_one_capability(team):
    await team.agent("eu", {"forecast": {}}, labels=["weather", "eu"])
    await team.agent("us", {"forecast": {}}, labels=["weather", "us"])
    assert {(await team.reach.call(labels=["us"])).agent for _ in range(10)} == {"us"}
    assert {(await team.reach.call(labels=["weather"])).agent for _ in range(20)} == {"eu", "us"}


async def test_a_capability_takes_its_agents_labels_unless_it_has_its_own(team):
    await team.agent("shop", {"sell": {}, "refund": {"labels": ["money"]}}, labels=["goods"])
    assert await team.served_by(labels=["goods"]) == "sell"
    assert await team.served_by(labels=["money"]) == "refund"
    assert await team.served_by(agent="shop") == "AMBIGUOUS"
    assert await team.served_by(agent="shop", labels=["money"]) == "refund"


async def test_labels_leave_with_their_last_instance(team):
    await team.agent("marine", labels=["weather", "sea"])
    plain = await team.agent("weather", labels=["weather"])
    await plain.__aexit__()
    await team.stack.synced()
    assert await team.served_by(labels=["weather"]) == "marine"


async def test_what_the_caller_may_not_reach_does_not_compete_or_show(team):
    await team.agent("secret", labels=["weather"], allowed_callers=["boss"])
    await team.agent("other", labels=["weather"])
    await team.agent("public", labels=["weather", "sea"])
    guest = await team.client("guest", call=["secret", "public"])
    assert [each.agent for each in (await guest.route(labels=["weather"])).candidates] == ["public"]


async def test_too_many_labels_are_refused(team):
    assert await team.served_by(labels=[str(number) for number in range(65)]) == "INVALID"
    with pytest.raises(ReachError, match="INVALID: labels"):
        await team.agent("wordy", labels=["x" * 129])
