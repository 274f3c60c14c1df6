"""A number reaches every reader with the digits that it came with."""

import pytest
from aiohttp import web

from agentreach import InputRequired, Rejected
from agentreach.wire import exact_json
from tests.cli.conftest import Command
from tests.ledger.people import pending
from tests.waiting import eventually, fails

NUMBERS = "[1.000000000000000001,1e400]"
AS_WRITTEN = "[1.000000000000000001,1e400,1.50]"
JSON = {"Content-Type": "application/json"}
EVENTS = {"Accept": "text/event-stream"}


def submit(reach, name, **options):
    return reach.submit(name, AS_WRITTEN.encode(), content_type="application/json", **options)


async def test_in_a_tasks_result(stack, agents, reach, http, name):
    await agents.http()
    await (task := await submit(reach, name))
    for path in ("", "/events"):
        assert AS_WRITTEN in await (await http.get(f"/v1/tasks/{task.id}{path}")).text()
    assert exact_json.dumps((await task.status())["payload"]).decode() == AS_WRITTEN
    for command in ("wait", "show"):
        printed = await Command(REACH_CONTEXT=str(stack.context)).ok("tasks", command, task.id, "--json")
        assert AS_WRITTEN in "".join(printed.split())


@pytest.mark.parametrize("kind", ["url", "capability"])
async def test_in_a_callback(agents, reach, name, kind):
    await agents.http()
    receiver = await agents.http(capability=f"{name}-done")
    await submit(reach, name, callback=receiver.url if kind == "url" else f"{name}-done")
    assert AS_WRITTEN.encode() in (await eventually(lambda: receiver.hits))[0].body


async def test_in_a_request_for_approval(agents, policy, reach, boss, http, desk, name):
    await agents.http()
    await policy(approval={"channel": name})
    task = await pending(reach.call(name, AS_WRITTEN.encode(), content_type="application/json"))
    for path in ("", f"/{(await boss.approval_of(task)).token}"):
        assert f'"payload":{AS_WRITTEN}' in await (await http.get(f"/v1/approvals{path}")).text()
    assert f'"payload":{AS_WRITTEN}'.encode() in (await eventually(lambda: desk.hits))[0].body


async def test_in_a_notice(policy, http, desk, name):
    await policy(notify=name)
    await http.post(f"/v1/call/{name}", data=AS_WRITTEN, headers=JSON)
    assert (await eventually(lambda: desk.hits))[0].body.count(AS_WRITTEN.encode()) == 2


async def test_in_a_fallback(stack, http, name):
    policy = f"capabilities: {{{name}: {{fallback: {{payload: {NUMBERS}}}}}}}"
    await Command(REACH_CONTEXT=str(stack.context)).ok("apply", "-f", "-", stdin=policy.encode())
    await stack.synced()
    assert NUMBERS in await (await http.post(f"/v1/call/{name}", json={})).text()


@pytest.mark.parametrize("refusal", [Rejected, InputRequired])
@pytest.mark.parametrize("accept", [{}, EVENTS])
async def test_in_chunks_and_what_ends_them(agents, http, name, refusal, accept):
    async def refuse(payload):
        yield payload
        raise refusal("no", payload)

    await agents.serve(refuse)
    text = await (await http.post(f"/v1/call/{name}", data=NUMBERS, headers=JSON | accept)).text()
    assert text.count(NUMBERS) == (1 if refusal is Rejected and not accept else 2)


async def test_in_an_http_agents_question(agents, reach, name):
    async def ask(request):
        body = f'{{"prompt": "Which?", "payload": {NUMBERS}}}'
        return web.Response(text=body, headers=JSON | {"Reach-Input-Required": "true"})

    await agents.http(ask)
    assert exact_json.dumps((await fails("INPUT_REQUIRED", reach.call(name))).payload).decode() == NUMBERS
