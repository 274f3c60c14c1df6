"""The pipeline under any sequence of adapter, caller, registry, policy, ledger and timer events."""

import asyncio
import itertools
import sys
import time
from collections import Counter
from types import SimpleNamespace
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentreach.errors import ReachError
from agentreach.v1 import ledger_pb2 as wire
from agentreach.v1.admin_pb2 import Token
from agentreach.v1.envelope_pb2 import Envelope
from agentreach.v1.frame_pb2 import RAN_NO, RAN_YES, End, Progress
from agentreach.v1.store_pb2 import InstanceRecord
from reach_common.identity.principals import Principal
from reach_common.policy.schema import Policy
from reach_common.store import keys
from reach_common.store.cluster_state import ClusterState
from reach_common.store.watch_cache import WatchCache
from reach_router.failures import Failure, Fault
from reach_router.inbound.task_runner import TaskRunner
from reach_router.ledger.link import LedgerLink
from reach_router.pipeline import driver
from reach_router.pipeline.call import Call
from reach_router.router import Router
from reach_router.settings import Settings

SETTINGS = Settings(max_in_flight=3, max_queued=3)
CALLER = Principal(Token(principal={"tenant": "default", "name": "caller", "call": ["*"]}), "digest")
NEVER_RAN = (Fault.UNREACHABLE, Fault.DECLINED, Fault.THROTTLED)
KINDS = ["plain", "keyed", "nested", "submitted", "poisoned"]
EVENTS = [
    *KINDS * 2, "keyed", *["wait", "succeed", "commit", "commit"] * 3, "chunk", "progress", "cancel", "join", "leave",
    "gate", "limit", "approve", "reject", "dispatch", "dispatch", "lose the ledger", *Fault,
]  # fmt: skip


class Timers(dict):
    def set(self, timer, when):
        timer.tick, self[timer] = 1, when

    def clear(self, timer):
        timer.tick = 0
        self.pop(timer, None)


class Ledger(LedgerLink):
    """The real link, whose operations are carried out in memory when the test commits them."""

    def __init__(self, cluster):
        super().__init__(cluster)
        self.linked = True
        self.claims, self.tasks, self.due, self.open, self.approved = {}, {}, [], {}, set()

    def commit(self):
        unsent, self._unsent = self._unsent, []
        for op in wire.ExchangeRequest.FromString(b"".join(unsent)).operations:
            kind = op.WhichOneof("kind")
            if (result := getattr(self, kind)(getattr(op, kind), op.id)) is not None:
                self._resolve(op.id, result)

    def lose(self):
        """What was on its way arrives, but no answer does."""
        self._give_up(float("inf"))
        self.commit()

    def claim(self, claim, _):
        if (held := self.claims.get(claim.key)) is None:
            if claim.run_id:
                self.claims[claim.key] = SimpleNamespace(run_id=claim.run_id, ran=None)
            return wire.Result(verdict=wire.VERDICT_GRANTED if claim.run_id else wire.VERDICT_FREE)
        if held.ran == RAN_YES:
            return wire.Result(verdict=wire.VERDICT_ANSWERED, answer=held.answer)
        return wire.Result(verdict=wire.VERDICT_ORPHANED if held.ran else wire.VERDICT_BUSY, run_id=held.run_id)

    def settlement(self, settlement, _):
        if (held := self.claims.get(settlement.key)) and held.run_id == settlement.run_id and held.ran != RAN_YES:
            held.ran, held.answer = settlement.ran, settlement.answer
            if settlement.ran == RAN_NO:
                del self.claims[settlement.key]
        return wire.Result()

    def submission(self, submission, operation):
        record = submission.record
        if (task_id := record.task.id) not in self.tasks:
            self.tasks[task_id] = wire.Work(record=record, payload=submission.payload)
            self.tasks[task_id].record.task.expires_at = time.time() + 100
            if submission.HasField("question"):
                self.open[task_id] = operation
            else:
                self.due.append(task_id)
        return None if record.attended else wire.Result(task=record.task)

    def withdrawal(self, task_id, _):
        self.open.pop(task_id, None)
        return wire.Result()

    def report(self, report, _):
        if report.HasField("question"):
            self.open[report.task_id] = 0
        elif report.HasField("deferral"):
            self.due.append(report.task_id)
        return wire.Result()

    def decide(self, task_id, approves):
        record, operation = self.tasks[task_id].record, self.open.pop(task_id)
        if approves:
            self.approved.add(int(record.task.header.msg_id))
            record.approved.append("c")
        if record.attended:
            end = End() if approves else End(error=ReachError("DENIED", "no").to_proto(), ran=RAN_NO)
            self._resolve(operation, wire.Result(task={"end": end}))
        elif approves:
            self.due.append(task_id)


class Poison:
    """A stage with a bug."""

    def applies(self, target, mode):
        return True

    async def run(self, call, proceed):
        if call.request.msg_id and call.payload == b"0":
            if int(call.request.msg_id) % 2:
                await proceed()
            raise ZeroDivisionError
        return await proceed()


