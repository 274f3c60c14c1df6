"""Whatever waited meets the current policy before it is sent."""

import asyncio

import pytest

from agentreach import Retryable
from tests.ledger.people import pending, reaches
from tests.promises.observing import until_waiting
from tests.waiting import eventually

_WAITS = {
    "instance": {},
    "concurrency": {"max_concurrency": 1},
    "rate": {"rate_limit": {"per_minute": 6, "burst": 1, "wait": True}},
    "retry": {"retry": {"backoff_ms": [3000]}},
}
_AMOUNTS = (901, 902, 903)


class Backlog:
    """A call, a keyed write and a task that wait for version v1. `runs` has what any handler has done of them."""

    def __init__(self, stack, agents, reach, policy, name, wait):
        self._stack, self._agents, self._reach, self._policy, self._name = stack, agents, reach, policy, name
        self._wait = wait
        self._declined, self._blocking, self._released = [], asyncio.Event(), asyncio.Event()
        self._calls = []
        self.runs = []

    async def serve(self, label, capability=None, **options):
        async def handle(payload):
            if payload == "first":
                self._blocking.set()
                return await self._released.wait()
            if self._wait == "retry" and not self._released.is_set():
                self._declined.append(payload)
                raise Retryable("busy")
            self.runs.append((label, payload))
            return label

        await self._agents.serve(handle, capability, **options)

    async def build(self):
        reach, name = self._reach, self._name
        await self._policy(**_WAITS[self._wait], split=[{"version": "v1", "weight": 1}])
        await self.serve("v1", version="v1", max_concurrency=1 if self._wait == "instance" else None)
        if self._wait != "retry":
            self._start("first")
            await eventually(self._blocking.is_set)
        plain, keyed, durable = ({"amount": amount} for amount in _AMOUNTS)
        self.calls = [self._start(plain), self._start(keyed, idempotency_key="k")]
        self.task = await reach.submit(name, durable)
        if self._wait == "retry":
            await eventually(lambda: len(self._declined) >= 3)
        else:
            await until_waiting(self._stack, name, 3)

    async def change(self, **entry):
        """Applies the rule while they wait, and then ends the wait."""
        await self._policy(**entry, **({} if self._wait == "retry" else _WAITS[self._wait]))
        self._released.set()
        if self._wait == "rate":
            await self._policy(**entry, rate_limit={"per_second": 1000, "wait": True})

    async def replies(self):
        return [(await each).payload for each in (*self.calls, self.task)]

    async def close(self):
        for call in self._calls:
            call.cancel()
        await asyncio.gather(*self._calls, return_exceptions=True)

    def _start(self, payload, **options):
        self._calls.append(asyncio.create_task(self._reach.call(self._name, payload, timeout=120, **options)))
        return self._calls[-1]


@pytest.fixture(params=list(_WAITS))
async def backlog(request, stack, agents, reach, policy, name):
    backlog = Backlog(stack, agents, reach, policy, name, request.param)
    yield backlog
    await backlog.close()


async def test_a_new_approval_rule_stops_what_waited_until_it_is_approved(backlog, boss):
    await backlog.build()
    await backlog.change(approval={"when": "amount > `500`"})
    tasks = [*[await pending(call) for call in backlog.calls], backlog.task]
    await reaches(backlog.task, "AWAITING_APPROVAL")
    assert backlog.runs == []
    for task in tasks:
        await boss.decide(task)
        assert (await task).payload == "v1"
    assert backlog.runs == [("v1", {"amount": amount}) for amount in _AMOUNTS]


async def test_a_new_approval_rule_lets_pass_what_it_does_not_concern(backlog):
    await backlog.build()
    await backlog.change(approval={"when": "amount > `5000`"})
    assert await backlog.replies() == ["v1"] * 3


async def test_a_new_forward_takes_what_waited(backlog, name):
    await backlog.serve("successor", f"{name}-next")
    await backlog.build()
    await backlog.change(forward_to=f"{name}-next")
    assert await backlog.replies() == ["successor"] * 3
    assert len(backlog.runs) == 3


async def test_a_new_mapping_shapes_what_waited(backlog):
    await backlog.build()
    await backlog.change(map_request="amount", map_reply="{by: @}")
    assert await backlog.replies() == [{"by": "v1"}] * 3
    assert sorted(backlog.runs) == [("v1", amount) for amount in _AMOUNTS]


async def test_a_new_split_moves_what_waited(backlog):
    await backlog.serve("v2", version="v2")
    await backlog.build()
    await backlog.change(split=[{"version": "v2", "weight": 1}])
    assert await backlog.replies() == ["v2"] * 3
    assert len(backlog.runs) == 3
