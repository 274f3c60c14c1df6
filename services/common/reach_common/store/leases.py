"""How long an instance's record outlives its last heartbeat."""

import math

from agentreach.v1.agent_pb2 import AgentDesc

_MISSES = 3
_ETCD_MINIMUM_SECONDS = 2


def lease_seconds(agent: AgentDesc) -> int:
    return max(_ETCD_MINIMUM_SECONDS, math.ceil(_MISSES * agent.heartbeat_seconds))
