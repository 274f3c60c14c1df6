"""The state of the limits at this router, read when it is scraped. Callers and instances are added up."""

from collections import defaultdict
from collections.abc import Iterable

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from reach_router.limits.concurrency import ConcurrencyLimiter
from reach_router.limits.rate import RateLimiter
from reach_router.routing.instance import Instance
from reach_router.routing.route import Route

_LABELS = ["limit", "tenant", "capability", "agent"]


def metrics(routes: Iterable[Route], instances: Iterable[Instance]) -> Iterable[Metric]:
    size, used, waiting, exhausted = (defaultdict[tuple[str, ...], float](float) for _ in range(4))
    limits = []
    for route in routes:
        for limit in route.limits.values():
            if isinstance(limit, ConcurrencyLimiter):
                limits.append((("concurrency", route.tenant, route.capability, ""), limit))
            elif isinstance(limit, RateLimiter):
                rate = ("rate", route.tenant, route.capability, "")
                size[rate] = limit.limit.rate
                waiting[rate] += limit.queue.size
                exhausted[rate] = exhausted[rate] or limit.is_dry
    limits += [(("instance", each.tenant, "", each.name), each.slots) for each in instances if each.slots]
    for labels, slots in limits:
        size[labels] += slots.limit
        used[labels] += slots.used
        waiting[labels] += slots.queue.size
        exhausted[labels] = waiting[labels] > 0
    for gauge, values in (
        (GaugeMetricFamily("reach_limit_size", "Calls a second, or at once, over all routers", labels=_LABELS), size),
        (GaugeMetricFamily("reach_limit_used", "Slots that this router's calls hold", labels=_LABELS), used),
        (GaugeMetricFamily("reach_limit_waiting", "Calls that wait for the limit", labels=_LABELS), waiting),
        (GaugeMetricFamily("reach_limit_exhausted", "1 while it stops calls", labels=_LABELS), exhausted),
    ):
        for each, value in values.items():
            gauge.add_metric(each, value)
        yield gauge
