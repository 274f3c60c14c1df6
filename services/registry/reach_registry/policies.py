"""Applies policy: each revision is immutable, stored in chunks, and goes live by one swap of its head."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from google.protobuf.message import DecodeError
from pydantic import ValidationError

from agentreach.errors import ReachError
from agentreach.v1.admin_pb2 import (
    ApplyPolicyRequest,
    ApplyPolicyResponse,
    DeletePolicyRequest,
    PolicyChange,
    PolicyRevision,
    UndoPolicyRequest,
)
from agentreach.v1.store_pb2 import PolicyHead
from agentreach.wire import exact_json
from reach_common import names
from reach_common.identity.principals import Principal
from reach_common.net import guard
from reach_common.policy import schema
from reach_common.policy.schema import Policy, Share
from reach_common.store import audit, etcd, keys, records
from reach_common.store.cluster_state import ClusterState
from reach_common.store.durable import Durable, Step
from reach_common.store.etcd import Etcd, Operation
from reach_common.wire import capability_json

Document = dict[str, Any]
# Gives the new document from the current one, and may add to the new revision's head.
Edit = Callable[[Document, PolicyHead], Awaitable[Document]]

MAX_POLICY_BYTES = 8 * 1024 * 1024
_CHUNK_BYTES = 256 * 1024
_REVISIONS_KEPT = 100
# A hundred large revisions would take most of etcd's quota.
_CHUNKS_KEPT = 128
# A transaction takes only so many operations. Later changes drop the rest.
_MAX_FORGOTTEN = 16
_MAX_OVERRULED = 64
_ROOTS = (keys.POLICY, keys.POLICY_HISTORY)


class Policies:
    def __init__(self, store: Etcd, durable: Durable, cluster: ClusterState) -> None:
        self._etcd = store
        self._durable = durable
        self._cluster = cluster

    async def apply(self, author: Principal, request: ApplyPolicyRequest) -> ApplyPolicyResponse:
        if request.ByteSize() > MAX_POLICY_BYTES:
            raise _too_large()
        try:
            given, named = await asyncio.to_thread(_read, request.document)
        except (ValueError, RecursionError) as error:
            raise ReachError("INVALID", f"the policy is not valid JSON: {error}") from None
        # Only what is applied now: a rule that is newer than another entry must not block every change.
        for place, url in _urls(given):
            guard.check(place, url, guard.Egress(author.tenant))

        async def merge(current: Document, head: PolicyHead) -> Document:
            if request.prune:
                return named
            sections = {key: current.get(key, {}) | value for key, value in named.items() if isinstance(value, dict)}
            return current | named | sections

        return await self._rewrite(author, "policy.apply", merge, request.dry_run, replaces_all=request.prune)

    async def delete(self, author: Principal, request: DeletePolicyRequest) -> ApplyPolicyResponse:
        async def remove(current: Document, head: PolicyHead) -> Document:
            known = _entries(current)
            for wanted in request.entries:
                found = [wanted] if wanted in known else [each for each in known if each.partition(".")[2] == wanted]
                if len(found) > 1:
                    raise ReachError("AMBIGUOUS", f"name one of {', '.join(found)}")
                if not found:
                    hint = names.did_you_mean(wanted, [*known, *(each.partition(".")[2] for each in known)])
                    raise ReachError("NOT_FOUND", f"the policy has no entry {wanted!r:.150}{hint}")
                section, _, name = found[0].partition(".")
                (current[section] if name else current).pop(name or section, None)
            return current

        return await self._rewrite(author, "policy.delete", remove, request.dry_run)

    async def undo(self, author: Principal, request: UndoPolicyRequest) -> ApplyPolicyResponse:
        async def restore(current: Document, head: PolicyHead) -> Document:
            live = self._cluster.policy_head(author.tenant)
            if request.request_id and live.request_id == request.request_id:
                return current
            if not (wanted := request.revision or live.previous) and not current:
                raise ReachError("NOT_FOUND", "there is nothing to undo")
            earlier, document = await self._stored(author.tenant, wanted) if wanted else (PolicyHead(), {})
            head.summary, head.request_id = f"back to revision {wanted}: ", request.request_id
            if not request.revision:
                head.previous = earlier.previous
            return _keyed(document)

        return await self._rewrite(author, "policy.undo", restore, request.dry_run, replaces_all=bool(request.revision))

    async def document(self, tenant: str, revision: int) -> tuple[int, Document]:
        if revision:
            return revision, (await self._stored(tenant, revision))[1]
        self._require_readable(tenant)
        return self._cluster.policy_revisions.get(tenant, 0), self._cluster.policy(tenant).document()

    async def history(self, tenant: str) -> list[PolicyRevision]:
        return [
            PolicyRevision(revision=head.revision, author=head.author, applied_at=head.applied_at, summary=head.summary)
            for head in await self._heads(tenant)
        ]

    async def _heads(self, tenant: str) -> list[PolicyHead]:
        """The newest first."""
        entries, _ = await self._etcd.load(keys.policy_revisions(tenant))
        heads = (records.read(PolicyHead, key, entry.value) for key, entry in reversed(entries.items()))
        return list(filter(None, heads))

    async def _stored(self, tenant: str, revision: int) -> tuple[PolicyHead, Document]:
        entry, _ = await self._etcd.get(keys.policy_revision(tenant, revision))
        if entry is None:
            raise ReachError("NOT_FOUND", f"revision {revision} of the policy is not kept")
        try:
            head = PolicyHead.FromString(entry.value)
            prefix = keys.policy_chunks(tenant, head.chunks_id, keys.POLICY_HISTORY)
            chunks, _ = await self._etcd.load(prefix)
            stored = b"".join(chunks[f"{prefix}{index}"].value for index in range(head.chunks))
            return head, schema.from_stored(stored).document()
        except (DecodeError, KeyError, ValueError) as error:
            raise ReachError("INVALID", f"revision {revision} of the policy cannot be read: {error!s:.300}") from None

    def _require_readable(self, tenant: str) -> None:
        if tenant in self._cluster.damaged:
            advice = "upgrade the registry, or replace it with `reach apply --prune` or `reach policy undo --to`"
            raise ReachError("UNAVAILABLE", f"this registry cannot read the live policy: {advice}", retryable=False)

    async def _rewrite(
        self, author: Principal, action: str, edit: Edit, dry_run: bool, *, replaces_all: bool = False
    ) -> ApplyPolicyResponse:
        tenant, response = author.tenant, ApplyPolicyResponse()
        unused: list[Operation] = []

        async def plan() -> list[Step]:
            if not replaces_all:
                self._require_readable(tenant)
            live, before = self._cluster.policy_head(tenant), self._cluster.policy(tenant)
            repairs = tenant in self._cluster.damaged
            newest = max(each.revision for each in (live, *(await self._heads(tenant) if repairs else ())))
            head = PolicyHead(revision=newest + 1, previous=live.revision, author=author.name)
            edited = await edit(_keyed(await asyncio.to_thread(before.document)), head)
            after, changes, stored = await asyncio.to_thread(_revised, before, edited)
            response.CopyFrom(ApplyPolicyResponse(revision=live.revision, changes=changes))
            if dry_run or not (changes or repairs):
                return list(unused)
            await self._store_chunks(tenant, head, stored)
            response.revision = head.revision
            head.applied_at = max(time.time(), (self._cluster.policy_order(tenant) + 1) / 1000)
            head.summary += _summary(changes)
            operations = [
                etcd.put(keys.policy_head(tenant), head.SerializeToString()),
                etcd.put(keys.policy_revision(tenant, head.revision), head.SerializeToString()),
                etcd.delete_prefix(keys.policy_chunks(tenant, live.chunks_id)),
                *self._end_overruled_rollouts(tenant, before, after),
                *await self._forget(tenant, head),
                *unused,
                audit.record(author, tenant, action, f"revision {head.revision}", head.summary),
            ]
            # Should this plan lose its race, the next one clears its chunks away.
            unused.extend(etcd.delete_prefix(keys.policy_chunks(tenant, head.chunks_id, root)) for root in _ROOTS)
            return operations

        await self._durable.change(plan)
        return response

    def _end_overruled_rollouts(self, tenant: str, before: Policy, after: Policy) -> list[Operation]:
        def split(each: Policy, capability: str) -> list[Share]:
            return each.capabilities[capability].split if capability in each.capabilities else []

        overruled = [
            etcd.delete(keys.rollout(tenant, capability))
            for owner, capability in self._cluster.rollouts
            if owner == tenant and split(before, capability) != split(after, capability)
        ]
        if len(overruled) > _MAX_OVERRULED:
            raise ReachError("INVALID", f"one change may overrule at most {_MAX_OVERRULED} rollouts; apply it in parts")
        return overruled

    async def _forget(self, tenant: str, newest: PolicyHead) -> list[Operation]:
        heads, operations = [newest, *await self._heads(tenant)], []
        for _ in range(_MAX_FORGOTTEN):
            if len(heads) <= _REVISIONS_KEPT and sum(head.chunks for head in heads) <= _CHUNKS_KEPT:
                break
            oldest = heads.pop()
            operations.append(etcd.delete(keys.policy_revision(tenant, oldest.revision)))
            operations.append(etcd.delete_prefix(keys.policy_chunks(tenant, oldest.chunks_id, keys.POLICY_HISTORY)))
        return operations

    async def _store_chunks(self, tenant: str, head: PolicyHead, stored: bytes) -> None:
        if len(stored) > MAX_POLICY_BYTES:
            raise _too_large()
        head.chunks_id = secrets.token_hex(8)
        for start in range(0, len(stored), _CHUNK_BYTES):
            chunk = stored[start : start + _CHUNK_BYTES]
            places = (f"{keys.policy_chunks(tenant, head.chunks_id, root)}{head.chunks}" for root in _ROOTS)
            await self._etcd.commit(*(etcd.put(place, chunk) for place in places))
            head.chunks += 1


def _read(text: str) -> tuple[Policy, Document]:
    """This and `_revised` run in a thread: a large import takes seconds, for which heartbeats cannot wait."""
    given = _validated(capability_json.as_value(text))
    return given, _keyed(given.document())


def _revised(before: Policy, edited: Document) -> tuple[Policy, list[PolicyChange], bytes]:
    after = _validated(_listed(edited), whole=True)
    old, new = _keyed(before.document()), _keyed(after.document())
    earlier = {system.name: system for system in before.systems}
    for system in after.systems:
        if earlier.get(system.name) is system:
            del old["systems"][system.name], new["systems"][system.name]
    return after, _diff(old, new), schema.to_stored(after)


def _urls(given: Policy) -> Iterator[tuple[str, str]]:
    """All that the services would dial, each with its place."""
    systems = {f"systems.{system.name}": system for system in given.systems}
    yield from ((place, system.endpoint) for place, system in systems.items())
    yield from ((f"channels.{name}", channel.url) for name, channel in given.channels.items() if channel.url)
    for place, entry in (*systems.items(), *((f"agents.{name}", overlay) for name, overlay in given.agents.items())):
        identities = (entry.auth, *entry.auth.named.values()) if entry.auth else ()
        yield from ((f"{place}.auth", each.oauth2.token_url) for each in identities if each.oauth2)


def _keyed(document: Document) -> Document:
    """With the systems under their names, so that they are edited like the entries of any other section."""
    if "systems" not in document:
        return document
    return document | {"systems": {system["name"]: system for system in document["systems"]}}


def _listed(document: Document) -> Document:
    return document | {"systems": list(document["systems"].values())} if "systems" in document else document


def _too_large() -> ReachError:
    return ReachError("TOO_LARGE", f"a tenant's policy may take at most {MAX_POLICY_BYTES >> 20} MiB as JSON")


def _validated(document: object, *, whole: bool = False) -> Policy:
    try:
        valid = Policy.model_validate(document)
        if whole:
            valid.check_whole()
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:5])
        raise ReachError("INVALID", f"the policy is not valid: {'; '.join(problems)}") from None
    except ValueError as error:
        raise ReachError("INVALID", f"the policy is not valid: {error}") from None
    return valid


def _summary(changes: list[PolicyChange]) -> str:
    verbs = [("added" if not each.before else "removed" if not each.after else "changed", each) for each in changes]
    more = f", and {len(changes) - 5} more" if len(changes) > 5 else ""
    return ", ".join(f"{verb} {change.entry}" for verb, change in verbs[:5]) + more


def _entries(document: Document) -> dict[str, str]:
    """Each entry of a section, and each top-level setting, as JSON."""
    flat: Document = {}
    for key, value in document.items():
        flat |= {f"{key}.{name}": entry for name, entry in value.items()} if isinstance(value, dict) else {key: value}
    return {name: exact_json.formatted(entry) for name, entry in flat.items()}


def _diff(before: Document, after: Document) -> list[PolicyChange]:
    old, new = _entries(before), _entries(after)
    return [
        PolicyChange(entry=name, before=old.get(name, ""), after=new.get(name, ""))
        for name in sorted(old.keys() | new.keys())
        if old.get(name) != new.get(name)
    ]
