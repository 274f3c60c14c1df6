"""A tenant's instances and tokens are bounded, and its excess costs no other tenant anything."""

import asyncio
import functools

import pytest

from agentreach import ReachError
from agentreach.control import Control
from agentreach.testing import Stack
from agentreach.v1.agent_pb2 import AgentDesc
from tests.waiting import fails


@pytest.fixture(scope="module")
async def stack():
    async with Stack(ledgers=0, governors=0, settings={"max_instances": 4, "max_tokens": 2}) as running:
        yield running


def register(control, name, number, kib=0):
    agent = AgentDesc(name=name, endpoint=f"http://127.0.0.1:1/{number}", description="x" * (kib << 10))
    return asyncio.to_thread(control.register, agent)


async def test_instances_are_bounded_for_each_agent_and_tenant(stack, name):
    with Control(stack.registry, token=await stack.create_token("x", tenant=name, offer=["*"], roles=["admin"])) as own:
        results = await asyncio.gather(*(register(own, "a", n) for n in range(6)), return_exceptions=True)
        admitted = [number for number, result in enumerate(results) if not isinstance(result, ReachError)]
        assert len(admitted) == 2
        await fails("OVERLOADED", register(own, "a", 9), "the agent a may have 2 instances")
        await asyncio.gather(register(own, "b", 0), register(own, "b", 1), register(stack.control, "a", 0))
        await fails(
            "OVERLOADED", register(own, "c", 0), "a tenant may have 4 instances; the registry's --max-instances"
        )

        again = await register(own, "a", admitted[0])
        await asyncio.to_thread(own.deregister, again.instance_id)
        await register(own, "c", 0)


async def test_a_large_description_counts_as_several_instances(stack, name):
    with Control(stack.registry, token=await stack.create_token("a", tenant=name, offer=["*"], roles=["admin"])) as own:
        await register(own, "a", 0)
        await fails("OVERLOADED", register(own, "a", 0, kib=200), "each 8 KiB of a description counts as one")
        for _ in range(2):
            await register(own, "a", 0, kib=12)
        await fails("OVERLOADED", register(own, "a", 1))
        await register(own, "a", 0)
        await register(own, "a", 1)


async def test_tokens_are_bounded_for_each_tenant(stack, name):
    for who in "ab":
        await stack.create_token(who, tenant=name)
    await fails("OVERLOADED", stack.create_token("c", tenant=name), "--max-tokens")
    await stack.create_token("c", tenant=f"other-{name}")


async def test_fewer_revisions_of_a_large_policy_are_kept(stack, name):
    with Control(stack.registry, token=await stack.create_token("x", tenant=name, roles=["admin"])) as own:
        for payload in ["small", *(str(number) * (7 << 20) for number in range(5))]:
            await asyncio.to_thread(own.apply, {"capabilities": {name: {"fallback": {"payload": payload}}}})
        assert [each.revision for each in await asyncio.to_thread(own.policy_history)] == [6, 5, 4, 3]
        await asyncio.to_thread(own.undo_policy)


async def test_all_tenants_together_are_bounded_and_a_newcomer_still_finds_room():
    """Of 12, the first tenant may have 9, and the next 2 of the 3 that are left."""

    async def how_many(add, setting):
        for number in range(13):
            try:
                await add(number)
            except ReachError as error:
                assert (error.code, setting in error.message) == ("OVERLOADED", True)
                return number
        pytest.fail(f"{setting} refused nothing")

    # The first admin's token is one more.
    async with Stack(ledgers=0, governors=0, settings={"max_total_instances": 12, "max_total_tokens": 13}) as stack:
        tokens, counts = {}, []
        for tenant in ("first", "next"):

            async def create(number, tenant=tenant):
                tokens[tenant] = await stack.create_token("admin", tenant=tenant, offer=["*"], roles=["admin"])

            counts.append(await how_many(create, "--max-total-tokens"))
            with Control(stack.registry, token=tokens[tenant]) as own:
                counts.append(await how_many(functools.partial(register, own, "a"), "--max-total-instances"))
        assert counts == [9, 9, 2, 2]
