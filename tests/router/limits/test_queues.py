"""The queue in which calls wait for any limit."""

from collections import Counter
from dataclasses import dataclass

from hypothesis import given
from hypothesis import strategies as st

from reach_common.limits.priorities import HIGH, LOW, NORMAL
from reach_router.limits.limiter import Capacity
from reach_router.limits.queues import Queue, QueueBudget


@dataclass(eq=False)
class Waiter:
    priority: int
    source: str
    size: int = 0
    fate: str = ""
    tenant: str = "default"

    @property
    def owner(self):
        return self.tenant, self.source

    def end(self, fate):
        assert not self.fate
        self.fate = fate

    def shed(self, error):
        self.end(error.code)


waiters = st.builds(Waiter, st.integers(LOW, HIGH), st.sampled_from("abc"), st.sampled_from([0, 50, 400]))


@given(st.lists(st.tuples(st.integers(0, 1), st.one_of(waiters, st.sampled_from(["serve", "leave"]))), min_size=20))
def test_queues_share_one_bound_and_lose_nobody(steps):
    room = QueueBudget(max_calls=6, max_bytes=600)
    queues, added = [Queue(room), Queue(room)], [[], []]
    for index, step in steps:
        queue, waiting = queues[index], [waiter for waiter in added[index] if not waiter.fate]
        if isinstance(step, Waiter):
            added[index].append(step)
            queue.add(step)
        elif waiting and step == "leave":
            queue.remove(waiting[-1])
            waiting[-1].end("left")
        elif waiting:
            served = queue.pop()
            served.end("served")
            assert served is next(w for w in waiting if (w.priority, w.source) == (served.priority, served.source))
        left = [waiter for each in added for waiter in each if not waiter.fate]
        assert room.waiting == sum(queue.size for queue in queues) == len(left) <= 6
        assert sum(waiter.size for waiter in left) <= 600


def test_priorities_share_by_weight_and_callers_take_turns():
    queue = Queue(QueueBudget(10_000, 10_000))
    for priority in (LOW, NORMAL, HIGH):
        for source, count in (("greedy", 500), ("modest", 50)):
            for _ in range(count):
                queue.add(Waiter(priority, source))
    served = [queue.pop() for _ in range(42)]
    assert Counter(waiter.priority for waiter in served) == {HIGH: 32, NORMAL: 8, LOW: 2}
    assert Counter(waiter.source for waiter in served) == {"greedy": 21, "modest": 21}


def test_a_tenant_with_many_callers_leaves_another_its_part_of_the_reserve():
    capacity = Capacity(QueueBudget(1, 1), max_calls=64, max_bytes=1 << 20)
    assert sum(capacity.take(Waiter(LOW, f"caller-{number}")) for number in range(100)) == 64 + 4
    assert capacity.take(Waiter(LOW, "caller-64", tenant="other"))
