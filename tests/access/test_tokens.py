"""Tokens expire and rotate, and the last admin's is not lost for good."""

import asyncio
import json
import time

import pytest

from agentreach.control import Control
from agentreach.testing import Stack
from agentreach.v1.agent_pb2 import AgentDesc
from reach_common.identity.principals import digest
from reach_common.store import keys
from reach_common.store.etcd import Etcd
from tests import forks
from tests.ledger.people import Person, pending
from tests.waiting import ends_with, eventually, fails


async def reach_command(stack, *words):
    done = await forks.run("reach_cli", *words, "--context", stack.context)
    return done.returncode, done.stdout, done.stderr


async def test_only_hashes_are_stored_and_not_even_those_are_listed(stack, control, name):
    first = await control().create_token(name, call=["*"])
    second = await control().rotate_token(first.id)
    store = Etcd([stack.etcd])
    stored = repr((await store.load("/"))[0])
    await store.close()
    shown = repr([await control().tokens(), await control().audit()])
    for secret in (first.token, second.token):
        assert digest(secret) in stored
        assert secret not in stored + shown
        assert digest(secret) not in shown
    assert keys.TOKENS + digest(first.token) not in stored


async def test_both_secrets_work_through_the_grace_as_one_caller(stack, agents, control, name):
    agent = await agents.http()
    old = await control().create_token(name, call=[name])
    new = await control().rotate_token(old.id)
    assert new.grace_until == pytest.approx(time.time() + 3600, abs=60)
    async with stack.client(old.token) as before, stack.client(new.token) as after:
        assert not (await before.call(name, idempotency_key="k")).replayed
        assert (await after.call(name, idempotency_key="k")).replayed
        assert await before.signing_secret() == await after.signing_secret()
        await fails("FORBIDDEN", after.call("another"))
        assert len(agent.hits) == 1
        assert [each.id for each in await control().tokens() if each.principal.name == name] == [old.id]

        await control().rotate_token(old.id)
        await before.call(name)
        await control().revoke_token(old.id)
        await stack.synced()
        for client in (before, after):
            await fails("UNAUTHENTICATED", client.call(name), "revoked")


async def test_the_old_secret_ends_with_its_grace(stack, agents, control, name):
    await agents.http()
    old = await control().create_token(name, call=[name])
    new = await control().rotate_token(old.id, grace_seconds=0.3)
    async with stack.client(old.token) as before, stack.client(new.token) as after:
        await eventually(lambda: ends_with("UNAUTHENTICATED", before.call(name)))
        await fails("UNAUTHENTICATED", before.call(name), "rotation")
        await after.call(name)


async def test_tasks_and_instances_outlive_the_secret_that_made_them(stack, agents, control, reach, name):
    server, old = await agents.http(capability=f"{name}-x"), await control().create_token(name, call=["*"], offer=["*"])
    desc = AgentDesc(name=name, endpoint=server.url, health_check=f"{server.url}/health", heartbeat_seconds=1)
    instance_id = (await control(old.token).register(desc)).instance_id
    channels = {name: {"type": "webhook", "url": server.url}}
    await stack.apply({"channels": channels, "capabilities": {name: {"approval": {"channel": name}}}})
    async with stack.client(old.token) as before:
        task = await pending(before.call(name, 7))
    new = await control().rotate_token(old.id, grace_seconds=0)
    await stack.synced()
    async with Person(stack.routers, stack.token) as boss, stack.client(new.token) as after:
        await boss.decide(task)
        reply = await after.task(task.id)
    assert (reply.payload, reply.instance_id) == (7, instance_id)
    await fails("UNAUTHENTICATED", control(old.token).deregister(instance_id))
    await control(new.token).deregister(instance_id)


