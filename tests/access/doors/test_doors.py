"""Tries each RPC and route of each service with every kind of token that must not open it.

RPCs are found in the descriptors and tried at every port, and routes are read from the running services, so a new
one fails here until the table has it.
"""

import asyncio
import contextlib
import importlib
import pkgutil
import sys
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import pytest

import agentreach.v1
from agentreach.control import Control
from agentreach.testing import Stack
from agentreach.transport import dial
from agentreach.v1.agent_pb2 import AgentDesc
from reach_cli.commands.serve import serve
from tests.access.doors.table import EVERYWHERE, OPEN, ROUTES, RPCS, Internal
from tests.access.doors.visitors import UNSERVED, Visitor
from tests.agents import HttpAgent
from tests.ledger.people import Person, pending
from tests.waiting import code_of, eventually, fails

pytestmark = pytest.mark.timeout(900)  # The first run downloads the embedder's model.

# It is in the owner's names and descriptions, and in no request.
SECRET = "treasure"
METHODS = {
    f"{service.name}.{method.name}": method
    for module in pkgutil.iter_modules(agentreach.v1.__path__)
    if module.name.endswith("_pb2")
    for service in importlib.import_module(f"agentreach.v1.{module.name}").DESCRIPTOR.services_by_name.values()
    for method in service.methods
}
ALERTS = {"alerts_token": "a" * 32, "alerts_channel": "webhook", "alerts_url": "http://127.0.0.1:1"}
EVERYTHING = {"call": ["*"], "offer": ["*"]}
TOO_SMALL = {
    None: {},
    "viewer": {**EVERYTHING, "roles": ["approver"]},
    "approver": {**EVERYTHING, "roles": ["viewer"]},
    "admin": {**EVERYTHING, "roles": ["viewer", "approver"]},
    "installation": {**EVERYTHING, "roles": ["admin"]},
}


@pytest.fixture(scope="module")
async def stack():
    # The smallest of the default's three networks has the same doors, and loads far sooner.
    settings = ALERTS | {"embeddings_model": "intfloat/e5-small-v2"}
    stack = Stack(gateways=1, observers=1, embedder=True, patrol=True, settings=settings)
    for name in ROUTES:
        command = stack.processes[name].command
        command[:] = [
            sys.executable,
            str(Path(__file__).with_name("listing_routes.py")),
            f"{stack.directory}/{name}.routes",
            command[-1],
        ]
    async with stack:
        await stack.processes["embedder"].ready(900)
        yield stack


@pytest.fixture
def no_leaked_tasks():
    """Off here: the owner's agent outlives each test, and its server renews a task with every request."""


@pytest.fixture(scope="module")
async def owner(stack):
    """A tenant that holds one of everything."""
    async with contextlib.AsyncExitStack() as exits:
        enter = exits.enter_async_context
        token = await stack.create_token(f"{SECRET}r", tenant="owner", roles=["admin"], **EVERYTHING)
        admin, boss = (
            exits.enter_context(Control(stack.registry, token=token)),
            await enter(Person(stack.routers, token)),
        )
        made = admin.create_token(f"{SECRET}-hunter", **EVERYTHING)
        clerk = await enter(Person(stack.routers, made.token))
        agent = stack.agent(f"{SECRET}-keeper", token=token, drain_seconds=0)
        agent.capability("vault", idempotent=True)(lambda payload: SECRET)
        await enter(agent)
        desk, flaky, slow, echo = [await enter(HttpAgent(step)) for step in (503, "lose", "hold", "echo")]
        for name, server in (("flaky", flaky), ("slow", slow)):
            admin.register(AgentDesc(name=name, endpoint=server.url, timeout_seconds=900, heartbeat_seconds=300))
        admin.register(AgentDesc(name="keeper", endpoint=echo.url, description=SECRET, heartbeat_seconds=300))
        entries = {"vault": {"description": SECRET}, "ask": {"human": SECRET}}
        admin.apply({"channels": {SECRET: {"type": "webhook", "url": desk.url}}, "capabilities": entries})
        admin.start_rollout("vault", "v2", steps=[0.001], step_seconds=9999)
        await stack.synced()

        exits.callback(asyncio.ensure_future(code_of(clerk.call("slow", timeout=900))).cancel)
        await (task := await clerk.submit("vault"))
        await boss.decide(await pending(clerk.call("ask")))
        await fails("OUTCOME_UNKNOWN", clerk.call("flaky", idempotency_key="k"))
        ids = {
            "instance": agent.instance_id,
            "token_id": admin.create_token("spare").id,
            "trace": (await clerk.call("vault")).trace_id,
            "task": task.id,
            "unmatched": (await clerk.submit(labels=["nothing"])).id,
            "approval": (await boss.approval_of(await pending(clerk.call("ask")))).token,
            "key": (await eventually(lambda: boss.unknown_keys("flaky")))[0].id,
            "message": (await boss.ask("ListMessages")).messages[0].id,
        }

        async def holdings():
            listed = [getattr(admin, each)() for each in ("tokens", "instances", "policy", "rollouts", "audit")]
            return listed + [await boss.ask(f"List{each}") for each in ("Tasks", "Approvals", "Keys", "TaskAudit")]

        yield SimpleNamespace(token=token, ids=ids, agent=agent, holdings=holdings)


