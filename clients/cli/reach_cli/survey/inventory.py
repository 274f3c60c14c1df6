"""Who calls what, on whom and how much, with what policy notes of each capability. No I/O."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from agentreach.v1.events_pb2 import Flow
from reach_cli.survey.model import Survey


@dataclass(frozen=True)
class InventoryRow:
    source: str
    target: str
    capability: str
    kind: str
    protocol: str
    calls: int | None
    """None where it is not known."""
    failures: int | None
    impact: str
    trigger: str


def rows(survey: Survey) -> list[InventoryRow]:
    """One for each source, target and capability, the busiest first. What nobody called has no source."""
    systems = {system.name for system in survey.policy.systems}
    capabilities = {*survey.offers, *survey.traffic, *survey.policy.capabilities}
    found = (row for capability in capabilities for row in _rows_of(capability, survey, systems))
    return sorted(found, key=lambda row: (-(row.calls or 0), row.capability, row.source, row.target))


def _rows_of(capability: str, survey: Survey, systems: set[str]) -> Iterator[InventoryRow]:
    rules = survey.rules(capability)
    if rules.forward_to:
        # Its calls are counted under the capability that serves them.
        serving = survey.policy.chain(capability)[-1]
        yield InventoryRow("", serving, capability, "forward", "", None, None, rules.impact, rules.trigger)
        return
    channel = rules.human_rule.channel if rules.human_rule else rules.notify
    offered: defaultdict[str, set[str]] = defaultdict(set, {channel: set()} if channel else {})
    for offer in survey.offers.get(capability, ()):
        offered[offer.agent.name].add(offer.agent.protocol)

    traffic = survey.traffic.get(capability, [])
    targets = {*offered, *(flow.agent for flow in traffic if flow.agent)}
    # A call that ended before an instance was picked was meant for the only target, if there is just one.
    only = min(targets) if len(targets) == 1 else ""
    edges: defaultdict[tuple[str, str], list[Flow]] = defaultdict(list)
    for flow in traffic:
        edges[flow.source, flow.agent or only].append(flow)
    uncalled = targets - {target for _, target in edges} if targets or edges else {""}
    edges |= {("", target): [] for target in uncalled}

    for (source, target), flows in edges.items():
        kind = "human" if target == channel else "system" if target in systems else target and "agent"
        protocols = {flow.protocol for flow in flows if flow.protocol} or offered.get(target, set())
        calls = None if survey.unobserved else sum(flow.calls for flow in flows)
        failures = None if survey.unobserved else sum(flow.failures for flow in flows)
        protocol = ", ".join(sorted(protocols))
        yield InventoryRow(source, target, capability, kind, protocol, calls, failures, rules.impact, rules.trigger)
