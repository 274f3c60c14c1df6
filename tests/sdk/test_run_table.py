"""An agent's memory of its runs is bounded."""

import pytest

from agentreach.agent.run_table import MAX_ANSWERS, MAX_BYTES, Answer, RunTable
from agentreach.v1.frame_pb2 import RAN_YES


@pytest.mark.parametrize(("size", "fit"), [(0, MAX_ANSWERS), (1 << 20, MAX_BYTES >> 20)])
def test_the_oldest_answers_make_room_and_a_running_entry_stays(size, fit):
    table, payload = RunTable(), bytes(size)
    table.begin(running := object(), "running")
    for key in map(str, range(fit + 1)):
        table.begin(run := object(), key)
        table.finish(run, key, Answer(payload, "", None, RAN_YES, False, [], 0), 0)
    assert (table.find("running"), table.find("0"), table.find("1").payload) == (running, None, payload)
