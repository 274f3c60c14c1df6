"""Passes a query on to the observer, with the user's own token."""

from typing import Any

from agentreach.errors import ReachError
from agentreach.transport.replicas import Replicas
from agentreach.v1.events_pb2_grpc import EventsStub
from reach_common.store.cluster_state import ClusterState

_RPC_SECONDS = 25.0


async def ask_observer(cluster: ClusterState, method: str, request: object, token: str) -> Any:
    if not cluster.observers:
        await cluster.etcd_cache.catch_up()
    # In the order in which routers send events, since only the observer that gets them knows the open calls.
    addresses = sorted(record.address for record in cluster.observers.values())
    if not addresses:
        hint = "with the observer extra, `reach dev` starts one, and so does `reach serve observer`"
        raise ReachError("UNAVAILABLE", f"events need an observer, and none is running: {hint}")
    observers = Replicas(addresses, "observer")
    try:
        return await observers.call(EventsStub, method, request, token, _RPC_SECONDS)
    finally:
        await observers.close()