class Delivery:
    def __init__(self, world, attempt, adapter):
        self.world, self.attempt, self.adapter = world, attempt, adapter
        attempt.stamp(envelope := Envelope.FromString(attempt.head()))
        self.rejoins, self.call_id = envelope.meta.rejoin, int(envelope.header.msg_id)
        self.write = world.writes[self.call_id]
        self.has_streamed = False
        if not self.rejoins:
            end = world.ends.get(self.call_id)
            world.require(not world.gated or self.call_id in world.ledger.approved, "it ran unapproved")
            world.require(not end or end.task_id or end.ran != RAN_NO, "it ran after its caller was told it did not")
            world.runs[self.write] += 1
        world.deliveries.append(self)

    def credit(self, size):
        pass

    def cancel(self):
        self.world.deliveries.remove(self)
        return True


class World:
    """A real router with scripted adapters and a stepped clock. It is also its calls' sink."""

    def __init__(self, policy, idempotent=False, can_rejoin=False, slots=0):
        self.now, self.calls, self.deliveries, self.instances, self.broken = 1e9, [], [], [], []
        self.ends, self.writes, self.runs, self.cancelled = {}, {}, Counter(), set()
        self.can_rejoin, self.policy, self.revisions = can_rejoin, dict(policy), itertools.count(1)
        capability = {"id": "c", "idempotent": idempotent}
        self.agent = {"name": "a", "max_concurrency": slots or None, "capabilities": [capability]}
        etcd_cache = WatchCache(None)
        etcd_cache.catch_up = mock.AsyncMock()
        self.cluster = ClusterState(etcd_cache)
        self.cluster.principals[CALLER.digest] = CALLER
        self.router = Router(SETTINGS, self.cluster, self, lambda: self.now)
        self.router.timers = self.timers = Timers()
        self.router.ledger = self.ledger = Ledger(self.cluster)
        self.pipeline = driver.Pipeline(self.router)
        self.runner = TaskRunner(self.pipeline, 10)
        self.apply()
        for number in range(2):
            self.join(number)

    @property
    def gated(self):
        return "approval" in self.policy

    def require(self, condition, what):
        """An assertion would be taken for a bug in the call."""
        if not condition:
            self.broken.append(what)

    def create(self, *_):
        adapter = SimpleNamespace(can_rejoin=self.can_rejoin, may_return=lambda now: False, retire=lambda: None)
        adapter.deliver, adapter.probe = lambda attempt: Delivery(self, attempt, adapter), asyncio.Event().wait
        return adapter

    def data(self, call_id, *chunk):
        self.require(call_id not in self.ends, "a chunk came after the end")

    def progress(self, call_id, progress):
        self.require(call_id not in self.ends, "progress came after the end")

    def end(self, call_id, payload):
        self.require(call_id not in self.ends and call_id not in self.cancelled, "it ended twice")
        self.require(self.now <= self.calls[call_id].deadline, "it ended late")
        return self.ends.setdefault(call_id, End())

    def apply(self):
        self.cluster.policies["default"] = Policy(capabilities={"c": self.policy})
        self.cluster.policy_revisions["default"] = next(self.revisions)
        for listener in self.cluster.policy_listeners:
            listener("default")

    def join(self, number):
        key = keys.instance("default", str(number % 3))
        self.router.table.add(key, InstanceRecord(instance={"instance_id": key, "agent": self.agent}))
        self.instances.append(self.router.table.instances[key])

    def call(self, kind, number, **meta):
        call_id = len(self.calls)
        header = {"target_capability": "c", "msg_id": str(call_id), "priority": number % 4}
        meta = {"timeout_ms": [0, 500, 5000][number % 3], "session_id": "s" * (number > 8), **meta}
        meta |= {
            "keyed": {"idempotency_key": f"key-{number % 2}"},
            "nested": {"call_path": ["outer"]},
            "submitted": {"task": {"request_id": str(call_id)}},
        }.get(kind, {})
        self.writes[call_id] = meta.get("idempotency_key", call_id)
        self.calls.append(Call(self.pipeline, CALLER, self, call_id, b"0" if kind == "poisoned" else b"1"))
        self.pipeline.start(self.calls[-1], Envelope(header=header, meta=meta).SerializeToString())

    async def happen(self, event, number=0):
        ledger = self.ledger
        if event in KINDS:
            self.call(event, number, report_states=True)
        elif event == "wait":
            await self.wait(0.3 * number)
        elif event == "cancel" and self.calls:
            if (call_id := number % len(self.calls)) not in self.ends:
                self.cancelled.add(call_id)
            self.calls[call_id].on_cancel()
        elif event == "join":
            self.join(number)
        elif event == "leave":
            self.router.table.remove(keys.instance("default", str(number % 3)))
        elif event in ("gate", "limit"):
            key, value = ("approval", {}) if event == "gate" else ("max_concurrency", 1 + number % 3)
            if self.policy.pop(key, None) is None:
                self.policy[key] = value
            self.apply()
        elif event == "commit":
            ledger.commit()
        elif event == "lose the ledger":
            ledger.lose()
        elif event in ("approve", "reject") and ledger.open:
            ledger.decide(list(ledger.open)[number % len(ledger.open)], event == "approve")
        elif event == "dispatch" and ledger.due:
            self.runner.on_work(ledger.tasks[ledger.due.pop(0)])
        elif self.deliveries and event in ("succeed", "chunk", "progress", *Fault) and event is not Fault.SILENT:
            self.hear(self.deliveries[number % len(self.deliveries)], event)
        await settled()

    def hear(self, delivery, event):
        if event == "chunk":
            delivery.has_streamed = True
            return delivery.attempt.on_data(b"1", "")
        if event == "progress":
            return delivery.attempt.on_progress(Progress())
        self.deliveries.remove(delivery)
        if event == "succeed":
            return delivery.attempt.on_success(b"", "")
        if event in NEVER_RAN and not (delivery.rejoins or delivery.has_streamed):
            self.runs[delivery.write] -= 1
        return delivery.attempt.on_failure(Failure(event, "failed", "REJECTED"))

    async def wait(self, seconds, *, commits=False):
        until = self.now + seconds
        while self.timers and self.timers[timer := min(self.timers, key=self.timers.get)] <= until:
            self.now = max(self.now, self.timers[timer])
            self.timers.clear(timer)
            timer.on_timeout()
            await settled()
            if commits:
                await self.happen("commit")
        self.now = until

    def close(self):
        for instance in self.instances:
            instance.retire()
        for call in list(self.pipeline.calls):
            call.detached = False
            call.abort(ReachError("CANCELLED", "the test is over"))


