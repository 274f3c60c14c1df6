"""The schema of policy, and its stored form."""

import contextlib
import math
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, WrapValidator, field_validator, model_validator
from pydantic_core import ValidationError

from agentreach.wire import exact_json
from reach_common.names import check_name, check_url
from reach_common.policy import durations, protocols
from reach_common.policy.sections import Count, Expression, Name, Number, Seconds, Section, loads, mistake_at
from reach_common.policy.systems import ListedSystem, Overlay, System
from reach_common.wire import capability_json

FORMAT = 1
TIERS = {"fast": 2.0, "slow": 15.0, "background": 60.0}
DEFAULT_IDLE_SECONDS = 24.0
_MAX_FORWARDS = 8
_LEAST_DEFAULT_REMINDER_SECONDS = 60


def _one_of(expected: str) -> WrapValidator:
    """A union's own errors list every branch; people need one sentence."""

    def validate(value: Any, handler: Any) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(f"expected {expected}") from None

    return WrapValidator(validate)


def _check_json(value: Any) -> Any:
    """Pydantic's JsonValue would round its numbers."""
    try:
        exact_json.loads(exact_json.dumps(value))
    except ValueError:
        raise ValueError("expected JSON, which has no infinity or NaN, at most 200 levels deep") from None
    return value


def _check_duration(duration: str | float) -> str | float:
    if not 0.1 <= durations.seconds(duration) <= 90 * 86400:
        raise ValueError("out of range")
    return duration


Rate = Annotated[Number, Field(ge=0.0001, le=10**9)]
Timeout = Annotated[
    Literal["fast", "slow", "background"] | Seconds,
    _one_of("fast, slow, background, or a number of seconds up to 86400"),
]
Duration = Annotated[
    Number | Annotated[str, Field(pattern=durations.PATTERN)],
    AfterValidator(_check_duration),
    _one_of("a duration such as 90s, 30m, 24h or 7d, of at most 90 days"),
]
RetryCause = Annotated[
    Literal["timeout", 429] | Annotated[int, Field(ge=500, le=599)],
    _one_of("timeout, 429, or a status from 500 to 599"),
]


class Share(Section):
    version: Annotated[str, AfterValidator(lambda text: text and check_name(text))]
    weight: Annotated[Number, Field(ge=0, le=10**6)]
    agent: Name | None = None
    """Only this agent's instances of the version."""


class Retry(Section):
    max_retries: Annotated[int, Field(ge=0, le=10)] = 2
    backoff_ms: Annotated[list[Annotated[Number, Field(ge=0, le=600_000)]], Field(min_length=1)] = [
        200, 400, 800, 1600, 3000,
    ]  # fmt: skip
    """The pause before each retry; the last one repeats."""


class CircuitBreaker(Section):
    window_seconds: Seconds = 60
    failure_threshold: Annotated[Number, Field(ge=0, le=1)] = 0.5
    """Opens above this share of failures. 1 never opens."""
    min_calls: Annotated[int, Field(ge=0, le=10**9)] = 20
    """Opens only with more attempts than this in the window."""
    open_seconds: Seconds = 10


class RateLimit(Section):
    per_second: Rate | None = None
    per_minute: Rate | None = None
    burst: Count | None = None
    """Defaults to the number of calls per second or per minute."""
    per: Literal["capability", "caller"] = "capability"
    wait: bool = False
    """Queue calls over the limit instead of refusing them."""

    @model_validator(mode="after")
    def _one_rate(self) -> Self:
        if (self.per_second is None) == (self.per_minute is None):
            raise ValueError("give either per_second or per_minute")
        return self

    @property
    def rate(self) -> float:
        return self.per_second or (self.per_minute or 0) / 60

    @property
    def capacity(self) -> int:
        return self.burst or math.ceil(self.per_second or self.per_minute or 0)


class Fallback(Section):
    message: str = ""
    payload: Annotated[Any, AfterValidator(_check_json)] = None


class Question(Section):
    channel: Name
    expires: Duration = "24h"
    """Without a decision by then, the answer is no."""
    remind: Duration | None = None
    """How often the channel is reminded; by default, after each quarter of the time."""

    @property
    def expires_seconds(self) -> float:
        return durations.seconds(self.expires)

    @property
    def remind_seconds(self) -> float:
        return (
            durations.seconds(self.remind)
            if self.remind
            else max(self.expires_seconds / 4, _LEAST_DEFAULT_REMINDER_SECONDS)
        )


