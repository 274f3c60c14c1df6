"""A caller reaches an agent only with its token's scope and the agent's consent, whichever way the call is matched."""

import aiohttp
import pytest

from agentreach.wire import sessions
from tests.gateway.clients import mcp_client
from tests.ledger.people import Person, reaches
from tests.waiting import code_of, eventually, fails

TEXT = "Count the pallets of oolong tea in the bonded warehouse"
REFUSED = {"FORBIDDEN", "UNMATCHED"}


@pytest.fixture(params=["friend", "stranger", "friend out of scope"])
def who(request):
    return request.param


@pytest.fixture
async def caller(stack, who, name):
    scope = [f"{name}-*"] if "scope" in who else ["*"]
    token = await stack.create_token(who.split()[0], tenant=name, call=scope)
    async with Person(stack.routers, token) as person:
        yield person


@pytest.fixture
async def boss(stack, name):
    token = await stack.create_token("boss", tenant=name, call=["*"], offer=["*"], roles=["admin"])
    async with Person(stack.routers, token) as person:
        yield person


@pytest.fixture
async def guarded(agents, control, boss, name):
    """It admits friends alone, and can also be reached by an alias and a forward."""
    entries = {name: {"aliases": [f"{name}-alias"]}, f"{name}-forward": {"forward_to": name}}
    await control(boss.token).apply({"capabilities": entries})
    return await agents.sdk(token=boss.token, allowed_callers=["fri*"], labels=["tea", "stock"], description=TEXT)


async def test_calls_and_routing(caller, who, guarded, name):
    ways = [
        *({"capability": each} for each in (name, f"{name}-alias", f"{name}-forward")),
        {"agent": name},
        {"agent": name, "capability": name},
        {"labels": ["tea", "stock"]},
        {"labels": ["tea"]},
        {"description": TEXT},
        {"capability": f"{name}-unknown", "labels": ["tea"], "description": TEXT},
    ]
    for way in ways:
        if who == "friend":
            assert (await eventually(lambda way=way: caller.route(**way))).agent == name
        for attempt in (caller.route(**way), caller.call(**way), caller.call(**way, idempotency_key=repr(way))):
            assert await code_of(attempt) in ({"OK"} if who == "friend" else REFUSED), way
    assert len(guarded.hits) == (2 * len(ways) if who == "friend" else 0)


async def test_a_session_that_names_the_instance_is_served_elsewhere(agents, boss, caller, who, guarded, name):
    await agents.sdk(agent="open", token=boss.token)
    for _ in range(4):
        code = await code_of(caller.call(name, session_id=sessions.opened_by(guarded.instance_id, "0" * 32)))
        assert code == ("FORBIDDEN" if "scope" in who else "OK")
    assert len(guarded.hits) == (4 if who == "friend" else 0)


async def test_tasks_assignments_and_callbacks(agents, boss, caller, who, guarded, name):
    await agents.sdk(capability=f"{name}-open", token=boss.token)
    assigned = await caller.submit(labels=["nothing"])
    # The rights that count are those of the task's caller, not of whoever assigns it.
    await boss.ask("AssignTask", id=assigned.id, capability=name)
    if who == "friend":
        await assigned
        await (await caller.submit(name))
        await (await caller.submit(f"{name}-open", callback=name))
        await eventually(lambda: len(guarded.hits) == 3)
        return
    await fails("FORBIDDEN", assigned)
    await fails("FORBIDDEN", caller.submit(name))
    await reaches(await caller.submit(labels=["tea"]), "UNMATCHED")
    if "scope" in who:
        await fails("FORBIDDEN", caller.submit(f"{name}-open", callback=name), "callback")
    else:
        await (await caller.submit(f"{name}-open", callback=name))
        callback = next(
            each for each in (await caller.ask("ListTasks")).tasks if each.capability == name and each.id != assigned.id
        )
        await fails("FORBIDDEN", caller.task(callback.id))
    assert not guarded.hits


async def test_listings_hints_and_the_gateway(stack, control, caller, who, guarded, name):
    allowed, gateway = who == "friend", stack.gateways[0]
    assert len(await control(caller.token).instances()) == allowed
    hint = (await fails("UNMATCHED", caller.call(f"{name}-forwar"))).message
    assert ("did you mean" in hint.lower()) == allowed, hint
    async with mcp_client(gateway, caller.token) as client:
        tools = {tool.name for tool in (await client.list_tools()).tools}
        assert tools & {name, f"{name}-forward"} == ({name, f"{name}-forward"} if allowed else set())
        assert (await client.call_tool(name, {"payload": 1})).is_error != allowed
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {caller.token}"}) as web:
        assert (await web.get(f"{gateway}/a2a/{name}/.well-known/agent-card.json")).status == (200 if allowed else 404)
        message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "hello"}]}
        request = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}
        answer = await web.post(f"{gateway}/a2a/{name}", json=request, headers={"A2A-Version": "1.0"})
        assert ("TASK_STATE_COMPLETED" in await answer.text()) == allowed
    assert len(guarded.hits) == 2 * allowed
