"""Assembles patrol."""

from collections.abc import Sequence

from aiohttp import web

from agentreach.transport.context import split_addresses
from agentreach.transport.replicas import Replicas
from reach_common import dial
from reach_common.runtime import host
from reach_patrol.links import TraceLinks
from reach_patrol.relay import AlertWebhook
from reach_patrol.rounds import Rounds
from reach_patrol.settings import Settings


async def assemble(patrol: host.Host[Settings]) -> None:
    """It is ready without a router: alerts matter most when those are down."""
    settings = patrol.settings
    routers = Replicas(split_addresses(settings.routers), "router")
    patrol.exits.push_async_callback(routers.close)
    session = await patrol.exits.enter_async_context(dial.own_http_session(idle_seconds=0.9))
    rounds = Rounds(routers, settings.tokens, settings.patrol_seconds, settings.patrol_timeout_seconds)
    relay = AlertWebhook(settings, session, TraceLinks(settings.console_url or "", routers, rounds.token_of))
    patrol.spawn(rounds.run())
    patrol.metrics += [rounds.metrics, relay.metrics]
    application = web.Application()
    application.add_routes([web.post("/v1/alerts", relay.receive)])
    await patrol.serve_http(application, settings.listen)
    patrol.drains.append(relay.drain)


def main(argv: Sequence[str] | None = None) -> None:
    host.main("patrol", Settings, host.Host, assemble, argv)


if __name__ == "__main__":
    main()