class Approval(Question):
    channel: Name = ""
    """Without one, nobody is told, and approvers find the request in their list."""
    when: Expression | None = None
    """A JMESPath on the payload. Approval is skipped only where it is exactly false."""


class Channel(Section):
    type: Literal["webhook", "dingtalk", "wecom", "slack"]
    url: Annotated[str, AfterValidator(check_url)] | None = None
    url_ref: Name | None = None
    """A secret that holds the URL, since a chat robot's URL is all that is needed to post as it."""
    secret_ref: Name | None = None
    """The signing secret of a webhook or a DingTalk robot."""

    @model_validator(mode="after")
    def _one_url(self) -> Self:
        if (self.url is None) == (self.url_ref is None):
            raise ValueError("give either url or url_ref")
        return self


class Checks(Section):
    before: list[Name] = []
    """Capabilities that see the payload before it is approved or sent. Each may replace or deny it."""
    after: list[Name] = []
    """The same for the reply, or for each of its chunks."""


NO_CHECKS = Checks()
_TARGETS_OWN = {"idempotent", "strategy", "hash_on", "split", "retry", "retry_on", "circuit_breaker"}


class CapabilityPolicy(Section):
    # Pydantic has taken the name `validate`.
    model_config = ConfigDict(serialize_by_alias=True)

    description: str = ""
    """Stands in for the agents' own in matching by meaning."""
    examples: list[str] = []
    aliases: list[Name] = []
    """Other ids that mean this capability, to callers and in agents' registrations."""
    forward_to: Name | None = None
    """Serve this id by another capability, whose limits and access rules still apply."""
    map_request: Expression | None = None
    """A JMESPath that makes the payload to deliver out of the caller's."""
    map_reply: Expression | None = None
    """A JMESPath that makes the caller's reply, or each of its chunks, out of the agent's."""
    validate_input: bool | None = Field(None, alias="validate")
    """Refuse a payload that does not fit the input_schema, before any agent sees it. By default as its system says."""
    checks: Checks = NO_CHECKS
    idempotent: bool | None = None
    """Overrides what the agents say."""
    timeout: Timeout | None = None
    """The longest silence of an attempt."""
    strategy: Literal["least_loaded", "round_robin", "weighted_random", "consistent_hash"] = "least_loaded"
    hash_on: Expression | None = None
    """For consistent_hash: a JMESPath into the payload."""
    split: list[Share] = []
    retry: Retry = Retry()
    retry_on: list[RetryCause] = []
    """Failures after which even a write is tried again, for an agent known to be safe."""
    circuit_breaker: CircuitBreaker = CircuitBreaker()
    rate_limit: RateLimit | None = None
    max_concurrency: Count | None = None
    fallback: Fallback | None = None
    approval: Approval | None = None
    """A person must agree before the agent is called."""
    human: Name | Question | None = None
    """A person on this channel is the agent, and the reply is their receipt."""
    notify: Name | None = None
    """The payload goes to this channel, one way."""
    impact: str = ""
    """What suffers when it fails. Shown by `reach inventory`."""
    trigger: str = ""
    """What makes callers call it. Shown by `reach inventory`."""

    @field_validator("approval", "human", mode="before")
    @classmethod
    def _not_bare(cls, value: object) -> object:
        """A rule that has lost its indentation must not read as no rule."""
        if value is None:
            raise ValueError("it is empty: give it keys, such as a channel, or remove it")
        return value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.split and not any(share.weight for share in self.split):
            raise ValueError("split needs a weight above 0")
        if len({(share.agent, share.version) for share in self.split}) < len(self.split):
            raise ValueError("split names a version twice")
        if self.hash_on and self.strategy != "consistent_hash":
            raise ValueError("hash_on needs `strategy: consistent_hash`")
        if len(kinds := [kind for kind in ("forward_to", "human", "notify") if getattr(self, kind)]) > 1:
            raise ValueError(f"{kinds[0]} and {kinds[1]} exclude each other")
        if self.forward_to and (idle := sorted(self.model_fields_set & _TARGETS_OWN)):
            raise ValueError(f"{idle[0]} has no effect beside forward_to; set it on {self.forward_to}")
        return self

    @property
    def human_rule(self) -> Question | None:
        return Question(channel=self.human) if isinstance(self.human, str) else self.human

    @property
    def timeout_seconds(self) -> float | None:
        return TIERS[self.timeout] if isinstance(self.timeout, str) else self.timeout


