"""Sends the stored callbacks and chat messages, again and again until each is acknowledged."""

import asyncio
import base64
import contextlib
import functools
import hmac
import logging
import time
from collections import Counter
from collections.abc import Collection
from typing import Any

import aiohttp
from sqlalchemy import Connection

from agentreach.errors import ReachError
from agentreach.v1.ledger_pb2 import Notice
from agentreach.v1.tasks_pb2 import Task
from agentreach.wire import exact_json
from agentreach.wire.listings import task_document
from reach_common import dial
from reach_common.identity.secrets import Secrets
from reach_common.net.guard import Egress
from reach_common.outbound import channels
from reach_common.outbound.channels import DeliveryError
from reach_common.store.cluster_state import ClusterState
from reach_ledger import messages, task_rows
from reach_ledger.database import Database
from reach_ledger.receivers import Receiver, Receivers

log = logging.getLogger(__name__)

_SCAN_SECONDS = 0.25


class OutboxDispatcher:
    def __init__(self, database: Database, cluster: ClusterState, secrets: Secrets, retry_seconds: float) -> None:
        self._database = database
        self._cluster = cluster
        self._secrets = secrets
        self._retry_seconds = retry_seconds
        self._receivers = Receivers()
        self._wake = asyncio.Event()
        database.listeners.append(lambda txn: self._announce(txn.ready_receivers))

    def signing_secret(self, tenant: str, owner: str) -> str:
        """Each caller and channel has its own, so that none can sign for another."""
        key = hmac.digest(self._database.signing_key, f"{tenant}\n{owner}".encode(), "sha256")
        return f"whsec_{base64.b64encode(key).decode()}"

    async def run(self) -> None:
        await self._cluster.etcd_cache.loaded.wait()
        async with (
            contextlib.aclosing(dial.HttpSessions(idle_seconds=0.9)) as sessions,
            asyncio.TaskGroup() as attempts,
        ):
            attempts.create_task(self._scan())
            while await self._wake.wait():
                self._wake.clear()
                for message in await self._take():
                    attempts.create_task(self._attempt(sessions.of(Egress(message.tenant)), message))

    async def _scan(self) -> None:
        """Finds what no commit of this replica has announced: messages that fell due, or that others stored."""
        while True:
            started = time.monotonic()
            if self._database.is_up:
                with contextlib.suppress(ReachError):
                    self._announce(await self._database.read(lambda sql: messages.due_receivers(sql, time.time())))
            await asyncio.sleep(max(_SCAN_SECONDS, 10 * (time.monotonic() - started)))

    async def _take(self) -> list[Any]:
        taken = []
        if plan := self._receivers.plan():
            with contextlib.suppress(ReachError):
                taken = await self._database.write(functools.partial(messages.take_due, wanted=plan))
            unused = plan - Counter((message.tenant, message.receiver) for message in taken)
            self._receivers.release(unused)
            self._receivers.add(plan.keys() - unused.keys())
            self._wake.set()
        return taken

    async def _attempt(self, session: aiohttp.ClientSession, message: Any) -> None:
        problem = ""
        try:
            await (self._call_back if message.notice is None else self._notify)(session, message)
        except (DeliveryError, ReachError) as error:
            problem = str(error).replace("\0", "")
            if not message.attempts:
                log.warning("a message was not delivered", extra={"id": message.id, "cause": problem})
        finally:
            self._receivers.release(Counter([(message.tenant, message.receiver)]))
            self._wake.set()
        with contextlib.suppress(ReachError):
            await self._database.write(lambda txn: messages.record_attempt(txn, message, problem, self._retry_seconds))

    async def _call_back(self, session: aiohttp.ClientSession, message: Any) -> None:
        def load(sql: Connection) -> Task | None:
            row = task_rows.find(sql, message.task_id)
            return task_rows.with_reply(sql, row) if row is not None and row.has_ended else None

        # A task that is being replayed will call back when it ends again.
        if (task := await self._database.read(load)) is not None:
            secret = self.signing_secret(message.tenant, task.source)
            await channels.post_signed(
                session, task.callback, secret, message.id, exact_json.dumps(task_document(task))
            )

    async def _notify(self, session: aiohttp.ClientSession, message: Any) -> None:
        notice, tenant = Notice.FromString(message.notice), message.tenant
        if (channel := self._cluster.policy(tenant).channels.get(notice.channel)) is None:
            raise DeliveryError(f"the policy has no channel {notice.channel}")
        url = channel.url or self._secrets.get(tenant, channel.url_ref or "")
        secret = self._secrets.get(tenant, channel.secret_ref) if channel.secret_ref else ""
        if channel.type == "webhook":
            secret = secret or self.signing_secret(tenant, f"channel/{notice.channel}")
        text = channels.Message(
            message.id, notice.title, notice.text, notice.link, exact_json.loads(notice.data, as_written=True)
        )
        await channels.send(session, channel.type, url, secret, text)

    def _announce(self, receivers: Collection[Receiver]) -> None:
        if receivers:
            self._receivers.add(receivers)
            self._wake.set()
