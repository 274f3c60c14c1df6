"""A handler stays what it is behind a decorator."""

import asyncio
import functools

import pytest

from agentreach.testing import Fake
from tests.waiting import fails, gathered


def passing_on(function):
    @functools.wraps(function)
    def wrapper(*arguments, **keywords):
        return function(*arguments, **keywords)

    return wrapper


def by_position(function):
    return functools.wraps(function)(lambda *arguments: function(*arguments))


def in_a_thread(function):
    @functools.wraps(function)
    async def wrapper(*arguments):
        return await asyncio.to_thread(function, *arguments)

    return wrapper


def with_database(function):
    return functools.wraps(function)(lambda *arguments: function(*arguments, database="db"))


def checking_the_price(function):
    @functools.wraps(function)
    async def wrapper(payload, ctx):
        return function(payload) if (await ctx.call("price")).payload else None

    return wrapper


def joining(function):
    return functools.wraps(function)(lambda payload: "".join(function(payload)))


class Counted:
    def __init__(self, function):
        functools.update_wrapper(self, function)

    def __call__(self, *arguments, **keywords):
        return self.__wrapped__(*arguments, **keywords)


class Service:
    @passing_on
    async def quote(self, sku: str, count: int, ctx):
        return (await ctx.call("price")).payload * count


async def awaits(payload, ctx):
    return (await ctx.call("price")).payload


def blocks(payload, ctx):
    return ctx.call("price").payload


def search(query: str, limit: int = 10):
    return [query, limit]


def saves(order, ctx, database):
    return [order, database]


def doubles(number: int):
    return number * 2


def spells(payload):
    yield from payload


async def streams(payload, ctx):
    yield 1
    yield (await ctx.call("price")).payload


def streams_from_a_thread(payload, ctx):
    yield 1
    yield ctx.call("price").payload


@pytest.mark.parametrize(
    ("handler", "payload", "chunks"),
    [
        (passing_on(awaits), None, [12]),
        (Counted(awaits), None, [12]),
        (Service().quote, {"sku": "A", "count": 2}, [24]),
        (in_a_thread(blocks), None, [12]),
        (passing_on(search), {"query": "a"}, [["a", 10]]),
        (by_position(search), {"query": "a"}, [["a", 10]]),
        (functools.cache(search), {"query": "a"}, [["a", 10]]),
        (with_database(saves), {"sku": "A"}, [[{"sku": "A"}, "db"]]),
        (checking_the_price(doubles), "2", [4]),
        (passing_on(streams), None, [1, 12]),
        (passing_on(streams_from_a_thread), None, [1, 12]),
        (joining(spells), "ab", ["ab"]),
    ],
)
async def test_a_decorated_handler_answers(handler, payload, chunks):
    async with Fake(replies={"it": handler, "price": 12}) as fake:
        assert await gathered(fake.stream("it", payload)) == chunks


async def test_a_decorator_that_hides_an_async_handler_does_not_freeze_the_agent(caplog):
    async with Fake(replies={"it": lambda *arguments, **_: awaits(*arguments), "price": 12}) as fake:
        await fails("AGENT_ERROR", fake.call("it"))
    assert "functools.wraps" in caplog.text


async def test_an_async_handler_reports_progress_from_a_thread():
    heard = asyncio.Event()

    async def works(payload, ctx):
        asyncio.get_running_loop().set_debug(True)  # It then refuses what is not thread-safe.
        try:
            await asyncio.to_thread(ctx.progress, "half")
            await heard.wait()
        finally:
            asyncio.get_running_loop().set_debug(False)

    async with Fake(replies={"it": works}) as fake:
        await fake.call("it", on_progress=lambda _: heard.set(), timeout=5)
