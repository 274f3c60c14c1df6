import pytest

from agentreach.v1.rollout_pb2 import Rollout
from reach_common.policy import rollouts


@pytest.mark.parametrize(
    ("state", "share", "versions", "expected"),
    [
        ("RUNNING", 10, "v1 v2 v3 idle barred", {"v1": 90, "v2": 10}),
        ("RUNNING", 10, "v3 idle barred", {"v3": 1}),
        ("PROMOTED", 100, "v1 v2 v3", {"v2": 100}),
        ("PROMOTED", 100, "v1 v3 idle", {"v3": 1}),
        ("PROMOTED", 100, "v1 idle", {"v1": 1}),
        ("PROMOTED", 100, "idle barred", {"idle": 1}),
        ("PROMOTED", 100, "barred", {}),
        ("PROMOTED", 60, "v1 v2 v3", {"v1": 40, "v2": 60}),
        ("PROMOTED", 60, "v1 v3", {"v1": 40}),
        ("REVERTED", 10, "v1 v2 v3", {"v1": 100}),
        ("REVERTED", 10, "v2 v3", {"v3": 1}),
        ("REVERTED", 10, "v2", {}),
        ("ABORTED", 100, "v2 v3", {"v3": 1}),
        ("ABORTED", 100, "v2", {}),
    ],
)
def test_which_of_the_running_versions_serve(state, share, versions, expected):
    shares = rollouts.split(rollout(state, share), versions.split())
    assert shares
    assert {
        each.version: each.weight for each in shares if each.weight and each.version in versions.split()
    } == expected


def test_a_rollout_that_knows_none_of_the_versions_splits_nothing():
    assert rollouts.split(rollout("PROMOTED", 100), ["v3", "v4"]) == []


def rollout(state, share):
    baseline = [{"version": "v1", "weight": 1}, {"version": "idle", "weight": 0}]
    return Rollout(version="v2", steps=[share], state=f"ROLLOUT_STATE_{state}", baseline=baseline, barred=["barred"])
