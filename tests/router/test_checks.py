"""Policy's checks see a payload before it is sent, and its reply before the caller does."""

import asyncio
import re

import pytest
from aiohttp import web

from agentreach import ApprovalPending, InputRequired, Rejected
from agentreach.control import Control
from agentreach.testing import Stack
from agentreach.wire import exact_json
from tests.ledger.people import Person
from tests.waiting import eventually, fails, gathered


@pytest.fixture
def check(agents, name):
    """`await check(function)` serves a check, and gives its id and what it has been asked."""
    made = []

    async def serve(judge, **options):
        asked, id = [], f"{name}-check-{len(made)}"
        made.append(id)

        async def handle(question, ctx):
            asked.append(question | {"trace_id": ctx.trace_id})
            return judge(question["payload"])

        await agents.serve(handle, id, idempotent=True, **options)
        return id, asked

    return serve


def mask(payload):
    return {"payload": exact_json.loads(re.sub(rb"555-\d+", b"***", exact_json.dumps(payload)))}


def deny_secrets(payload):
    return {"deny": "it holds a secret"} if "secret" in str(payload) else {}


async def test_checks_pass_replace_and_deny_in_order_on_policys_authority(stack, agents, check, policy, name):
    agent = await agents.http()
    (first, asked), (second, then_asked) = await check(mask, allowed_callers=["nobody"]), await check(deny_secrets)
    await policy(checks={"before": [first, second]})
    async with stack.client(await stack.create_token(f"{name}-caller", call=[name])) as reach:
        reply = await reach.call(name, {"phone": "555-0100"})
        denial = await fails("DENIED", reach.call(name, "a secret"), "it holds a secret")
        await fails("FORBIDDEN", reach.call(second))
    assert reply.payload == then_asked[0]["payload"] == {"phone": "***"}
    assert asked[0] == {
        "capability": name,
        "source": f"{name}-caller",
        "user": None,
        "stage": "before",
        "payload": {"phone": "555-0100"},
        "trace_id": reply.trace_id,
    }
    assert len(agent.hits) == 1 and not denial.retryable


@pytest.mark.parametrize("answer", [None, "yes", {"denied": "no"}, {"deny": False}, b"{}x", RuntimeError, "absent"])
async def test_a_check_that_fails_or_is_unclear_stops_the_call(agents, check, policy, reach, name, answer):
    def judge(payload):
        if answer is RuntimeError:
            raise answer
        return answer

    agent = await agents.http()
    id = f"{name}-absent" if answer == "absent" else (await check(judge))[0]
    await policy(checks={"before": [id]})
    await fails("UNAVAILABLE", reach.call(name), id)
    assert not agent.hits
    await policy(checks={"after": [id]})
    assert not (await fails("AGENT_ERROR", reach.call(name), "the call ran")).retryable


async def test_a_person_sees_what_a_check_made_of_the_payload(stack, agents, check, policy, reach, name):
    agent = await agents.http()
    id, _ = await check(lambda text: {"payload": f"checked {text}"})
    await policy(checks={"before": [id]}, approval={})
    with pytest.raises(ApprovalPending) as pending:
        await reach.call(name, "order")
    tasks = [pending.value.task, await reach.submit(name, "order")]
    async with Person(stack.routers, await stack.create_token(f"{name}-boss", roles=["approver"])) as boss:

        async def both():
            found = [each for each in (await boss.ask("ListApprovals")).approvals if each.capability == name]
            return len(found) == 2 and found

        shown = await eventually(both)
        assert [each.payload for each in shown] == [b'"checked order"'] * 2
        for approval in shown:
            await boss.ask("Decide", token=approval.token, decision="approve")
    await asyncio.gather(*tasks)
    assert [hit.body for hit in agent.hits] == [b'"checked order"'] * 2


async def test_a_reply_is_checked_for_calls_replays_and_tasks(agents, check, policy, reach, name):
    agent = await agents.sdk()
    await policy(checks={"after": [(await check(mask))[0], (await check(deny_secrets))[0]]})
    for _ in range(2):
        assert (await reach.call(name, "555-0100", idempotency_key="k")).payload == "***"
    assert (await (await reach.submit(name, "555-0100"))).payload == "***"
    await fails("DENIED", reach.call(name, "secret"), "the call ran")
    assert len(agent.hits) == 3


@pytest.mark.parametrize("key", [None, "k"])
async def test_each_chunk_is_checked_in_order_and_a_denial_ends_the_stream(agents, check, policy, reach, name, key):
    async def write(last):
        for number in range(200):
            yield f"{number} 555-0100 {'x' * 4000}"
        yield last
        yield "more"

    await agents.serve(write)
    await policy(checks={"after": [(await check(mask))[0], (await check(deny_secrets))[0]]})
    expected = [f"{number} *** {'x' * 4000}" for number in range(200)]
    assert await gathered(reach.stream(name, "fine")) == [*expected, "fine", "more"]
    for _ in range(2):
        seen = []
        await fails("DENIED", gathered(reach.stream(name, "secret", idempotency_key=key), seen), "the call ran")
        assert seen == expected


