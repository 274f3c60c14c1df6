"""All that `reach inventory` and `reach doctor` know of a tenant."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from agentreach import ReachError
from agentreach.v1.agent_pb2 import AgentDesc, Capability
from agentreach.v1.events_pb2 import Flow
from agentreach.v1.observer_pb2 import OpenCall
from agentreach.v1.registry_pb2 import Instance
from agentreach.v1.rollout_pb2 import Rollout
from reach_cli.options.connection import Connection
from reach_common.policy.schema import CapabilityPolicy, Policy

_NO_RULES = CapabilityPolicy()


class Offer(NamedTuple):
    instance_id: str
    agent: AgentDesc
    capability: Capability


@dataclass(frozen=True)
class Survey:
    instances: Sequence[Instance] = ()
    policy: Policy = field(default_factory=Policy)
    rollouts: Sequence[Rollout] = ()
    flows: Sequence[Flow] = ()
    seconds: float = 0
    """The window that the flows cover."""
    open_calls: Sequence[OpenCall] = ()
    open_total: int = 0
    """More than `open_calls` holds, if only the oldest are listed."""
    unobserved: str = ""
    """Why nothing is known of traffic, if that is so."""

    def rules(self, capability: str) -> CapabilityPolicy:
        return self.policy.capabilities.get(capability, _NO_RULES)

    @cached_property
    def offers(self) -> dict[str, list[Offer]]:
        """The instances that routers would send each capability's calls to."""
        found = defaultdict(list)
        for instance in self.instances:
            for capability in () if instance.draining else instance.agent.capabilities:
                id = self.policy.canonical.get(capability.id, capability.id)
                rules = self.rules(id)
                is_admitted = id in self.policy.capabilities or not self.policy.strict
                if is_admitted and not (rules.forward_to or rules.human or rules.notify):
                    found[id].append(Offer(instance.instance_id, instance.agent, capability))
        return dict(sorted(found.items()))

    @cached_property
    def traffic(self) -> dict[str, list[Flow]]:
        """By the capability that served it. Calls that matched nothing are left out."""
        found = defaultdict(list)
        for flow in self.flows:
            if flow.capability:
                found[flow.capability].append(flow)
        return dict(sorted(found.items()))

    @cached_property
    def forwarders(self) -> dict[str, list[str]]:
        """The ids that are forwarded to each capability."""
        found = defaultdict(list)
        for id, rules in self.policy.capabilities.items():
            if rules.forward_to:
                found[self.policy.chain(id)[-1]].append(id)
        return dict(found)


def take(connection: Connection, seconds: float) -> Survey:
    """Asks the registry and the observer. Without an observer it makes do with the registry."""
    control = connection.control
    listed = Survey(control.instances(), Policy.model_validate(control.policy()[1]), control.rollouts())
    try:
        traffic, in_flight = connection.events.traffic(seconds), connection.events.in_flight()
    except ReachError as error:
        # INVALID: the address of no router is known.
        if error.code not in ("UNAVAILABLE", "INVALID"):
            raise
        return replace(listed, unobserved=error.message)
    return replace(listed, flows=traffic.flows, seconds=seconds, open_calls=in_flight.calls, open_total=in_flight.total)
