"""Routers' real limiters and the governor's real fleet, joined by messages that arrive in any order of turns."""

import itertools
from collections import deque
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from agentreach.v1.governor_pb2 import GovernRequest
from reach_common.policy.schema import RateLimit
from reach_governor.fleet import Fleet
from reach_router.limits.concurrency import ConcurrencyLimiter
from reach_router.limits.queues import QueueBudget
from reach_router.limits.rate import RateLimiter
from reach_router.limits.uplink import Uplink

ROUTERS = 3
steps = st.lists(
    st.tuples(
        st.sampled_from(["call", "call", "finish", "report", "arrive", "answer", "exchange"]),
        st.integers(0, ROUTERS - 1),
        st.sampled_from([0, 0, 0, 0.01, 0.3, 3]),
    ),
    min_size=30,
    max_size=150,
)


class Call:
    owner, size, deadline = ("default", "caller"), 0, float("inf")

    def __init__(self, router, priority):
        self.router, self.priority = router, priority

    def is_too_late(self):
        return False

    def admit(self):
        self.router.running.append(self)
        self.router.world.admissions.append(self.router.world.now)

    def shed(self, error):
        assert error.code == "RATE_LIMITED"


class Router:
    def __init__(self, world, make_gate):
        self.world = world
        self.uplink = Uplink(lambda: ROUTERS)
        self.uplink.linked = True
        self.gate = make_gate(QueueBudget(10_000, 10_000), self.uplink)
        self.running, self.sent, self.answers = [], deque(), deque()

    def call(self):
        for priority in range(3):
            call = Call(self, priority)
            call.admit() if self.gate.take(call) else self.gate.wait(call)

    def finish(self):
        if self.running:
            self.gate.release(self.running.pop())

    def report(self):
        self.sent.append(request := GovernRequest())
        if self.gate in self.uplink.active and not self.gate.report(request, self.world.now):
            self.uplink.active.discard(self.gate)

    def arrive(self):
        fleet = self.world.fleet
        if self.sent:
            fleet.report(self, self.sent.popleft(), self.world.now)
        fleet.rotate(self.world.now)
        while fleet.answers:
            router, answer = fleet.answers.popitem()
            router.answers.append(answer)

    def answer(self):
        if self.answers:
            answer = self.answers.popleft()
            for grant in answer.quotas:
                self.gate.on_grant(grant, self.world.now)
            for grant in answer.slots:
                self.gate.on_grant(grant)

    def exchange(self):
        self.report()
        while self.sent:
            self.arrive()
        while self.answers:
            self.answer()


class World:
    def __init__(self):
        self.now, self.admissions, self.fleet = 1000.0, [], Fleet()
        self.fleet.finish_learning(self.now)
        self.clock = mock.patch("reach_router.limits.rate.monotonic", lambda: self.now)

    def start(self, make_gate):
        self.routers = [Router(self, make_gate) for _ in range(ROUTERS)]
        for router in self.routers:
            self.fleet.join(router, self.now)

    def step(self, action, router, pause):
        self.now += pause
        getattr(self.routers[router], action)()


def quota(rate, burst):
    return lambda room, uplink: RateLimiter(room, uplink, "key", "name", RateLimit(per_second=rate, burst=burst))


@given(st.sampled_from([0.2, 5, 300]), st.sampled_from([1, 4, 30]), steps)
def test_no_interval_admits_more_than_rate_and_burst(rate, burst, steps):
    world = World()
    with world.clock:
        world.start(quota(rate, burst))
        for step in steps:
            world.step(*step)
    for (first, began), (last, ended) in itertools.combinations(enumerate(world.admissions), 2):
        assert last - first + 1 <= rate * (ended - began) + burst + 1e-6


@given(st.sampled_from([(5, 5), (100, 10), (500, 50)]), st.integers(1, ROUTERS))
def test_one_busy_router_or_several_use_the_whole_rate(limit, busy):
    world, (rate, burst) = World(), limit
    with world.clock:
        world.start(quota(rate, burst))
        for tick in range(1000):
            world.step("call", tick % busy, 0.002)
            world.step("exchange", tick % busy, 0)
    assert len(world.admissions) >= 0.95 * rate * 2


@given(st.integers(1, 7), steps)
def test_slots_are_never_overfilled_and_every_call_gets_one(limit, steps):
    def slots(room, uplink):
        gate = ConcurrencyLimiter(room, uplink, "key", "name")
        gate.configure(limit, 1)
        return gate

    world = World()
    world.start(slots)
    calls = 3 * sum(action == "call" for action, _, _ in steps)
    rounds = [(action, router, 0.02) for router in range(ROUTERS) for action in ("exchange", "finish")] * 3 * calls
    for step in steps + rounds:
        world.step(*step)
        assert sum(len(router.running) for router in world.routers) <= limit
    assert len(world.admissions) == calls