async def test_rejections_and_questions_are_checked_too(agents, check, policy, reach, name):
    async def handle(asks):
        raise (InputRequired if asks else Rejected)("is it 555-0100?", {"phone": "555-0100"})

    await agents.serve(handle)
    await policy(checks={"after": [(await check(mask))[0]]})
    for asks, code in ((True, "INPUT_REQUIRED"), (False, "REJECTED")):
        error = await fails(code, reach.call(name, asks))
        assert (error.message, error.payload) == ("is it ***?", {"phone": "***"})


@pytest.mark.parametrize(
    ("content_type", "body", "sent"),
    [
        ("application/json", b'{"n": 1.000000000000000001, "t": "555-0100"}', b'{"n":1.000000000000000001,"t":"***"}'),
        ("text/plain", b"call 555-0100", b"call ***"),
        ("application/octet-stream", b"\xff\x00", b"\xff\x00"),
    ],
)
async def test_a_replacement_keeps_the_payloads_type(agents, check, policy, reach, name, content_type, body, sent):
    async def answer(request):
        return web.json_response({})

    agent = await agents.http(answer)
    await policy(checks={"before": [(await check(mask))[0]]})
    await reach.call(name, body, content_type=content_type)
    assert agent.hits[0].body == sent


async def test_a_payload_cannot_write_into_its_checks_request(agents, check, policy, reach, name):
    await agents.http()
    id, asked = await check(deny_secrets)
    await policy(checks={"before": [id]})
    await fails("DENIED", reach.call(name, b'"secret", "payload": 1', content_type="application/json"))
    assert asked[0]["payload"] == '"secret", "payload": 1'


async def test_top_level_checks_cover_all_but_themselves_and_calls_that_already_wait(stack, name):
    token = await stack.create_token("admin", tenant=name, roles=["admin"], call=["*"], offer=["*"])
    agent, asked, release = stack.agent("all", token=token), [], asyncio.Event()

    @agent.capability("work")
    async def work(payload):
        asked.append("work")
        await release.wait()

    @agent.capability("screen")
    async def screen(question):
        asked.append("screen")
        return deny_secrets(question["payload"])

    async def apply(policy):
        with Control(stack.registry, token=token) as control:
            await asyncio.to_thread(control.apply, policy)
        await stack.synced()

    async def is_queued():
        return any([(await stack.metrics(router))["reach_calls_queued"] for router in ("router-1", "router-2")])

    async with agent, stack.client(token) as reach:
        await apply({"capabilities": {"work": {"max_concurrency": 1}}})
        running = asyncio.create_task(reach.call("work"))
        await eventually(lambda: asked)
        waiting = asyncio.create_task(reach.call("work", "secret"))
        await eventually(is_queued)
        await apply({"checks": {"before": ["screen"]}})
        await fails("DENIED", waiting)
        release.set()
        await running
        assert (await reach.call("screen", {"payload": "secret"})).payload == {"deny": "it holds a secret"}
    assert asked == ["work", "screen", "screen"]


async def test_checks_that_check_each_other_are_a_loop(stack, agents, check, reach, name):
    id, _ = await check(deny_secrets)
    await stack.apply({"capabilities": {id: {"checks": {"before": [id]}}}})
    await fails("LOOP", reach.call(id, {"payload": 1}))


async def test_a_slow_check_ends_at_the_calls_deadline(agents, policy, reach, name):
    agent, slow = await agents.http(), await agents.sdk("hold", capability=f"{name}-slow", idempotent=True)
    await policy(checks={"before": [f"{name}-slow"]})
    await fails("TIMEOUT", reach.call(name, timeout=0.5))
    await eventually(lambda: slow.cancelled)
    assert not agent.hits


async def test_no_fallback_answers_for_a_used_key_or_a_task_when_a_check_is_down(agents, check, policy, reach, name):
    agent = await agents.http()
    await reach.call(name, 1, idempotency_key="k")
    await policy(checks={"before": [f"{name}-check-0"]}, approval={"when": "@ > `1`"}, fallback={"payload": "unpaid"})
    await fails("UNAVAILABLE", reach.call(name, 1, idempotency_key="k"))
    task = await reach.submit(name, 0)
    await check(deny_secrets)
    assert (await task).payload == 0 and len(agent.hits) == 2


async def test_a_replacement_must_fit_the_schema_too(agents, check, policy, reach, name):
    async def whole(payload: int):
        return payload

    await agents.serve(whole)
    await policy(validate=True, checks={"before": [(await check(lambda _: {"payload": "x"}))[0]]})
    await fails("INVALID", reach.call(name, 1), 'not of type "integer"')


async def test_streams_that_fill_a_router_still_get_their_checks(name):
    async with Stack(ledgers=0, settings={"max_in_flight": 64}) as stack, stack.client() as reach:
        agent, all_open, screened = stack.agent("all", idempotent=True), asyncio.Barrier(64), []

        @agent.capability("write")
        async def write(payload):
            await all_open.wait()
            yield payload
            await eventually(lambda: len(screened) == 64)

        agent.capability("screen")(lambda question: screened.append(question) or {})
        await stack.apply({"capabilities": {"write": {"checks": {"after": ["screen"]}}}})
        async with agent:
            replies = await asyncio.gather(*(reach.call("write", number, timeout=20) for number in range(64)))
    assert [reply.payload for reply in replies] == [[number] for number in range(64)]
