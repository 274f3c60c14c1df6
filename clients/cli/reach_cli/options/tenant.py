"""What a tenant has already, which a system that is being added must fit in with."""

from typing import Any, NamedTuple, Self

from agentreach import ReachError
from agentreach.control import Control
from agentreach.v1.agent_pb2 import AgentDesc


class Tenant(NamedTuple):
    systems: dict[str, dict[str, Any]]
    agents: list[AgentDesc]
    """The systems too."""

    @classmethod
    def of(cls, control: Control) -> Self:
        systems = {each["name"]: each for each in control.policy()[1].get("systems", ())}
        return cls(systems, [each.agent for each in control.instances()])

    def check_name_is_free(self, system: dict[str, Any]) -> None:
        """A server chooses what it calls itself, and must not replace or join another agent by that."""
        name = system["name"]
        is_same = self.systems.get(name, {}).get("endpoint") == system["endpoint"]
        if not is_same and any(each.name == name for each in self.agents):
            raise ReachError("INVALID", f"it calls itself {name}, which is another agent's name: pass --name")
