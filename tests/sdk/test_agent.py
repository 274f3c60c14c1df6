"""Handlers of every shape, what their `ctx` knows, and calls that they make in turn."""

import asyncio
import functools
import threading
import time

import pytest
from pydantic import BaseModel

from agentreach import ReachError, Retryable
from tests.waiting import eventually, fails, gathered


class Order(BaseModel):
    sku: str
    count: int = 1


async def coroutine(payload, ctx):
    return payload


async def async_generator(payload):
    for item in payload:
        yield item


def generator(payload, ctx):
    yield from payload


def typed(order: Order):
    return order


def typed_by_name(order: "Order"):
    return order


def raw(payload: bytes):
    return payload


async def with_factor(factor, payload):
    return payload * factor


class Callable:
    async def __call__(self, payload):
        return payload


@pytest.mark.parametrize(
    ("handler", "payload", "answer"),
    [
        (coroutine, {"a": [1]}, {"a": [1]}),
        (coroutine, None, None),
        (coroutine, b"\xff\x00", b"\xff\x00"),
        (coroutine, b"", b""),
        (lambda payload: payload, "苏州", "苏州"),
        (lambda payload, ctx: coroutine(payload, ctx), 1, 1),
        (async_generator, [1, None, "a"], [1, None, "a"]),
        (async_generator, [], []),
        (generator, [1, 2], [1, 2]),
        (typed, {"sku": "A"}, {"sku": "A", "count": 1}),
        (typed_by_name, Order(sku="A"), {"sku": "A", "count": 1}),
        (raw, {"a": 1}, b'{"a":1}'),
        (functools.partial(with_factor, 2), 3, 6),
        (Callable(), 1, 1),
    ],
)
async def test_a_handler_may_have_any_shape(agents, reach, name, handler, payload, answer):
    served = await agents.serve(handler, version="v2")
    reply = await reach.call(name, payload)
    assert (reply.payload, reply.agent, reply.version, reply.instance_id) == (answer, name, "v2", served.instance_id)
    assert (reply.attempts, reply.degraded, reply.replayed) == (1, False, False)


async def test_a_typed_handler_publishes_its_schema_and_names_the_field_that_does_not_fit(stack, agents, reach, name):
    await agents.serve(typed)
    await fails("INVALID", reach.call(name, {"sku": "A", "count": "many"}), "count")
    [instance] = [each for each in stack.control.instances() if each.agent.name == name]
    assert list(instance.agent.capabilities[0].input_schema["required"]) == ["sku"]


@pytest.mark.parametrize(
    "error", [ValueError("hunter2"), SystemExit("hunter2"), StopIteration("hunter2"), asyncio.CancelledError("hunter2")]
)
async def test_a_crash_is_an_agent_error_whose_text_stays_with_the_agent(agents, reach, name, error):
    def handler(payload):
        raise error

    await agents.serve(handler)
    assert "hunter2" not in (await fails("AGENT_ERROR", reach.call(name, timeout=10))).message


async def test_retryable_after_a_chunk_starts_no_second_run(agents, reach, name):
    async def handler(payload):
        yield 1
        raise Retryable

    await agents.serve(handler)
    assert not (await fails("AGENT_ERROR", gathered(reach.stream(name), chunks := []))).retryable
    assert chunks == [1]


async def test_blocking_handlers_run_side_by_side(agents, reach, name):
    everyone = threading.Barrier(40, timeout=20)
    await agents.serve(lambda payload: everyone.wait())
    replies = await asyncio.gather(*(reach.call(name) for _ in range(40)))
    assert sorted(reply.payload for reply in replies) == list(range(40))


async def test_progress_reaches_the_caller_and_restarts_the_timeout(agents, reach, policy, name):
    def handler(payload, ctx):
        for step in range(8):
            ctx.progress("working", step / 8)
            time.sleep(0.125)

    await agents.serve(handler, idempotent=True)
    await policy(timeout=0.8)
    heard = []
    assert (await reach.call(name, on_progress=heard.append)).attempts == 1
    assert [(each.message, each.fraction) for each in heard] == [("working", step / 8) for step in range(8)]


