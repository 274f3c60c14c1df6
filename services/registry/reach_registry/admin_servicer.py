"""The Admin service: tokens, policy and rollouts."""

from yarl import URL

from agentreach import exact_json
from agentreach.errors import ReachError
from agentreach.v1 import admin_pb2 as admin
from reach_common import audit, names
from reach_common.directory import Directory
from reach_common.door import door
from reach_common.durable import Durable
from reach_common.etcd import Etcd
from reach_common.principals import Principal
from reach_registry.policies import Policies
from reach_registry.rollouts import Rollouts
from reach_registry.tokens import Tokens


class AdminServicer:
    def __init__(
        self,
        store: Etcd,
        directory: Directory,
        tokens: Tokens,
        policies: Policies,
        rollouts: Rollouts,
        durable: Durable,
    ) -> None:
        self._etcd = store
        self._directory = directory
        self._tokens = tokens
        self._policies = policies
        self._rollouts = rollouts
        self._durable = durable

    @door("admin")
    async def CreateToken(self, request: admin.CreateTokenRequest, caller: Principal) -> admin.CreateTokenResponse:
        return await self._tokens.create(caller, request)

    @door("admin")
    async def ListTokens(self, request: admin.ListTokensRequest, caller: Principal) -> admin.ListTokensResponse:
        await self._directory.mirror.catch_up()
        return admin.ListTokensResponse(tokens=self._tokens.visible_to(caller))

    @door("admin")
    async def RotateToken(self, request: admin.RotateTokenRequest, caller: Principal) -> admin.RotateTokenResponse:
        return await self._tokens.rotate(caller, request)

    @door("admin")
    async def RevokeToken(self, request: admin.RevokeTokenRequest, caller: Principal) -> admin.RevokeTokenResponse:
        await self._tokens.revoke(caller, request.id)
        return admin.RevokeTokenResponse()

    @door("admin")
    async def ApplyPolicy(self, request: admin.ApplyPolicyRequest, caller: Principal) -> admin.ApplyPolicyResponse:
        return await self._policies.apply(caller, request)

    @door("viewer")
    async def GetPolicy(self, request: admin.GetPolicyRequest, caller: Principal) -> admin.GetPolicyResponse:
        await self._directory.mirror.catch_up()
        revision, document = await self._policies.document(caller.tenant, request.revision)
        for channel in () if caller.has("admin") else document.get("channels", {}).values():
            if channel.get("url"):
                channel["url"] = f"{URL(channel['url']).origin()}/…"
        for system in () if caller.has("admin") else document.get("systems", ()):
            system["endpoint"] = system["endpoint"].partition("?")[0]
        return admin.GetPolicyResponse(revision=revision, document=exact_json.dumps(document).decode())

    @door("admin")
    async def DeletePolicy(self, request: admin.DeletePolicyRequest, caller: Principal) -> admin.DeletePolicyResponse:
        result = await self._policies.delete(caller, request)
        return admin.DeletePolicyResponse(revision=result.revision, changes=result.changes)

    @door("viewer")
    async def ListPolicyRevisions(self, request: object, caller: Principal) -> admin.ListPolicyRevisionsResponse:
        return admin.ListPolicyRevisionsResponse(revisions=await self._policies.history(caller.tenant))

    @door("admin")
    async def UndoPolicy(self, request: admin.UndoPolicyRequest, caller: Principal) -> admin.UndoPolicyResponse:
        result = await self._policies.undo(caller, request)
        return admin.UndoPolicyResponse(revision=result.revision, changes=result.changes)

    @door("admin")
    async def StartRollout(self, request: admin.StartRolloutRequest, caller: Principal) -> admin.StartRolloutResponse:
        return admin.StartRolloutResponse(rollout=await self._rollouts.start(caller, request))

    @door("viewer")
    async def ListRollouts(self, request: object, caller: Principal) -> admin.ListRolloutsResponse:
        await self._directory.mirror.catch_up()
        stored = sorted(self._directory.rollouts.items())
        return admin.ListRolloutsResponse(rollouts=[each for (tenant, _), each in stored if tenant == caller.tenant])

    @door("admin")
    async def EndRollout(self, request: admin.EndRolloutRequest, caller: Principal) -> admin.EndRolloutResponse:
        return admin.EndRolloutResponse(rollout=await self._rollouts.end(caller, request))

    @door("admin")
    async def Settle(self, request: admin.SettleRequest, caller: Principal) -> admin.SettleResponse:
        if not caller.governs(names.DEFAULT_TENANT):
            raise ReachError("FORBIDDEN", "only an admin of the default tenant may settle etcd")
        await self._durable.settle(caller, request.keep_running)
        return admin.SettleResponse()

    @door("admin")
    async def ListAudit(self, request: admin.ListAuditRequest, caller: Principal) -> admin.ListAuditResponse:
        return admin.ListAuditResponse(records=await audit.read(self._etcd, audit.completed(request.query, caller)))
