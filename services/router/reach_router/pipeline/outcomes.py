"""Counts each attempt's outcome where it matters: in the breaker, in outlier detection and in a rollout."""

from reach_router import picker
from reach_router.failures import Failure, Fault
from reach_router.route import Offer, Route
from reach_router.target import Target


def record_success(route: Route, offer: Offer, seconds: float) -> None:
    route.typical_seconds += (seconds - route.typical_seconds) / 16
    offer.circuit.succeeded()
    if offer.cohort is not None:
        offer.cohort.succeeded(seconds)
    if offer.failures:
        offer.succeeded()
    if offer.instance.down:
        offer.instance.mark_up()


def record_failure(
    target: Target, offer: Offer, failure: Failure, has_alternative: bool, seconds: float, now: float
) -> bool:
    """Whether it was the agent's own fault."""
    failed = _is_failure(failure, has_alternative)
    sibling = failed and picker.has_healthy_sibling(target.subset, offer, now)
    # One dead or hung instance fails many calls at once, which says nothing about its siblings.
    counts = failed and not (sibling and (offer.instance.down or now < offer.ejected_until))
    if offer.cohort is not None and counts:
        offer.cohort.failed(seconds)
    elif offer.cohort is not None and failure.code in ("REJECTED", "INVALID", "RATE_LIMITED", "TOO_LARGE", "LOOP"):
        offer.cohort.rejected()
    if at_fault := failed and not failure.indirect:
        if counts:
            offer.circuit.failed(now)
        offer.failed(now, has_healthy_sibling=sibling)
    if failure.fault in (Fault.UNREACHABLE, Fault.LOST):
        offer.instance.mark_down()
    return at_fault


def _is_failure(failure: Failure, has_alternative: bool) -> bool:
    """Whether the agent failed to serve a call, as opposed to turning it down."""
    if failure.blameless or failure.replayed:
        return False
    if failure.fault in (Fault.UNREACHABLE, Fault.DECLINED):
        return not has_alternative
    return failure.code in ("AGENT_ERROR", "TIMEOUT", "OUTCOME_UNKNOWN")