@pytest.mark.parametrize("blocking", [False, True])
async def test_a_nested_call_carries_on_trace_deadline_path_and_cancellation(agents, reach, name, blocking):
    async def outer(payload, ctx):
        await asyncio.shield(ctx.call(f"{name}-inner", timeout=500))

    inner = await agents.sdk("hold", capability=f"{name}-inner")
    await agents.serve((lambda payload, ctx: ctx.call(f"{name}-inner")) if blocking else outer)
    call = asyncio.create_task(reach.call(name, timeout=30, traceparent=f"00-{'a' * 32}-{'b' * 16}-01"))

    [ctx] = await eventually(lambda: inner.hits)
    assert (ctx.trace_id, ctx.envelope.meta.call_path) == ("a" * 32, [name, f"{name}-inner"])
    assert 10 < ctx.remaining <= 30
    call.cancel()
    await eventually(lambda: inner.cancelled)


async def test_a_nested_calls_error_is_an_agent_error(agents, reach, name):
    async def outer(payload, ctx):
        await ctx.call("nothing-at-all")

    await agents.serve(outer)
    await fails("AGENT_ERROR", reach.call(name), "UNMATCHED")


async def test_agents_may_call_back_and_only_a_runaway_is_stopped(agents, reach, name):
    a, b, runs = f"{name}a", f"{name}b", []

    async def bounce(left, ctx):
        runs.append(left)
        return (await ctx.call(b if ctx.capability == a else a, left - 1)).payload if left else "home"

    for capability in (a, b):
        await agents.serve(bounce, capability, idempotent=True)
    await fails("LOOP", reach.call(a, 99), f"{a} → {b} → {a}")
    assert len(runs) == 16
    assert (await reach.call(a, 15)).payload == "home"


async def test_a_repeated_key_joins_the_run_or_gets_its_answer(stack, agents, reach, name):
    instances = [await agents.sdk("hold") for _ in range(2)]
    calls = asyncio.gather(*(reach.call(name, "pay", idempotency_key="k") for _ in range(6)))
    await eventually(lambda: any(each.running for each in instances))
    await fails("KEY_CONFLICT", reach.call(name, "pay more", idempotency_key="k"))
    for instance in instances:
        instance.release.set()
    replies = [*await calls, await reach.call(name, "pay", idempotency_key="k")]
    assert sorted((reply.payload, reply.replayed) for reply in replies) == [("pay", False)] + [("pay", True)] * 6

    async with stack.client(await stack.create_token("another", call=[name])) as another:
        assert not (await another.call(name, "pay", idempotency_key="k")).replayed
    keys = [hit.idempotency_key for instance in instances for hit in instance.hits]
    assert len(keys) == len(set(keys) - {"k"}) == 2


@pytest.mark.parametrize(("step", "code"), [("fail", "AGENT_ERROR"), ("reject", "REJECTED")])
async def test_a_keyed_write_that_failed_is_not_run_again(agents, reach, name, step, code):
    agent = await agents.sdk(step, "echo")
    for _ in range(2):
        await fails(code, reach.call(name, idempotency_key="k"))
    assert len(agent.hits) == 1


async def test_a_keyed_write_that_declined_may_run_later(agents, reach, policy, name):
    await agents.sdk("decline", "echo")
    await policy(retry={"max_retries": 0})
    await fails("UNAVAILABLE", reach.call(name, idempotency_key="k"))
    assert not (await reach.call(name, idempotency_key="k")).replayed


async def test_a_keyed_stream_is_replayed(agents, reach, name):
    await agents.serve(async_generator)
    streams = [reach.stream(name, [1, 2], idempotency_key="k") for _ in range(2)]
    assert [(await gathered(each), each.reply.replayed) for each in streams] == [([1, 2], False), ([1, 2], True)]


async def test_mistakes_in_declaring_an_agent_are_named(stack, name):
    agent = stack.agent("no name")
    with pytest.raises(RuntimeError, match="offers nothing"):
        await agent.__aenter__()
    agent.capability(name)(coroutine)
    with pytest.raises(ReachError, match="'no name' is not a name"):
        await agent.__aenter__()
