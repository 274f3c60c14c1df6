"""Invents a fleet's events: chains of calls over some 300 flows, with skewed volume, varied latency and failures."""

import itertools
import random
from collections.abc import Iterator

from reach_common.wire.events import SPAN_STEM, Event, Kind

_AGENTS = 40
_CAPABILITIES = 100
_ROUTES = 250
_CODES = {"OK": 970, "REJECTED": 10, "AGENT_ERROR": 8, "TIMEOUT": 5, "RATE_LIMITED": 4, "CANCELLED": 3}
_KINDS: tuple[tuple[Kind, str], ...] = (("agent", "reach"), ("agent", "reach"), ("system", "http+json"))


class Fleet:
    def __init__(self) -> None:
        self._random = draw = random.Random(1)
        self._typical = [draw.lognormvariate(-3, 1.5) for _ in range(_CAPABILITIES)]
        self._routes = [(f"agent-{draw.randrange(_AGENTS)}", draw.randrange(_CAPABILITIES)) for _ in range(_ROUTES)]
        self._popularity = list(itertools.accumulate(1 / (rank + 1) for rank in range(_ROUTES)))

    def events(self, count: int, start: float, end: float) -> list[Event]:
        """They end evenly between the two times."""
        return list(self._events(count, start, (end - start) / count))

    def _events(self, count: int, start: float, gap: float) -> Iterator[Event]:
        draw = self._random
        routes = draw.choices(self._routes, cum_weights=self._popularity, k=count)
        codes = draw.choices(list(_CODES), list(_CODES.values()), k=count)
        above = None
        for number, ((source, target), code) in enumerate(zip(routes, codes, strict=True)):
            seconds, luck = self._typical[target] * draw.lognormvariate(0, 0.6), draw.random()
            agent, (kind, protocol) = f"agent-{target % _AGENTS}", _KINDS[target % len(_KINDS)]
            event = Event(
                tenant="default",
                source=source,
                capability=f"capability-{target}",
                agent=agent,
                version="v2" if target % 5 == 0 and luck < 0.3 else "v1",
                kind=kind,
                protocol=protocol,
                instance_id=f"{agent}-{number % 3}",
                code=code,
                started_at=start + number * gap - seconds,
                seconds=seconds,
                pending_seconds=seconds * 0.001,
                routed_seconds=0.0,
                accepted_seconds=0.0,
                processing_seconds=seconds * 0.999,
                retrying_seconds=0.0,
                silence_seconds=seconds * 0.999,
                attempts=1,
                id=draw.randbytes(16).hex(),
            )
            if above is not None and above.depth < 5 and draw.random() < 0.6:
                event.trace_id, event.depth = above.trace_id or above.id, above.depth + 1
                event.parent_id = f"{above.id[:SPAN_STEM]}01"
            if luck < 0.1:
                event.msg_id, event.key = f"order-{draw.getrandbits(48)}", "plain"
            elif luck < 0.12:
                event.task_id = draw.randbytes(16).hex()
            if code == "TIMEOUT":
                event.attempts, event.faults = 3, "timed out,timed out,timed out"
            yield (above := event)
