"""The Admin service: tokens, policy and rollouts."""

from yarl import URL

from agentreach.errors import ReachError
from agentreach.v1 import admin_pb2 as admin
from agentreach.wire import exact_json
from reach_common import names
from reach_common.identity.principals import Principal
from reach_common.runtime.rpc import rpc
from reach_common.store import audit
from reach_common.store.cluster_state import ClusterState
from reach_common.store.durable import Durable
from reach_common.store.etcd import Etcd
from reach_registry.instances import Instances
from reach_registry.policies import Policies
from reach_registry.rollouts import Rollouts
from reach_registry.tokens import Tokens


class AdminServicer:
    def __init__(
        self, store: Etcd, durable: Durable, cluster: ClusterState, tokens: Tokens, instances: Instances
    ) -> None:
        self._etcd = store
        self._durable = durable
        self._cluster = cluster
        self._tokens = tokens
        self._policies = Policies(store, durable, cluster)
        self._rollouts = Rollouts(durable, cluster, instances)

    @rpc("admin")
    async def CreateToken(self, request: admin.CreateTokenRequest, caller: Principal) -> admin.CreateTokenResponse:
        return await self._tokens.create(caller, request)

    @rpc("admin")
    async def ListTokens(self, request: admin.ListTokensRequest, caller: Principal) -> admin.ListTokensResponse:
        await self._cluster.etcd_cache.catch_up()
        return admin.ListTokensResponse(tokens=self._tokens.visible_to(caller))

    @rpc("admin")
    async def RotateToken(self, request: admin.RotateTokenRequest, caller: Principal) -> admin.RotateTokenResponse:
        return await self._tokens.rotate(caller, request)

    @rpc("admin")
    async def RevokeToken(self, request: admin.RevokeTokenRequest, caller: Principal) -> admin.RevokeTokenResponse:
        await self._tokens.revoke(caller, request.id)
        return admin.RevokeTokenResponse()

    @rpc("admin")
    async def ApplyPolicy(self, request: admin.ApplyPolicyRequest, caller: Principal) -> admin.ApplyPolicyResponse:
        return await self._policies.apply(caller, request)

    @rpc("viewer")
    async def GetPolicy(self, request: admin.GetPolicyRequest, caller: Principal) -> admin.GetPolicyResponse:
        await self._cluster.etcd_cache.catch_up()
        revision, document = await self._policies.document(caller.tenant, request.revision)
        for channel in () if caller.has("admin") else document.get("channels", {}).values():
            if channel.get("url"):
                channel["url"] = f"{URL(channel['url']).origin()}/…"
        for system in () if caller.has("admin") else document.get("systems", ()):
            system["endpoint"] = system["endpoint"].partition("?")[0]
        return admin.GetPolicyResponse(revision=revision, document=exact_json.dumps(document).decode())

    @rpc("admin")
    async def DeletePolicy(self, request: admin.DeletePolicyRequest, caller: Principal) -> admin.DeletePolicyResponse:
        result = await self._policies.delete(caller, request)
        return admin.DeletePolicyResponse(revision=result.revision, changes=result.changes)

    @rpc("viewer")
    async def ListPolicyRevisions(self, request: object, caller: Principal) -> admin.ListPolicyRevisionsResponse:
        return admin.ListPolicyRevisionsResponse(revisions=await self._policies.history(caller.tenant))

    @rpc("admin")
    async def UndoPolicy(self, request: admin.UndoPolicyRequest, caller: Principal) -> admin.UndoPolicyResponse:
        result = await self._policies.undo(caller, request)
        return admin.UndoPolicyResponse(revision=result.revision, changes=result.changes)

    @rpc("admin")
    async def StartRollout(self, request: admin.StartRolloutRequest, caller: Principal) -> admin.StartRolloutResponse:
        return admin.StartRolloutResponse(rollout=await self._rollouts.start(caller, request))

    @rpc("viewer")
    async def ListRollouts(self, request: object, caller: Principal) -> admin.ListRolloutsResponse:
        await self._cluster.etcd_cache.catch_up()
        stored = sorted(self._cluster.rollouts.items())
        return admin.ListRolloutsResponse(rollouts=[each for (tenant, _), each in stored if tenant == caller.tenant])

    @rpc("admin")
    async def EndRollout(self, request: admin.EndRolloutRequest, caller: Principal) -> admin.EndRolloutResponse:
        return admin.EndRolloutResponse(rollout=await self._rollouts.end(caller, request))

    @rpc("admin")
    async def Settle(self, request: admin.SettleRequest, caller: Principal) -> admin.SettleResponse:
        if not caller.governs(names.DEFAULT_TENANT):
            raise ReachError("FORBIDDEN", "only an admin of the default tenant may settle etcd")
        await self._durable.settle(caller, request.keep_running)
        return admin.SettleResponse()

    @rpc("admin")
    async def ListAudit(self, request: admin.ListAuditRequest, caller: Principal) -> admin.ListAuditResponse:
        return admin.ListAuditResponse(records=await audit.read(self._etcd, audit.completed(request.query, caller)))
