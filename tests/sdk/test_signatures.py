"""A handler's signature means what it says."""

import dataclasses
import functools
from collections.abc import AsyncIterator
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from agentreach import Agent, CallContext, Client, InputRequired, SyncCallContext
from agentreach.testing import Fake
from tests.waiting import fails


class Order(BaseModel):
    sku: str


def search(query: str, limit: int = 10):
    return [query, limit]


async def context_first(ctx, query: str, limit=10):
    return [ctx.source, query, limit]


def context_by_type(query: str, call: SyncCallContext | None = None):
    return [query, call.source]


def context_for_checkers_alone(query: str, limit: int, call: "agentreach.CallContext"):  # noqa: F821
    return [query, limit, call.source]


def context_of_its_own_type(payload, context: "Context"):  # noqa: F821
    return [payload, context.source]


def a_field_named_context(question: str, context: str):
    return [question, context]


def reserved_names(model_config: int, /, _private: int, *, json: Decimal):
    return [model_config, _private, str(json)]


def one_field(*, query: str):
    return query


def one_parameter(query: str):
    return query


def any_fields(a: int, **more):
    return [a, more]


def fresh_default(item: int, into: list[int] = []):  # noqa: B006
    into.append(item)
    return into


def with_database(order: Order, ctx, database: str):
    return [order.sku, ctx.source, database]


def hidden(*arguments, **keywords):
    return [arguments[0], arguments[1].source]


@dataclasses.dataclass
class Page:
    size: int = 10


def a_dataclass_among_fields(query: str, page: Page):
    return [query, page.size]


def all_optional(page: Page):
    return page.size


def one_default(limit: int = 10):
    return limit


def one_described_field(limit: int = Field(10, le=100)):
    return limit


def one_amount(amount: Decimal):
    return str(amount)


def annotated_context(call: Annotated[SyncCallContext, "the call"], query: str):
    return [query, call.source]


def context_of_an_unknown_type(order: dict, context: "Context"):  # noqa: F821
    return context.source


def offering(handler):
    agent = Agent("shop")
    agent.capability("it")(handler)
    return Fake(agent)


@pytest.mark.parametrize(
    ("handler", "payload", "answer"),
    [
        (search, {"query": "a"}, ["a", 10]),
        (search, {"query": "a", "limit": 2}, ["a", 2]),
        (context_first, {"query": "a"}, ["test", "a", 10]),
        (context_by_type, "a", ["a", "test"]),
        (context_for_checkers_alone, {"query": "a", "limit": 2}, ["a", 2, "test"]),
        (context_of_its_own_type, 1, [1, "test"]),
        (a_field_named_context, {"question": "q", "context": "c"}, ["q", "c"]),
        (reserved_names, b'{"model_config": 1, "_private": 2, "json": 0.10}', [1, 2, "0.10"]),
        (one_field, {"query": "a"}, "a"),
        (one_parameter, "a", "a"),
        (one_parameter, {"query": "a"}, "a"),
        (any_fields, {"a": 1, "b": 2}, [1, {"b": 2}]),
        (fresh_default, {"item": 1}, [1]),
        (lambda: "now", None, "now"),
        (lambda ctx: ctx.source, {}, "test"),
        (lambda payload, c: [payload, c.source], {"a": 1}, [{"a": 1}, "test"]),
        (lambda order, context: [order, context.source], 1, [1, "test"]),
        (lambda order, _: order, 1, 1),
        (lambda ctx, payload: [payload, ctx.source], 1, [1, "test"]),
        (lambda order, *, ctx: [order, ctx.source], 1, [1, "test"]),
        (lambda order, ctx, n=3: [order, n], {"n": 4}, [{"n": 4}, 3]),
        (functools.partial(with_database, database="db"), {"sku": "A", "database": "x"}, ["A", "test", "db"]),
        (hidden, 1, [1, "test"]),
        (a_dataclass_among_fields, {"query": "a", "page": {"size": 2}}, ["a", 2]),
        (all_optional, {"size": 2}, 2),
        (all_optional, {"page": {"size": 2}}, 2),
        (one_default, None, 10),
        (one_default, {}, 10),
        (one_described_field, {}, 10),
        (one_described_field, {"limit": 3}, 3),
        (one_amount, b'{"amount": 0.10}', "0.10"),
        (annotated_context, "a", ["a", "test"]),
        (context_of_an_unknown_type, {}, "test"),
    ],
)
async def test_parameters_get_what_they_ask_for(handler, payload, answer):
    async with offering(handler) as fake:
        for _ in range(2):
            assert (await fake.call("it", payload)).payload == answer


