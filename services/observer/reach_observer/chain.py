"""Arranges the calls of one trace as a tree of hops."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from agentreach.v1.events_pb2 import Hop
from reach_common.wire.events import SPAN_STEM
from reach_observer import blame


@dataclass(eq=False)
class Link:
    hop: Hop
    depth: int
    """The length of the call path that the call came with."""
    children: list["Link"] = field(default_factory=list)


def build(links: Sequence[Link]) -> list[Hop]:
    """Each hop follows its parent, and has its level and whether it is at fault."""
    links = sorted(links, key=lambda link: link.hop.call.started_at)
    by_stem = {link.hop.call.span_id[:SPAN_STEM]: link for link in links}
    by_depth: defaultdict[int, list[Link]] = defaultdict(list)
    by_agent: defaultdict[str, list[Link]] = defaultdict(list)
    for link in links:
        by_depth[link.depth].append(link)
        by_agent[link.hop.call.agent].append(link)
    parents: dict[Link, Link] = {}
    roots = []
    for link in links:
        call = link.hop.call
        above = parent = by_stem.get(call.parent_id[:SPAN_STEM]) or _likely_parent(
            link, by_depth[link.depth - 1], by_agent[call.source]
        )
        # Callers write their own parent ids, so these may form a circle.
        while above is not None and above is not link:
            above = parents.get(above)
        if parent is None or above is link:
            roots.append(link)
        else:
            parents[link] = parent
            parent.children.append(link)

    hops, due = [], roots[::-1]
    while due:
        link = due.pop()
        link.hop.level = parents[link].hop.level + 1 if link in parents else 0
        hops.append(link.hop)
        due += link.children[::-1]
    blame.mark(hops)
    return hops


def _likely_parent(link: Link, one_up: Sequence[Link], of_its_source: Sequence[Link]) -> Link | None:
    """For a call made under a span of the agent's own: the call that this agent was serving at the time."""
    call = link.hop.call
    if not call.parent_id:
        return None

    def misfit(other: Link) -> tuple[float, bool, float]:
        served = other.hop.call
        since = call.started_at - served.started_at
        return max(0, -since, since - served.seconds), served.agent != call.source, since

    # An agent's token need not bear its name, and one without the SDK may not pass the call path on.
    if link.depth:
        named = [other for other in of_its_source if other.depth == link.depth - 1]
    else:
        named = [other for other in of_its_source if other.hop.call.started_at < call.started_at]
    return min(named or [other for other in one_up if not misfit(other)[0]], key=misfit, default=None)
