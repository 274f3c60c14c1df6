"""`reach route` explains and scores decisions, and `reach call` follows them."""

import json

import pytest

from agentreach import ReachError
from agentreach.v1.envelope_pb2 import Candidate
from reach_cli.evaluation import cases, scoring
from reach_cli.evaluation.cases import Case

CAPABILITIES = {
    "forecast": ("Weather forecasts for a city: rain, wind and temperature", ["weather", "city"]),
    "storms": ("Warns ships of storms at sea", ["weather", "city", "sea"]),
}


@pytest.fixture
async def office(cli, stack):
    agent = stack.agent("office", token=cli.token)
    for id, (description, labels) in CAPABILITIES.items():
        agent.capability(id, description=description, labels=labels)(answering_as(id))
    async with agent:
        await stack.synced()
        yield


def answering_as(id):
    return lambda payload: [id, payload]


async def test_a_decision_shows_why_the_others_lost(cli, office):
    verdict, _, winner, loser = (await cli.ok("route", "-l", "City", "-l", "weather")).splitlines()
    assert verdict == "forecast on office, by the exact tier"
    assert winner.split()[:5] == ["forecast", "office", "exact", "2", "6.000"]
    assert loser.startswith("storms") and "an exact match comes first" in loser
    assert (await cli.json("route", "--description", "storms at sea"))["capability"] == "storms"


async def test_a_refusal_shows_its_candidates_and_fails(cli, office):
    done = await cli.run("route", "--label", "weather")
    assert (done.returncode, done.stdout.count("no clear margin")) == (1, 2)
    assert "AMBIGUOUS" in done.stderr
    error = json.loads((await cli.run("route", "-d", "translate a poem for a friend", "--json")).stdout)["error"]
    assert error["code"] == "UNMATCHED" and "against a threshold" in error["candidates"][0]["reason"]
    assert (await cli.run("route")).returncode == 2


async def test_a_call_needs_no_capability(cli, office):
    assert json.loads(await cli.ok("call", "--label", "sea", "7")) == ["storms", 7]
    assert json.loads(await cli.ok("call", "-d", "weather forecasts: rain and wind")) == ["forecast", {}]


async def test_a_suggested_threshold_scores_as_promised_once_applied(cli, office, stack):
    requests = [
        {"text": "weather forecasts: rain and wind", "capability": "forecast"},
        {"text": "storms at sea", "agent": "office"},
        {"text": "translate a poem", "agent": None},
    ]
    lines = "\n".join(map(json.dumps, requests)).encode()
    await cli.ok("apply", "-f", "-", stdin=b"similarity_threshold: 1")
    await stack.synced()
    before = await cli.json("route", "--eval", "-", stdin=lines)
    assert (before["score"], before["misroute"], before["suggested"]["score"]) == (1 / 3, 0, 1)
    assert {each["line"] for each in before["mistakes"]} == {1, 2}

    _, setting, command = (await cli.ok("route", "--eval", "-", stdin=lines)).splitlines()[-1].split("'")
    await cli.ok(*command.split()[2:], stdin=setting.encode())
    await stack.synced()
    after = await cli.ok("route", "--eval", "-", stdin=lines)
    assert "score 100.0%" in after and "Keep the present threshold" in after


def test_a_better_score_is_not_bought_with_too_many_misroutes():
    def answer(expected, confidence):
        return scoring.Prediction(Case(1, "text", expected, ""), [Candidate(agent="a", confidence=confidence)], False)

    answers = [answer("a", 0.9)] * 5 + [answer("a", 0.3)] * 4 + [answer("", 0.5)]
    now, scores = scoring.score(answers), [scoring.score(answers, each) for each in scoring.THRESHOLDS]
    careful, bold = (scoring.suggest(now, scores, limit) for limit in (0.05, 0.1))
    assert (careful.score, careful.misroute) == (0.6, 0) and 0.5 < careful.threshold <= 0.9
    assert (bold.score, bold.misroute) == (0.9, 0.1) and bold.threshold <= 0.3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("a.jsonl", '\r\n{"text": "下雨,\u2028吗", "agent": "007"}\r\n{"text": "no", "agent": null}'),
        ("a.csv", "text;agent\n下雨,\u2028吗;007\nno;"),
        ("a.CSV", 'Text,Agent\r\n"下雨,\u2028吗",007\r\nno,\r\n,\r\n'),
    ],
)
def test_requests_are_read_as_editors_save_them(tmp_path, file, content, encoding):
    (tmp_path / file).write_bytes(content.encode(encoding))
    assert cases.load(str(tmp_path / file)) == [Case(2, "下雨,\u2028吗", "007", ""), Case(3, "no", "", "")]


@pytest.mark.parametrize(
    ("file", "content", "problem"),
    [
        ("a.jsonl", b"\n", "holds no request"),
        ("a.jsonl", b'\n{"text": "rain"', ":2: expected one JSON object"),
        ("a.jsonl", b'{"text": "rain", "agnet": "a"}', ":1: give the right `agent`"),
        ("a.jsonl", b'{"text": "rain", "agent": 0}', ":1: .* must be text or null"),
        ("a.csv", b"My requests\ntext,agent", ":1: the first row must name the columns"),
        ("a.csv", b"text,agent\nrain, or snow,a", ":2: expected 2 cells"),
        ("a.csv", "text,agent\n下雨,a".encode("gbk"), "save it as UTF-8"),
    ],
)
def test_a_wrong_file_is_refused_with_its_line(tmp_path, file, content, problem):
    (tmp_path / file).write_bytes(content)
    with pytest.raises(ReachError, match=problem):
        cases.load(str(tmp_path / file))
