"""Builds the data that `reach inventory` and `reach doctor` read."""

import itertools

from agentreach.v1.agent_pb2 import AgentDesc
from agentreach.v1.events_pb2 import Flow
from agentreach.v1.registry_pb2 import Instance
from reach_cli.survey.model import Survey
from reach_common.policy import descriptions
from reach_common.policy.schema import Policy

_ports = itertools.count(1)


def instance(name, *capabilities, draining=False, **fields):
    """As the registry lists it. A capability is an id, or its fields."""
    offered = [{"id": each} if isinstance(each, str) else each for each in capabilities]
    agent = AgentDesc(name=name, endpoint=f"127.0.0.1:{(port := next(_ports))}", capabilities=offered, **fields)
    descriptions.complete(agent)
    return Instance(instance_id=f"i{port}", agent=agent, draining=draining)


def flow(capability="pay", agent="bank", source="shop", calls=50, **fields):
    return Flow(source=source, capability=capability, agent=agent, calls=calls, **fields)


def survey(*instances, rules=None, policy=None, seconds=3600, **fields):
    return Survey(
        instances, Policy.model_validate({"capabilities": rules or {}, **(policy or {})}), seconds=seconds, **fields
    )
