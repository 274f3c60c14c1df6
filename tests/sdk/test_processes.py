"""Agents and clients as processes of their own: signals, blocked loops and forks."""

import asyncio
import signal
import sys

import pytest

from agentreach.testing.process import Process
from tests.waiting import eventually, fails

AGENT = """
import asyncio, os, sys, time
from agentreach import Agent

def serve():
    agent = Agent(sys.argv[1], heartbeat_seconds=0.3)

    @agent.capability(sys.argv[1])
    async def work(payload, ctx):
        print("running", payload, flush=True)
        time.sleep(payload.get("block", 0))
        await asyncio.sleep(payload.get("wait", 0))
        return os.getpid()

    agent.run()
"""

WORKERS = """
import multiprocessing, signal
workers = [multiprocessing.get_context("fork").Process(target=serve) for _ in range(4)]
for worker in workers:
    worker.start()
signal.signal(signal.SIGTERM, lambda *_: [worker.terminate() for worker in workers])
"""

POOLING = """
import multiprocessing, sys, time
from agentreach import Agent

agent = Agent(sys.argv[1])

@agent.capability(sys.argv[1])
def work(numbers):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.apply_async(time.sleep, [60])
        return pool.map(abs, numbers)

agent.run()
"""

FORKED_CLIENT = """
import asyncio, os, sys
from agentreach import Agent, Client, SyncClient
from agentreach.control import Control

reach, agent = SyncClient(), Agent("child")
agent.capability("child")(lambda: None)
reach.call(sys.argv[1])
if not os.fork():
    for attempt in (
        lambda: reach.call(sys.argv[1]),
        lambda: SyncClient().call(sys.argv[1]),
        lambda: asyncio.run(Client().call(sys.argv[1])),
        lambda: asyncio.run(Client().capabilities()),
        lambda: Control().instances(),
        agent.run,
    ):
        try:
            attempt()
        except RuntimeError as error:
            print(error, flush=True)
    sys.exit()
os.wait()
print("the parent got", reach.call(sys.argv[1], "its answer", timeout=20).payload)
"""

GEVENT = """
from gevent import monkey
monkey.patch_all()
from agentreach import SyncClient

try:
    SyncClient().call("anything")
except RuntimeError as error:
    print(error)
"""

BUSY_AND_FORKING = """
import os, sys, threading, time
from agentreach import SyncClient

def keep_calling():
    while True:
        reach.call(sys.argv[1])

reach = SyncClient()
reach.call(sys.argv[1])
threading.Thread(target=keep_calling, daemon=True).start()
endings = set()
for _ in range(60):
    if not os.fork():
        time.sleep(0.01)
        os._exit(0)
    endings.add(os.wait()[1])
print("the children ended with", endings, flush=True)
os._exit(0)
"""

CLOSED_CONTROL = """
from concurrent.futures import ThreadPoolExecutor
from agentreach.control import Control

with ThreadPoolExecutor(4) as threads:
    for _ in range(100):
        with Control() as control:
            calls = [threads.submit(control.policy) for _ in range(8)]
        print(*(getattr(call.exception(), "code", call.exception()) for call in calls))
"""


@pytest.fixture
async def run(stack, name):
    async def start(source):
        await (process := stack.process(name, [sys.executable, "-c", source, name])).start()
        return process

    yield start
    await stack.processes.pop(name).stop()


def listed(stack, name):
    return [instance for instance in stack.control.instances() if instance.agent.name == name]


async def test_at_sigterm_an_agent_finishes_its_calls_and_leaves(stack, agents, run, reach, name):
    process = await run(AGENT + "serve()")
    await eventually(lambda: reach.call(name, {}))
    pid, call = process.pid, asyncio.create_task(reach.call(name, {"wait": 1}))
    await eventually(lambda: "wait" in process.log.read_text())
    spare = await agents.sdk()

    process.send_signal(signal.SIGTERM)
    while process.pid:
        await reach.call(name, {})

    assert ((await call).payload, await process.wait()) == (pid, 0)
    assert [instance.instance_id for instance in listed(stack, name)] == [spare.instance_id]
    assert "Traceback" not in process.log.read_text()


async def test_a_loop_blocked_for_longer_than_the_lease_costs_nothing(stack, run, reach, name):
    process = await run(AGENT + "serve()")
    before = await eventually(lambda: listed(stack, name))
    await reach.call(name, {"block": 3})
    assert listed(stack, name) == before
    assert process.log.read_text().count("running") == 1


async def test_a_killed_agent_is_dropped_when_its_lease_runs_out(stack, run, reach, name):
    process = await run(AGENT + "serve()")
    await eventually(lambda: reach.call(name, {}))
    await process.kill()
    await eventually(lambda: not listed(stack, name))

    async def dropped():
        return "no instance" in (await fails("NO_INSTANCE", reach.call(name, {}))).message

    await eventually(dropped)


async def test_four_forked_workers_are_four_instances(stack, run, each_router, name):
    await run(AGENT + WORKERS)
    await eventually(lambda: len(listed(stack, name)) == 4, 60)
    await stack.synced()
    assert len({(await each_router[0].call(name, {})).payload for _ in range(8)}) == 4


async def test_a_client_used_across_a_fork_says_so(agents, run, name):
    await agents.sdk()
    process = await run(FORKED_CLIENT)
    assert await process.wait() == 0
    assert process.log.read_text().count("do not survive a fork") == 6
    assert "the parent got its answer" in process.log.read_text()


async def test_a_handlers_child_processes_can_be_terminated_and_the_agent_serves_on(stack, run, reach, name):
    process = await run(POOLING)
    await eventually(lambda: listed(stack, name), 60)
    await stack.synced()
    for _ in range(3):
        assert (await reach.call(name, [-1, -2])).payload == [1, 2]
    process.send_signal(signal.SIGTERM)
    assert await process.wait() == 0


async def test_under_gevent_a_call_fails_at_once_and_says_what_to_use(run):
    process = await run(GEVENT)
    assert await process.wait() == 0
    assert "gthread" in process.log.read_text()


async def test_the_children_of_a_busy_caller_do_not_crash(stack, agents, run, name, monkeypatch):
    monkeypatch.delenv("GRPC_ENABLE_FORK_SUPPORT")
    await agents.sdk()
    process = await run(BUSY_AND_FORKING)
    await process.wait()
    assert "the children ended with {0}" in process.log.read_text()


async def test_closing_control_under_another_threads_calls_is_safe(run):
    process = await run(CLOSED_CONTROL)
    assert await process.wait() == 0
    assert "CANCELLED" in process.log.read_text()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGTERM])
async def test_a_process_hears_a_signal_that_its_parent_ignores(tmp_path, number):
    process = Process("sleeper", ["sh", "-c", "ulimit -c 0; echo ready; exec sleep 60"], tmp_path / "log")
    before = signal.signal(number, signal.SIG_IGN)
    try:
        await process.start()
    finally:
        signal.signal(number, before)
    await eventually(lambda: process.log.read_text())
    process.send_signal(number)
    assert await process.wait() == -number
