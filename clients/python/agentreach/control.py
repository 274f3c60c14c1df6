"""Blocking calls to the registry's Registry and Admin services."""

import os
import secrets
from collections.abc import Mapping, Sequence
from typing import Any, cast

from agentreach.transport.context import Addresses
from agentreach.transport.replicas import BlockingClient
from agentreach.transport.tls import Tls
from agentreach.transport.tokens import Given
from agentreach.v1 import admin_pb2 as admin
from agentreach.v1 import registry_pb2 as registry
from agentreach.v1.admin_pb2_grpc import AdminStub
from agentreach.v1.agent_pb2 import AgentDesc
from agentreach.v1.audit_pb2 import AuditQuery, AuditRecord
from agentreach.v1.registry_pb2_grpc import RegistryStub
from agentreach.v1.rollout_pb2 import Rollout
from agentreach.wire import exact_json

_TIMEOUT_SECONDS = 10.0


class Control(BlockingClient):
    """Every method raises ReachError. It may be used from several threads."""

    def __init__(
        self,
        registry: Addresses | None = None,
        *,
        token: Given | None = None,
        context: str | os.PathLike[str] | None = None,
        tls: Tls | None = None,
    ) -> None:
        super().__init__("registry", registry, token, context, tls)

    def register(
        self, agent: AgentDesc, secret: str = "", timeout: float = _TIMEOUT_SECONDS
    ) -> registry.RegisterResponse:
        request = registry.RegisterRequest(agent=agent, secret=secret)
        return cast(registry.RegisterResponse, self._call(RegistryStub, "Register", request, timeout))

    def heartbeat(self, instance_id: str, *, wait: bool = False, timeout: float = _TIMEOUT_SECONDS) -> None:
        request = registry.HeartbeatRequest(instance_id=instance_id, wait=wait)
        self._call(RegistryStub, "Heartbeat", request, timeout)

    def drain(self, instance_id: str, timeout: float = _TIMEOUT_SECONDS, *, shutdown: bool = False) -> None:
        """It holds until `undrain`, or until the process ends. `shutdown` is for a process that is stopping."""
        reason = registry.DRAIN_REASON_SHUTDOWN if shutdown else registry.DRAIN_REASON_OPERATOR
        self._call(RegistryStub, "Drain", registry.DrainRequest(instance_id=instance_id, reason=reason), timeout)

    def undrain(self, target: str, timeout: float = 120) -> list[str]:
        """Ends the drain of the instance with this id, or of all those of this agent, and returns their ids."""
        request = registry.UndrainRequest(instance_id=target, agent=target)
        return list(self._call(RegistryStub, "Undrain", request, timeout).instance_ids)

    def deregister(self, instance_id: str, timeout: float = _TIMEOUT_SECONDS) -> None:
        self._call(RegistryStub, "Deregister", registry.DeregisterRequest(instance_id=instance_id), timeout)

    def instances(self) -> list[registry.Instance]:
        return list(self._call(RegistryStub, "List", registry.ListRequest()).instances)

    def create_token(
        self,
        agent: str,
        *,
        tenant: str = "",
        call: Sequence[str] = (),
        offer: Sequence[str] = (),
        roles: Sequence[str] = (),
        expires_seconds: float = 0,
    ) -> admin.CreateTokenResponse:
        principal = admin.Principal(tenant=tenant, name=agent, call=call, offer=offer, roles=roles)
        request = admin.CreateTokenRequest(principal=principal, expires_seconds=expires_seconds)
        return cast(admin.CreateTokenResponse, self._call(AdminStub, "CreateToken", request))

    def tokens(self) -> list[admin.Token]:
        return list(self._call(AdminStub, "ListTokens", admin.ListTokensRequest()).tokens)

    def rotate_token(
        self, token_id: str, *, grace_seconds: float | None = None, expires_seconds: float = 0
    ) -> admin.RotateTokenResponse:
        """Gives it a new secret. The old one holds through the grace, by default an hour."""
        request = admin.RotateTokenRequest(id=token_id, grace_seconds=grace_seconds, expires_seconds=expires_seconds)
        return cast(admin.RotateTokenResponse, self._call(AdminStub, "RotateToken", request))

    def revoke_token(self, token_id: str) -> None:
        self._call(AdminStub, "RevokeToken", admin.RevokeTokenRequest(id=token_id))

    def apply(
        self, policy: Mapping[str, Any], *, dry_run: bool = False, prune: bool = False
    ) -> admin.ApplyPolicyResponse:
        document = exact_json.formatted(policy, ensure_ascii=True)
        request = admin.ApplyPolicyRequest(document=document, dry_run=dry_run, prune=prune)
        # Checking the policy of a large import takes seconds.
        timeout = _TIMEOUT_SECONDS * (1 + len(document) / 500_000)
        return cast(admin.ApplyPolicyResponse, self._call(AdminStub, "ApplyPolicy", request, timeout))

    def policy(self, revision: int = 0) -> tuple[int, dict[str, Any]]:
        """A revision, by default the live one, and its document."""
        response = self._call(AdminStub, "GetPolicy", admin.GetPolicyRequest(revision=revision))
        return response.revision, exact_json.loads(response.document, as_written=True)

    def delete_policy(self, entries: Sequence[str], *, dry_run: bool = False) -> admin.DeletePolicyResponse:
        request = admin.DeletePolicyRequest(entries=entries, dry_run=dry_run)
        return cast(admin.DeletePolicyResponse, self._call(AdminStub, "DeletePolicy", request))

    def policy_history(self) -> list[admin.PolicyRevision]:
        return list(self._call(AdminStub, "ListPolicyRevisions", admin.ListPolicyRevisionsRequest()).revisions)

    def undo_policy(self, revision: int = 0, *, dry_run: bool = False) -> admin.UndoPolicyResponse:
        """Goes back to a revision, by default one step."""
        request = admin.UndoPolicyRequest(revision=revision, dry_run=dry_run, request_id=secrets.token_hex(8))
        return cast(admin.UndoPolicyResponse, self._call(AdminStub, "UndoPolicy", request))

    def start_rollout(
        self,
        capability: str,
        version: str,
        *,
        steps: Sequence[float] = (),
        step_calls: int | None = None,
        step_seconds: float | None = None,
    ) -> Rollout:
        request = admin.StartRolloutRequest(
            capability=capability, version=version, steps=steps, step_calls=step_calls, step_seconds=step_seconds
        )
        return cast(Rollout, self._call(AdminStub, "StartRollout", request).rollout)

    def rollouts(self) -> list[Rollout]:
        return list(self._call(AdminStub, "ListRollouts", admin.ListRolloutsRequest()).rollouts)

    def end_rollout(self, capability: str, *, clear: bool = False) -> Rollout:
        """Aborts it, or with `clear` removes it so that the policy's split applies again."""
        request = admin.EndRolloutRequest(capability=capability, clear=clear)
        return cast(Rollout, self._call(AdminStub, "EndRollout", request).rollout)

    def settle(self, *, keep_running: bool) -> None:
        self._call(AdminStub, "Settle", admin.SettleRequest(keep_running=keep_running))

    def audit(self, *, tenant: str = "", limit: int = 0, before: float = 0) -> list[AuditRecord]:
        """The changes to tokens, policy and rollouts, newest first."""
        request = admin.ListAuditRequest(query=AuditQuery(tenant=tenant, limit=limit, before=before))
        return list(self._call(AdminStub, "ListAudit", request).records)

    def _call(self, stub: Any, method: str, request: object, timeout: float = _TIMEOUT_SECONDS) -> Any:
        return self.replicas.call(stub, method, request, self._token(), timeout)
