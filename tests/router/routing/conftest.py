import asyncio
import contextlib

import pytest

from agentreach import ReachError
from agentreach.control import Control


class Team:
    """A tenant of its own, so that labels and descriptions meet no other test's."""

    def __init__(self, stack, tenant, token, exits):
        self.stack, self.tenant, self.token, self.exits = stack, tenant, token, exits

    async def agent(self, name, capabilities=None, **options):
        """Each capability answers with its own id."""
        agent = self.stack.agent(name, token=self.token, **options)
        for capability, declared in (capabilities or {name: {}}).items():
            agent.capability(capability, **declared)(self._identify)
        await self.exits.enter_async_context(agent)
        await self.stack.synced()
        return agent

    @staticmethod
    async def _identify(payload, ctx):
        return ctx.capability

    async def client(self, name, **scopes):
        token = await self.stack.create_token(name, tenant=self.tenant, **scopes)
        return await self.exits.enter_async_context(self.stack.client(token))

    async def admin(self, method, *arguments, **options):
        result = await asyncio.to_thread(getattr(self.control, method), *arguments, **options)
        await self.stack.synced()
        return result

    async def served_by(self, *arguments, client=None, **options):
        """The capability that answered, or the error's code."""
        try:
            return (await (client or self.reach).call(*arguments, **options)).payload
        except ReachError as error:
            return error.code


@pytest.fixture
async def team(stack, name):
    token = await stack.create_token("boss", tenant=name, call=["*"], offer=["*"], roles=["admin"])
    async with contextlib.AsyncExitStack() as exits:
        team = Team(stack, name, token, exits)
        team.reach = await exits.enter_async_context(stack.client(token))
        team.control = exits.enter_context(Control(stack.registry, token=token))
        yield team