class Policy(Section):
    strict: bool = False
    """Refuse capability ids that are not listed here, in calls and in registrations."""
    similarity_threshold: Annotated[Number, Field(ge=0, le=1)] | None = None
    """The confidence that a match by meaning needs; 0.6 if unset. `reach route --eval` suggests one."""
    checks: Checks = NO_CHECKS
    """For every capability but these checks themselves."""
    capabilities: dict[Name, CapabilityPolicy] = {}
    channels: dict[Name, Channel] = {}
    agents: dict[Name, Overlay] = {}
    """Additions to agents that register themselves."""
    systems: list[ListedSystem] = []
    """Endpoints that cannot register."""

    @model_validator(mode="after")
    def _systems_differ(self) -> Self:
        first: dict[str, int] = {}
        for index, system in enumerate(self.systems):
            if first.setdefault(system.name, index) != index:
                raise mistake_at(("systems", index, "name"), f"{system.name} is listed twice")
        return self

    @cached_property
    def canonical(self) -> dict[str, str]:
        """The capability that each listed id or alias means."""
        return {name: id for id, entry in self.capabilities.items() for name in (id, *entry.aliases)}

    def chain(self, capability: str) -> list[str]:
        """The capability, and those that it is forwarded to in turn."""
        chain = [capability]
        while (entry := self.capabilities.get(chain[-1])) and entry.forward_to:
            if len(chain) > _MAX_FORWARDS:
                raise ValueError(f"forward_to goes in a circle, or too far: {' → '.join(chain)}")
            chain.append(self.canonical.get(entry.forward_to, entry.forward_to))
        return chain

    def checks_for(self, capability: str) -> Checks:
        """The top-level ones."""
        own = {self.canonical.get(name, name) for name in (*self.checks.before, *self.checks.after)}
        return NO_CHECKS if capability in own else self.checks

    def check_whole(self) -> None:
        """The rules that span entries, which a file that names only some of them cannot be held to."""
        for id, entry in self.capabilities.items():
            for alias in entry.aliases:
                if alias in self.capabilities or self.canonical[alias] != id:
                    raise ValueError(f"the alias {alias} of {id} already names another capability")
            if self.strict and (end := self.chain(id)[-1]) not in self.capabilities:
                raise ValueError(f"{id} is forwarded to {end}, which is not listed, and strict is on")
            serving = self.capabilities.get(self.chain(id)[-1])
            if entry.map_reply and serving and (serving.human or serving.notify):
                raise ValueError(f"map_reply has no effect on {id}, whose reply is a receipt")
            for channel in (entry.notify, *(each.channel for each in (entry.approval, entry.human_rule) if each)):
                if channel and channel not in self.channels:
                    raise ValueError(f"{id} uses the channel {channel}, which is not listed under channels")
        for checks in (self.checks, *(entry.checks for entry in self.capabilities.values())) if self.strict else ():
            if unknown := [name for name in (*checks.before, *checks.after) if name not in self.canonical]:
                raise ValueError(f"the check {unknown[0]} is not listed, and strict is on")
        for system in self.systems:
            self._check_system(system)

    def _check_system(self, system: System) -> None:
        agent = system.agent
        try:
            protocols.check_installed(agent.protocol)
        except ValueError as error:
            raise ValueError(f"the protocol of {system.name}: {error}") from None
        for capability in agent.capabilities if self.strict else ():
            if capability.id not in self.canonical:
                raise ValueError(f"{system.name} offers {capability.id}, which is not listed, and strict is on")

    def document(self) -> dict[str, Any]:
        """As its authors wrote it, without defaults."""
        document = self.as_written(exclude={"systems"})
        if "systems" in self.model_fields_set:
            document["systems"] = [dict(system.document) for system in self.systems]
        return document


def to_stored(policy: Policy) -> bytes:
    return exact_json.dumps({"format": FORMAT, "policy": policy.document()})


def from_stored(stored: bytes) -> Policy:
    record = loads(stored)
    if record["format"] != FORMAT:
        raise ValueError(f"the policy is stored in format {record['format']}; this release reads {FORMAT}")
    with contextlib.suppress(ValidationError):
        return Policy.model_validate(record["policy"])
    # Release 0.1.0 stored schemas unchecked.
    for system in record["policy"].get("systems", ()):
        for capability in system.get("capabilities", ()):
            capability_json.mend_aloud(capability["id"], capability.get("input_schema") or {})
    return Policy.model_validate(record["policy"])
