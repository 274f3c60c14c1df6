"""Assembles the router."""

import asyncio
import secrets
from collections.abc import Sequence

from aiohttp import web

from agentreach import tracing
from agentreach.transport.context import split_addresses
from agentreach.transport.replicas import Replicas
from agentreach.v1.health_pb2_grpc import add_RouterHealthServicer_to_server
from agentreach.v1.store_pb2 import ServiceRecord
from reach_common.identity.secrets import Secrets
from reach_common.runtime import host, service
from reach_common.store import keys, service_registration
from reach_common.wire import protobuf_json
from reach_router import maintenance
from reach_router.adapters import Adapters
from reach_router.inbound.allowances import Allowances
from reach_router.inbound.approval_ui.page import ApprovalPage
from reach_router.inbound.attach import AttachServer
from reach_router.inbound.grpc import GrpcApi
from reach_router.inbound.health import HealthServicer
from reach_router.inbound.http.api import HttpApi
from reach_router.inbound.ping import PingServicer
from reach_router.inbound.task_runner import TaskRunner
from reach_router.pipeline.driver import Pipeline
from reach_router.pipeline.open_calls import note_open_calls
from reach_router.router import Router
from reach_router.settings import Settings
from reach_router.telemetry import limit_gauges

_LEASE_SECONDS = 10
_HAND_BACK_SECONDS = 0.5


class RouterProcess(service.Service[Settings]):
    adapters: Adapters

    def _status(self) -> dict[str, object]:
        # It stays ready meanwhile: a new protocol reaches all routers at once.
        return super()._status() | {"loading_adapters": len(self.adapters.loading)}


async def assemble(process: RouterProcess) -> None:
    settings = process.settings
    protobuf_json.speed_up()
    adapters = process.adapters = Adapters(Secrets(settings.secrets_dir), process.etcd_cache.loaded.is_set)
    registry = Replicas(split_addresses(settings.registry), "registry")
    process.exits.push_async_callback(adapters.close)
    process.exits.push_async_callback(registry.close)
    router = Router(settings, process.cluster, adapters)
    pipeline = Pipeline(router)
    process.metrics += [router.metrics, pipeline.metrics, router.table.changes.metrics]
    process.metrics.append(lambda: limit_gauges.metrics(router.table.routes(), router.table.instances.values()))
    process.spawn(
        router.events.run(process.address, lambda batch: note_open_calls(pipeline.calls, router.clock(), batch))
    )
    if tracing.should_export():
        from reach_router.telemetry.spans import Spans

        router.spans = Spans()

    # The record lets routers count each other, which gives each its share of a limit.
    record = ServiceRecord(address=process.address, secret=secrets.token_urlsafe(24), passes_on_source=True)
    records = {keys.ROUTERS + process.address: record.SerializeToString()}
    process.spawn(service_registration.hold(process.etcd, process.etcd_cache, records, _LEASE_SECONDS))
    process.spawn(router.governor.run())
    process.spawn(router.similarity.run())
    process.spawn(maintenance.run(router.table, router.call_metrics, process.etcd_cache, registry, record.secret))
    process.readiness.append(lambda: None if router.governor.has_tried else "a first try at the governor")

    tasks = TaskRunner(pipeline, settings.max_tasks)
    process.spawn(router.ledger.run())
    process.spawn(tasks.run())

    async def idle() -> None:
        """Covers tasks, keyed writes whose callers have left, and what the ledger has yet to hear of them."""
        while pipeline.calls or tasks.runs or not router.ledger.is_idle:
            await asyncio.sleep(0.01)

    adapters.attachments.other_routers = lambda: [
        other.address for other in process.cluster.routers.values() if other.address != process.address
    ]
    allowances = Allowances(settings)
    process.spawn(allowances.slow_streams.run())
    attach_server = AttachServer(adapters.attachments, process.cluster, process.grpc, allowances)

    async def drain_work() -> None:
        router.call_metrics.cut_off_at = router.clock() + settings.drain_seconds
        tasks.stop_taking()
        # Early enough for the ledger and the callers to hear of it.
        last_moment = max(settings.drain_seconds - _HAND_BACK_SECONDS, settings.drain_seconds / 2)
        for hand_back in (tasks.give_up, pipeline.hand_back):
            asyncio.get_running_loop().call_later(last_moment, hand_back)
        await attach_server.drain(idle, settings.drain_seconds)

    process.drains.append(drain_work)
    grpc_api = GrpcApi(pipeline, registry, record.secret, process.grpc, allowances)
    PingServicer(process.cluster, router.table, process.grpc)
    process.grpc_services += ["agentreach.v1.Reach", "agentreach.v1.Registry", "agentreach.v1.Tasks"]
    process.grpc_services.append("agentreach.v1.Events")
    add_RouterHealthServicer_to_server(HealthServicer(router), process.grpc)  # type: ignore[arg-type]
    process.grpc_services.append("agentreach.v1.RouterHealth")
    http_api = HttpApi(pipeline, registry, record.secret, allowances)
    application = web.Application()
    application.add_routes(http_routes(process, router, http_api))
    runner = await process.serve_http(application, settings.http, http_api.shortcut)
    process.drains.append(lambda: grpc_api.drain(settings.drain_seconds))
    process.drains.append(lambda: http_api.drain(runner, settings.drain_seconds))


def http_routes(process: service.Service[Settings], router: Router, api: HttpApi) -> list[web.RouteDef]:
    return [*process.health_routes(), *ApprovalPage(router).routes(), *api.routes()]


def main(argv: Sequence[str] | None = None) -> None:
    host.main("router", Settings, RouterProcess, assemble, argv)


if __name__ == "__main__":
    main()
