"""The watch cache's tokens, policies, rollouts and service records, decoded."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping

from agentreach.errors import ReachError
from agentreach.v1.admin_pb2 import Token
from agentreach.v1.rollout_pb2 import Rollout, RolloutState
from agentreach.v1.store_pb2 import InstanceRecord, PolicyHead, ServiceRecord
from reach_common.identity.keyring import Keyring
from reach_common.identity.principals import Principal, digest
from reach_common.policy import schema
from reach_common.policy.schema import Policy
from reach_common.store import keys, records
from reach_common.store.etcd import Entry
from reach_common.store.watch_cache import Changes, WatchCache

_NO_POLICY = Policy()
_STARTING_SECONDS = 1.0


class ClusterState:
    def __init__(self, etcd_cache: WatchCache) -> None:
        self.etcd_cache = etcd_cache
        self.keyring = Keyring()
        self.principals = self.keyring.principals
        self.policies: dict[str, Policy] = {}
        self.policy_revisions: dict[str, int] = {}
        # Tenants whose live policy cannot be read. An earlier revision that this process has read stays in effect.
        self.damaged: set[str] = set()
        # Those of them of whose policy it has never read any revision.
        self.unreadable: set[str] = set()
        # By tenant and capability.
        self.rollouts: dict[tuple[str, str], Rollout] = {}
        self.routers: dict[str, ServiceRecord] = {}
        self.ledgers: dict[str, ServiceRecord] = {}
        self.observers: dict[str, ServiceRecord] = {}
        self._services = {keys.ROUTERS: self.routers, keys.LEDGERS: self.ledgers, keys.OBSERVERS: self.observers}
        self._last_known: dict[str, list[ServiceRecord]] = {}
        self.governor: ServiceRecord | None = None
        self.policy_listeners: list[Callable[[str], None]] = []
        self.rollout_listeners: list[Callable[[str, str], None]] = []
        etcd_cache.listeners.append(self._apply)
        etcd_cache.prepare = self._read_ahead

    def policy(self, tenant: str) -> Policy:
        return self.policies.get(tenant, _NO_POLICY)

    def policy_head(self, tenant: str) -> PolicyHead:
        key = keys.policy_head(tenant)
        return records.read(PolicyHead, key, self.etcd_cache.durable.get(key, b"")) or PolicyHead()

    def policy_order(self, tenant: str) -> int:
        """Grows with each change of the policy. Its revision would not do: a settled restore lowers that."""
        head, lineage = self.policy_head(tenant), self.etcd_cache.lineage
        return round(1000 * max(head.applied_at, lineage.settled_at if lineage else 0))

    def systems(self, tenant: str) -> list[InstanceRecord]:
        applied_at = self.policy_order(tenant) / 1000
        return [system.record(tenant, applied_at) for system in self.policy(tenant).systems]

    def last_known(self, prefix: str) -> list[ServiceRecord]:
        """A service's replicas, by address. While etcd lists none, those last given are still the best guess."""
        if listed := self._services[prefix].values():
            self._last_known[prefix] = sorted(listed, key=lambda each: each.address)
        return self._last_known.get(prefix, [])

    def stands(self, record: InstanceRecord) -> bool:
        """An instance counts for as long as the token that registered it holds. A system has none."""
        return not record.token_digest or record.token_digest in self.principals

    async def authenticate(self, token: str) -> Principal:
        if not token:
            raise ReachError("UNAUTHENTICATED", "a token is needed: send `Authorization: Bearer TOKEN`")
        if not self.etcd_cache.loaded.is_set():
            try:
                await asyncio.wait_for(self.etcd_cache.loaded.wait(), _STARTING_SECONDS)
            except TimeoutError:
                raise ReachError("UNAVAILABLE", "still starting: etcd has not been read yet") from None
        key, bearers = digest(token), self.keyring.bearers
        if key not in bearers:
            await self.etcd_cache.catch_up()
            if key not in bearers:
                raise ReachError("UNAUTHENTICATED", self.keyring.why_not(key))
        return bearers[key]

    async def _read_ahead(self, changes: Mapping[str, Entry | None]) -> list[Policy]:
        """Reads a large policy in a thread while calls go on. For as long as it is held, reading it again is quick."""
        policies = []
        for key, entry in changes.items():
            if entry and key.startswith(keys.POLICY) and key == keys.policy_head(tenant := keys.tenant_of(key)):
                # Applying it reports what is wrong.
                with contextlib.suppress(Exception):
                    if (head := PolicyHead.FromString(entry.value)).chunks > 1:
                        policies.append(await asyncio.to_thread(schema.from_stored, self._stored_policy(tenant, head)))
        return policies

    def _stored_policy(self, tenant: str, head: PolicyHead) -> bytes:
        prefix = keys.policy_chunks(tenant, head.chunks_id)
        return b"".join(self.etcd_cache.durable[f"{prefix}{index}"] for index in range(head.chunks))

    def _apply(self, changes: Changes) -> None:
        for key, value in changes.items():
            try:
                self._apply_one(key, value)
            except Exception as error:
                records.report(key, error)
        # Only now, since a rotation takes one record away and puts another.
        if any(key.startswith(keys.TOKENS) for key in changes):
            self.keyring.refresh()

    def _apply_one(self, key: str, value: bytes | None) -> None:
        if key.startswith(keys.TOKENS):
            token_digest = key.removeprefix(keys.TOKENS)
            self.keyring.records.pop(token_digest, None)
            if value is not None:
                self.keyring.records[token_digest] = Token.FromString(value)
        elif key.startswith(keys.POLICY) and key == keys.policy_head(tenant := keys.tenant_of(key)):
            self._apply_policy(tenant, value or b"")
        elif key.startswith(keys.ROLLOUTS):
            tenant, capability = key.removeprefix(keys.ROLLOUTS).split("/")
            if value is None:
                self.rollouts.pop((tenant, capability), None)
            else:
                self.rollouts[tenant, capability] = _rollout(value)
            for listener in self.rollout_listeners:
                listener(tenant, capability)
        elif (services := self._services.get(key[: key.rfind("/") + 1])) is not None:
            services.pop(key, None)
            if value is not None:
                services[key] = ServiceRecord.FromString(value)
        elif key == keys.GOVERNOR:
            self.governor = None if value is None else ServiceRecord.FromString(value)

    def _apply_policy(self, tenant: str, value: bytes) -> None:
        self.damaged.add(tenant)
        if tenant not in self.policies:
            self.unreadable.add(tenant)
        head = PolicyHead.FromString(value)
        self.policies[tenant] = schema.from_stored(self._stored_policy(tenant, head)) if head.chunks else _NO_POLICY
        self.policy_revisions[tenant] = head.revision
        self.damaged.discard(tenant)
        self.unreadable.discard(tenant)
        for listener in self.policy_listeners:
            listener(tenant)


def _rollout(value: bytes) -> Rollout:
    rollout = Rollout.FromString(value)
    has_baseline = sum(share.weight for share in rollout.baseline) > 0
    if not (has_baseline and rollout.step < len(rollout.steps) and rollout.state in RolloutState.values()):
        raise ValueError("the rollout lacks its step, its state or the versions to go back to")
    return rollout
