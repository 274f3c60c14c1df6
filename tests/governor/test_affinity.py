"""Routers' real tables and the governor's, joined by messages that arrive in any order of turns."""

from collections import deque

from hypothesis import given
from hypothesis import strategies as st

from reach_common.affinity.replica import Peer, Replica
from reach_common.affinity.table import Binding, Table
from reach_router.limits.affinity import IDLE_SECONDS, LIFETIME_SECONDS, Affinity

OWNER = ("default", "caller")


class Link:
    """One stream, with the messages that are under way in each direction."""

    def __init__(self, router, governor):
        self.ends = [(replica, Peer(replica.table), deque()) for replica in (router.replica, governor)]
        self.sessions_sent = 0
        for replica, peer, _ in self.ends:
            replica.peers.add(peer)

    def send(self, side, now):
        _, peer, under_way = self.ends[side]
        if (update := peer.next_update(now)) is not None:
            self.sessions_sent += sum(len(each.keys) for each in update.callers)
            under_way.append(update)

    def deliver(self, side, now):
        under_way, (replica, peer, _) = self.ends[side][2], self.ends[1 - side]
        if arrives := bool(under_way):
            replica.merge(under_way.popleft(), peer, now)
        return arrives

    def cut(self):
        for replica, peer, _ in self.ends:
            replica.peers.discard(peer)


class Mesh:
    def __init__(self, routers=3):
        self.routers = [Affinity() for _ in range(routers)]
        self.links = []
        self.fail_over()

    def fail_over(self):
        for link in self.links:
            link.cut()
        self.governor = Replica(Table(), lambda _: None)
        self.links = [Link(router, self.governor) for router in self.routers]

    def reconnect(self, index):
        self.links[index].cut()
        self.links[index] = Link(self.routers[index], self.governor)

    def settle(self, now):
        for _ in range(200):
            turns = [(link, side) for link in self.links for side in (0, 1)]
            if not sum(link.send(side, now) or link.deliver(side, now) for link, side in turns):
                return
        raise AssertionError("the messages never stop")

    def answers(self, key, now):
        return {router.get(key, now) for router in self.routers}


steps = st.tuples(
    st.sampled_from(["bind", "bind", "send", "send", "deliver", "deliver", "reconnect", "fail over"]),
    st.integers(0, 2),
    st.integers(0, 1),
    st.integers(1, 3),
)


@given(st.lists(steps, min_size=10, max_size=60))
def test_conflicting_bindings_settle_to_one_answer_everywhere(steps):
    mesh, bound = Mesh(), {}
    for now, (action, index, which, instance) in enumerate(steps):
        if action == "bind":
            mesh.routers[index].bind(which, instance, now * 20, OWNER)
            bound.setdefault(which, set()).add(instance)
        elif action == "reconnect":
            mesh.reconnect(index)
        elif action == "fail over":
            mesh.fail_over()
        else:
            getattr(mesh.links[index], action)(which, now * 20)
    mesh.settle(1200)
    for key, instances in bound.items():
        [answer] = mesh.answers(key, 1200)
        assert answer in instances


def test_a_move_wins_and_a_router_that_knew_nothing_does_not():
    mesh = Mesh()
    for key in (1, 2):
        mesh.routers[0].bind(key, 10, 0, OWNER)
    mesh.settle(0)
    mesh.routers[1].bind(1, 5, 1, OWNER)
    mesh.routers[2] = Affinity()
    for key in (1, 2):
        mesh.routers[2].bind(key, 99, 2, OWNER)
    mesh.fail_over()
    mesh.settle(3)
    assert (mesh.answers(1, 3), mesh.answers(2, 3)) == ({5}, {10})


def test_a_session_in_use_never_expires_anywhere_and_is_rarely_renewed():
    mesh = Mesh()
    for now in range(0, 7200, 10):
        mesh.routers[0].bind(1, 10, now, OWNER)
        mesh.settle(now)
        assert mesh.answers(1, now + IDLE_SECONDS) == {10}
    assert mesh.links[0].sessions_sent <= 7200 / 180
    assert mesh.answers(1, 7200 + LIFETIME_SECONDS) == {None}


def test_a_large_table_travels_in_small_messages_and_is_not_echoed():
    mesh = Mesh(2)
    for key in range(5000):
        mesh.routers[0].bind(key, 2**64 - 1, 0, OWNER)
    mesh.fail_over()
    assert Peer(mesh.routers[0].replica.table).next_update(0).ByteSize() < 50_000
    mesh.settle(1)
    assert all(mesh.answers(key, 1) == {2**64 - 1} for key in range(5000))
    assert [link.sessions_sent for link in mesh.links] == [5000, 5000]


def test_a_flood_of_sessions_displaces_only_itself():
    table = Table(limit=1000)
    quiet = {key: ("acme", "shop") if key < 300 else ("default", "chat") for key in range(320)}
    for key, owner in quiet.items():
        table.put(key, Binding(1, 0, 0, 100, owner))
    for key in range(1000, 6000):
        table.put(key, Binding(1, 0, 0, 100, ("default", f"flood-{key % 10}")))
    assert len(table) == 1000
    assert all(table.get(key, 0) for key in quiet)


def test_expired_sessions_free_their_memory_a_few_at_a_time():
    table = Table()
    for key in range(100):
        table.put(key, Binding(1, 0, 0, key, ("default", f"caller-{key % 3}")))
    table.expire(89, most=50)
    assert len(table) == 50
    table.expire(89, most=50)
    assert sorted(table.keys()) == list(range(90, 100))


def test_a_peer_that_reads_nothing_costs_bounded_memory():
    mesh = Mesh(2)
    mesh.routers[0].replica.table.limit = 100
    for key in range(20_000):
        mesh.routers[0].bind(key, 7, 0, OWNER)
    _, peer, _ = mesh.links[0].ends[0]
    assert sum(1 for _ in iter(lambda: peer.next_update(0), None)) == 1
