import contextlib

import pytest

from agentreach import SyncClient
from tests.integrations.frameworks import FRAMEWORKS


@pytest.fixture(params=FRAMEWORKS)
def framework(request):
    return FRAMEWORKS[request.param]


@pytest.fixture
def sync_reach(stack):
    with SyncClient(stack.routers, token=stack.token) as client:
        yield client


@pytest.fixture
def tools(framework, sync_reach, name):
    """The framework's tools for the capabilities whose ids begin with the test's name."""
    return lambda *patterns, **options: framework.module.tools(*patterns or [f"{name}*"], client=sync_reach, **options)


@pytest.fixture
async def serve(stack, name):
    """`await serve(framework, assistant)` offers it as the capability `name`."""

    async def start(framework, assistant, capability=name, **options):
        agent = stack.agent(capability, drain_seconds=0.2)
        await exits.enter_async_context(framework.module.serve(assistant, capability, agent=agent, **options))
        await stack.synced()

    async with contextlib.AsyncExitStack() as exits:
        yield start


@pytest.fixture
async def offer(stack, name):
    """`await offer(get=handler)` offers `NAME.get`, as a write. A tuple adds the capability's options."""

    async def start(**handlers):
        agent = stack.agent(f"{name}-backend", drain_seconds=0.2)
        for suffix, handler in handlers.items():
            handler, options = handler if isinstance(handler, tuple) else (handler, {})
            agent.capability(f"{name}.{suffix}", **options)(handler)
        await exits.enter_async_context(agent)
        await stack.synced()

    async with contextlib.AsyncExitStack() as exits:
        yield start