@pytest.mark.parametrize(
    ("payload", "named"), [({}, "query: Field required"), ({"query": "a", "limt": 1}, "limt"), ("a", "object")]
)
async def test_a_field_that_is_missing_or_unknown_is_named(payload, named):
    async with offering(search) as fake:
        await fails("INVALID", fake.call("it", payload), named)


def context_in_between(order: Order, ctx, dry_run: bool = False): ...


def payload_and_more(payload: dict, limit: int = 10): ...


@pytest.mark.parametrize("handler", [lambda a, b: 0, lambda a, b=None: 0, context_in_between, payload_and_more])
def test_an_unclear_signature_is_refused_when_it_is_decorated(handler):
    with pytest.raises(TypeError, match="it is unclear whether"):
        offering(handler)


def unbound(self, query: str): ...


def not_imported(order: "Missing"): ...  # noqa: F821


def not_json(query: str, through: Client | None = None): ...


@pytest.mark.parametrize(
    ("handler", "cure"), [(unbound, "service.unbound"), (not_imported, "TYPE_CHECKING"), (not_json, "partial")]
)
def test_a_parameter_that_no_payload_can_fill_is_refused_with_the_cure(handler, cure):
    with pytest.raises(TypeError, match=cure):
        offering(handler)


async def test_a_lone_fields_limits_hold():
    async with offering(one_described_field) as fake:
        await fails("INVALID", fake.call("it", {"limit": 500}), "100")


async def test_a_payload_that_is_not_json_has_its_content_type_named():
    async with offering(search) as fake:
        await fails("INVALID", fake.call("it", b"query=a", content_type="text/plain"), "sent as text/plain")


async def test_a_lone_parameter_is_its_tools_argument():
    async with Fake(replies={"find": one_parameter, "list": one_default}):
        find, listing = await Client().tools()
        assert (find.input_schema["required"], listing.input_schema["required"]) == (["query"], [])
        assert [await find(query="a"), await listing(), await listing(limit=3)] == ["a", "10", "3"]


async def described(handler):
    async with offering(handler):
        [capability] = await Client().capabilities()
    return capability


async def test_fields_are_published_as_the_input_schema():
    def find(query: Annotated[str, Field(description="Words")], ctx: CallContext, *, limit: int, page: int = 1): ...

    schema = (await described(find)).input_schema
    assert list(schema["properties"]) == ["query", "limit", "page"]
    assert schema["required"] == ["query", "limit"]
    assert (schema["properties"]["query"]["description"], schema["properties"]["page"]["default"]) == ("Words", 1)


@pytest.mark.parametrize(
    ("annotation", "kind"),
    [(Order, "object"), ("Order", "object"), (int | InputRequired, "integer"), (bytes, None), ("Unknown", None)],
)
async def test_a_return_annotation_is_the_output_schema(annotation, kind):
    def handler(payload) -> annotation: ...

    assert ((await described(handler)).output_schema or {}).get("type") == kind


async def test_a_streams_output_schema_is_that_of_each_chunk():
    async def handler(payload) -> AsyncIterator[str]:
        yield ""

    assert (await described(handler)).output_schema == {"type": "string"}


async def test_a_reply_that_has_no_schema_is_still_served():
    def handler(payload) -> Agent: ...

    assert (await described(handler)).output_schema is None


async def test_an_untyped_handler_that_fails_on_bytes_names_their_content_type():
    async with offering(lambda payload: payload["sku"]) as fake:
        await fails("AGENT_ERROR", fake.call("it", b"A-1", content_type="text/plain"), "came as text/plain")
