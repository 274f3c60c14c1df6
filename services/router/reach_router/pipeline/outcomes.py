"""Counts each attempt's outcome where it matters: in the breaker, in outlier detection and in a rollout."""

from reach_router.failures import Failure, Fault
from reach_router.routing import picker
from reach_router.routing.route import Endpoint, Route
from reach_router.routing.target import Target


def record_success(route: Route, endpoint: Endpoint, seconds: float) -> None:
    route.typical_seconds += (seconds - route.typical_seconds) / 16
    endpoint.circuit.succeeded()
    if endpoint.cohort is not None:
        endpoint.cohort.succeeded(seconds)
    if endpoint.failures:
        endpoint.succeeded()
    if endpoint.instance.down:
        endpoint.instance.mark_up()


def record_failure(
    target: Target, endpoint: Endpoint, failure: Failure, has_alternative: bool, seconds: float, now: float
) -> bool:
    """Whether it was the agent's own fault."""
    failed = _is_failure(failure, has_alternative)
    sibling = failed and picker.has_healthy_sibling(target.subset, endpoint, now)
    # One dead or hung instance fails many calls at once, which says nothing about its siblings.
    counts = failed and not (sibling and (endpoint.instance.down or now < endpoint.ejected_until))
    if endpoint.cohort is not None and counts:
        endpoint.cohort.failed(seconds)
    elif endpoint.cohort is not None and failure.code in ("REJECTED", "INVALID", "RATE_LIMITED", "TOO_LARGE", "LOOP"):
        endpoint.cohort.rejected()
    if at_fault := failed and not failure.indirect:
        if counts:
            endpoint.circuit.failed(now)
        endpoint.failed(now, has_healthy_sibling=sibling)
    if failure.fault in (Fault.UNREACHABLE, Fault.LOST):
        endpoint.instance.mark_down()
    return at_fault


def _is_failure(failure: Failure, has_alternative: bool) -> bool:
    """Whether the agent failed to serve a call, as opposed to turning it down."""
    if failure.blameless or failure.replayed:
        return False
    if failure.fault in (Fault.UNREACHABLE, Fault.DECLINED):
        return not has_alternative
    return failure.code in ("AGENT_ERROR", "TIMEOUT", "OUTCOME_UNKNOWN")
