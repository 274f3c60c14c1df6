"""Routing by wording alone, and the bookkeeping of vectors, for which made-up ones will do."""

import random
import zlib

import numpy as np
import pytest

from reach_router.routing.semantic import Index, Outcome

ENGLISH = {
    "weather": "Weather forecasts for any city: rain, wind and temperature",
    "travel": "Approves business trips and travel expenses",
    "stock": "Checks how many units of a product are in the warehouse",
}
CHINESE = {
    "weather": "查询城市天气预报，包括气温和是否下雨",
    "travel": "审批员工的出差申请和差旅费用",
    "stock": "查询商品在仓库里的库存数量",
}
AGENTS = ["weather", "travel", "stock"]
SYNONYMS = {"umbrella": "weather", "rain": "weather", "flight": "travel", "trips": "travel"}


def index_of(descriptions):
    index = Index()
    for id, description in descriptions.items():
        index.add(id, description)
    return index


def embed(text):
    """A model that knows four words, and like real ones gives all texts much in common."""
    topic = next((topic for word, topic in SYNONYMS.items() if word in text), text)
    return 2 + np.random.default_rng(zlib.crc32(topic.encode())).normal(size=256)


def fill(index):
    while texts := index.wanted(10):
        index.learn({text: embed(text) for text in texts})
    return index


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize(
    ("descriptions", "request_", "winner"),
    [
        (ENGLISH, "Will it rain in Suzhou?", "weather"),
        (ENGLISH, "ＷＥＡＴＨＥＲ forecast", "weather"),
        (ENGLISH, "Please approve my business trip to Beijing", "travel"),
        (ENGLISH, "Can you translate this poem for me?", None),
        (ENGLISH, "Reset my password", None),
        (CHINESE, "苏州明天会下雨吗", "weather"),
        (CHINESE, "苏州今天天气怎么样", "weather"),
        (CHINESE, "我要申请去北京出差", "travel"),
        (CHINESE, "帮我把这首诗翻译成法语", None),
        (CHINESE, "查询我的工资", None),
    ],
)
def test_a_few_agents_get_their_own_requests_only(descriptions, request_, winner, count):
    among = AGENTS[:count]
    assert index_of(descriptions).decide(request_, among=among).winner == (winner if winner in among else None)


@pytest.mark.parametrize("request_", ["", "  ", "?!", "🙂", "\ud83d", "x" * 1_000_000], ids=range(6))
def test_a_request_that_says_nothing_is_unmatched(request_):
    assert index_of(ENGLISH).decide(request_).outcome is Outcome.UNMATCHED


def test_candidates_without_words_never_match():
    index = index_of({"blank": " ", "dots": "..."})
    assert Index().decide("rain").outcome is Outcome.UNMATCHED
    decision = index.decide("rain...", among=["blank", "dots", "unknown"], threshold=0)
    assert decision.outcome is Outcome.UNMATCHED
    assert decision.similarities == {"blank": 0, "dots": 0, "unknown": 0}


@pytest.mark.parametrize("twins", [2, 3, 30])
def test_agents_described_alike_are_ambiguous_at_any_threshold(twins):
    index = index_of({"travel": ENGLISH["travel"]} | dict.fromkeys(range(twins), ENGLISH["weather"]))
    for threshold in (0, 0.6):
        decision = index.decide("weather forecast", threshold=threshold)
        assert decision.outcome is Outcome.AMBIGUOUS
        assert len(decision.contenders) > 1
        assert set(decision.contenders) <= set(range(twins))


def test_the_threshold_is_compared_with_the_confidence():
    index = index_of(ENGLISH)
    decision = index.decide("weather in Suzhou")
    assert next(iter(decision.similarities)) == "weather"
    assert all(0 <= similarity <= 1 for similarity in decision.similarities.values())
    assert index.decide("weather in Suzhou", threshold=decision.confidence).winner == "weather"
    assert index.decide("weather in Suzhou", threshold=decision.confidence + 1e-6).winner is None


@pytest.mark.parametrize("others", [0, 200])
def test_an_example_matches_what_the_description_does_not_say(others):
    index = index_of(ENGLISH)
    assert index.decide("pack an umbrella").winner is None
    index.add("weather", ENGLISH["weather"], [*(f"pollen {n}" for n in range(others)), "Do I need an umbrella?"])
    assert index.decide("pack an umbrella").winner == "weather"


@pytest.mark.parametrize("with_vectors", [False, True])
def test_documents_out_of_reach_or_removed_leave_no_trace(with_vectors):
    rng = random.Random(1)
    words = " ".join(ENGLISH.values()).split()
    everyone = {id: " ".join(rng.sample(words, 6)) for id in range(80)}
    kept = sorted(rng.sample(range(80), 30))
    crowded, churned, alone = (index_of(everyone), index_of(everyone), index_of({id: everyone[id] for id in kept}))
    for id in everyone:
        churned.remove(id)
        if id in kept:
            churned.add(id, everyone[id])
    if with_vectors:
        for index in (crowded, churned, alone):
            fill(index)
    for _ in range(20):
        request = " ".join(rng.sample(words, 4))
        expected = pytest.approx(alone.decide(request, embed(request)).similarities, abs=1e-3)
        assert crowded.decide(request, embed(request), among=kept).similarities == expected
        assert churned.decide(request, embed(request)).similarities == expected


def test_vectors_match_requests_that_share_no_words():
    index = index_of(ENGLISH)
    assert index.decide("umbrella?", embed("umbrella?")).winner is None
    assert fill(index).decide("umbrella?", embed("umbrella?")).winner == "weather"
    assert index.decide("poem", embed("poem")).outcome is Outcome.UNMATCHED


@pytest.mark.parametrize("vector", [None, [], [1.0, 2.0], np.zeros(256), np.full(256, np.nan)])
def test_without_a_usable_vector_the_wording_decides(vector):
    assert fill(index_of(ENGLISH)).decide("rain", vector) == index_of(ENGLISH).decide("rain")


def test_a_newcomer_competes_before_its_vectors_arrive():
    index = fill(index_of(ENGLISH | {n: f"department {n}" for n in range(40)}))
    index.add("payroll", "Payslips and salaries")
    assert index.decide("my payslips", embed("my payslips")).winner == "payroll"


def test_only_new_texts_are_wanted():
    assert Index().wanted() == []
    index = fill(index_of(ENGLISH))
    index.add("weather", ENGLISH["weather"], ["Is it cold?"])
    assert index.wanted() == ["Is it cold?"]
    index.remove("weather")
    index.learn({"Is it cold?": embed("Is it cold?")})
    assert index.wanted() == []


def test_another_model_needs_a_fresh_start():
    index = fill(index_of(ENGLISH))
    with pytest.raises(ValueError, match="one length"):
        index.learn({"text": [1.0, 2.0]})
    index.forget_vectors()
    while texts := index.wanted():
        index.learn({text: embed(text)[:128] for text in texts})
    assert index.decide("flight", embed("flight")[:128]).winner == "travel"
