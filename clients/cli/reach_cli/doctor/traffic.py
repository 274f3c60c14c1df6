"""Holds finished calls against the rules that they ran under."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from agentreach.v1.events_pb2 import Flow
from reach_cli.doctor.advice import Advice
from reach_cli.render.phrases import duration, listed, words
from reach_cli.survey.model import Survey
from reach_common.policy.schema import DEFAULT_IDLE_SECONDS

_HEADROOM = 1.3
# The observer's percentiles may be 3% low.
_PRECISION = 0.97
_LEAST_TIMED_CALLS = 20
_LEAST_TIMESTAMP_KEYS = 3
_BUSY_CALLS_AN_HOUR = 100


def tight_timeouts(survey: Survey) -> Iterator[Advice]:
    for id, flows in survey.traffic.items():
        own_timeouts: defaultdict[tuple[str, str], set[float]] = defaultdict(set)
        for offer in survey.offers.get(id, ()):
            own_timeouts[offer.agent.name, offer.agent.version].add(offer.agent.timeout_seconds)
        by_version: defaultdict[tuple[str, str], list[Flow]] = defaultdict(list)
        for flow in flows:
            by_version[flow.agent, flow.version].append(flow)
        for version in sorted(by_version.keys() & own_timeouts.keys()):
            if slowest := _slowest(by_version[version]):
                for asked, timeout, origin in _timeouts(survey, id, own_timeouts[version]):
                    if timeout < _HEADROOM * slowest.silence_p99_seconds:
                        yield _timeout_advice(asked, timeout, origin, slowest)


def _slowest(flows: Sequence[Flow]) -> Flow | None:
    """Percentiles cannot be merged. This is the slowest flow that, with those slower still, has enough calls."""
    calls = 0
    for flow in sorted(flows, key=lambda flow: -flow.silence_p99_seconds):
        calls += flow.calls
        if calls >= _LEAST_TIMED_CALLS:
            return flow
    return None


def _timeouts(survey: Survey, id: str, agents_own: set[float]) -> Iterator[tuple[str, float, str]]:
    """Each id whose timeout limits this capability's attempts, that timeout, and where it comes from."""
    if not survey.rules(id).timeout:
        least = min(agents_own, key=lambda own: own or DEFAULT_IDLE_SECONDS)
        yield id, least or DEFAULT_IDLE_SECONDS, "the agent's own" if least else "the default"
    for asked in (id, *survey.forwarders.get(id, ())):
        if seconds := (rules := survey.rules(asked)).timeout_seconds:
            yield asked, seconds, f"the tier {rules.timeout}" if isinstance(rules.timeout, str) else "set in policy"


def _timeout_advice(asked: str, timeout: float, origin: str, flow: Flow) -> Advice:
    p95, p99 = flow.silence_p95_seconds, flow.silence_p99_seconds
    least = _round_up(_HEADROOM * p99)
    timed_out = p99 >= _PRECISION * timeout and {"TIMEOUT", "OUTCOME_UNKNOWN"} & set(flow.codes)
    cut_short = " Calls time out, so the agent may need longer than could be measured." if timed_out else ""
    return Advice(
        [asked],
        f"The timeout of {asked} is {duration(timeout)} ({origin}), and {words(flow.agent, flow.version)} stays "
        f"silent for {duration(p95)} at p95 and {duration(p99)} at p99 in calls from {flow.source}.{cut_short}",
        f"Set capabilities.{asked}.timeout to at least {least:g}, which leaves 30% of headroom over p99; "
        f"3 × p95 is {duration(3 * p95)}. Or have the agent report progress, which restarts the timeout.",
    )


def _round_up(seconds: float) -> float:
    """To two significant digits."""
    step = 10.0 ** (math.floor(math.log10(seconds)) - 1)
    return math.ceil(round(seconds / step, 6)) * step


def timestamp_keys(survey: Survey) -> Iterator[Advice]:
    for id, flows in survey.traffic.items():
        keyed, stamped = Counter[str](), Counter[str]()
        for flow in flows:
            keyed[flow.source] += flow.keyed
            stamped[flow.source] += flow.timestamp_keys
        for source, number in sorted(stamped.items()):
            # A few order numbers in a thousand look like a time by chance.
            if number >= max(_LEAST_TIMESTAMP_KEYS, keyed[source] / 2):
                yield Advice(
                    [id],
                    f"{number:,} of the {keyed[source]:,} idempotency keys that {source} sent to {id} look like "
                    "timestamps. A retry then gets a new key, and the write runs again.",
                    f"In {source}, make the key from what is being done, such as the order's number, and send the "
                    "same key with every retry.",
                )


def busy_without_fallback(survey: Survey) -> Iterator[Advice]:
    busy = _BUSY_CALLS_AN_HOUR * max(1, survey.seconds / 3600)
    for id, flows in survey.traffic.items():
        rules, calls = survey.rules(id), sum(flow.calls for flow in flows)
        if calls >= busy and not (rules.fallback or rules.human or rules.notify):
            failures = sum(flow.failures for flow in flows)
            yield Advice(
                [id],
                f"{id} took {calls:,} calls in {duration(survey.seconds)}"
                f"{f', of which {failures:,} failed,' if failures else ''} and has no fallback. In an outage, "
                f"{listed({flow.source for flow in flows})} would get only errors.",
                f"Add an answer that callers can act on, as capabilities.{id}.fallback: "
                "{message: WHAT TO DO INSTEAD, payload: A SAFE VALUE}.",
            )