async def all_have_heard(stack):
    async with aiohttp.ClientSession() as session:

        async def revision(name):
            return (await (await session.get(stack.processes[name].ready_url)).json())["revision"]

        async def is_known_to_all():
            return min([await revision(name) for name in ("router-1", "ledger", "observer")]) >= newest

        newest = await revision("registry")
        await eventually(is_known_to_all)


@pytest.fixture(scope="module")
async def visitors(stack, owner):
    async with contextlib.AsyncExitStack() as exits:
        made = {
            kind: stack.control.create_token("visitor", tenant=tenant, **scopes)
            for kind, tenant, scopes in (
                *((role, "owner", scopes) for role, scopes in TOO_SMALL.items()),
                *((kind, "owner", TOO_SMALL["installation"]) for kind in ("revoked", "expired")),
                ("foreign", "other", TOO_SMALL["installation"]),
            )
        }
        tokens = {kind: each.token for kind, each in made.items()}
        tokens |= {"no": "", "wrong": "reach_wrong", "owner": owner.token, "root": stack.token}
        found = {kind: await exits.enter_async_context(Visitor(token, owner.ids)) for kind, token in tokens.items()}
        await all_have_heard(stack)
        for visitor in found.values():
            await visitor.sign_in(stack.http[0], stack.consoles[0])
        # These two have signed in while they could.
        stack.control.revoke_token(made["revoked"].id)
        stack.control.rotate_token(made["expired"].id, expires_seconds=0.001)
        await all_have_heard(stack)
        yield found


@pytest.fixture(scope="module")
async def doors(stack, owner, visitors):
    """Each door's name, its row of the table, and a function with which a visitor knocks."""
    found = []
    ports = {name: stack.processes[name].address for name in ("registry", "governor", "ledger", "observer", "router-1")}
    urls = {name: f"http://{stack.processes[name].address}" for name in ROUTES}
    urls |= {"router-1": stack.http[0], "observer": stack.consoles[0]}
    async with contextlib.AsyncExitStack() as exits:
        for process, address in (ports | {"agent": owner.agent.endpoint}).items():
            channel = await exits.enter_async_context(dial.channel(address))
            for name, row in RPCS.items():

                def call(visitor, channel=channel, name=name, row=row):
                    return visitor.rpc(channel, METHODS[name], getattr(row, "request", {}))

                if (await call(visitors["no"]))[0] != UNSERVED:
                    found.append((f"{name} at {process}", row, call))
        for process, routes in ROUTES.items():
            for route, row in routes.items():
                verb, path = route.replace("* ", "POST ").split()

                def request(visitor, verb=verb, base=urls[process], path=path, row=row):
                    if isinstance(row, Internal):
                        return visitor.http(verb, base + path, {})
                    return visitor.http(verb, base + (row.path or path), row.request, row.in_body)

                if row is not OPEN:
                    found.append((f"{route} at {process}", row, request))
        yield found


def test_the_table_has_every_service_and_rpc():
    assert {name.partition("-")[0] for name in ROUTES} == {command.name for command in serve.registered_commands}
    assert RPCS.keys() == METHODS.keys()


async def test_each_rpc_is_tried_at_some_port(doors):
    assert RPCS.keys() <= {name.partition(" at ")[0] for name, _, _ in doors}


@pytest.mark.parametrize("process", ROUTES)
async def test_the_table_has_every_route(stack, process):
    # A route's HEAD is answered by the handler of its GET.
    served = (stack.directory / f"{process}.routes").read_text().replace("HEAD ", "GET ").splitlines()
    assert set(served) == {*ROUTES[process], *EVERYWHERE}


async def test_each_door_opens_only_for_its_owner(owner, visitors, doors):
    unseen = {name: knock for name, row, knock in doors if getattr(row, "shows", False)}

    async def all_is_there_to_be_seen():
        for name, knock in list(unseen.items()):
            if SECRET in (await knock(visitors["owner"]))[1]:
                del unseen[name]
        return not unseen

    with contextlib.suppress(AssertionError):
        await eventually(all_is_there_to_be_seen)
    wrong = [f"{name} told the owner {await knock(visitors['owner'])!s:.300}" for name, knock in unseen.items()]

    before = await owner.holdings()
    for name, row, knock in doors:
        if isinstance(row, Internal):
            expected = dict.fromkeys(visitors, row.refusal)
        else:
            expected = dict.fromkeys(("no", "wrong", "revoked", "expired"), "UNAUTHENTICATED")
            expected |= {row.role: row.too_small, "foreign": row.foreign}
        for kind, code in expected.items():
            answer, said = await knock(visitors[kind])
            if answer != code or SECRET in said:
                wrong.append(f"{name}, with the token {kind!r}: expected {code}, got {answer} {said:.300}")
    assert not wrong, "\n".join(wrong)
    assert await owner.holdings() == before

    # It was the token that they refused, and not the request. From here on the owner's things are used up.
    for name, row, knock in doors:
        if not isinstance(row, Internal):
            answer, said = await knock(visitors["root" if row.role == "installation" else "owner"])
            assert answer not in ("UNAUTHENTICATED", "FORBIDDEN"), f"{name}: {said:.300}"
