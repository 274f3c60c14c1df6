"""An agent's server: accepts its routers' streams, and turns each delivery into a run."""

import asyncio
import secrets
from collections.abc import Callable, Mapping
from time import monotonic
from typing import Any

from agentreach import tracing
from agentreach.agent.call_context import Host
from agentreach.agent.handlers import Handler
from agentreach.agent.run_table import Answer, RunTable
from agentreach.agent.runs import Run, Subscriber
from agentreach.agent.threads import Threads
from agentreach.client.async_client import Client
from agentreach.errors import ReachError
from agentreach.transport import dial
from agentreach.transport.framing import INSTANCE_KEY
from agentreach.transport.framing.serving import ServingLink, drain, serve
from agentreach.transport.framing.streams import Stream
from agentreach.v1.envelope_pb2 import Envelope
from agentreach.v1.frame_pb2 import RAN_UNKNOWN

_THREADS = 256


class Deliveries:
    def __init__(self, handlers: Mapping[str, Handler], client: Callable[[], Client], max_concurrency: int = 0) -> None:
        self.secret = secrets.token_urlsafe(24)
        # Unknown until the registry has answered, and a router may be quicker than that answer.
        self.instance_id: str | None = None
        self._handlers = handlers
        self._traces = tracing.is_in_use()
        self._host = Host(asyncio.get_running_loop(), client)
        self._threads = Threads(max(_THREADS, max_concurrency))
        # Apart, so that a flood of ordinary writes cannot push out the answers to callers' own keys.
        self._keyed_runs, self._other_runs = RunTable[Run](), RunTable[Run]()
        self.links: set[ServingLink] = set()
        self.draining = False

    async def deliver(self, _requests: Any, context: dial.ServerContext) -> None:
        meant_for = dial.metadata_of(context).get(INSTANCE_KEY)
        if not dial.presents(context, self.secret) or self.instance_id not in (None, meant_for):
            await ReachError("UNAUTHENTICATED", "the delivery is meant for another instance").abort(context)
        if self.draining:
            await ReachError("UNAVAILABLE", "the instance is shutting down").abort(context)
        await serve(context, lambda stream: RouterLink(stream, self), self.links)

    def accept(self, link: ServingLink, call_id: int, envelope: Envelope, payload: bytes) -> None:
        meta = envelope.meta
        key, table = "", self._other_runs
        if meta.once:
            if key := meta.run_id:
                table = self._keyed_runs
            else:
                key = meta.idempotency_key
            if (earlier := table.find(key)) is not None:
                return _repeat(link, call_id, earlier)
            if meta.rejoin:
                return _unknown(link, call_id, "this instance has no record of the earlier attempt")
        capability = envelope.header.target_capability
        try:
            if (handler := self._handlers.get(capability)) is None:
                raise ReachError("UNAVAILABLE", f"this instance does not offer {capability!r}")
            value = handler.parse(payload, envelope.content_type)
        except ReachError as error:
            return link.refuse(call_id, error)
        envelope.payload = b""
        run = Run(handler, envelope.SerializeToString(), self._host, table, key)
        table.begin(run, key)
        Subscriber(link, call_id, run)
        traced = self._traces and tracing.is_sampled(meta.traceparent)
        pool = self._threads.at(len(meta.call_path)) if handler.needs_pool else None
        run.task = self._host.loop.create_task((run.execute_in_span if traced else run.execute)(value, pool))
        return None

    def keyed_run(self, run_id: str) -> Run | Answer | None:
        return self._keyed_runs.find(run_id)

    async def drain(self, seconds: float) -> None:
        """Refuses new calls, gives running ones `seconds` to end, and cancels the rest."""
        self.draining = True
        give_up_at = monotonic() + seconds
        await drain(self.links, seconds)
        while self._running() and monotonic() < give_up_at:
            await asyncio.sleep(0.01)
        for run in self._running():
            run.cancel()
        self._threads.close()

    def _running(self) -> set[Run]:
        return self._keyed_runs.running | self._other_runs.running


class RouterLink(ServingLink):
    def __init__(self, stream: Stream, deliveries: Deliveries) -> None:
        super().__init__(stream)
        self._deliveries = deliveries

    def _opened(self, call_id: int, envelope: Envelope, payload: bytes) -> None:
        self._deliveries.accept(self, call_id, envelope, payload)


def _repeat(link: ServingLink, call_id: int, earlier: Run | Answer) -> None:
    if earlier.chunks is None:
        _unknown(link, call_id, "the earlier call ran, but its answer was too large to keep")
    elif isinstance(earlier, Run):
        delivery = Subscriber(link, call_id, earlier, replayed=True)
        for chunk in earlier.chunks:
            delivery.send(*chunk)
    else:
        for chunk in earlier.chunks:
            link.data(call_id, *chunk)
        earlier.send(link, call_id, replayed=True)


def _unknown(link: ServingLink, call_id: int, message: str) -> None:
    end = link.end(call_id, b"")
    end.error.CopyFrom(ReachError("OUTCOME_UNKNOWN", message).to_proto())
    end.ran = RAN_UNKNOWN
    end.replayed = True
