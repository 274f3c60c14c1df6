"""What every limit has in common, and the simplest one: the router's own capacity."""

from abc import ABC, abstractmethod

from agentreach.errors import ReachError
from reach_router.limits.queues import Queue, QueueBudget, Waiter


class Limiter(ABC):
    """A call that `take` turns away must `wait`, and then hears `admit` or `shed` unless it withdraws.

    Whoever has passed must `release` in the end.
    """

    is_spent = False
    """True where a call uses up what it takes. Only one that never ran gives it back, by `refund`."""

    def __init__(self, room: QueueBudget, name: str) -> None:
        self.queue = Queue(room)
        self.name = name
        self._serving = False

    @abstractmethod
    def try_take(self, call: Waiter) -> bool:
        """Takes what the call needs, if it is there."""

    def release(self, call: Waiter) -> None:  # noqa: B027
        pass

    def refund(self) -> None:  # noqa: B027
        pass

    def take(self, call: Waiter) -> bool:
        return not self.queue.size and self.try_take(call)

    def wait(self, call: Waiter) -> None:
        self.queue.add(call)

    def withdraw(self, call: Waiter) -> None:
        self.queue.remove(call)

    def _refusal(self) -> ReachError:
        return ReachError("OVERLOADED", f"the call waited too long for {self.name} to finish in time", retry_after=1)

    def _serve(self) -> None:
        # An admitted call may end at once and release, which would otherwise recurse through the whole queue.
        if self._serving:
            return
        self._serving = True
        queue = self.queue
        try:
            while queue.size:
                call = queue.peek()
                if call.is_too_late():
                    queue.remove(call)
                    call.shed(self._refusal())
                elif self.try_take(call):
                    queue.pop().admit()
                else:
                    break
        finally:
            self._serving = False


class Capacity(Limiter):
    """Beyond the limits lies a reserve of an eighth, of which a tenant may use half and a caller an eighth.

    So callers who fill the router with long calls cannot starve the others, nor their own nested calls.
    """

    def __init__(self, room: QueueBudget, max_calls: int, max_bytes: int) -> None:
        super().__init__(room, "room at the router")
        self._max_calls, self._max_bytes = max_calls, max_bytes
        self.calls = self.bytes = 0
        self._in_reserve: dict[tuple[str, str], set[Waiter]] = {}
        self._reserve_calls = self._reserve_bytes = 0

    def take(self, call: Waiter) -> bool:
        return (not self.queue.size and self.try_take(call)) or self._try_reserve(call)

    def try_take(self, call: Waiter) -> bool:
        if self.calls >= self._max_calls or self.bytes + call.size > self._max_bytes:
            return False
        self.calls += 1
        self.bytes += call.size
        return True

    def _try_reserve(self, call: Waiter) -> bool:
        own = self._in_reserve.get(call.owner, set())
        if (
            len(own) >= self._max_calls // 64
            or self._reserve_calls >= self._max_calls // 8
            or self._reserve_bytes + call.size > self._max_bytes // 8
            or sum(each.size for each in own) + call.size > self._max_bytes // 64
        ):
            return False
        tenant = call.owner[0]
        kin = [each.size for owner, calls in self._in_reserve.items() if owner[0] == tenant for each in calls]
        if len(kin) >= self._max_calls // 16 or sum(kin) + call.size > self._max_bytes // 16:
            return False
        self._in_reserve.setdefault(call.owner, own).add(call)
        self._reserve_calls += 1
        self._reserve_bytes += call.size
        return True

    def release(self, call: Waiter) -> None:
        if self._in_reserve and call in (own := self._in_reserve.get(call.owner, set())):
            own.remove(call)
            if not own:
                del self._in_reserve[call.owner]
            self._reserve_calls -= 1
            self._reserve_bytes -= call.size
            self._serve_from_reserve(call.owner)
            return
        self.calls -= 1
        self.bytes -= call.size
        if self.queue.size:
            self._serve()

    def _serve_from_reserve(self, owner: tuple[str, str]) -> None:
        """The calls that fill the router may be waiting for these, as their nested calls or checks."""
        if not self._serving:
            self._serving = True
            while (waiter := self.queue.first_of(owner)) and self._try_reserve(waiter):
                self.queue.remove(waiter)
                waiter.admit()
            self._serving = False
            self._serve()

    def wait(self, call: Waiter) -> None:
        super().wait(call)
        # A small call need not wait for room that only a large one lacks.
        self._serve()
