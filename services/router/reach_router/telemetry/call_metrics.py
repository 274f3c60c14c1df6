"""Counts each finished call in plain numbers, which become metrics only when they are scraped."""

import itertools
import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily

from agentreach.v1.frame_pb2 import STATE_PENDING, STATE_RETRYING, State
from reach_common.runtime import exposition
from reach_common.runtime.exposition import Written
from reach_common.wire.events import Kind

# tenant, source, capability, agent, version, kind. A name that matched nothing is never a label.
Labels = tuple[str, str, str, str, str, Kind]

_LABEL_NAMES = ["tenant", "source", "capability", "agent", "version", "kind"]
_BOUNDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 3600)
_MAX_SERIES = 10_000
_OVERFLOW: Labels = ("", "", "(other)", "", "", "")
_IDLE_PRUNES = 60
_HISTOGRAM = "".join(
    'reach_call_seconds_bucket{{{labels},le="' + bound + '"}} {}\n'
    for bound in (*map(str, map(float, _BOUNDS)), "+Inf")
)
_HISTOGRAM += "reach_call_seconds_count{{{labels}}} {calls}\nreach_call_seconds_sum{{{labels}}} {seconds}\n"


class _Series:
    __slots__ = ("buckets", "calls_at_prune", "idle_prunes", "labels", "retries", "seconds")

    def __init__(self, labels: Labels) -> None:
        self.labels = exposition.labels(_LABEL_NAMES, labels)
        self.buckets = [0] * (len(_BOUNDS) + 1)
        self.seconds = 0.0
        self.retries = self.calls_at_prune = self.idle_prunes = 0


_Listing = Sequence[tuple[tuple[Labels, str], _Series]]


class CallMetrics:
    def __init__(self) -> None:
        self._series: dict[tuple[Labels, str], _Series] = {}
        # Indexed by State.
        self.state_seconds = [0.0] * (STATE_RETRYING + 1)
        self.degraded: Counter[tuple[str, str]] = Counter()
        self.retries_denied = 0
        # When the router's drain runs out. A caller that is lost after this did not leave by choice.
        self.cut_off_at = math.inf

    def add(self, labels: Labels, code: str, seconds: float, attempts: int) -> None:
        series = self._series.get((labels, code))
        if series is None:
            key = (labels if len(self._series) < _MAX_SERIES else _OVERFLOW, code)
            series = self._series[key] = self._series.get(key) or _Series(key[0])
        series.buckets[bisect_left(_BOUNDS, seconds)] += 1
        series.seconds += seconds
        if attempts > 1:
            series.retries += attempts - 1

    def prune(self) -> None:
        """Called once a minute; drops the series that have been idle for an hour."""
        for key, series in list(self._series.items()):
            calls = sum(series.buckets)
            series.idle_prunes = series.idle_prunes + 1 if calls == series.calls_at_prune else 0
            series.calls_at_prune = calls
            if series.idle_prunes > _IDLE_PRUNES:
                del self._series[key]

    def metrics(self) -> Iterable[Metric]:
        # Calls go on while these are written.
        series = list(self._series.items())
        yield Written("reach_calls", "Finished calls, by code or OK", "counter", _calls(series))
        yield Written("reach_retries", "Attempts after the first", "counter", _retries(series))
        yield Written("reach_call_seconds", "Duration of finished calls", "histogram", _histograms(series))

        degraded = CounterMetricFamily(
            "reach_degraded", "Failures answered by a fallback", labels=["tenant", "capability"]
        )
        for route, count in self.degraded.items():
            degraded.add_metric(route, count)
        states = CounterMetricFamily("reach_state_seconds", "Time that calls spent in each state", labels=["state"])
        for state in range(STATE_PENDING, STATE_RETRYING + 1):
            states.add_metric([State.Name(State.ValueType(state)).removeprefix("STATE_")], self.state_seconds[state])
        yield from (degraded, states)
        yield CounterMetricFamily("reach_retries_denied", "Retries that the budget refused", self.retries_denied)


def _calls(listing: _Listing) -> Iterator[str]:
    for (_, code), series in listing:
        yield f'reach_calls_total{{{series.labels},code="{code}"}} {sum(series.buckets)}\n'


def _retries(listing: _Listing) -> Iterator[str]:
    for (_, code), series in listing:
        if series.retries:
            yield f'reach_retries_total{{{series.labels},code="{code}"}} {series.retries}\n'


def _histograms(listing: _Listing) -> Iterator[str]:
    groups: defaultdict[str, list[_Series]] = defaultdict(list)
    for _, series in listing:
        groups[series.labels].append(series)
    for labels, group in groups.items():
        counts = list(itertools.accumulate(map(sum, zip(*(series.buckets for series in group), strict=True))))
        yield _HISTOGRAM.format(*counts, labels=labels, calls=counts[-1], seconds=sum(each.seconds for each in group))
