"""The stage that claims a write's idempotency key: at most one run, whose answer all its repeats get.

The key is claimed after admission, at the last moment, so that a router's death leaves few keys in doubt. From then
on the run outlives its caller.
"""

import asyncio
import hashlib
from random import getrandbits

from agentreach.errors import ReachError
from agentreach.transport.framing import CHUNK_OVERHEAD
from agentreach.v1 import ledger_pb2 as wire
from agentreach.v1.frame_pb2 import RAN_NO, RAN_UNKNOWN, RAN_YES, End, Ran
from reach_router.ledger.link import Callback, operation
from reach_router.pipeline import storing
from reach_router.pipeline.admission import Admission
from reach_router.pipeline.attempts import Attempts
from reach_router.pipeline.call import Call
from reach_router.pipeline.result import Proceed, Result
from reach_router.request import Mode
from reach_router.routing.route import Endpoint
from reach_router.routing.target import Target

_MAX_ANSWER_BYTES = 1024 * 1024
# The caller gets its answer once the ledger has it, or after this long.
_RECORDING_SECONDS = 1.0


def applies(target: Target, mode: Mode) -> bool:
    return mode == "keyed" and not (target.idempotent or target.rules.is_person)


async def run(call: Call, proceed: Proceed) -> Result:
    key = _Key(call)
    while True:
        call.router.ledger.check()
        admission = Admission(call)
        admitted = admission.entered()
        # A repeat need not queue behind the run whose answer it wants, and no limit may refuse it that answer.
        found = None if admitted.done() else await key.look()
        if found is None or found.verdict == wire.VERDICT_FREE:
            if refusal := await admitted:
                admission.stop()
                if (found := await key.look()).verdict == wire.VERDICT_FREE:
                    call.degradable = call.task is None
                    raise refusal
            elif (found := await key.claim()).verdict == wire.VERDICT_GRANTED:
                return await key.run(admission)
        admission.stop()
        if result := await key.follow(found):
            return result


async def earlier_result(call: Call) -> Result | None:
    """None if the call's key is free."""
    call.router.ledger.check()
    key = _Key(call)
    return await key.follow(await key.look())


async def unmatched(call: Call, error: ReachError) -> Result:
    """A repeat gets its answer even if its capability has gone since."""
    if call.request.key and call.router.ledger.linked and (result := await earlier_result(call)):
        return result
    raise error


def scoped(call: Call, name: str, key: str) -> bytes:
    """Two callers who choose the same key never share an answer, and nor do two capabilities."""
    return "\n".join((call.caller.tenant, call.caller.name, name, key)).encode()


