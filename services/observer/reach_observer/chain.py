"""Arranges the calls of one trace as a tree of hops."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from agentreach.v1.events_pb2 import Hop
from reach_common.wire.events import SPAN_STEM
from reach_observer import root_cause


@dataclass(eq=False)
class Node:
    hop: Hop
    depth: int
    """The length of the call path that the call came with."""
    children: list["Node"] = field(default_factory=list)


def build(nodes: Sequence[Node]) -> list[Hop]:
    """Each hop follows its parent, and has its level and whether it is at fault."""
    nodes = sorted(nodes, key=lambda node: node.hop.call.started_at)
    by_stem = {node.hop.call.span_id[:SPAN_STEM]: node for node in nodes}
    by_depth: defaultdict[int, list[Node]] = defaultdict(list)
    by_agent: defaultdict[str, list[Node]] = defaultdict(list)
    for node in nodes:
        by_depth[node.depth].append(node)
        by_agent[node.hop.call.agent].append(node)
    parents: dict[Node, Node] = {}
    roots = []
    for node in nodes:
        call = node.hop.call
        above = parent = by_stem.get(call.parent_id[:SPAN_STEM]) or _likely_parent(
            node, by_depth[node.depth - 1], by_agent[call.source]
        )
        # Callers write their own parent ids, so these may form a circle.
        while above is not None and above is not node:
            above = parents.get(above)
        if parent is None or above is node:
            roots.append(node)
        else:
            parents[node] = parent
            parent.children.append(node)

    hops, due = [], roots[::-1]
    while due:
        node = due.pop()
        node.hop.level = parents[node].hop.level + 1 if node in parents else 0
        hops.append(node.hop)
        due += node.children[::-1]
    root_cause.mark(hops)
    return hops


def _likely_parent(node: Node, one_up: Sequence[Node], of_its_source: Sequence[Node]) -> Node | None:
    """For a call made under a span of the agent's own: the call that this agent was serving at the time."""
    call = node.hop.call
    if not call.parent_id:
        return None

    def misfit(other: Node) -> tuple[float, bool, float]:
        served = other.hop.call
        since = call.started_at - served.started_at
        return max(0, -since, since - served.seconds), served.agent != call.source, since

    # An agent's token need not bear its name, and one without the SDK may not pass the call path on.
    if node.depth:
        named = [other for other in of_its_source if other.depth == node.depth - 1]
    else:
        named = [other for other in of_its_source if other.hop.call.started_at < call.started_at]
    return min(named or [other for other in one_up if not misfit(other)[0]], key=misfit, default=None)
