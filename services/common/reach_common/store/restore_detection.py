"""Tells whether etcd's durable records descend from those a service already holds."""

import secrets

from agentreach.v1.store_pb2 import Lineage
from reach_common.store import keys, records

_STAMPS_KEPT = 256


def read(value: bytes) -> Lineage:
    """A damaged one descends from none. It must not count as absent, or the first admin token would be made again."""
    found = records.read(Lineage, keys.LINEAGE, value)
    return found if found and found.stamps else Lineage(origin="damaged", stamps=["damaged"])


def successor(parent: Lineage | None) -> Lineage:
    parent = parent or Lineage(origin=secrets.token_hex(8))
    stamps = [*parent.stamps, secrets.token_hex(6)][-_STAMPS_KEPT:]
    return Lineage(origin=parent.origin, serial=parent.serial + 1, stamps=stamps, settled_at=parent.settled_at)


def may_replace(held: Lineage | None, stored: Lineage | None) -> bool:
    if held is None:
        return True
    if stored is None:
        return False
    if stored.settled_at != held.settled_at:
        return stored.settled_at > held.settled_at
    # A serial alone would not do: a restored etcd can catch up in number with other changes.
    too_far_to_tell = stored.serial - held.serial >= _STAMPS_KEPT
    return stored.origin == held.origin and (too_far_to_tell or held.stamps[-1] in stored.stamps)
