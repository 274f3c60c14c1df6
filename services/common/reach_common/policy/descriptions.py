"""Checks an AgentDesc and fills in its defaults, so that whoever reads a record can rely on it."""

import math
from collections.abc import Callable
from typing import Any
from urllib.parse import urljoin

from pydantic import ValidationError
from yarl import URL

from agentreach.errors import ReachError
from agentreach.v1.agent_pb2 import AgentDesc, Capability
from reach_common import names
from reach_common.policy import protocols
from reach_common.wire import capability_json

SCHEMA_VERSION = 1
MAX_BYTES = 256 * 1024
_DEFAULT_HEARTBEAT_SECONDS = 30
MAX_WEIGHT = 10_000
_MAX_CAPABILITIES = 1000
MAX_SYSTEM_CAPABILITIES = 5000


class Flaw(ReachError):
    """`place` is the way to the wrong value within the description."""

    def __init__(self, place: tuple[str | int, ...], problem: str) -> None:
        super().__init__("INVALID", f"{'.'.join(map(str, place)):.600}: {problem}")
        self.place, self.problem = place, problem


def check_protocol(agent: AgentDesc) -> None:
    """Only for the registry: other readers of a description need not have its adapter installed."""
    is_implied = agent.protocol == protocols.default_for(agent.endpoint)
    _check("endpoint" if is_implied else "protocol", protocols.check_installed, agent.protocol)


def complete(agent: AgentDesc) -> None:
    if agent.ByteSize() > MAX_BYTES:
        raise _too_large()
    _complete(agent, _MAX_CAPABILITIES)
    # The Struct beside a schema can be several times its size.
    if agent.ByteSize() > 4 * MAX_BYTES:
        raise _too_large()


def complete_system(agent: AgentDesc) -> None:
    """A system is no record of its own in etcd, so only the policy's limit bounds its size."""
    _complete(agent, MAX_SYSTEM_CAPABILITIES)


def _complete(agent: AgentDesc, max_capabilities: int) -> None:
    if agent.schema_version > SCHEMA_VERSION:
        raise _invalid("schema_version", f"{agent.schema_version} is unknown; this release reads {SCHEMA_VERSION}")
    if agent.HasField("auth"):
        raise _invalid("auth", "an agent may not name credentials for itself")
    for field in ("name", "endpoint"):
        if not getattr(agent, field):
            raise _invalid(field, "it is required")
    agent.schema_version = SCHEMA_VERSION
    _check("name", names.check_name, agent.name)
    if agent.version:
        _check("version", names.check_name, agent.version)
    for pattern in agent.allowed_callers:
        _check("allowed_callers", names.check_pattern, pattern)
    _complete_endpoint(agent)
    _complete_numbers(agent)
    if len(agent.capabilities) > max_capabilities:
        raise _invalid("capabilities", f"an agent may have at most {max_capabilities}")
    _complete_capabilities(agent)


def _complete_endpoint(agent: AgentDesc) -> None:
    agent.endpoint = agent.endpoint.strip()
    agent.protocol = agent.protocol or protocols.default_for(agent.endpoint)
    _check("endpoint", lambda endpoint: protocols.check_endpoint(agent.protocol, endpoint), agent.endpoint)
    if agent.tls_name and agent.protocol != "reach":
        raise _invalid("tls_name", "it is only for protocol reach")
    if agent.tls_name:
        _check("tls_name", names.check_host, agent.tls_name)
    if agent.health_check:
        if agent.protocol != "reach" and "://" not in agent.health_check:
            _check("health_check", URL, agent.health_check)
            agent.health_check = urljoin(str(URL(agent.endpoint).origin()), agent.health_check)
        _check("health_check", names.check_url, agent.health_check)


def _complete_numbers(agent: AgentDesc) -> None:
    if not agent.HasField("weight"):
        agent.weight = 1
    if agent.HasField("max_concurrency") and not agent.max_concurrency:
        raise _invalid("max_concurrency", "0 would allow no call; leave it out for no limit")
    agent.heartbeat_seconds = agent.heartbeat_seconds or _DEFAULT_HEARTBEAT_SECONDS
    for field, low, high in (
        ("weight", 1, MAX_WEIGHT),
        ("heartbeat_seconds", 0.1, 3600),
        ("timeout_seconds", 0, 86400),
    ):
        value = getattr(agent, field)
        if math.isnan(value) or not low <= value <= high:
            raise _invalid(field, f"{value:g} is not between {low} and {high}")


def _complete_capabilities(agent: AgentDesc) -> None:
    if not agent.capabilities:
        agent.capabilities.add(id=agent.name)
    _check("labels", names.label_set, agent.labels)
    seen = set()
    for index, capability in enumerate(agent.capabilities):
        _check("capabilities.id", names.check_name, capability.id)
        if capability.id in seen:
            raise _invalid("capabilities", f"{capability.id} is listed twice")
        seen.add(capability.id)
        _check("labels", names.label_set, capability.labels)
        if not capability.HasField("idempotent"):
            capability.idempotent = agent.idempotent
        try:
            capability_json.complete(capability)
        except capability_json.Invalid as error:
            raise Flaw(("capabilities", index, *error.place), error.problem) from None
        _check_options(agent.protocol, index, capability)


def _check_options(protocol: str, index: int, capability: Capability) -> None:
    if (schema := protocols.options_of(protocol)) is None:
        return
    place = ("capabilities", index, "options")
    try:
        schema.model_validate(protocols.options_in(capability))
    except ValidationError as error:
        first = error.errors()[0]
        problem = first["msg"].removeprefix("Value error, ")
        if first["type"] == "extra_forbidden" and len(first["loc"]) == 1:
            problem = f"{protocol} has no such option; it has {', '.join(schema.model_fields)}"
        raise Flaw((*place, *first["loc"]), problem) from None
    except ValueError as error:
        raise Flaw(place, str(error)) from None


def _check(field: str, check: Callable[[Any], object], value: object) -> None:
    try:
        check(value)
    except ValueError as error:
        raise _invalid(field, str(error)) from None


def _too_large() -> ReachError:
    return ReachError("TOO_LARGE", f"an agent's description may take at most {MAX_BYTES >> 10} KiB")


def _invalid(field: str, problem: str) -> ReachError:
    return Flaw((field,), problem)
