"""Decides what follows a failed attempt: whether the call is retried, and where. It does no I/O."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, auto

from agentreach.v1.frame_pb2 import RAN_NO
from reach_router.failures import Failure, Fault

# An agent that fails this close to the deadline has most likely just run out of time.
_DEADLINE_MARGIN_SECONDS = 0.02
RETURN_SECONDS = 0.1


class Action(Enum):
    GIVE_UP = auto()
    TIME_OUT = auto()
    MOVE = auto()
    """Try another instance at once, outside the retry budget."""
    RETRY = auto()
    """Try again after a pause, if the retry budget allows."""
    REJOIN = auto()
    """After a pause, ask the same instance for the answer of the run that it may have started."""
    AWAIT_RETURN = auto()
    """Try the same instance again in a moment. It is between routers, which is nobody's fault."""
    KEEP_WAITING = auto()
    """Leave the attempt running for another idle timeout."""
    LINGER = auto()
    """Tell the caller now, but listen on for an answer that would settle the write's key."""
    CANCEL = auto()
    """Cancel the attempt, and go on as after any failure."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Situation:
    idempotent: bool
    retry_on: Collection[object]
    has_retries: bool
    seconds_left: float
    pause: float
    """Before the next retry."""
    streaming: bool
    """The caller has had a chunk."""
    detached: bool
    is_task: bool
    rejoining: bool
    """An earlier attempt at this write may have run, so further ones may only ask for its answer."""
    can_rejoin: bool
    may_return: bool
    sticky: bool
    has_alternative: bool


def after_idle_timeout(failure: Failure, now: Situation) -> Action:
    """The attempt is still under way."""
    allowed = _allowed(failure, now) if now.has_retries else Action.GIVE_UP
    if allowed is Action.REJOIN:
        return Action.KEEP_WAITING
    return Action.LINGER if now.detached and allowed is not Action.RETRY else Action.CANCEL


def after_failure(failure: Failure, now: Situation) -> Action:
    """The attempt is over."""
    if failure.fault is Fault.FAILED and now.seconds_left < _DEADLINE_MARGIN_SECONDS:
        return Action.TIME_OUT
    needs_this_instance = now.sticky or now.rejoining or not now.has_alternative
    may_return = failure.fault is Fault.UNREACHABLE and now.may_return and now.seconds_left > RETURN_SECONDS
    if may_return and needs_this_instance:
        return Action.AWAIT_RETURN
    allowed = _allowed(failure, now)
    # A request that kills whoever gets it must not tour the whole fleet, so that kind of move needs a retry.
    if allowed is Action.MOVE and now.has_alternative and (failure.ran == RAN_NO or now.has_retries):
        return Action.MOVE
    if allowed is Action.GIVE_UP or not now.has_retries or now.pause >= now.seconds_left:
        return Action.GIVE_UP
    return Action.REJOIN if allowed is Action.REJOIN else Action.RETRY


def _allowed(failure: Failure, now: Situation) -> Action:
    """The most that is safe."""
    fault = failure.fault
    if fault is Fault.FINAL or now.streaming:
        return Action.GIVE_UP
    if fault is Fault.THROTTLED and now.is_task:
        return Action.GIVE_UP  # It waits in the ledger, where it holds no room.
    if now.rejoining:
        return Action.REJOIN if fault in (Fault.UNREACHABLE, Fault.SILENT, Fault.LOST) else Action.GIVE_UP
    if fault is Fault.UNREACHABLE or (fault is Fault.LOST and now.idempotent):
        return Action.MOVE
    if now.idempotent or fault is Fault.DECLINED:
        return Action.RETRY
    if ("timeout" if fault is Fault.SILENT else failure.status) in now.retry_on:
        return Action.RETRY
    return Action.REJOIN if now.can_rejoin and fault in (Fault.SILENT, Fault.LOST) else Action.GIVE_UP
