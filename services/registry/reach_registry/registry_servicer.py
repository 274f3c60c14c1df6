"""The Registry service: who may register, renew, remove and see an instance."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

from agentreach.errors import ReachError
from agentreach.transport import dial
from agentreach.v1 import registry_pb2 as registry
from agentreach.v1.store_pb2 import InstanceRecord
from reach_common import names
from reach_common.identity.principals import Principal
from reach_common.net import peers
from reach_common.policy import descriptions
from reach_common.runtime.rpc import rpc
from reach_common.store import keys
from reach_common.store.cluster_state import ClusterState
from reach_registry.drains import Drains
from reach_registry.endpoints import Endpoints
from reach_registry.health_checks import HealthChecks
from reach_registry.instances import Instances, instance_id, not_found


class RegistryServicer:
    def __init__(self, cluster: ClusterState, instances: Instances, checks: HealthChecks, drains: Drains) -> None:
        self._cluster = cluster
        self._instances = instances
        self._checks = checks
        self._drains = drains
        self._endpoints = Endpoints(cluster)

    async def Register(self, request: registry.RegisterRequest, context: dial.ServerContext) -> Any:
        if not request.router_secret:
            request.source = peers.of_rpc(context)
        return await self._register(request, context)

    @rpc()
    async def _register(self, request: registry.RegisterRequest, caller: Principal) -> registry.RegisterResponse:
        agent = request.agent
        descriptions.complete(agent)
        descriptions.check_protocol(agent)
        if not _owns(caller, agent.name):
            raise ReachError("FORBIDDEN", f"the token of {caller.name} may not register as {agent.name}")
        policy = self._cluster.policy(caller.tenant)
        for capability in agent.capabilities:
            if not caller.may_offer(capability.id):
                raise ReachError("FORBIDDEN", f"the token of {caller.name} may not offer {capability.id}")
            if policy.strict and capability.id not in policy.canonical:
                hint = names.did_you_mean(capability.id, policy.canonical, caller.may_offer)
                raise ReachError("INVALID", f"{capability.id} is not in the capability dictionary{hint}")
        secret = request.secret
        if agent.protocol == "reach" and not (0 < len(secret) <= 256 and secret.isascii() and secret.isprintable()):
            raise ReachError(
                "INVALID",
                "an agent of protocol reach must register a secret of up to 256 ASCII characters, as the SDK "
                "does; for an HTTP server, start the endpoint with http:// or https://",
            )
        instance = registry.Instance(
            instance_id=instance_id(caller.tenant, agent), agent=agent, registered_at=time.time()
        )
        record = InstanceRecord(instance=instance, secret=secret[:256], token_digest=caller.digest)
        await self._endpoints.admit(request, caller, record)
        key = keys.instance(caller.tenant, instance.instance_id)
        with self._instances.quota.admitting(key, agent):
            await self._drains.on_register(key, record)
            record.instance.draining = self._drains.holds(key, record)
            await (self._checks.remember(key, record) if agent.health_check else self._checks.forget(key))
            await self._instances.put(key, record)
        if self._drains.holds(key, record) != record.instance.draining:  # It was drained or undrained meanwhile.
            await self._set_draining(key, not record.instance.draining)
        return registry.RegisterResponse(instance_id=instance.instance_id, heartbeat_seconds=agent.heartbeat_seconds)

    @rpc()
    async def Heartbeat(self, request: registry.HeartbeatRequest, caller: Principal) -> registry.HeartbeatResponse:
        key = keys.instance(caller.tenant, request.instance_id)
        try:
            await self._heartbeat(key, caller, request.wait)
        except ReachError as error:
            if error.code == "NOT_FOUND":
                await self._drains.on_late_heartbeat(key, caller)
            raise
        return registry.HeartbeatResponse()

    async def _heartbeat(self, key: str, caller: Principal, wait: bool) -> None:
        record, entry = await self._instances.find(key)
        _require_own(caller, record)
        if (owner := self._cluster.principals.get(record.token_digest)) is None:
            raise not_found()
        await self._instances.renew(entry)
        if wait:
            # Should the token that registered it go, its holder must hear at once, to register with another.
            with owner.watched(lambda: self._instances.tell(key, not_found())):
                async with caller.while_valid():
                    await self._instances.hold(key, record.instance.agent.heartbeat_seconds)

    @rpc()
    async def Drain(self, request: registry.DrainRequest, caller: Principal) -> registry.DrainResponse:
        key = keys.instance(caller.tenant, request.instance_id)
        if (record := await self._known(key)) is None:
            raise not_found()
        _require_own(caller, record)
        try:
            if request.reason != registry.DRAIN_REASON_SHUTDOWN:
                await self._drains.add(key, record, caller, request.reason == registry.DRAIN_REASON_OPERATOR)
        finally:
            # Calls must stop even if the drain cannot be made to last.
            await self._set_draining(key, True)
        return registry.DrainResponse()

    @rpc()
    async def Undrain(self, request: registry.UndrainRequest, caller: Principal) -> registry.UndrainResponse:
        await self._cluster.etcd_cache.catch_up()
        chosen = {keys.instance(caller.tenant, request.instance_id)}
        if request.agent and _owns(caller, request.agent):
            chosen |= {
                key for key, drain in self._drains.of_tenant(caller.tenant).items() if drain.agent == request.agent
            }
            instances = (record.instance for record in self._instances.of_tenant(caller.tenant))
            chosen |= {
                keys.instance(caller.tenant, each.instance_id) for each in instances if each.agent.name == request.agent
            }
        response, is_found = registry.UndrainResponse(), False
        for key in sorted(chosen):
            record, drain = await self._known(key), self._drains.find(key)
            if record is not None:
                _require_own(caller, record)
            elif drain is None:
                continue
            elif not (caller.has("admin") or caller.digest == drain.token_digest):
                raise ReachError("FORBIDDEN", f"the instance does not belong to {caller.name}")
            is_found = True
            if drain or (record and record.instance.draining):
                await self._drains.remove(key, caller)
                await self._set_draining(key, False)
                response.instance_ids.append(key.rpartition("/")[2])
        if not is_found:
            raise ReachError(
                "NOT_FOUND", f"there is no instance or agent {request.agent or request.instance_id!r:.150}"
            )
        return response

    @rpc()
    async def Deregister(self, request: registry.DeregisterRequest, caller: Principal) -> registry.DeregisterResponse:
        key = keys.instance(caller.tenant, request.instance_id)
        if (record := await self._known(key)) is not None:
            _require_own(caller, record)
            await self._checks.forget(key)
            with _if_registered():
                await self._instances.remove(key)
        await self._drains.on_deregister(key, caller)
        if record is None:
            raise not_found()
        return registry.DeregisterResponse()

    @rpc()
    async def List(self, request: registry.ListRequest, caller: Principal) -> registry.ListResponse:
        await self._cluster.etcd_cache.catch_up()
        records = (*self._instances.of_tenant(caller.tenant), *self._cluster.systems(caller.tenant))
        instances = (record.instance for record in records if self._cluster.stands(record))
        visible = [instance for instance in instances if _redact(instance, caller)]
        visible.sort(key=lambda each: (each.agent.name, each.agent.version, each.registered_at))
        return registry.ListResponse(instances=visible)

    async def Status(self, request: registry.StatusRequest, context: dial.ServerContext) -> registry.StatusResponse:
        if not any(dial.presents(context, router.secret) for router in self._cluster.routers.values()):
            await ReachError("UNAVAILABLE", "only a router that this registry knows may ask").abort(context)
        return registry.StatusResponse(steady_seconds=await self._cluster.etcd_cache.steady_seconds())

    async def _known(self, key: str) -> InstanceRecord | None:
        """Also an instance whose health check fails just now."""
        with _if_registered():
            return self._checks.find(key) or (await self._instances.find(key))[0]
        return None

    async def _set_draining(self, key: str, draining: bool) -> None:
        if (checked := self._checks.find(key)) and checked.instance.draining != draining:
            checked.instance.draining = draining
            await self._checks.remember(key, checked)
        with _if_registered():
            await self._instances.set_draining(key, draining)


@contextlib.contextmanager
def _if_registered() -> Iterator[None]:
    try:
        yield
    except ReachError as error:
        if error.code != "NOT_FOUND":
            raise


def _owns(caller: Principal, name: str) -> bool:
    return caller.name == name or caller.has("admin")


def _require_own(caller: Principal, record: InstanceRecord) -> None:
    if not _owns(caller, record.instance.agent.name):
        raise ReachError("FORBIDDEN", f"the instance does not belong to {caller.name}")
    for capability in () if caller.has("admin") else record.instance.agent.capabilities:
        if not caller.may_offer(capability.id):
            raise ReachError("FORBIDDEN", f"the instance offers {capability.id}, which this token may not")


def _redact(instance: registry.Instance, caller: Principal) -> bool:
    """Cuts the instance down to what the caller may see, and says whether anything is left."""
    agent = instance.agent
    # A query string is where an API key would be.
    agent.endpoint, agent.health_check = (agent.endpoint.partition("?")[0], agent.health_check.partition("?")[0])
    if caller.has("viewer") or caller.name == agent.name:
        return True
    if agent.allowed_callers and not names.matcher(agent.allowed_callers)(caller.name):
        return False
    for field in ("endpoint", "tls_name", "health_check", "allowed_callers"):
        agent.ClearField(field)
    for index in reversed(range(len(agent.capabilities))):
        agent.capabilities[index].ClearField("options")
        agent.capabilities[index].ClearField("options_json")
        if not caller.may_call(agent.capabilities[index].id):
            del agent.capabilities[index]
    return bool(agent.capabilities)
