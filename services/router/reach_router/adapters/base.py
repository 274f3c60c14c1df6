"""The interface between a call and the protocol that carries it."""

import asyncio
import logging
from abc import ABC, abstractmethod
from typing import Protocol, TypeVar

from pydantic import BaseModel

from agentreach.transport.framing import CHUNK_OVERHEAD, WINDOW
from agentreach.v1.envelope_pb2 import Envelope
from agentreach.v1.frame_pb2 import Progress
from agentreach.v1.store_pb2 import InstanceRecord
from agentreach.wire import hops
from reach_common import dial
from reach_common.policy import protocols
from reach_router.failures import Failed, Failure, Fault

log = logging.getLogger(__name__)

Options = TypeVar("Options", bound=BaseModel)

_MAX_PROGRESS_CHARACTERS = 1024


class Attempt(Protocol):
    """One try at one instance. It hears any chunks and progress, then exactly one success or failure.

    It hears nothing before `deliver` has returned, and nothing after a cancel.
    """

    payload: bytes
    idempotent: bool

    def head(self) -> bytes:
        """The serialised envelope without its payload. Parse it, then `stamp` it."""

    def stamp(self, envelope: Envelope) -> None: ...

    def on_data(self, payload: bytes, content_type: str) -> None: ...

    def on_progress(self, progress: Progress) -> None: ...

    def on_success(self, payload: bytes, content_type: str, streamed: bool = False, replayed: bool = False) -> None: ...

    def on_failure(self, failure: Failure) -> None: ...


class Delivery(Protocol):
    def credit(self, size: int) -> None:
        """The caller has read this much. No chunk may be sent while WINDOW or more is unread."""

    def cancel(self) -> bool:
        """Whether the agent may have got the request."""


class Adapter(ABC):
    """Speaks to one instance."""

    can_rejoin = False
    """Whether the agent can be asked for a run's answer without any risk of a second run."""

    def __init__(self, record: InstanceRecord) -> None:
        self.record = record

    def options(self, schema: type[Options]) -> dict[str, Options]:
        """Each capability's options, by its id."""
        capabilities = self.record.instance.agent.capabilities
        return {each.id: schema.model_validate(protocols.options_in(each)) for each in capabilities}

    @abstractmethod
    def deliver(self, attempt: Attempt) -> Delivery: ...

    @abstractmethod
    async def probe(self) -> bool:
        """Whether the instance can be reached. It runs none of the agent's logic."""

    async def ping(self) -> bool:
        """As `probe`, but waits for an answer from the process where the protocol has a harmless request."""
        return await self.probe()

    def may_return(self, now: float) -> bool:
        """Whether an instance that cannot be reached is worth a moment's wait."""
        return False

    def retire(self) -> None:  # noqa: B027
        """The instance has left. Frees its connections once the open attempts have ended."""


class Exchange(ABC):
    """A delivery written as a coroutine, which is how most protocols' libraries want it."""

    def __init__(self, attempt: Attempt) -> None:
        self.envelope = Envelope.FromString(attempt.head())
        attempt.stamp(self.envelope)
        self.attempt = attempt
        self._unread = 0
        self._room: asyncio.Event | None = None
        self._started = self._cancelled = False
        self._task = asyncio.create_task(self._run())

    @abstractmethod
    async def exchange(self) -> tuple[bytes, str] | Failure | None:
        """Returns the reply and its content type, or None after streaming it through `send`."""

    def note_started(self, may_have: bool) -> None:
        """Whether the agent may have run, should the call end now."""
        self._started = may_have

    def progress(self, message: str = "", fraction: float | None = None) -> None:
        """Tells the caller, and shows that the agent is not silent."""
        if not self._cancelled:
            self.attempt.on_progress(Progress(message=message[:_MAX_PROGRESS_CHARACTERS], fraction=fraction))

    async def send(self, payload: bytes, content_type: str) -> None:
        self._unread += len(payload) + CHUNK_OVERHEAD
        if not self._cancelled:
            self.attempt.on_data(payload, content_type)
        while self._unread >= WINDOW:
            self._room = asyncio.Event()
            await self._room.wait()

    def credit(self, size: int) -> None:
        self._unread -= size
        if self._room is not None:
            self._room.set()

    def cancel(self) -> bool:
        self._cancelled = True
        self._task.cancel()
        return self._started

    async def _run(self) -> None:
        self._started = True
        try:
            outcome = await self.exchange()
        except Failed as failed:
            outcome = failed.failure
        except Exception as error:
            log.exception("an adapter failed")
            outcome = Failure(Fault.LOST, f"could not be understood ({type(error).__name__})")
        if self._cancelled:
            return
        if isinstance(outcome, Failure):
            self.attempt.on_failure(outcome)
        elif outcome is None:
            self.attempt.on_success(b"", "", streamed=True)
        else:
            self.attempt.on_success(*outcome)


class Refusal:
    """The delivery of a request that is never sent."""

    def __init__(self, attempt: Attempt, failure: Failure) -> None:
        self._telling = asyncio.get_running_loop().call_soon(attempt.on_failure, failure)

    def credit(self, size: int) -> None:
        pass

    def cancel(self) -> bool:
        self._telling.cancel()
        return False


def call_headers(envelope: Envelope) -> dict[str, str]:
    """What an agent is told of a call, in any protocol that has headers."""
    header, meta = envelope.header, envelope.meta
    headers = {
        "Idempotency-Key": meta.idempotency_key,
        "Reach-Capability": header.target_capability,
        "Reach-Source": header.source_agent,
        dial.TENANT_HEADER: header.tenant,
        **hops.to_headers(meta),
    }
    if meta.session_id:
        headers["Reach-Session"] = meta.session_id
        # Callers choose their session ids, so two may have the same.
        headers["Reach-Conversation"] = f"{header.tenant}/{header.source_agent}/{meta.session_id}"
    return headers
