"""Makes, lists, rotates and revokes tokens. Only their hashes are stored."""

import asyncio
import logging
import math
import secrets
import time
from collections.abc import Callable

from agentreach.errors import ReachError
from agentreach.v1 import admin_pb2
from agentreach.v1.admin_pb2 import Token
from reach_common import names
from reach_common.identity.principals import ROLES, Principal, digest
from reach_common.limits.shares import fair_share
from reach_common.store import audit, etcd, keys
from reach_common.store.cluster_state import ClusterState
from reach_common.store.durable import Durable, Plan, Step
from reach_common.store.etcd import Etcd, EtcdError, Operation

log = logging.getLogger(__name__)

_MAX_PATTERNS = 256
_MAX_SECONDS = 3650 * 86400
_GRACE_SECONDS = 3600
_EARLIER_KEPT = 8
_RECOVERY_SECONDS = 3600


class Tokens:
    def __init__(self, store: Etcd, durable: Durable, cluster: ClusterState, limit: int, total: int) -> None:
        self._limit, self._total = limit, total
        self._etcd = store
        self._durable = durable
        self._etcd_cache = cluster.etcd_cache
        self._keyring = cluster.keyring

    async def bootstrap(self, secret: str) -> None:
        """Stores the first admin token, if etcd has never held any. A revoked one thus stays revoked."""
        admin = admin_pb2.Principal(tenant=names.DEFAULT_TENANT, name="admin", call=["*"], offer=["*"], roles=["admin"])

        async def plan() -> list[Step]:
            return [] if self._etcd_cache.lineage else _creating(None, "token.create", secret, admin, 0)

        await self._insist(plan, unless=lambda: self._etcd_cache.lineage is not None)

    async def recover(self, secret: str) -> None:
        """Stores an admin token for an hour. Each secret serves once, in case the setting is left in place."""
        admin = admin_pb2.Principal(tenant=names.DEFAULT_TENANT, name="recovery", roles=["admin"])
        used = keys.RECOVERIES + digest(secret)

        async def plan() -> list[Step]:
            if self._etcd_cache.lineage is None:
                raise EtcdError("the first token goes first")
            if (await self._etcd.get(used))[0] or digest(secret) in (*self._keyring.records, *self._keyring.bearers):
                log.warning("the recovery token is not new, so it is ignored")
                return []
            return [etcd.put(used, b""), *_creating(None, "token.recover", secret, admin, _RECOVERY_SECONDS)]

        await self._insist(plan, unless=lambda: False)

    async def create(self, admin: Principal, request: admin_pb2.CreateTokenRequest) -> admin_pb2.CreateTokenResponse:
        wanted, secret = request.principal, _new_secret()
        wanted.tenant = wanted.tenant or admin.tenant
        _check(wanted)
        _check_seconds("a token's life", request.expires_seconds)
        if not admin.governs(wanted.tenant):
            raise ReachError("FORBIDDEN", "only an admin of the default tenant may make tokens for another")

        async def plan() -> list[Step]:
            stored = self._keyring.records.values()
            held = sum(each.principal.tenant == wanted.tenant for each in stored)
            if held >= self._limit:
                limit = f"a tenant may have {self._limit} tokens; revoke some, or raise the registry's --max-tokens"
                raise ReachError("OVERLOADED", limit, retryable=False)
            if held >= fair_share(self._total, len(stored) - held):
                limit = f"this tenant has its share of the {self._total} tokens of all tenants"
                raise ReachError("OVERLOADED", f"{limit}; --max-total-tokens raises the limit", retryable=False)
            return _creating(admin, "token.create", secret, wanted, request.expires_seconds)

        await self._durable.change(plan)
        return admin_pb2.CreateTokenResponse(token=secret, id=_id(secret))

    def visible_to(self, admin: Principal) -> list[Token]:
        visible = []
        for stored in self._keyring.records.values():
            if admin.governs(stored.principal.tenant):
                visible.append(token := Token.FromString(stored.SerializeToString()))
                token.ClearField("first_digest")
                for each in token.earlier:
                    each.ClearField("digest")
        return sorted(visible, key=lambda each: each.created_at)

    async def rotate(self, admin: Principal, request: admin_pb2.RotateTokenRequest) -> admin_pb2.RotateTokenResponse:
        grace = request.grace_seconds if request.HasField("grace_seconds") else _GRACE_SECONDS
        _check_seconds("the grace", grace)
        _check_seconds("a token's life", request.expires_seconds)
        response = admin_pb2.RotateTokenResponse(token=_new_secret())

        async def plan() -> list[Step]:
            (newest, old), now = self._find(admin, request.id), time.time()
            life = request.expires_seconds or (old.expires_at and old.expires_at - (old.rotated_at or old.created_at))
            token = Token(id=old.id, principal=old.principal, created_at=old.created_at, rotated_at=now)
            token.first_digest, token.expires_at = old.first_digest or newest, life and now + life
            earlier = [*((each.digest, each.until) for each in old.earlier), (newest, math.inf)]
            for each, until in earlier[-_EARLIER_KEPT:]:
                # With no grace, it must not hold on a router whose clock is behind.
                token.earlier.add(digest=each, until=grace and min(until, old.expires_at or math.inf, now + grace))
            response.expires_at, response.grace_until = token.expires_at, token.earlier[-1].until
            detail = f"{_describe(token)}; a grace of {grace:g} s"
            return [
                etcd.delete(keys.TOKENS + newest),
                _storing(response.token, token),
                audit.record(admin, token.principal.tenant, "token.rotate", token.id, detail),
            ]

        await self._durable.change(plan)
        return response

    async def revoke(self, admin: Principal, token_id: str) -> None:
        async def plan() -> list[Step]:
            newest, token = self._find(admin, token_id)
            live = self._keyring.principals.values()
            if [each.token.id for each in live if each.governs(names.DEFAULT_TENANT)] == [token_id]:
                raise ReachError("INVALID", "this is the last admin token: make another one first")
            record = audit.record(admin, token.principal.tenant, "token.revoke", token_id, _describe(token))
            return [etcd.delete(keys.TOKENS + newest), etcd.delete(keys.SIGN_OUTS + token_id), record]

        await self._durable.change(plan)

    def _find(self, admin: Principal, token_id: str) -> tuple[str, Token]:
        for newest, token in self._keyring.records.items():
            if token.id == token_id and admin.governs(token.principal.tenant):
                return newest, token
        raise ReachError("NOT_FOUND", f"there is no token with the id {token_id!r:.60}")

    async def _insist(self, plan: Plan, unless: Callable[[], bool]) -> None:
        await self._etcd_cache.loaded.wait()
        while not unless():
            try:
                await self._durable.change(plan)
                return
            except EtcdError:
                await asyncio.sleep(0.25)