async def settled():
    for _ in range(6):
        await asyncio.sleep(0)


policies = st.fixed_dictionaries(
    {"timeout": st.just(2)},
    optional={
        "max_concurrency": st.integers(1, 3),
        "circuit_breaker": st.just({"min_calls": 1, "open_seconds": 1}),
        "fallback": st.just({}),
        "approval": st.just({}),
    },
)
events = st.lists(st.tuples(st.sampled_from(EVENTS), st.integers(0, 11)), min_size=25, max_size=80)


@settings(max_examples=500)
@given(policies, st.booleans(), st.booleans(), st.integers(0, 2), st.booleans(), events)
async def test_each_call_ends_once_runs_a_write_once_and_gives_all_back(
    policy, idempotent, can_rejoin, slots, has_bug, events
):
    world = World(policy, idempotent, can_rejoin, slots)
    router, crashes = world.router, set()
    stages = (Poison(),) * has_bug + driver.STAGES
    with mock.patch.object(driver, "STAGES", stages), mock.patch("reach_router.pipeline.call.log") as log:
        log.exception.side_effect = lambda *_, **__: crashes.add(type(sys.exception()))
        try:
            for event in events:
                await world.happen(*event)
                running = Counter(id(each.adapter) for each in world.deliveries if not each.rejoins)
                assert running.total() <= SETTINGS.max_in_flight
                assert not slots or all(count <= slots for count in running.values())
            await world.wait(4000, commits=True)
            await world.happen("commit")
            left = [*world.deliveries, *world.timers, *world.pipeline.calls, *world.ledger.held]
        finally:
            world.close()

    assert not (world.broken or left or router.room.waiting or router.attended_bytes.used)
    assert crashes <= {ZeroDivisionError}
    assert world.ends.keys() | world.cancelled == set(range(len(world.calls)))
    assert idempotent or all(runs <= 1 for runs in world.runs.values())
    for call_id, end in world.ends.items():
        if world.runs[call_id] and not (idempotent or end.task_id):
            assert not (end.ran == RAN_NO or end.error.retryable or end.HasField("degraded"))
    assert all(claim.ran for claim in world.ledger.claims.values())
    assert not any(world.ledger.tasks[task_id].record.attended for task_id in world.ledger.open)
    assert (router.capacity.calls, router.capacity.bytes) == (0, 0)
    assert not any(each.load or (each.slots and each.slots.used) for each in world.instances)
    assert not any(limit.used for limit in router.governor.slot_limits.values())


@pytest.mark.parametrize(("kind", "default"), [("plain", 24), ("submitted", 60)])
@pytest.mark.parametrize("timeout_ms", [0, 3_600_000])
async def test_only_a_call_without_a_timeout_has_a_default_idle_timeout(kind, default, timeout_ms):
    world = World({}, idempotent=True)
    try:
        world.call(kind, 0, timeout_ms=timeout_ms)
        for event in ("wait", "commit", "dispatch"):
            await world.happen(event)
        await world.wait(default - 1)
        assert world.runs[0] == 1
        await world.wait(11)
        assert world.runs[0] == (1 if timeout_ms else 2)
    finally:
        world.close()