class _Key:
    def __init__(self, call: Call) -> None:
        self._call, self._ledger = call, call.router.ledger
        self._message, op = operation()
        self._claim = claim = op.claim
        request, target = call.request, call.target
        claim.fingerprint = storing.fingerprint(call)
        if call.task is not None and not request.key:
            # A task's own key holds whichever capability each try is matched to.
            claim.key, claim.useless_at = _digest(call.task.key.encode()), call.task.expires_at
        elif target is None:
            claim.key = _digest(scoped(call, request.named, request.key))
        else:
            claim.key = bytes.fromhex(call.key[:32])
            if request.named != target.entry.capability:
                claim.other_key = _digest(scoped(call, request.named, request.key))
            if target.route is not target.entry:
                claim.former_key = _digest(scoped(call, target.route.capability, request.key))
        self._key = claim.key
        self._chunks: list[tuple[bytes, str]] = []
        self._chunk_bytes = 0

    async def look(self, *, wait: bool = False) -> wire.Result:
        self._claim.run_id, self._claim.wait = "", wait
        return self._checked(await self._ledger.ask(self._message))

    async def claim(self) -> wire.Result:
        call, claim = self._call, self._claim
        assert call.endpoint is not None
        # It names the instance, so that whoever comes for the answer knows where to ask first.
        claim.run_id, claim.wait = f"{call.endpoint.instance.id}/{getrandbits(64):x}", False
        claim.tenant, claim.source, claim.label = call.caller.tenant, call.caller.name, call.request.key
        claim.capability = call.routed.entry.capability
        try:
            return self._checked(await self._ledger.ask(self._message))
        except BaseException:
            # It may have been granted all the same.
            self._settle(claim.run_id, RAN_NO)
            raise

    def _checked(self, result: wire.Result) -> wire.Result:
        call, is_free = self._call, result.verdict in (wire.VERDICT_FREE, wire.VERDICT_GRANTED)
        if call.task is not None:
            call.task.key_was_free = is_free
        # Without the ledger nothing is known of the key, but a task can wait to find out.
        if is_free or result.verdict == wire.VERDICT_CONFLICT or (call.task is not None and not result.verdict):
            call.ran = RAN_NO
        if not result.verdict:
            raise ReachError("UNAVAILABLE", result.error.message, retry_after=1)
        return result

    async def follow(self, result: wire.Result) -> Result | None:
        """What a repeat gets, or None if the key turns out to be free."""
        call = self._call
        while result.verdict == wire.VERDICT_BUSY:
            call.ran, call.waiting_for = RAN_UNKNOWN, "an earlier call with this key"
            result = await self.look(wait=True)
            call.waiting_for = ""
        match result.verdict:
            case wire.VERDICT_ANSWERED:
                answer = wire.Answer.FromString(result.answer)
                return storing.replay(call, answer.end, answer.chunks)
            case wire.VERDICT_ORPHANED:
                self._key = result.key or self._key
                return await self._rejoin(result.run_id)
            case wire.VERDICT_CONFLICT:
                raise ReachError("KEY_CONFLICT", "this idempotency key was used with another payload")
        return None

    async def run(self, admission: Admission) -> Result:
        call, run_id = self._call, self._claim.run_id
        attempts, running = self._attempts(admission, run_id)
        call.degradable = call.task is None
        self._ledger.held[run_id] = self._message
        try:
            attempts.start(call.router.clock())
            result = await running
        except BaseException:
            self._settle(run_id, RAN_NO if attempts.ran == RAN_NO else RAN_UNKNOWN)
            raise
        finally:
            del self._ledger.held[run_id]
        await self._record(run_id, attempts.ran, result)
        return result

    async def _rejoin(self, run_id: str) -> Result:
        """The run's router is gone, but its agent may have the answer."""
        call = self._call
        call.ran = RAN_UNKNOWN
        for endpoint in self._candidates(run_id.partition("/")[0]):
            if call.ended or call.router.clock() >= call.deadline:
                break
            call.attempts, call.past = 0, ()
            attempts, asking = self._attempts(Admission(call, ()), run_id)
            attempts.rejoin(endpoint)
            result = await asking
            if attempts.ran == RAN_YES:
                result.head += End(replayed=True).SerializeToString()
                await self._record(run_id, RAN_YES, result)
            if attempts.ran == RAN_YES or call.streaming:
                return result
        message = "an earlier call with this key may or may not have run; an operator can settle it (`reach keys`)"
        raise ReachError("OUTCOME_UNKNOWN", message)

    def _candidates(self, first: str) -> list[Endpoint]:
        """The run may have moved after its claim, so any instance may have it."""
        endpoints = self._call.target.subset.endpoints if self._call.target else ()
        usable = [endpoint for endpoint in endpoints if endpoint.instance.adapter.can_rejoin]
        usable = [endpoint for endpoint in usable if endpoint.instance.id == first or not endpoint.instance.down]
        return sorted(usable, key=lambda endpoint: endpoint.instance.id != first)

    def _attempts(self, admission: Admission, run_id: str) -> tuple[Attempts, asyncio.Future[Result]]:
        attempts, result = Attempts.awaited(self._call, admission)
        attempts.run_id, attempts.chunks, self._call.detached = run_id, self._keep_chunk, True
        return attempts, result

    def _keep_chunk(self, payload: bytes, content_type: str) -> None:
        self._chunk_bytes += len(payload) + CHUNK_OVERHEAD
        if self._chunk_bytes <= _MAX_ANSWER_BYTES:
            self._chunks.append((payload, content_type))

    async def _record(self, run_id: str, ran: Ran.ValueType, result: Result) -> None:
        call, recorded = self._call, _Wait()
        self._settle(run_id, ran, self._answer(result) if ran == RAN_YES else b"", recorded.on_timeout)
        call.router.timers.set(recorded, min(call.router.clock() + _RECORDING_SECONDS, call.deadline))
        try:
            await recorded.over
        finally:
            call.router.timers.clear(recorded)
        call.detached = False

    def _settle(self, run_id: str, ran: Ran.ValueType, answer: bytes = b"", then: Callback | None = None) -> None:
        message, op = operation()
        settlement = op.settlement
        settlement.key, settlement.run_id, settlement.ran, settlement.answer = self._key, run_id, ran, answer
        self._ledger.send(message, then, lasting=True)

    def _answer(self, result: Result) -> bytes:
        answer = wire.Answer()
        answer.end.MergeFromString(result.head)
        if len(result.payload) + self._chunk_bytes > _MAX_ANSWER_BYTES:
            error = ReachError("TOO_LARGE", "an earlier call with this key ran, but its answer was too large to keep")
            answer.end.error.CopyFrom(error.to_proto())
        else:
            answer.end.payload, answer.end.content_type = result.payload, result.content_type
            for payload, content_type in self._chunks:
                answer.chunks.add(payload=payload, content_type=content_type)
        return answer.SerializeToString()


class _Wait:
    """Ends at the first of a timer and a callback, at a fraction of the cost of asyncio's own timeouts."""

    __slots__ = ("over", "tick")

    def __init__(self) -> None:
        self.over: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.tick = 0

    def on_timeout(self, _: object = None) -> None:
        if not self.over.done():
            self.over.set_result(None)


def _digest(name: bytes) -> bytes:
    return hashlib.sha256(name).digest()[:16]
