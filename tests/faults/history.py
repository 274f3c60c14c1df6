"""What a run records. Times are CLOCK_MONOTONIC, which all processes of a host share."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal

Door = Literal["sdk", "http", "wire"]
CONTROL_PLANE = ("etcd", "registry", "governor")
DATABASE = "database"
GRACEFUL = ("restart", "deploy")
DEFAULT_DRAIN_SECONDS = 30
_SESSIONS = 50


@dataclass(frozen=True, slots=True)
class Order:
    """A kind of call, and what it asks of the agent."""

    capability: str
    write: bool = False
    door: Door = "sdk"
    chunks: int = 0
    work: float = 0
    """Seconds that the agent takes."""
    act: Literal["", "fail", "reject", "show", "throttle"] = ""
    """`show` has the agent log all that came with the call. `throttle` has it answer 429 while `hold` lasts."""
    hold: str = ""
    """A folder. The agent does not finish, or go past its first chunk, while that exists."""
    padding: int = 0
    """Bytes added to the payload."""
    nested: str = ""
    """The handler passes the call on to this capability. Only the inner run is noted."""
    tenant: str = "default"
    caller: str = "load"
    in_session: bool = False
    timeout: float = 20
    priority: Literal["normal", "high"] = "normal"
    router: int | None = None
    """Sends it through this router alone."""
    may_end: tuple[str, ...] = ()
    """Codes that the scenario provokes, and that are thus no failure."""
    repeats: int = 0
    """Gives it an idempotency key, and sends it this many times, `gap` seconds apart."""
    gap: float = 0
    twin: "Order | None" = None
    """Another request that is sent at the same time under the same key."""
    borrows: Literal["", "key", "key and payload"] = ""
    """What a twin takes from the call before it. Under the same payload, a mapping must set `id` to `next_id`."""
    task: Literal["", "callback", "await", "stream"] = ""
    """Submits it as a task, whose ending its caller learns in this way."""
    decision: Literal["", "approve", "reject", "ignore", "approve late"] = ""
    """What the approver will do if asked. Late is after the call has ended."""

    @property
    def is_keyed_write(self) -> bool:
        return bool(self.repeats) and not self.task

    def __str__(self) -> str:
        traits = {
            f"of {self.tenant}": self.tenant != "default",
            "keyed": self.repeats,
            "streaming": self.chunks,
            "write" if self.write else "read": True,
            "task": self.task,
            "in a session": self.in_session,
            f"to {self.decision}": self.decision,
            f"by {self.door}": True,
        }
        path = " → ".join(filter(None, (self.capability, self.nested)))
        return f"{path}: {' '.join(trait for trait, applies in traits.items() if applies)}"


@dataclass(slots=True)
class Call:
    id: int
    order: Order
    sent: float
    ended: float = math.inf
    code: str = ""
    """OK, a failure's code, or nothing if it never ended."""
    message: str = ""
    retryable: bool = False
    parts: int = 0
    """The chunks received, or 1 for a plain reply."""
    garbled: bool = False
    """A part was another call's, or out of order."""
    end_frames: int = 0
    """The most that one stream carried. Counted only at the `wire` door."""
    sends: tuple["Call", ...] = ()
    """Of a keyed write or a task: each time it was sent. These have `repeat`, `altered` and `answer`."""
    repeat: int = 0
    altered: bool = False
    """It had the same key and another payload."""
    answer: str = ""
    """A task's id, or a mark that differs from one execution to the next."""
    answer_for: int | None = None
    """The call whose execution made a keyed write's answer."""
    task_id: str = ""
    """Set once the task is accepted."""
    decided: float = math.inf
    """When the approver first sent a decision."""

    @property
    def failed(self) -> bool:
        return self.code != "OK" and self.code not in self.order.may_end

    @property
    def session(self) -> str | None:
        return f"session-{self.id % _SESSIONS}" if self.order.in_session else None

    def __str__(self) -> str:
        return f"call {self.id} ({self.order}) {self.code} {self.message}".strip()


@dataclass(slots=True)
class Execution:
    instance: str
    started: float
    finished: float | None = None
    """Logged only for work that takes time and was not cut short."""


@dataclass(slots=True)
class Fault:
    kind: str
    target: str
    began: float
    healed: float = math.inf
    settled: float = math.inf
    """When the system was whole again, or the suite stopped waiting for that."""
    amiss: list[str] = field(default_factory=list)
    """What was still wrong then."""
    exit_status: int = 0
    drain_seconds: float = DEFAULT_DRAIN_SECONDS
    """How long a graceful stop lets the target's calls go on."""

    def __str__(self) -> str:
        return f"{self.kind} {self.target}"


@dataclass(frozen=True, slots=True)
class Limit:
    capability: str
    rate: float = 0
    burst: int = 0
    concurrency: int = 0
    since: float = -math.inf
    until: float = math.inf


@dataclass(frozen=True, slots=True)
class Gate:
    """An approval rule, from when every router was seen to have it until its removal was asked for."""

    capability: str
    since: float = -math.inf
    until: float = math.inf


@dataclass(slots=True)
class PolicyChange:
    name: str
    began: float
    in_force: float = math.inf
    """When every router was seen to have it."""
    undo_began: float = math.inf
    undone: float = math.inf


@dataclass(frozen=True, slots=True)
class Backlog:
    """Tasks that could not finish before `released`, and others' tasks that were submitted behind them."""

    name: str
    bystanders: list[Call]
    released: float


@dataclass
class History:
    calls: list[Call] = field(default_factory=list)
    executions: dict[int, list[Execution]] = field(default_factory=dict)
    """By call id."""
    faults: list[Fault] = field(default_factory=list)
    limits: list[Limit] = field(default_factory=list)
    gates: list[Gate] = field(default_factory=list)
    changes: list[PolicyChange] = field(default_factory=list)
    backlogs: list[Backlog] = field(default_factory=list)
    offers: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """The instances of each capability."""
    held: dict[str, float] = field(default_factory=dict)
    """The routers' gauges of open calls, once all calls were over."""
    stored: dict[str, str] = field(default_factory=dict)
    """The state of each task in the ledger, once all calls were over."""
    callbacks: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """The states that each task's callbacks gave."""
    doors: dict[str, str] = field(default_factory=dict)
    """What each door answered without a valid token."""
    secrets: dict[str, str] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)
    """Logs, listings and metrics."""
    memory: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    """Samples of resident bytes, by process."""
    stall: float = 0
    """The longest that the suite's own event loop stood still."""

    def during(self, call: Call) -> list[Fault]:
        return [fault for fault in self.faults if fault.began <= call.ended and call.sent <= fault.settled]

    def bearing_on(self, call: Call) -> list[Fault]:
        """The faults during a call, without those of agents that have no part in it."""
        own = {name for each in (call.order.capability, call.order.nested) for name in self.offers.get(each, ())}
        return [fault for fault in self.during(call) if fault.target in own or not is_agent(fault.target)]

    def failures(self) -> list[Call]:
        return [call for call in self.calls if call.failed]

    def runs(self, call: Call) -> list[Execution]:
        return self.executions.get(call.id, [])

    def tasks(self) -> list[Call]:
        return [call for call in self.calls if call.task_id]

    def to(self, capability: str) -> list[Call]:
        return [call for call in self.calls if call.order.capability == capability]


def role(process: str) -> str:
    return process.partition("-")[0]


def is_agent(process: str) -> bool:
    return role(process) in ("sdk", "http")
