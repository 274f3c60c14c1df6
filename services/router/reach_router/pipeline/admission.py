"""Takes a call through its limits to an instance, and holds its places there. It runs on callbacks."""

import asyncio
from collections.abc import Callable

from agentreach.errors import ReachError
from agentreach.v1.frame_pb2 import STATE_ACCEPTED, STATE_PENDING, STATE_ROUTED
from reach_router.limits.circuit import Circuit
from reach_router.limits.limiter import Limiter
from reach_router.pipeline.call import Call, isolated
from reach_router.routing import picker
from reach_router.routing.instance import Instance
from reach_router.routing.route import Endpoint

Listener = Callable[[float, ReachError | None], None]


class Admission:
    """Whenever it goes on after a wait, it first makes sure that the call's policy is still the current one.

    With `limits`, it passes those and picks no instance.
    """

    __slots__ = (
        "_endpoint", "_holds_slot", "_limits", "_listener", "_passed", "_picks", "_placement", "_target",
        "_waiting_at", "call", "has_run", "priority", "probing", "size", "tried", "used",
    )  # fmt: skip

    def __init__(self, call: Call, limits: tuple[Limiter, ...] | None = None) -> None:
        assert call.target is not None
        self._target = target = call.target
        self.call, request, call.step = call, call.request, self
        self.priority, self.size = request.priority, len(call.payload)
        self._picks = limits is None
        self._limits = target.limits if limits is None else limits
        self._passed = 0
        self._placement: picker.Placement | None = None
        if request.session or target.hashes:
            self._placement = picker.placement(request, target, call.payload)
            if request.session and self._picks and not call.router.governor.has_tried:
                self._limits = (call.router.governor.until_loaded, *self._limits)
        self._listener: Listener | None = None
        self._waiting_at: Limiter | Circuit | None = None
        # The endpoint whose instance counts this call in its load.
        self._endpoint: Endpoint | None = None
        self._holds_slot = self.probing = False
        self.tried: tuple[Instance, ...] = ()
        # Until an agent or a person has got the call, its rate limits are owed back.
        self.used = False
        self.has_run = False

    def enter(self, listener: Listener, now: float) -> None:
        """The listener hears once that the call may go to `call.endpoint`, or why not, unless it starts again."""
        self._listener, call = listener, self.call
        if (self._target.cache is not self._target.route.cache or call.caller.revoked) and not self._refresh():
            return None
        for limit in self._limits[self._passed :]:
            if call.prepaid and limit in call.prepaid:
                call.prepaid = tuple(each for each in call.prepaid if each is not limit)
            elif (limit.queue.size or not limit.try_take(self)) and not limit.take(self):
                return self._wait_at(limit)
            self._passed += 1
        if self._endpoint is None and self._picks and not self._pick(now):
            return None
        self._listener = None
        return listener(now, None)

    def entered(self) -> "asyncio.Future[ReachError | None]":
        """`enter` for a coroutine. Gives the refusal, if there is one."""
        done: asyncio.Future[ReachError | None] = asyncio.get_running_loop().create_future()
        self.enter(lambda _, error: None if done.done() else done.set_result(error), self.call.router.clock())
        return done

    def pin(self, endpoint: Endpoint) -> None:
        """For asking an instance about a run, which needs no slot of its own."""
        self.call.endpoint = self._endpoint = endpoint
        endpoint.instance.load += 1

    def _refresh(self) -> bool:
        """Whether the call goes on as it is."""
        call, earlier = self.call, self.call.routed
        try:
            target = call.router.matcher.renew(call.caller, earlier)
        except ReachError as error:
            self.shed(error)
            return False
        if target is not None and target.has_rules_of(earlier):
            call.target = self._target = target
            if self._picks and not self._limits:
                self._limits = target.limits  # It had no instance before.
            if self._endpoint is not None and target.subset.pool_of(self._endpoint) is None:
                self._stop_waiting()
                self.leave_instance()
            return True
        if not self.has_run or (earlier.idempotent and target is not None and target.idempotent):
            call.restart()
        else:
            self.shed(ReachError("UNAVAILABLE", f"the policy for {earlier.entry.capability} changed during the call"))
        return False

    def _pick(self, now: float) -> bool:
        """Whether the call may be sent at once."""
        call, target, place = self.call, self._target, self._placement
        if call.state == STATE_ROUTED:
            call.enter(STATE_ACCEPTED, now)
        try:
            if place is not None and place.sticky:
                homes, live = call.router.governor.affinity, call.router.table.processes
                endpoint = picker.pick_for_session(target, place, self.tried, homes, live, now)
            else:
                endpoint = picker.pick(target, place, self.tried, now)
        except ReachError as error:
            self.shed(error)
            return False
        if not endpoint.circuit.breaker.open:
            return self._occupy(endpoint)
        call.endpoint = endpoint
        self._start_waiting(endpoint.circuit)
        endpoint.circuit.apply_for_probe(self, now)
        return False

    def _occupy(self, endpoint: Endpoint) -> bool:
        self.call.endpoint = self._endpoint = endpoint
        instance = endpoint.instance
        instance.load += 1
        if instance.slots is not None:
            if not instance.slots.take(self):
                self._wait_at(instance.slots)
                return False
            self._holds_slot = True
        return True

    def _wait_at(self, limit: Limiter) -> None:
        self._start_waiting(limit)
        self.call.waiting_for = limit.name
        limit.wait(self)

    def _start_waiting(self, place: Limiter | Circuit) -> None:
        call, self._waiting_at = self.call, place
        if call.state == STATE_PENDING:
            call.enter(STATE_ROUTED if call.endpoint is None else STATE_ACCEPTED, call.started)
        call.router.timers.set(call, call.deadline)

    def _resume(self) -> None:
        assert self._listener is not None
        self.enter(self._listener, self.call.router.clock())

    def _stop_waiting(self) -> None:
        waiting_at, self._waiting_at = self._waiting_at, None
        if waiting_at is not None:
            self.call.waiting_for = ""
            waiting_at.withdraw(self)

    # What limits and breakers see

    @property
    def owner(self) -> tuple[str, str]:
        return self.call.caller.tenant, self.call.caller.name

    @property
    def deadline(self) -> float:
        return self.call.deadline

    def is_too_late(self) -> bool:
        call = self.call
        needed = min(2 * call.routed.route.typical_seconds, (call.deadline - call.started) / 2)
        return call.deadline - call.router.clock() <= needed

    @isolated
    def admit(self) -> None:
        self._waiting_at, self.call.waiting_for = None, ""
        if self._endpoint is not None:
            self._holds_slot = True
        else:
            self._passed += 1
        self._resume()

    @isolated
    def shed(self, error: ReachError) -> None:
        self._stop_waiting()
        listener, self._listener = self._listener, None
        if listener is not None:
            listener(self.call.router.clock(), error)

    @isolated
    def on_probe_answer(self, granted: bool) -> None:
        self._waiting_at, self.probing, endpoint = None, granted, self.call.endpoint
        if not (granted and endpoint) or self._occupy(endpoint):
            self._resume()

    # What the call sees

    def on_timeout(self) -> None:
        self.call.abort(self.call.timeout())

    def on_credit(self, size: int) -> None:
        pass

    @isolated
    def recheck(self) -> None:
        if isinstance(self._waiting_at, Limiter) and self._refresh() and self._waiting_at is None and self._listener:
            self._resume()

    def stop(self) -> None:
        call, self._listener = self.call, None
        if call.step is self:
            call.step = None
        if self._waiting_at is not None:
            self._stop_waiting()
        self.leave_instance()
        passed, self._passed = self._limits[: self._passed], 0
        for limit in passed:
            if not limit.is_spent:
                limit.release(self)
            elif not self.used:
                call.prepaid += (limit,)

    def end_probe(self, healthy: bool | None) -> None:
        if self.probing and self.call.endpoint is not None:
            self.probing = False
            self.call.endpoint.circuit.probe_ended(self, healthy, self.call.router.clock())

    def leave_instance(self) -> None:
        if self.probing:
            self.end_probe(None)
        if (endpoint := self._endpoint) is not None:
            self._endpoint, instance = None, endpoint.instance
            instance.load -= 1
            if self._holds_slot:
                assert instance.slots is not None
                self._holds_slot = False
                instance.slots.release(self)
                if instance.slots.has_room() and self.call.router.room.waiting:
                    self._pass_slot_on(endpoint)

    def _pass_slot_on(self, free: Endpoint) -> None:
        """A call should not wait behind a slow one while a sibling instance is idle."""
        if (pool := self.call.routed.subset.pool_of(free)) is not None:
            queues = (endpoint.instance.slots.queue for endpoint in pool.endpoints if endpoint.instance.slots)
            longest = max(queues, key=lambda queue: queue.size, default=None)
            if longest and longest.size and isinstance(waiter := longest.peek(), Admission):
                waiter._move_to(free.instance)

    @isolated
    def _move_to(self, instance: Instance) -> None:
        self.recheck()
        target = self.call.routed
        endpoint, own = target.route.endpoints.get(instance), self._endpoint
        if not (endpoint and own and self._waiting_at) or self._placement or self.probing or self.is_too_late():
            return
        is_sibling = target.subset.pool_of(endpoint) is target.subset.pool_of(own)
        if is_sibling and not (instance.down or endpoint.ejected_until or endpoint.circuit.breaker.open):
            self._stop_waiting()
            self.leave_instance()
            if self._occupy(endpoint):
                self._resume()
