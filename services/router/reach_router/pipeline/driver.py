"""Takes each call through the stages that apply to it, and tells open calls of changes that concern them."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Iterable
from functools import partial

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from agentreach.errors import ReachError
from agentreach.v1.frame_pb2 import STATE_ROUTED
from reach_router.pipeline import idempotency, submit
from reach_router.pipeline.admission import Admission
from reach_router.pipeline.attempts import Attempts
from reach_router.pipeline.call import Call
from reach_router.pipeline.record import record
from reach_router.pipeline.result import Result
from reach_router.pipeline.stages import STAGES, Stage
from reach_router.request import outline, parse
from reach_router.router import Router
from reach_router.routing.instance import Instance
from reach_router.routing.target import Target


class Pipeline:
    def __init__(self, router: Router) -> None:
        self.router = router
        self.record: Callable[[Call, Result, float], None] = record
        # In order of arrival.
        self.calls: dict[Call, None] = {}
        router.table.removal_listeners.append(self._on_instance_removed)
        router.cluster.policy_listeners.append(self._on_policy)
        router.cluster.keyring.listeners.append(self._on_tokens)

    def start(self, call: Call, head: bytes) -> None:
        """`head` is the serialised envelope without its payload."""
        try:
            request = parse(head)
        except ReachError as error:
            call.begin(outline(head))
            return call.abort(error)
        call.begin(request)
        return self.route(call, call.started)

    def route(self, call: Call, now: float) -> None:
        """Matches the call, and sends it on its way under the policy of this moment."""
        try:
            target = self.router.matcher.match_now(call.caller, call.request)
            if target is None or not target.is_served:
                self._spawn(call, partial(self._match_and_run, call))
            elif call.request.is_plain and now == call.started and target.stages.get("plain") == ():
                # Most calls: `_stages` has found before that none applies, and has nothing to check.
                call.target, call.idempotent = target, target.idempotent
                Attempts(call, Admission(call), call.finish).start(now)
            elif stages := self._stages(call, target, now):
                self._spawn(call, partial(_run, call, stages))
            else:
                Attempts(call, Admission(call), call.finish).start(now)
        except ReachError as error:
            call.abort(error)
        except Exception:
            call.crash()

    def metrics(self) -> Iterable[Metric]:
        yield GaugeMetricFamily("reach_calls_open", "Calls that have not ended, waiting or not", len(self.calls))

    def hand_back(self) -> None:
        """Nested calls that wait for a person have not run, so their callers can take them to another router."""
        for call in [each for each in self.calls if each.awaits_approval]:
            call.abort(ReachError("UNAVAILABLE", "the router is shutting down"))

    def _spawn(self, call: Call, work: Callable[[], Awaitable[Result]]) -> None:
        self.router.timers.set(call, call.deadline)
        call.coroutine = asyncio.create_task(_drive(call, work))

    async def _match_and_run(self, call: Call) -> Result:
        try:
            match = await self.router.matcher.match(call.caller, call.request)
        except ReachError as error:
            if error.code not in ("UNMATCHED", "AMBIGUOUS"):
                raise
            if call.request.submits:
                return await submit.unmatched(call, error)
            return await idempotency.unmatched(call, error)
        return await _run(call, self._stages(call, match.target, self.router.clock()))

    def _stages(self, call: Call, target: Target, now: float) -> tuple[Stage, ...]:
        request = call.request
        call.target, call.idempotent = target, target.idempotent
        if not request.is_plain:
            call.enter(STATE_ROUTED, now)
            self._check(call, target)
        if (stages := target.stages.get(mode := request.mode)) is None:
            stages = target.stages[mode] = tuple(stage for stage in STAGES if stage.applies(target, mode))
        # A plain call that goes straight on spends no time in this state.
        if request.is_plain and (stages or now != call.started):
            call.enter(STATE_ROUTED, now)
        return stages

    def _check(self, call: Call, target: Target) -> None:
        request, max_hops = call.request, self.router.max_hops
        # No fallback may answer for a task, which waits instead, or for a write whose key may have run.
        call.degradable = call.task is None and (
            request.mode == "plain" or (request.mode == "keyed" and call.idempotent)
        )
        if len(request.path) >= max_hops:
            path = " → ".join((*request.path, target.route.capability))
            raise ReachError("LOOP", f"more than {max_hops} hops: {path}; --max-hops raises the limit")
        is_repeatable = (call.idempotent and not target.rules.approvals) or request.key or request.request_id
        if request.rejoin and not is_repeatable:
            call.idempotent = False
            raise ReachError("UNAVAILABLE", "its router was lost")
        if request.auth_ref and not target.subset.has_identity(request.auth_ref):
            raise ReachError("INVALID", f"auth_token_ref {request.auth_ref!r:.60} names none of the target's own")
        if key := request.key or (call.task and call.task.key):
            call.key = hashlib.sha256(idempotency.scoped(call, target.entry.capability, key)).hexdigest()

    def _on_policy(self, tenant: str) -> None:
        self._recheck([call for call in self.calls if call.waiting_for and call.caller.tenant == tenant])

    def _on_instance_removed(self, instance: Instance) -> None:
        if instance.slots is not None and instance.slots.queue.size:
            self._recheck([call for call in self.calls if call.endpoint and call.endpoint.instance is instance])

    def _recheck(self, calls: list[Call]) -> None:
        for call in calls:
            if call.step is not None:
                call.step.recheck()

    def _on_tokens(self) -> None:
        # Those that wait go first, or they would take the places that the others leave.
        for call in sorted((each for each in self.calls if each.caller.revoked), key=lambda each: not each.waiting_for):
            call.abort(call.caller.refusal())


async def _drive(call: Call, work: Callable[[], Awaitable[Result]]) -> None:
    try:
        result = await work()
    except ReachError as error:
        result = call.failure(error)
    except Exception:
        return call.crash()
    call.coroutine = None
    return call.finish(result)


def _run(call: Call, stages: tuple[Stage, ...]) -> Awaitable[Result]:
    if stages:
        return stages[0].run(call, partial(_run, call, stages[1:]))
    attempts, result = Attempts.awaited(call, Admission(call))
    attempts.start(call.router.clock())
    return result
