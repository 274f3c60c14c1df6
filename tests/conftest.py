"""One real stack serves the tests that do not break it. Each test uses names of its own."""

import asyncio
import contextlib
import gc
import itertools
import os
import signal
import sys
from collections import defaultdict

import aiohttp
import pytest
from hypothesis import HealthCheck, settings

from agentreach import Client
from agentreach.testing import Stack
from agentreach.testing.process import Process
from tests import forks
from tests.agents import Agents

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.register_profile("long", settings.get_profile("seeded"), derandomize=False, max_examples=2000)
settings.load_profile(os.environ.get("FUZZ", "seeded"))
# Tests make tenants as they go, and their servers listen on loopback. tests/egress gives its stack other ranges.
os.environ["REACH_TENANT_ADDRESSES"] = "*=127.0.0.1"
# A crash then shows where it was. The fault runs ask for this, and a fork cannot have it unless its server does.
os.environ["PYTHONFAULTHANDLER"] = "1"
Process.start = forks.start

# Under nohup, or `&` in a script, children would inherit that these are ignored. A handler is not inherited.
for number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)

_SHARING = {
    "access",
    "adapters",
    "egress",
    "console",
    "contract",
    "conversations",
    "embedder",
    "gateway",
    "ledger",
    "observer",
}
# These keep both cores busy for long. In two groups that start first, no more than two of them run at once.
_HEAVY = {
    **dict.fromkeys(("cli-test_demo", "cli-test_dev", "docs-test_snippets"), "heavy-commands"),
    **dict.fromkeys(("faults-test_runs", "console", "examples-test_orders"), "heavy-runs"),
}
_numbers = itertools.count(1)


async def _stop_quickly(stack, in_order=Stack._stop_in_order):
    """Services whose folder goes with them, logs and all, are left to be killed. Draining them takes a second."""
    if stack._temporary is None:
        return await in_order(stack)
    added = (process for process in stack.processes.values() if "REACH_CONTEXT" in process.environment)
    return await asyncio.gather(*(process.stop() for process in added))


Stack._stop_in_order = _stop_quickly


def pytest_configure(config):
    config.option.loadscopereorder = False  # xdist would undo the order that is made below.


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What the tests import stays for good, and is too much to search for garbage again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collectreport():
    """Once imported, spyne leaves behind a finder of Python 2's kind, on which pytest's own imports fail."""
    sys.meta_path[:] = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Tests that share something slow to start stay in one worker: a file, or one of these folders."""
    groups = defaultdict(list)
    for item in items:
        folder = item.path.parent.name
        group = folder if folder in _SHARING else f"{folder}-{item.path.stem}"
        group = _HEAVY.get(group, group)
        item.add_marker(pytest.mark.xdist_group(group))
        groups[group].append(item)
    if hasattr(config, "workerinput"):
        items[:] = [item for _, group in sorted(groups.items(), key=_place_in_queue) for item in group]


def _place_in_queue(entry):
    """The shared stack runs until its worker ends, and takes a tenth of a core while idle, so its users go last.

    Long groups go before short ones, so that the workers end together.
    """
    name, items = entry
    stacks = (item._fixtureinfo.name2fixturedefs.get("stack") for item in items)
    shares_the_stack = any(definitions and definitions[-1].scope == "session" for definitions in stacks)
    return name not in _HEAVY.values(), shares_the_stack, -len(items)


@pytest.fixture(scope="session")
async def stack():
    async with Stack(routers=2) as running:
        yield running
        for name in ("registry", "governor", "router-1", "router-2"):
            log = running.processes[name].log.read_text()
            assert '"exception"' not in log, log[log.index('"exception"') - 300 :][:3000]
            assert "too_many_pings" not in log


@pytest.fixture
def name():
    """A name for an agent or a capability that no other test uses."""
    return f"t{next(_numbers)}x"


@pytest.fixture
async def reach(stack, monkeypatch):
    # Tests assert why the router says that a deadline passed, and on a busy machine its word comes late.
    monkeypatch.setattr("agentreach.client.calls._DEADLINE_GRACE_SECONDS", 5)
    async with stack.client() as client:
        yield client


@pytest.fixture
async def each_router(stack):
    """One client for each router, which uses that router alone."""
    async with contextlib.AsyncExitStack() as exits:
        yield [await exits.enter_async_context(Client(router, token=stack.token)) for router in stack.routers]


@pytest.fixture
async def agents(stack, name):
    async with contextlib.AsyncExitStack() as exits:
        yield Agents(stack, name, exits)


@pytest.fixture(params=["sdk", "http"])
def start(request, agents):
    """Starts a scripted agent. The test runs once with each kind."""
    return getattr(agents, request.param)


@pytest.fixture
def policy(stack, name):
    """`await policy(timeout=2)` sets the policy of the capability `name`."""
    return lambda **entry: stack.apply({"capabilities": {name: entry}})


@pytest.fixture
async def http(stack):
    """A session on the first router's HTTP door, with the admin token."""
    async with aiohttp.ClientSession(stack.http[0], headers={"Authorization": f"Bearer {stack.token}"}) as session:
        yield session


@pytest.fixture(autouse=True)
async def no_leaked_tasks():
    before = asyncio.all_tasks()
    yield
    leaked = asyncio.all_tasks() - before - {asyncio.current_task()}
    if leaked:
        _, leaked = await asyncio.wait(leaked, timeout=2)
    assert not leaked
