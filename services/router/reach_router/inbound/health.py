"""The RouterHealth service: which of a tenant's breakers are open at this router, and what it cannot reach."""

from agentreach.v1.health_pb2 import HealthRequest, HealthResponse
from reach_common.identity.principals import Principal
from reach_common.runtime.rpc import rpc
from reach_router.router import Router


class HealthServicer:
    def __init__(self, router: Router) -> None:
        self._router = router
        self._cluster = router.cluster

    @rpc("viewer")
    async def Health(self, _: HealthRequest, caller: Principal) -> HealthResponse:
        router = self._router
        instances = [each for each in router.table.instances.values() if each.tenant == caller.tenant]
        response = HealthResponse(unreachable_instances=[each.id for each in instances if each.down])
        # The breaker of a version that has left lingers, and holds back no call.
        present = {(caller.tenant, each.name, each.version) for each in instances}
        for key, probe_at in sorted(router.governor.open_breakers().items()):
            tenant, capability, agent, version = key.split("/")
            if (tenant, agent, version) in present:
                wait = max(0, probe_at - router.clock())
                response.open_breakers.add(capability=capability, agent=agent, version=version, probe_in_seconds=wait)
        return response
