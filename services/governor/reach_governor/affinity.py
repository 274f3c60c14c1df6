"""Passes each router's session bindings on to the others, and learns them from the routers in a new term."""

from reach_common.affinity.replica import BATCH, Peer, Replica
from reach_common.affinity.table import Table
from reach_common.store.cluster_state import ClusterState

# A router that is listed but sends no table is waited for this long.
_QUIET_TICKS = 10


class AffinityHub:
    def __init__(self, cluster: ClusterState) -> None:
        self._cluster = cluster
        self.replica = Replica(Table(), self._heard, self._has_learned)
        self._quiet_ticks = 0

    def begin_term(self) -> None:
        self._quiet_ticks = 0

    def tick(self, now: float) -> None:
        self._quiet_ticks += 1
        self.replica.table.expire(now, BATCH)
        self.replica.flush()

    def _heard(self, peer: Peer) -> None:
        if not peer.has_sent_all:
            self._quiet_ticks = 0

    def _has_learned(self) -> bool:
        """A router that starts is not told that it has everything while other routers' tables are still to come."""
        heard = sum(peer.has_sent_all for peer in self.replica.peers)
        expected = max(len(self._cluster.routers), len(self.replica.peers))
        return self._quiet_ticks > _QUIET_TICKS or (self._cluster.etcd_cache.loaded.is_set() and heard >= expected)
