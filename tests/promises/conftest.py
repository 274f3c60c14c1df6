import contextlib

import pytest

from tests.ledger.people import Person


@pytest.fixture
async def reach(stack):
    async with Person(stack.routers, stack.token) as admin:
        yield admin


@pytest.fixture
async def approver(stack, name):
    """`await approver("ann")`, who may also call anything."""
    async with contextlib.AsyncExitStack() as exits:

        async def make(who):
            token = await stack.create_token(f"{who}-{name}", call=["*"], roles=["approver"])
            return await exits.enter_async_context(Person(stack.routers, token))

        yield make


@pytest.fixture
async def boss(approver):
    return await approver("boss")


@pytest.fixture
def rules(stack):
    """`await rules({id: entry})` sets the policy of several capabilities."""
    return lambda entries: stack.apply({"capabilities": entries})
