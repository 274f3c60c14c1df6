"""What a protocol supplies to be held to the contract: a real server for the standard behaviours."""

import asyncio
import contextlib
import importlib
from collections import namedtuple
from pathlib import Path

from agentreach.testing.ports import free_port
from agentreach.v1.agent_pb2 import AgentDesc
from agentreach.wire import payloads
from tests.relay import Relay

Run = namedtuple("Run", "behaviour traceparent")

# Each is a capability, with whether it is idempotent. All take and give JSON objects.
BEHAVIOURS = {"echo": True, "count": True, "reject": True, "crash": False, "flaky": True, "hang": False, "huge": False}


class Rejection(Exception):
    """The server answers with its protocol's way to say that the request is wrong, and this message."""


class Crash(Exception):
    """The server answers with its protocol's internal error."""


class Driver:
    """`async with Kind(stack, name) as driver` starts the server and registers it with the stack.

    A subclass sets `protocol` and `endpoint`, and its `serve` listens on `self.port` until `self.exits` unwinds.
    Routers come through `self.relay.address`, so that connections can be cut. The server answers "count" with the
    chunks of `self.count`, and any other behaviour with `self.answer`.

    `cannot` gives, with the reason, what the protocol lacks: streaming, cancellation, trace, rejection, lost_link.
    """

    protocol = ""
    endpoint = ""
    cannot = {}  # noqa: RUF012

    def __init__(self, stack, name):
        self.stack, self.name = stack, name
        self.port = free_port()
        self.relay = Relay(f"127.0.0.1:{self.port}")
        self.exits = contextlib.AsyncExitStack()
        self.runs = []
        # What the server was told of the last call's tenant.
        self.tenant = None
        self.cancelled = 0
        self.release = asyncio.Event()

    async def serve(self):
        raise NotImplementedError

    def options(self, behaviour):
        return {}

    def carried(self, value):
        """What an echo of the value gives, for a protocol that has fewer types than JSON."""
        return value

    async def cut(self):
        """Breaks the routers' connections. New ones succeed."""
        await self.relay.cut()

    async def register(self):
        capabilities = [
            {"id": self.id(behaviour), "idempotent": idempotent, "options": self.options(behaviour)}
            for behaviour, idempotent in BEHAVIOURS.items()
        ]
        description = AgentDesc(
            name=self.name,
            endpoint=self.endpoint,
            protocol=self.protocol,
            heartbeat_seconds=600,
            capabilities=capabilities,
        )
        registered = await asyncio.to_thread(self.stack.control.register, description)
        self.exits.push_async_callback(asyncio.to_thread, self.stack.control.deregister, registered.instance_id)

    def id(self, behaviour):
        return f"{self.name}-{behaviour}"

    async def answer(self, behaviour, payload, traceparent=""):
        self.runs.append(Run(behaviour, traceparent))
        if behaviour == "reject":
            raise Rejection("no such SKU")
        if behaviour == "crash" or (behaviour == "flaky" and self.ran("flaky") == 1):
            raise Crash
        if behaviour == "hang":
            await self._wait()
        return {"text": "x" * payloads.MAX_PAYLOAD} if behaviour == "huge" else payload

    async def count(self, traceparent=""):
        """Three chunks, of which the last two wait for `release`."""
        self.runs.append(Run("count", traceparent))
        yield {"n": 1}
        await self._wait()
        yield {"n": 2}
        yield {"n": 3}

    def ran(self, behaviour):
        return sum(run.behaviour == behaviour for run in self.runs)

    async def _wait(self):
        try:
            await self.release.wait()
        except asyncio.CancelledError:
            self.cancelled += 1
            raise

    async def __aenter__(self):
        try:
            await self.exits.enter_async_context(self.relay)
            await self.serve()
            await self.register()
            await self.stack.synced()
        except BaseException:
            await self.exits.aclose()
            raise
        return self

    async def __aexit__(self, *_):
        self.release.set()
        await self.exits.aclose()


def all_drivers():
    """The `DRIVERS` of each module under drivers/."""
    modules = sorted(path.stem for path in Path(__file__).with_name("drivers").glob("*.py"))
    package = "tests.router.adapters.contract.drivers"
    return [kind for module in modules for kind in importlib.import_module(f"{package}.{module}").DRIVERS]
