"""Decides whether a registration may name its endpoint and health check, as far as is known before any is dialled."""

import asyncio
import contextlib
import hmac
from typing import NamedTuple

from yarl import URL

from agentreach.errors import ReachError
from agentreach.v1.agent_pb2 import AgentDesc, Capability
from agentreach.v1.registry_pb2 import RegisterRequest
from agentreach.v1.store_pb2 import InstanceRecord
from reach_common.identity.principals import Principal
from reach_common.net import guard
from reach_common.net.address_rules import Ip, host_of, is_private
from reach_common.outbound import egress
from reach_common.policy.schema import NO_CHECKS
from reach_common.store import keys, records
from reach_common.store.cluster_state import ClusterState
from reach_common.store.watch_cache import Changes

_LOOKUP_SECONDS = 1.0


class _Place(NamedTuple):
    ip: Ip | None
    """None for a name."""
    port: int

    @classmethod
    def of(cls, url: URL) -> "_Place":
        return cls(next(map(host_of, guard.literal(url.raw_host or "")), None), guard.port_of(url))


class Endpoints:
    """Agents on one host have one source address, and may share a port, unless that would get round a rule."""

    def __init__(self, cluster: ClusterState) -> None:
        self._cluster = cluster
        # The records that name each place, by their keys, in outline.
        self._holders: dict[_Place, dict[str, InstanceRecord]] = {}
        self._places: dict[str, _Place] = {}
        self._system_keys: dict[str, list[str]] = {}
        cluster.etcd_cache.listeners.append(self._follow_instances)
        cluster.policy_listeners.append(self._follow_systems)

    async def admit(self, request: RegisterRequest, caller: Principal, record: InstanceRecord) -> None:
        """Notes in the record where it came from, if that confines it. Raises ReachError."""
        agent = record.instance.agent
        is_dialled_on_trust = agent.protocol != "reach" or agent.health_check
        if is_dialled_on_trust and not caller.has("admin") and (source := await self._source(request)) is not None:
            record.source = source
        for field, url, allowed in (
            ("endpoint", agent.endpoint, egress.for_endpoint(self._cluster, caller.tenant, record)),
            ("health_check", agent.health_check, egress.for_health_check(self._cluster, caller.tenant, record)),
        ):
            if allowed.source is not None:
                field += f" (registered from {allowed.source or 'behind a proxy'})"
            guard.check(field, url, allowed)
            if url and allowed.source and await self._is_taken(URL(url), host_of(allowed.source), caller):
                refusal = guard.Refused(
                    "the port of another tenant, or of an agent with rules of its own", guard.LIST_IT
                )
                raise ReachError("FORBIDDEN", f"{field}: port {guard.port_of(URL(url))} is {refusal.reason}")

    async def _source(self, request: RegisterRequest) -> str | None:
        """None during an upgrade, when the request may have come through a router that does not say from where."""
        routers = self._cluster.routers.values()
        if not request.router_secret:
            return request.source if all(router.passes_on_source for router in routers) else None
        for _ in range(2):
            if any(hmac.compare_digest(request.router_secret.encode(), router.secret.encode()) for router in routers):
                return request.source
            await self._cluster.etcd_cache.catch_up()
        raise ReachError("UNAVAILABLE", "the request came through a router that this registry does not know")

    async def _is_taken(self, url: URL, source: Ip, caller: Principal) -> bool:
        # A name can lead to no private address but the source, whatever it means now.
        ip, port = _Place.of(url)
        if not is_private(source) or ip not in (None, source):
            return False
        candidates = {
            (URL(record.instance.agent.endpoint).origin(), egress.for_endpoint(self._cluster, tenant, record))
            for place in (_Place(source, port), _Place(None, port))
            for key, record in self._holders.get(place, {}).items()
            if self._is_protected(tenant := keys.tenant_of(key), record.instance.agent, caller)
            and self._cluster.stands(record)
        }
        return any(source in found for found in await asyncio.gather(*(_reached(*each) for each in candidates)))

    def _is_protected(self, tenant: str, holder: AgentDesc, caller: Principal) -> bool:
        if tenant != caller.tenant or holder.name == caller.name:
            return tenant != caller.tenant
        policy = self._cluster.policy(tenant)
        entries = (policy.capabilities.get(policy.canonical.get(each.id, "")) for each in holder.capabilities)
        return bool(holder.allowed_callers) or any(
            each.approval or each.checks != NO_CHECKS for each in entries if each
        )

    def _follow_instances(self, changes: Changes) -> None:
        for key, value in changes.items():
            if key.startswith((keys.INSTANCES, keys.CHECKED)):
                self._release(key)
                if value is not None and (record := records.read_instance(key, value)):
                    with contextlib.suppress(ValueError):
                        self._hold(key, record.instance.agent, record)

    def _follow_systems(self, tenant: str) -> None:
        for key in self._system_keys.pop(tenant, ()):
            self._release(key)
        for system in self._cluster.policy(tenant).systems:
            self._system_keys.setdefault(tenant, []).append(key := f"{keys.POLICY}{tenant}/{system.name}")
            self._hold(key, system.agent, InstanceRecord())

    def _hold(self, key: str, agent: AgentDesc, record: InstanceRecord) -> None:
        if agent.protocol != "reach":
            source = record.source if record.HasField("source") else None
            kept = InstanceRecord(token_digest=record.token_digest, source=source)
            outline = AgentDesc(name=agent.name, endpoint=agent.endpoint, allowed_callers=agent.allowed_callers)
            outline.capabilities.extend(Capability(id=each.id) for each in agent.capabilities)
            kept.instance.agent.CopyFrom(outline)
            place = self._places[key] = _Place.of(URL(agent.endpoint))
            self._holders.setdefault(place, {})[key] = kept

    def _release(self, key: str) -> None:
        if (place := self._places.pop(key, None)) is not None:
            del self._holders[place][key]
            if not self._holders[place]:
                del self._holders[place]


async def _reached(url: URL, allowed: guard.Egress) -> list[Ip]:
    """Where routers get to by this URL. One that leads nowhere, or only to what is refused, holds no port."""
    try:
        async with asyncio.timeout(_LOOKUP_SECONDS):
            return list(map(host_of, await guard.resolve(url, allowed)))
    except OSError:
        return []
