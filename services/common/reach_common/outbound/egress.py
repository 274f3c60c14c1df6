"""Which egress policy holds for an instance. The registry and the routers must agree on it."""

from agentreach.v1.store_pb2 import InstanceRecord
from reach_common.net.guard import UNCONFINED, Egress
from reach_common.store.cluster_state import ClusterState


def for_endpoint(cluster: ClusterState, tenant: str, record: InstanceRecord) -> Egress:
    """An SDK agent takes calls only with its own secret, so nobody gains by naming another's address as one."""
    agent = record.instance.agent
    return UNCONFINED if agent.protocol == "reach" else _for_url(cluster, tenant, record, agent.endpoint)


def for_health_check(cluster: ClusterState, tenant: str, record: InstanceRecord) -> Egress:
    return _for_url(cluster, tenant, record, record.instance.agent.health_check)


def _for_url(cluster: ClusterState, tenant: str, record: InstanceRecord, url: str) -> Egress:
    overlay = cluster.policy(tenant).agents.get(record.instance.agent.name)
    is_confined = record.HasField("source") and not (overlay and overlay.lists(url))
    return Egress(tenant, record.source if is_confined else None)
