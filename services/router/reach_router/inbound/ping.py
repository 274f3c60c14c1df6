"""Reach.Ping: asks each of a tenant's instances for a sign of life. It goes past calls, limits and breakers."""

import asyncio
from collections import defaultdict
from time import monotonic

import grpc

from agentreach.errors import ReachError
from agentreach.transport import dial
from agentreach.v1.reach_pb2 import PingRequest, PingResponse, PingResult
from reach_common.identity.principals import Principal
from reach_common.outbound import egress, health
from reach_common.runtime.rpc import rpc
from reach_common.store.cluster_state import ClusterState
from reach_router.routing.instance import Instance
from reach_router.routing.table import RoutingTable

AT_ONCE = 64
_DEFAULT_SECONDS = 5.0
_MAX_SECONDS = 30.0


class PingServicer:
    def __init__(self, cluster: ClusterState, table: RoutingTable, server: grpc.aio.Server) -> None:
        self._cluster = cluster
        self._table = table
        # A tenant's requests take turns, so that many of them open no more connections than one.
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        ping = grpc.unary_unary_rpc_method_handler(self.Ping, PingRequest.FromString, PingResponse.SerializeToString)
        dial.serve(server, "/agentreach.v1.Reach/Ping", ping)

    @rpc("viewer")
    async def Ping(self, request: PingRequest, caller: Principal) -> PingResponse:
        if not 0 <= request.timeout_seconds <= _MAX_SECONDS:
            raise ReachError("INVALID", f"timeout_seconds must be between 0 and {_MAX_SECONDS:g}")
        results = []
        async with self._turns[caller.tenant]:
            due = [each for each in self._table.instances.values() if each.tenant == caller.tenant]

            async def work() -> None:
                while due:
                    instance = due.pop()
                    result = await self._ping(instance, request.timeout_seconds or _DEFAULT_SECONDS)
                    # One that left meanwhile owes no answer.
                    if not instance.gone:
                        results.append(result)

            await asyncio.gather(*(work() for _ in range(AT_ONCE)))
        results.sort(key=lambda result: (result.agent, result.version, result.instance_id))
        return PingResponse(tenant=caller.tenant, results=results)

    async def _ping(self, instance: Instance, seconds: float) -> PingResult:
        started, problem, check = monotonic(), "", instance.agent.health_check
        try:
            async with asyncio.timeout(seconds):
                if not await instance.adapter.ping():
                    problem = "cannot be reached"
                elif check and not await health.passes(
                    check, egress.for_health_check(self._cluster, instance.tenant, instance.record)
                ):
                    problem = "fails its health check"
        except TimeoutError:
            problem = f"did not answer within {seconds:g} s"
        return PingResult(
            instance_id=instance.id,
            agent=instance.name,
            version=instance.version,
            problem=problem,
            seconds=monotonic() - started,
        )
