"""A system may be larger than an agent's description, and is not read again at each change of policy."""

from agentreach.control import Control
from reach_common.policy import schema
from tests.agents import HttpAgent
from tests.waiting import fails


def system(name, endpoint, count):
    described = {"description": "x" * 300, "input_schema": {"type": "object", "required": ["id"]}}
    capabilities = [{"id": f"op{n}"} | described for n in range(count)]
    return {"name": name, "endpoint": endpoint, "validate": True, "capabilities": capabilities}


def test_a_system_that_has_not_changed_is_not_read_again():
    def read(count, **rest):
        policy = schema.Policy.model_validate({"systems": [system("crm", "http://crm.test", count)], **rest})
        return schema.from_stored(schema.to_stored(policy)).systems[0]

    first = read(2)
    assert read(2, strict=False) is first and len(read(3).capabilities) == 3


async def test_a_system_beyond_an_agents_limits_is_applied_and_called(stack, name):
    token = await stack.create_token("admin", tenant=name, call=["*"], roles=["admin"])
    async with HttpAgent() as service, stack.client(token) as reach:
        with Control(stack.registry, token=token) as control:
            control.apply({"systems": [system(name, service.url, 1100)]})
            await stack.synced()
            assert (await reach.call("op1099", {"id": 7})).payload == {"id": 7}
            await fails("INVALID", reach.call("op1099", {}), "id")
            control.delete_policy([name])
