"""What every service knows of protocols without loading an adapter: their names, endpoints and options.

The options of a built-in transport are the class `Options` in this package's module of that name.
"""

import functools
import importlib
import importlib.util
from collections.abc import Mapping
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from agentreach.transport.framing import ATTACHED
from agentreach.v1.agent_pb2 import Capability
from agentreach.wire import exact_json
from reach_common import names
from reach_common.policy.sections import Section

GROUP = "agent_reach_mesh.adapters"
# The URL schemes of the built-in transports. The first transport with a scheme is its default.
_SCHEMES = {
    "http": ("http", "https"),
    "websocket": ("ws", "wss"),
    "amqp": ("amqp", "amqps"),
    "grpc": ("grpc", "grpcs"),
    "a2a": ("http", "https"),
    "mcp": ("http", "https"),
    "openai": ("http", "https"),
}


@functools.cache
def installed() -> Mapping[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=GROUP)}


def check_installed(protocol: str) -> None:
    if not installed():
        raise ValueError("no adapter is installed; install agent-reach-mesh again (`make install` in a checkout)")
    if protocol not in installed():
        raise ValueError(f"{protocol!r:.60} is not one of the protocols {', '.join(sorted(installed()))}")


def default_for(endpoint: str) -> str:
    scheme, is_url, _ = endpoint.lower().partition("://")
    if not is_url:
        return "reach"
    transport = next((name for name, schemes in _SCHEMES.items() if scheme in schemes), scheme)
    return "http+json" if transport == "http" else transport


def check_endpoint(protocol: str, endpoint: str) -> None:
    if protocol != "reach":
        names.check_url(endpoint, _SCHEMES.get(_transport(protocol), ()))
    elif endpoint.startswith(ATTACHED):
        names.check_name(endpoint.removeprefix(ATTACHED))
    else:
        names.check_address(endpoint)


@functools.lru_cache(64)
def options_of(protocol: str) -> type[Section] | None:
    """The schema of a capability's options. A third party's adapter checks its own."""
    module = f"{__name__}.{_transport(protocol)}"
    if _transport(protocol) not in _SCHEMES or not importlib.util.find_spec(module):
        return None
    options: type[Section] = importlib.import_module(module).Options
    return options


def options_in(capability: Capability) -> Any:
    return exact_json.with_integers(exact_json.loads(capability.options_json or "{}"))


def _transport(protocol: str) -> str:
    return protocol.partition("+")[0]
