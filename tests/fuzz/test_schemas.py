"""Whatever a registration holds as a schema or as options, it is refused, or can be stored, read back and listed."""

import json

import mcp_types
from hypothesis import example, given
from hypothesis import strategies as st
from mcp_types.methods import serialize_server_result

from agentreach import ReachError
from agentreach.v1.agent_pb2 import AgentDesc
from agentreach.v1.registry_pb2 import Instance
from agentreach.v1.store_pb2 import InstanceRecord
from agentreach.wire import exact_json
from agentreach.wire.listings import listing_entry
from reach_common.policy import descriptions
from reach_common.store import records
from reach_gateway.mcp import mcp_tools
from tests.fuzz.inputs import values

KEYWORDS = st.sampled_from(["type", "properties", "required", "anyOf", "items", "$schema", "$defs", "default", "a"])


def nested(depth):
    return json.loads('{"not":' * (depth - 1) + '{"a":1}' + "}" * (depth - 1))


@given(st.dictionaries(KEYWORDS, values(KEYWORDS)), st.sampled_from(["input_schema", "options"]))
@example(nested(31), "input_schema")
@example(nested(32), "input_schema")
@example(nested(33), "options")
@example(nested(100), "input_schema")
def test_what_is_accepted_can_be_read_back_and_listed(value, field):
    agent = AgentDesc(name="a", endpoint="h:1", capabilities=[{"id": "a", f"{field}_json": json.dumps(value)}])
    try:
        descriptions.complete(agent)
    except ReachError as error:
        assert field in error.message and "not" not in value
        return
    record = InstanceRecord(instance=Instance(agent=agent))
    assert records.read_instance("key", records.instance_bytes(record)) == record
    assert exact_json.loads(exact_json.dumps(listing_entry(record.instance)))["capabilities"][0][field] == value
    listing = mcp_types.ListToolsResult(tools=[mcp_tools.tool_of(agent.capabilities[0])])
    assert serialize_server_result("tools/list", "2025-11-25", listing.model_dump(by_alias=True, exclude_none=True))
