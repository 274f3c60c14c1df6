"""Which egress policy holds for an instance. The registry and the routers must agree on it."""

from agentreach.v1.store_pb2 import InstanceRecord
from reach_common.directory import Directory
from reach_common.guard import UNCONFINED, Egress


def for_endpoint(directory: Directory, tenant: str, record: InstanceRecord) -> Egress:
    """An SDK agent takes calls only with its own secret, so nobody gains by naming another's address as one."""
    agent = record.instance.agent
    return UNCONFINED if agent.protocol == "reach" else _for_url(directory, tenant, record, agent.endpoint)


def for_health_check(directory: Directory, tenant: str, record: InstanceRecord) -> Egress:
    return _for_url(directory, tenant, record, record.instance.agent.health_check)


def _for_url(directory: Directory, tenant: str, record: InstanceRecord, url: str) -> Egress:
    overlay = directory.policy(tenant).agents.get(record.instance.agent.name)
    is_confined = record.HasField("source") and not (overlay and overlay.lists(url))
    return Egress(tenant, record.source if is_confined else None)
