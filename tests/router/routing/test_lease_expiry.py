"""When an instance whose lease ran out leaves the routing table, on a stepped clock."""

from hypothesis import given
from hypothesis import strategies as st

from agentreach.v1.store_pb2 import InstanceRecord
from reach_router.routing.lease_expiry import LeaseExpiry

LEASE = 6
RECORD = InstanceRecord(instance={"agent": {"heartbeat_seconds": LEASE / 3}})
# Agents that are cut off together lapse within one heartbeat of each other.
moments = st.lists(st.floats(0, LEASE / 3), min_size=1, max_size=12)


def table_after(seconds, lapse_at, healthy, steady):
    """The lapsed keys that are still routed to. `steady` gives, for a time, how long all has been well."""
    now, due = 0, dict(enumerate(lapse_at))
    lapses, table = LeaseExpiry(lambda: now), set(due)
    while (now := now + 0.25) <= seconds:
        for key in [key for key, at in due.items() if at <= now]:
            lapses.add(key, RECORD)
            del due[key]
        drop, restore = lapses.judge(len(table) + healthy, steady(now))
        table = table - set(drop) | restore.keys()
    return table


@given(moments)
def test_a_minority_that_stops_beating_is_dropped_promptly(lapse_at):
    assert not table_after(max(lapse_at) + 1, lapse_at, healthy=len(lapse_at), steady=lambda now: 1000)


@given(moments, st.integers(3, 100))
def test_after_an_outage_each_gets_one_lease_to_return(lapse_at, outage):
    def table(seconds):
        return table_after(seconds, lapse_at, healthy=20, steady=lambda now: max(0, now - outage))

    assert len(table(outage + LEASE - 0.25)) == len(lapse_at)
    assert not table(outage + LEASE + 0.25)


@given(moments.filter(lambda each: len(each) >= 3), st.integers(0, 2))
def test_a_mass_loss_does_not_empty_the_table(lapse_at, healthy):
    assert len(table_after(120, lapse_at, healthy, steady=lambda now: 1000)) == len(lapse_at)


def test_a_mass_loss_that_lasts_is_real():
    assert not table_after(3600, [0, 1, 2], healthy=0, steady=lambda now: 1000)
