"""The webhook for Alertmanager. It answers 200 only once the robot has the message, so that Alertmanager retries."""

import asyncio
import hmac
import logging
from collections.abc import Iterable
from time import monotonic

import aiohttp
import msgspec
from aiohttp import web
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily

from agentreach.errors import ReachError
from agentreach.transport import dial
from agentreach.wire.listings import error_document
from reach_common.outbound import channels
from reach_patrol.links import TraceLinks
from reach_patrol.notifications import Notification
from reach_patrol.settings import Settings

log = logging.getLogger(__name__)


class AlertWebhook:
    def __init__(self, settings: Settings, session: aiohttp.ClientSession, links: TraceLinks) -> None:
        self._settings = settings
        self._session = session
        self._links = links
        self._counts = {"sent": 0, "failed": 0}
        self._open = 0

    async def receive(self, request: web.Request) -> web.Response:
        self._open += 1
        try:
            await self._relay(request)
        except ReachError as error:
            log.warning("an alert was not relayed", extra={"cause": error.message})
            return web.json_response({"error": error_document(error)}, status=error.http_status)
        finally:
            self._open -= 1
        return web.json_response({})

    async def drain(self) -> None:
        deadline = monotonic() + self._settings.drain_seconds
        while self._open and monotonic() < deadline:
            await asyncio.sleep(0.01)

    def metrics(self) -> Iterable[Metric]:
        relays = CounterMetricFamily("reach_patrol_relays", "Messages to the chat robot", labels=["result"])
        for result, count in self._counts.items():
            relays.add_metric([result], count)
        yield relays

    async def _relay(self, request: web.Request) -> None:
        settings = self._settings
        if not (settings.alerts_token and settings.alerts_channel and settings.alerts_url):
            raise ReachError("UNAUTHENTICATED", "no token is accepted: REACH_ALERTS_TOKEN is not set")
        given = dial.token_in(request.headers.get("Authorization", "")).encode(errors="replace")
        if not hmac.compare_digest(given, settings.alerts_token.get_secret_value().strip().encode()):
            raise ReachError("UNAUTHENTICATED", "send REACH_ALERTS_TOKEN as `Authorization: Bearer TOKEN`")
        notification = await _read(request)
        message = notification.message(await self._links.find(notification.firing))
        url, secret = settings.alerts_url.get_secret_value(), settings.alerts_secret.get_secret_value()
        try:
            await channels.send(self._session, settings.alerts_channel, url, secret, message)
        except channels.DeliveryError as error:
            self._counts["failed"] += 1
            raise ReachError("UNAVAILABLE", f"{settings.alerts_channel} did not take the message: {error}") from None
        self._counts["sent"] += 1


async def _read(request: web.Request) -> Notification:
    try:
        notification = msgspec.json.decode(await request.read(), type=Notification)
    except web.HTTPRequestEntityTooLarge:
        raise ReachError("TOO_LARGE", "the notification is over 1 MiB: set max_alerts in Alertmanager") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ReachError("INVALID", f"the body is not Alertmanager's notification: {error}") from None
    if not notification.alerts:
        raise ReachError("INVALID", "the notification holds no alert")
    return notification
