"""The parts of policy about endpoints: systems that cannot register, and additions to agents that do."""

import contextlib
import hashlib
import re
import weakref
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from google.protobuf.json_format import ParseDict, ParseError
from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    PlainSerializer,
    WrapValidator,
    model_validator,
)
from yarl import URL

from agentreach.errors import ReachError
from agentreach.v1.agent_pb2 import AgentDesc, Capability
from agentreach.v1.registry_pb2 import Instance
from agentreach.v1.store_pb2 import InstanceRecord
from agentreach.wire import exact_json
from reach_common.net import guard
from reach_common.net.address_rules import Range, canonical
from reach_common.policy import descriptions
from reach_common.policy.auth import Auth
from reach_common.policy.sections import Count, Expression, Name, Seconds, Section, mistake_at
from reach_common.wire import capability_json

# A star anywhere else would let 10.0.0.* pass for 10.0.0.example.com.
_HOST_PATTERN = re.compile(r"(?P<any>\*)?(?P<host>(?(any)\.)[a-z0-9_][a-z0-9_.-]*)(:(?P<port>[0-9]{1,5}))?")


class ErrorRule(Section):
    status: int | str | None = None
    """The protocol's own code, such as 409 or NOT_FOUND."""
    when: Expression | None = None
    """A JMESPath on the reply. Without `status`, it also judges replies that claim success."""
    code: Literal["REJECTED", "INVALID", "RATE_LIMITED", "UNAVAILABLE", "AGENT_ERROR", "OUTCOME_UNKNOWN"]
    """RATE_LIMITED and UNAVAILABLE say that the call did not run, so even a write may be sent again."""
    message: Expression | None = None
    """A JMESPath to the text that the caller gets."""

    @model_validator(mode="after")
    def _has_condition(self) -> Self:
        if self.status is None and self.when is None:
            raise ValueError("give status, when, or both")
        return self


class Overrides(Section):
    """How routers deal with an endpoint."""

    auth: Auth | None = None
    errors: list[ErrorRule] = []
    """The first rule that fits decides."""


NO_OVERRIDES = Overrides()


def _check_host_pattern(text: str) -> str:
    if not _HOST_PATTERN.fullmatch(text.lower()):
        try:
            Range.parse(text)
        except ValueError:
            raise ValueError("expected a host such as risk.svc, *.risk.svc or 10.0.0.7:8443, or a range") from None
    return text


def _fits(pattern: str, url: URL) -> bool:
    parts, host = _HOST_PATTERN.fullmatch(pattern.lower()), (url.raw_host or "").lower()
    if parts is None:
        with contextlib.suppress(ValueError):  # A name is in no range, since whoever owns it can point it elsewhere.
            return Range.parse(pattern).holds(canonical(host), guard.port_of(url))
        return False
    is_host = host.endswith(parts["host"]) if parts["any"] else host == parts["host"]
    return is_host and (not parts["port"] or int(parts["port"]) == guard.port_of(url))


class Overlay(Overrides):
    endpoints: list[Annotated[str, AfterValidator(_check_host_pattern)]] = []
    """The hosts at which the agent may register from anywhere, and which may be given the credentials."""

    @model_validator(mode="after")
    def _bounded(self) -> Self:
        if self.auth and not self.endpoints:
            raise ValueError("auth needs endpoints: the hosts that may be given the credentials")
        return self

    def lists(self, url: str) -> bool:
        return any(_fits(each, URL(url)) for each in self.endpoints)

    def overrides_for(self, agent: AgentDesc) -> Overrides:
        """An agent chooses its own endpoint, and must not draw a secret to itself by that."""
        is_listed = agent.protocol != "reach" and self.lists(agent.endpoint)
        return Overrides(auth=self.auth if is_listed else None, errors=self.errors)


# Held as text, so that a change of order or of a last digit is a change.
JsonObject = Annotated[
    str,
    BeforeValidator(capability_json.as_text, json_schema_input_type=dict[str, JsonValue]),
    PlainSerializer(capability_json.as_value),
]


class SystemCapability(Section):
    id: Name
    description: str = ""
    examples: list[str] = []
    labels: list[str] = []
    idempotent: bool | None = None
    input_schema: JsonObject | None = None
    output_schema: JsonObject | None = None
    options: JsonObject = Field(default_factory=lambda: "{}")
    """For the protocol's adapter."""
    imported: str = ""
    """Checksums of what an import wrote, by which the next import tells your edits. Without it, it is all yours."""

    def message(self) -> Capability:
        fields = self.model_dump(exclude={"input_schema", "output_schema", "options", "imported"})
        options = "" if self.options == "{}" else self.options
        fields |= {"input_schema_json": self.input_schema, "output_schema_json": self.output_schema}
        return Capability(**fields, options_json=options)


class System(Overrides):
    # Pydantic has taken the name `validate`.
    model_config = ConfigDict(serialize_by_alias=True)

    name: Name
    endpoint: str
    protocol: str = ""
    """By default, what the endpoint's scheme suggests."""
    version: str = ""
    description: str = ""
    examples: list[str] = []
    labels: list[str] = []
    idempotent: bool = False
    weight: Annotated[int, Field(ge=1, le=descriptions.MAX_WEIGHT)] = 1
    timeout_seconds: Seconds | None = None
    max_concurrency: Count | None = None
    allowed_callers: list[str] = []
    validate_input: bool = Field(False, alias="validate")
    """Refuse a payload that does not fit its capability's input_schema, unless that capability's policy says not to."""
    capabilities: list[SystemCapability] = []
    """By default one, named after the system."""

    @model_validator(mode="after")
    def _well_described(self) -> Self:
        try:
            agent = self.agent
        except descriptions.Flaw as flaw:
            raise mistake_at(flaw.place, flaw.problem) from None
        except ReachError as error:
            raise ValueError(error.message) from None
        except ParseError as error:
            raise ValueError(f"it cannot be stored as an agent's description: {error!s:.200}") from None
        if agent.protocol == "reach":
            raise mistake_at(("endpoint",), "a system needs a URL, such as http://… or grpc://…")
        return self

    @cached_property
    def agent(self) -> AgentDesc:
        """Shared, so copy it before changing it."""
        fields = self.model_dump(
            exclude={*Overrides.model_fields, "validate_input", "capabilities"}, exclude_defaults=True
        )
        agent = ParseDict(fields, AgentDesc(capabilities=[each.message() for each in self.capabilities]))
        descriptions.complete_system(agent)
        return agent

    @cached_property
    def document(self) -> dict[str, Any]:
        """Shared too."""
        return self.as_written()

    def record(self, tenant: str, applied_at: float) -> InstanceRecord:
        """The same on every router. Its id is none that a registration could get."""
        instance_id = hashlib.sha256(f"{tenant}\n{self.name}".encode()).hexdigest()[:16]
        return InstanceRecord(instance=Instance(instance_id=instance_id, agent=self.agent, registered_at=applied_at))


_in_use: weakref.WeakValueDictionary[bytes, System] = weakref.WeakValueDictionary()


def _read_once(entry: Any, read: Any) -> Any:
    """Every change makes every service read the whole policy, and a large imported system takes half a second."""
    try:
        key = hashlib.sha256(exact_json.dumps(entry)).digest()
    except ValueError:
        return read(entry)
    return _in_use.get(key) or _in_use.setdefault(key, read(entry))


ListedSystem = Annotated[System, WrapValidator(_read_once)]
