"""A Fake runs handlers as a deployment would, with no process and no port."""

import asyncio
import socket
from unittest.mock import AsyncMock, Mock

import grpc
import pytest

from agentreach import Agent, Client, InputRequired, ReachError, Rejected, SyncClient
from agentreach.testing import Fake
from tests.waiting import eventually, fails, gathered

shop = Agent("shop", version="v1")
at_module_level, blocking_at_module_level = Client(), SyncClient("127.0.0.1:1", token="of-production")
runs = []


@shop.capability("total")
async def total(sku: str, count: int, ctx):
    return (await ctx.call("get-price", {"sku": sku}, idempotency_key="k")).payload * count


@shop.capability("own-clients")
def own_clients(payload):
    return blocking_at_module_level.call("get-price", payload).payload


@shop.capability("chat")
async def chat(payload, ctx):
    yield ctx.conversation
    if not ctx.session_id:
        raise InputRequired("Which?")


@shop.capability("pay")
async def pay(payload):
    runs.append(payload)
    await asyncio.sleep(payload)


@shop.capability("again")
async def again(payload):
    await at_module_level.call("again")


@pytest.fixture(autouse=True)
def no_connections(monkeypatch):
    monkeypatch.setattr(grpc.aio, "insecure_channel", None)
    monkeypatch.setattr(grpc.aio, "server", None)
    monkeypatch.setattr(socket.socket, "connect", None)
    runs.clear()


async def test_a_nested_call_gets_its_canned_reply_and_is_recorded():
    async with Fake(shop, replies={"get-price": 12}) as fake:
        reply = await fake.call("total", {"sku": "A", "count": 2})
    assert (reply.payload, reply.agent, reply.version, len(reply.trace_id)) == (24, "shop", "v1", 32)
    [call] = fake.calls
    assert (call.capability, call.payload, call.idempotency_key) == ("get-price", {"sku": "A"}, "k")


@pytest.mark.parametrize(("canned", "code"), [(Rejected("no"), "REJECTED"), (ReachError("TIMEOUT", "slow"), "TIMEOUT")])
async def test_a_canned_exception_is_raised(canned, code):
    async with Fake(shop, replies={"get-price": canned}) as fake:
        await fails(code, fake.call("get-price"))
        await fails("AGENT_ERROR", fake.call("total", {"sku": "A", "count": 2}), code)


async def test_a_call_that_nothing_answers_says_what_to_do():
    async with Fake(shop) as fake:
        await fails("AGENT_ERROR", fake.call("total", {"sku": "A", "count": 2}), "no 'get-price': pass its agent")
        fake.replies["get-price"] = lambda *, sku: len(sku)
        assert (await fake.call("total", {"sku": "ABC", "count": 2})).payload == 6


def test_a_blocking_test_and_clients_that_name_a_real_deployment_use_the_fake():
    for price in (1, 2):
        with Fake(shop, replies={"get-price": price}), SyncClient() as reach:
            assert reach.call("own-clients").payload == price


async def test_a_question_opens_a_conversation():
    async with Fake(shop) as fake:
        question = await fails("INPUT_REQUIRED", fake.call("chat"))
        assert await gathered(fake.stream("chat", session_id=question.session_id)) == question.chunks


async def test_keys_deadlines_and_the_hop_limit_hold():
    async with Fake(shop) as fake:
        assert [(await fake.call("pay", 0, idempotency_key="k")).replayed for _ in range(2)] == [False, True]
        await fails("OUTCOME_UNKNOWN", fake.call("pay", 60, timeout=0.01))
        await fails("LOOP", fake.call("again"))
    assert runs == [0, 60]


async def test_a_key_holds_for_every_client():
    async with Fake(shop) as fake:
        first = asyncio.create_task(fake.call("pay", 0.05, idempotency_key="k"))
        await eventually(lambda: runs)
        repeat = await asyncio.to_thread(SyncClient().call, "pay", 0.05, idempotency_key="k")
        assert ((await first).replayed, repeat.replayed, runs) == (False, True, [0.05])
        await fails("KEY_CONFLICT", fake.call("pay", 0, idempotency_key="k"))


async def test_a_handlers_own_client_serves_async_and_blocking_callers():
    async def relay(payload):
        return (await at_module_level.call("get-price")).payload

    async with Fake(replies={"relay": relay, "get-price": 12}) as fake:
        assert (await fake.call("relay")).payload == SyncClient().call("relay").payload == 12


async def test_a_canned_handler_is_described_as_an_agents_is():
    def price(*, sku: str) -> int:
        """Says the price."""

    async with Fake(replies={"get-price": price}):
        [offered] = await Client().capabilities()
    assert (offered.description, offered.input_schema["required"]) == ("Says the price.", ["sku"])


async def test_mocks_are_canned_replies():
    async with Fake(replies={"a": Mock(return_value=1), "b": AsyncMock(return_value=2), "c": OSError}) as fake:
        assert [(await fake.call(each)).payload for each in "ab"] == [1, 2]
        fake.replies["b"].assert_awaited_once_with(None)
        await fails("AGENT_ERROR", fake.call("c"), "OSError")
        fake.replies["a"] = lambda a, b: 0
        await fails("INVALID", fake.call("a"), "the reply for 'a' is no handler")


async def test_tasks_run_and_can_be_cancelled():
    async with Fake(shop) as _, Client() as reach:
        task = await reach.submit("chat", session_id="s")
        assert (await task).payload == await gathered(task.stream()) == ["test/s"]
        task = await reach.submit("pay", 60)
        await eventually(lambda: runs)
        await task.cancel()
        await fails("CANCELLED", task.result())
        assert (await task.status())["state"] == "FAILED"


async def test_large_payloads_and_long_streams_pass():
    async def many(payload):
        for _ in range(200):
            yield payload[:10_000]

    large = bytes(range(256)) * 8192
    async with Fake(replies={"echo": lambda payload: payload, "many": many}) as fake:
        assert (await fake.call("echo", large)).payload == large
        assert len((await fake.call("many", large)).payload) == 200


async def test_an_agent_that_starts_joins_it_and_leaves():
    async with Fake() as fake:
        async with shop:
            await fake.call("pay", 0)
        await fails("UNMATCHED", fake.call("pay", 0))


async def test_a_handler_that_still_runs_ends_with_it():
    async with Fake(shop) as fake:
        left = asyncio.create_task(fake.call("pay", 60))
        await eventually(lambda: runs)
    await fails("CANCELLED", left)
    with pytest.raises(RuntimeError, match="enter it first"):
        await fake.call("pay", 0)
