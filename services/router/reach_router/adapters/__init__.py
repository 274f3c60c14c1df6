"""Adapters move and translate data, and do nothing else. base.py has the interface.

Each is an entry point named after its protocol, imported when the first instance needs it.
"""

import asyncio
import functools
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import EntryPoint

from agentreach.transport.framing import ATTACHED
from agentreach.v1.frame_pb2 import RAN_NO
from agentreach.v1.store_pb2 import InstanceRecord
from reach_common.identity.secrets import Secrets
from reach_common.net.guard import Egress
from reach_common.policy import protocols
from reach_common.policy.auth import Auth
from reach_router.adapters.attachments import Attachments
from reach_router.adapters.auth.credentials import Credentials
from reach_router.adapters.base import Adapter, Attempt, Delivery, Refusal
from reach_router.adapters.context import Context, Sessions
from reach_router.adapters.loading import Loading
from reach_router.adapters.plugin import Plugin
from reach_router.adapters.reach import AttachedAdapter, ReachAdapter
from reach_router.failures import Failure, Fault

log = logging.getLogger(__name__)

Factory = Callable[[InstanceRecord, Context], Adapter]

_NO_AUTH = Auth()


class Adapters:
    """Makes each instance's adapter, and holds what they share.

    An import can take seconds. While `is_serving`, calls would wait for it, so it is left to a thread.
    """

    def __init__(self, secrets: Secrets, is_serving: Callable[[], bool] = lambda: False) -> None:
        self._secrets = secrets
        self._is_serving = is_serving
        self._sessions = Sessions()
        self._loaded: dict[str, Factory] = {}
        # One thread, since two that import the same library may each find it half made.
        self._importer = ThreadPoolExecutor(1, "adapter-import")
        self.loading: set[asyncio.Task[Adapter]] = set()
        self.attachments = Attachments()

    def create(
        self, tenant: str, record: InstanceRecord, auth: Auth | None = None, egress: Egress | None = None
    ) -> Adapter:
        """Opens no connection. Where there can be no adapter, the instance's calls say why."""
        credentials = Credentials(auth or _NO_AUTH, tenant, self._secrets, self._sessions.writes)
        context = Context(credentials, self._sessions, self.attachments, egress or Egress(tenant))
        adapter = self._create(record, context)
        if context.egress.source is not None:  # Sources come and go with their instances. Tenants stay.
            self._sessions.keep_for(adapter, context.egress)
        return adapter

    def _create(self, record: InstanceRecord, context: Context) -> Adapter:
        protocol = record.instance.agent.protocol
        if protocol in self._loaded or not (self._is_serving() and _brings_library(protocol)):
            try:
                return self._load(protocol)(record, context)
            except Exception as error:
                return _Unusable(record, error)
        stand_in = Loading(record, self._create_after_import(record, context))
        self.loading.add(stand_in.loaded)
        stand_in.loaded.add_done_callback(self.loading.discard)
        return stand_in

    async def close(self) -> None:
        self._importer.shutdown(wait=False)
        await self._sessions.close()

    async def _create_after_import(self, record: InstanceRecord, context: Context) -> Adapter:
        try:
            factory = await asyncio.wrap_future(self._importer.submit(self._load, record.instance.agent.protocol))
            return factory(record, context)
        except Exception as error:
            return _Unusable(record, error)

    def _load(self, protocol: str) -> Factory:
        if protocol not in self._loaded:
            protocols.check_installed(protocol)
            entry = protocols.installed()[protocol]
            try:
                factory = entry.load()
            except ImportError as error:
                if not (entry.extras and entry.dist):
                    raise
                command = f"pip install '{entry.dist.name}[{','.join(entry.extras)}]'"
                raise ImportError(f"{error.name} is missing; run `{command}` and restart it") from None
            self._loaded[protocol] = factory if _is_built_in(entry) else functools.partial(Plugin, factory)
        return self._loaded[protocol]


def _brings_library(protocol: str) -> bool:
    """The built-in adapters without an extra use only what the router has imported anyway."""
    entry = protocols.installed().get(protocol)
    return entry is not None and (bool(entry.extras) or not _is_built_in(entry))


def _is_built_in(entry: EntryPoint) -> bool:
    return entry.module.startswith(__name__)


def for_sdk_agent(record: InstanceRecord, context: Context) -> Adapter:
    attached = record.instance.agent.endpoint.startswith(ATTACHED)
    return AttachedAdapter(record, context.attachments) if attached else ReachAdapter(record)


class _Unusable(Adapter):
    def __init__(self, record: InstanceRecord, error: Exception) -> None:
        super().__init__(record)
        agent = record.instance.agent
        self._cause = f"this router cannot speak {agent.protocol} to {agent.name}: {error}"
        log.error("an instance has no adapter", extra={"agent": agent.name, "cause": self._cause})

    def deliver(self, attempt: Attempt) -> Delivery:
        return Refusal(attempt, Failure(Fault.FINAL, self._cause, "UNAVAILABLE", RAN_NO))

    async def probe(self) -> bool:
        return False
