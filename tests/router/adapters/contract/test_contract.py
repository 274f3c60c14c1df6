"""What every adapter must do, shown against a real server of its protocol."""

import asyncio

import pytest

from tests.router.adapters.contract.driver import all_drivers
from tests.waiting import ends_with, eventually, fails

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


def drivers(*needs):
    able = [kind for kind in all_drivers() if not set(needs) & kind.cannot.keys()]
    return pytest.mark.parametrize("driver", able, indirect=True, ids=lambda kind: f"{kind.protocol}:{kind.__name__}")


@pytest.fixture
async def driver(request, stack, name):
    async with request.param(stack, name) as running:
        yield running


@pytest.fixture
def reach(each_router):
    return each_router[0]


@drivers()
async def test_values_stay_exact(driver, reach):
    sent = {"one": 1, "whole": 1.0, "tenth": 0.1, "big": 9007199254740993, "code": "007", "text": '苏州 <&"> 🙂'}
    reply = await reach.call(driver.id("echo"), sent)
    assert repr(sorted(reply.payload.items())) == repr(sorted(driver.carried(sent).items()))


@drivers()
async def test_calls_at_once_each_get_their_own_answer(driver, reach):
    sent = [{"text": f"call {n}"} for n in range(20)]
    replies = await asyncio.gather(*(reach.call(driver.id("echo"), each) for each in sent))
    assert [reply.payload for reply in replies] == list(map(driver.carried, sent))


@drivers("streaming")
async def test_chunks_arrive_in_order_and_before_the_end(driver, reach):
    chunks = []
    async for chunk in reach.stream(driver.id("count"), {}):
        chunks.append(chunk)
        driver.release.set()
    assert chunks == [driver.carried({"n": n}) for n in (1, 2, 3)]


@drivers("rejection")
async def test_a_rejection_is_final_and_keeps_its_message(driver, reach):
    error = await fails("REJECTED", reach.call(driver.id("reject"), {}), "no such SKU")
    assert (error.retryable, driver.ran("reject")) == (False, 1)


@drivers()
async def test_a_write_that_fails_is_not_run_again(driver, reach):
    error = await fails("AGENT_ERROR", reach.call(driver.id("crash"), {}))
    assert (error.retryable, driver.ran("crash")) == (False, 1)


@drivers()
async def test_a_read_that_fails_is_tried_again(driver, reach):
    assert (await reach.call(driver.id("flaky"), {})).attempts == driver.ran("flaky") == 2


@drivers()
async def test_a_write_that_times_out_has_an_unknown_outcome(driver, reach):
    await reach.call(driver.id("echo"), {})
    await fails("OUTCOME_UNKNOWN", reach.call(driver.id("hang"), {}, timeout=0.5))
    assert await eventually(lambda: driver.ran("hang")) == 1


@drivers("cancellation", "streaming")
async def test_a_caller_that_leaves_cancels_the_run(driver, reach):
    call = asyncio.ensure_future(reach.call(driver.id("count"), {}))
    await eventually(lambda: driver.ran("count"))
    call.cancel()
    await eventually(lambda: driver.cancelled)


@drivers("lost_link")
async def test_a_write_whose_connection_breaks_is_not_sent_again(driver, reach):
    call = asyncio.ensure_future(reach.call(driver.id("hang"), {}))
    await eventually(lambda: driver.ran("hang"))
    await driver.cut()
    await fails("OUTCOME_UNKNOWN", call)
    assert driver.ran("hang") == 1


@drivers()
async def test_calls_succeed_again_after_the_connection_broke(driver, reach):
    await reach.call(driver.id("echo"), {})
    await driver.cut()
    await eventually(lambda: ends_with("OK", reach.call(driver.id("echo"), {})))


@drivers()
async def test_the_agent_is_told_the_tenant(driver, reach):
    await reach.call(driver.id("echo"), {})
    assert driver.tenant == "default"


@drivers("trace")
async def test_the_agent_is_a_child_of_the_routers_span(driver, reach):
    await reach.call(driver.id("echo"), {}, traceparent=f"00-{TRACE}-{PARENT}-01")
    _, trace, parent, flags = driver.runs[0].traceparent.split("-")
    assert (trace, flags) == (TRACE, "01")
    assert parent != PARENT


@drivers()
async def test_a_reply_over_the_limit_fails_that_call_alone(driver, reach):
    await fails("TOO_LARGE", reach.call(driver.id("huge"), {}))
    assert driver.ran("huge") == 1
    await reach.call(driver.id("echo"), {})