def _new_secret() -> str:
    return f"reach_{secrets.token_urlsafe(32)}"


def _id(secret: str) -> str:
    return digest(digest(secret))[:12]


def _creating(
    actor: Principal | None, action: str, secret: str, principal: admin_pb2.Principal, seconds: float
) -> list[Step]:
    now = time.time()
    token = Token(id=_id(secret), principal=principal, created_at=now, expires_at=seconds and now + seconds)
    return [_storing(secret, token), audit.record(actor, principal.tenant, action, token.id, _describe(token))]


def _storing(secret: str, token: Token) -> Operation:
    return etcd.put(keys.TOKENS + digest(secret), token.SerializeToString())


def _describe(token: Token) -> str:
    principal = token.principal
    parts = [f"for {principal.name}"]
    if token.expires_at:
        parts.append(time.strftime("until %Y-%m-%dT%H:%M:%SZ", time.gmtime(token.expires_at)))
    parts += [f"{name} {' '.join(each)}" for name in ("roles", "call", "offer") if (each := getattr(principal, name))]
    return "; ".join(parts)


def _check_seconds(what: str, seconds: float) -> None:
    if not 0 <= seconds <= _MAX_SECONDS:
        raise ReachError("INVALID", f"{what} may be from 0 seconds to {_MAX_SECONDS // 86400} days")


def _check(principal: admin_pb2.Principal) -> None:
    with names.as_invalid():
        names.check_name(principal.name)
        names.check_name(principal.tenant)
        patterns = [*principal.call, *principal.offer]
        if len(patterns) > _MAX_PATTERNS:
            raise ValueError(f"a token takes at most {_MAX_PATTERNS} patterns")
        for pattern in patterns:
            names.check_pattern(pattern)
        for role in principal.roles:
            if role not in ROLES:
                raise ValueError(f"{role!r:.60} is not a role; these are: {', '.join(ROLES)}")
