"""An agent's A2A card, made from what the token may call of it."""

from collections.abc import Sequence

from a2a import types

from agentreach.v1.reach_pb2 import CatalogEntry
from agentreach.wire import payloads

_MODES = (payloads.JSON, "text/plain")


def card_of(entries: Sequence[CatalogEntry], url: str) -> types.AgentCard:
    """`url` is the gateway's own for this agent. Nothing here comes from the agent's endpoint."""
    agent = entries[0].agents[-1]
    bearer = types.SecurityScheme(http_auth_security_scheme=types.HTTPAuthSecurityScheme(scheme="bearer"))
    return types.AgentCard(
        name=agent.name,
        description=agent.description or agent.name,
        version=agent.version or "unversioned",
        supported_interfaces=[
            types.AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version=version)
            for version in ("1.0", "0.3")
        ],
        capabilities=types.AgentCapabilities(streaming=True, push_notifications=False),
        security_schemes={"bearer": bearer},
        security_requirements=[types.SecurityRequirement(schemes={"bearer": types.StringList()})],
        default_input_modes=_MODES,
        default_output_modes=_MODES,
        skills=[
            types.AgentSkill(
                id=each.id,
                name=each.id,
                description=each.description or each.id,
                tags=each.labels or [each.id],
                examples=each.examples,
            )
            for each in (entry.capability for entry in entries)
        ],
    )