async def test_an_expired_token_is_told_so_and_a_rotation_revives_it(stack, agents, control, reach, name):
    server, old = await agents.http(capability=f"{name}-x"), await control().create_token(name, offer=[name])
    await control(old.token).register(AgentDesc(name=name, endpoint=server.url))
    brief = await control().rotate_token(old.id, expires_seconds=0.05)
    await eventually(lambda: ends_with("NO_INSTANCE", reach.call(name)))
    for secret in (old.token, brief.token):
        await fails("UNAUTHENTICATED", control(secret).instances(), "expired")
    await control().rotate_token(old.id, expires_seconds=3600)
    await eventually(lambda: reach.call(name))
    for secret in (old.token, brief.token):
        await fails("UNAUTHENTICATED", control(secret).instances())
    assert (await control().rotate_token(old.id)).expires_at == pytest.approx(time.time() + 3600, abs=60)


@pytest.mark.parametrize("seconds", [-1, float("nan"), float("inf")])
async def test_a_bad_length_of_time_is_refused(control, seconds):
    await fails("INVALID", control().create_token("any", expires_seconds=seconds), "life")
    await fails("INVALID", control().rotate_token("any", grace_seconds=seconds), "grace")


async def test_the_commands_create_rotate_and_audit(stack, name):
    async def run(*words):
        status, out, err = await reach_command(stack, *words, "--json")
        assert status == 0, err
        return json.loads(out)

    made = await run("token", "create", "--agent", "ann", "--tenant", name, "--call", "a*", "--expires", "30d")
    rotated = await run("token", "rotate", made["id"], "--grace", "2h")
    assert rotated["expires_at"] == pytest.approx(time.time() + 30 * 86400, abs=120)
    assert rotated["grace_until"] == pytest.approx(time.time() + 7200, abs=120)
    records = (await run("audit", "--tenant", name))["records"]
    assert [(each["action"], each["actor"]) for each in records] == [
        ("token.rotate", "default/admin"),
        ("token.create", "default/admin"),
    ]
    status, _, err = await reach_command(stack, "token", "create", "--agent", "ann", "--expires", "30")
    assert (status, "a duration such as" in err) == (2, True)


@pytest.fixture(scope="module")
async def own_stack():
    async with Stack(governors=0, ledgers=0) as stack:
        yield stack


async def test_expiry_holds_while_etcd_is_down(own_stack):
    stack, etcd = own_stack, own_stack.processes["etcd"]
    token = await stack.create_token("brief", call=["*"], expires_seconds=2)
    await stack.synced()
    await etcd.kill()
    try:
        async with stack.client(token) as reach:
            await eventually(lambda: ends_with("UNAUTHENTICATED", reach.call("anything")))
            await fails("UNAUTHENTICATED", reach.call("anything"), "expired")
    finally:
        await etcd.start()


async def test_the_last_admin_token_is_kept_and_a_lost_one_is_recovered_once(own_stack):
    stack, registry, spare = own_stack, own_stack.processes["registry"], "a-recovery-token-of-some-length"

    async def ask(token, method, *arguments, **options):
        with Control(stack.registry, token=token) as control:
            return await asyncio.to_thread(getattr(control, method), *arguments, **options)

    async def restart():
        await registry.stop()
        registry.environment["REACH_RECOVERY_TOKEN"] = spare
        await registry.start()

    expired = await eventually(lambda: stack.create_token("late", roles=["admin"], expires_seconds=0.001))
    await eventually(lambda: ends_with("UNAUTHENTICATED", ask(expired, "tokens")))
    first = (await ask(stack.token, "tokens"))[0].id
    await fails("INVALID", ask(stack.token, "revoke_token", first), "last admin")

    await ask(stack.token, "rotate_token", first, grace_seconds=0)
    await restart()
    recovery = (await eventually(lambda: ask(spare, "tokens")))[-1]
    assert recovery.expires_at == pytest.approx(time.time() + 3600, abs=60)
    admin = (await ask(spare, "rotate_token", first)).token
    await ask(admin, "revoke_token", recovery.id)
    await restart()
    await eventually(lambda: "recovery token is not new" in registry.log.read_text())
    await fails("UNAUTHENTICATED", ask(spare, "tokens"))
    assert "token.recover" in [each.action for each in await ask(admin, "audit")]
