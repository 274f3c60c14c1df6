"""The tree and the blame, for chains whose timing only made-up calls can pin."""

from hypothesis import given
from hypothesis import strategies as st

from agentreach.v1.events_pb2 import CallEvent, Hop
from agentreach.v1.observer_pb2 import RecordRequest
from reach_observer import chain, queries
from reach_observer.open_calls import OpenCalls


def link(name, start, end, code="OK", under="", attempt=1, depth=0, **fields):
    call = CallEvent(capability=name, agent=name, code=code, started_at=start, seconds=end - start, **fields)
    call.span_id, call.parent_id = f"{name:.<14}00", under and f"{under:.<14}{attempt:02x}"
    return chain.Node(Hop(call=call), depth)


def drawn(*links):
    return " ".join(f"{hop.call.capability}{hop.level}{'!' * hop.at_fault}" for hop in chain.build(links))


def test_a_timeout_is_the_fault_of_the_call_that_took_the_time():
    top = ("a", 0, 10, "TIMEOUT")
    assert drawn(link(*top), link("b", 1, 10, "CANCELLED", "a")) == "a0 b1!"
    assert drawn(link(*top), link("b", 9, 10, "CANCELLED", "a")) == "a0! b1"
    assert drawn(link(*top), link("b", 0, 9, "OK", "a"), link("c", 9, 10, "TIMEOUT", "a")) == "a0 b1! c1"
    assert drawn(link(*top), link("b", 0, 1, "REJECTED", "a")) == "a0! b1"
    assert drawn(link(*top), link("b", 0, 7, "OK", "a"), link("c", 1, 30, "", "a")) == "a0 b1 c1!"


def test_a_caller_that_leaves_after_a_long_wait_counts_as_a_timeout():
    assert drawn(link("a", 0, 5, "CANCELLED"), link("b", 0, 5, "CANCELLED", "a")) == "a0 b1!"
    assert drawn(link("a", 0, 0.1, "CANCELLED"), link("b", 0, 0.1, "CANCELLED", "a")) == "a0 b1"


def test_a_crash_is_its_own_if_the_failure_below_was_left_behind():
    top, below = ("a", 0, 10, "AGENT_ERROR"), ("b", 1, 2, "TIMEOUT", "a")
    assert drawn(link(*top), link(*below)) == "a0 b1!"
    assert drawn(link(*top), link(*below), link("c", 3, 4, "OK", "a")) == "a0! b1 c1"
    assert drawn(link(*top, attempts=2), link(*below)) == "a0! b1"
    assert drawn(link(*top, faults=["connection lost"]), link(*below)) == "a0! b1"
    assert drawn(link(*top), link("b", 1, 20, "TIMEOUT", "a")) == "a0! b1"


def test_under_a_call_that_succeeded_each_failure_is_marked_but_no_cancellation():
    below = [link("b", 1, 2, "REJECTED", "a"), link("c", 2, 3, "CANCELLED", "a"), link("d", 3, 4, "NO_INSTANCE", "a")]
    assert drawn(link("a", 0, 5), *below) == "a0 b1! c1 d1!"


def test_a_span_of_the_agents_own_does_not_break_the_chain():
    first, second = link("b", 1, 2, "OK", "a", depth=1), link("b", 3, 5, "OK", "a", depth=1)
    second.hop.call.span_id = "another"
    named = link("c", 4, 5, "OK", "own", depth=2, source="b")
    by_another_token = link("d", 1.5, 2, "OK", "own", depth=2, source="admin")
    without_path = link("e", 4.5, 5, "OK", "own", source="c")
    top = link("a", 0, 9, "OK", "outside", source="shop")
    assert drawn(without_path, named, second, by_another_token, first, top) == "a0 b1 d2 b1 c2 e3"


def test_an_agent_that_calls_itself_under_a_span_of_its_own_stays_on_top():
    outer, inner = link("a", 0, 9, "OK", "outside", source="a"), link("b", 1, 2, "OK", "own", depth=1, source="a")
    inner.hop.call.agent = "a"
    assert drawn(outer, inner) == "a0 b1"


@given(st.lists(st.tuples(st.sampled_from("abcdz"), st.sampled_from(["OK", "TIMEOUT", "AGENT_ERROR"])), max_size=4))
def test_every_call_is_drawn_once_whatever_parents_callers_claim(claims):
    hops = chain.build([link(name, 0, 1, code, under) for name, (under, code) in zip("abcd", claims, strict=False)])
    assert sorted(hop.call.capability for hop in hops) == list("abcd"[: len(claims)])
    assert any(hop.at_fault for hop in hops) == any(code != "OK" for _, code in claims)


@given(st.integers(0, 10**5), st.integers(1, 60480))
def test_periods_cover_a_window_exactly(start, length):
    covering = queries.cover(start * 10, (start + length) * 10, is_latest=False)
    assert [at for _, at in covering] + [(start + length) * 10] == [start * 10] + [at + step for step, at in covering]
    assert len(covering) < 220


def test_open_calls_come_from_each_routers_last_report_until_it_falls_silent():
    now = 0
    calls = OpenCalls(lambda: now)
    for second, (router, age) in enumerate([("one", 50), ("one", 1), ("two", 9)]):
        listed = [{"tenant": "ours", "age_seconds": age}, {"tenant": "theirs"}]
        calls.hear(RecordRequest(router=router, open_calls=listed, open_counts={"ours": 200, "theirs": 1}))
        now = second + 1
    assert ([call.age_seconds for call in calls.of("ours").calls], calls.of("ours").total) == ([10, 3], 400)
    now = 6.5
    assert (len(calls.of("ours").calls), calls.of("ours").total) == (1, 200)
