"""Every RPC and route, with a request aimed at the owner's things and the answers that others must get.

`{task}`, `{approval}` and the like stand for the ids of what the owner's tenant holds. Its capability is `vault`.
"""

from dataclasses import dataclass, field

OK, FORBIDDEN, NOT_FOUND, UNMATCHED = "OK", "FORBIDDEN", "NOT_FOUND", "UNMATCHED"


@dataclass
class Door:
    """No token, and a wrong, a revoked and an expired one, are UNAUTHENTICATED at each."""

    # The role that it needs. The token that is too small has every scope and all lesser roles; if no role is needed,
    # it has nothing at all.
    role: str | None = None
    request: dict = field(default_factory=dict)
    too_small: str = FORBIDDEN
    # For another tenant's admin.
    foreign: str = OK
    # The owner's answer shows what no other's may.
    shows: bool = False
    # For a route: the path to ask, if that is not its own.
    path: str = ""
    # A refusal comes inside an answer with status 200.
    in_body: bool = False


@dataclass
class Internal:
    """It takes a secret of its own, and so refuses every token."""

    refusal: str = "UNAUTHENTICATED"


OPEN = "needs no token, and shows nothing of any tenant"

VAULT = {"target_capability": "vault"}
AGENT = {"name": "newcomer", "endpoint": "http://127.0.0.1:1"}
INSTANCE = Door(None, {"instance_id": "{instance}"}, foreign=NOT_FOUND)
CHAT = {"model": "vault", "messages": [{"role": "user", "content": "open"}]}
APPROVE = {"decision": "approve"}
OWNERS = {"query": {"tenant": "owner"}}


def listing(role=None, request=None, **more):
    return Door(role, request or {}, FORBIDDEN if role else OK, shows=True, **more)


def aimed(role=None, request=None, **more):
    """At one of the owner's things. Without a role, a token does not even see another's."""
    return Door(role, request or {}, FORBIDDEN if role else NOT_FOUND, NOT_FOUND, **more)


RPCS = {
    "Admin.CreateToken": Door("admin", {"principal": {"name": "spy", "tenant": "owner"}}, foreign=FORBIDDEN),
    "Admin.ListTokens": listing("admin"),
    "Admin.RotateToken": aimed("admin", {"id": "{token_id}"}),
    "Admin.RevokeToken": aimed("admin", {"id": "{token_id}"}),
    "Admin.ApplyPolicy": Door("admin", {"document": '{"capabilities": {"other": {"timeout": 9}}}'}),
    "Admin.GetPolicy": listing("viewer"),
    "Admin.DeletePolicy": aimed("admin", {"entries": ["vault"]}),
    "Admin.ListPolicyRevisions": listing("viewer"),
    "Admin.UndoPolicy": Door("admin"),
    "Admin.StartRollout": aimed("admin", {"capability": "vault", "version": "v3"}),
    "Admin.ListRollouts": listing("viewer"),
    "Admin.EndRollout": aimed("admin", {"capability": "vault"}),
    "Admin.Settle": Door("installation", {"keep_running": True}, foreign=FORBIDDEN),
    "Admin.ListAudit": listing("admin", OWNERS, foreign=FORBIDDEN),
    "Agent.Deliver": Internal(),
    "Events.Traffic": listing("viewer"),
    "Events.Trace": aimed("viewer", {"id": "{trace}"}, shows=True),
    "Events.Search": listing("viewer"),
    "Events.InFlight": listing("viewer"),
    "Governor.Govern": Internal(),
    "Governor.ShareAffinity": Internal(),
    "Ledger.Exchange": Internal(),
    "Observer.Record": Internal(),
    "Reach.Send": Door(None, {"frames": [{"id": 1, "open": {"header": VAULT}}]}, foreign=UNMATCHED, shows=True),
    "Reach.Route": Door(None, {"header": VAULT}, foreign=UNMATCHED, shows=True),
    "Reach.Catalog": listing(),
    "Reach.Ping": listing("viewer"),
    "Reach.Attach": Door(),
    "Registry.Register": Door(None, {"agent": AGENT}),
    "Registry.Heartbeat": INSTANCE,
    "Registry.Drain": INSTANCE,
    "Registry.Undrain": INSTANCE,
    "Registry.Deregister": INSTANCE,
    "Registry.List": listing(),
    # A router that a registry has not heard of yet is to try another.
    "Registry.Status": Internal("UNAVAILABLE"),
    "RouterHealth.Health": Door("viewer"),
    "Tasks.GetTask": aimed(None, {"id": "{task}"}, shows=True),
    "Tasks.ListTasks": listing(),
    "Tasks.ReadEvents": aimed(None, {"id": "{task}"}, shows=True),
    "Tasks.WatchTasks": listing(None, {"add": [{"number": 1, "task_id": "{task}"}], "poll": 1}),
    "Tasks.CancelTask": aimed(None, {"id": "{unmatched}"}),
    "Tasks.AssignTask": aimed("approver", {"id": "{unmatched}", "capability": "vault"}),
    "Tasks.ReplayTask": aimed(None, {"id": "{task}"}),
    "Tasks.ListApprovals": listing("approver"),
    "Tasks.GetApproval": aimed("approver", {"token": "{approval}"}, shows=True),
    "Tasks.Decide": aimed("approver", {"token": "{approval}", **APPROVE}),
    "Tasks.ListKeys": listing("admin"),
    "Tasks.SettleKey": aimed("admin", {"id": "{key}"}),
    "Tasks.ListMessages": listing("admin"),
    "Tasks.ResendMessage": aimed("admin", {"id": "{message}"}),
    "Tasks.GetSigningSecret": Door("admin", {"channel": "desk"}),
    "Tasks.ListTaskAudit": listing("admin", OWNERS, foreign=FORBIDDEN),
}

CALL = Door(None, {"capability": "vault"}, foreign=UNMATCHED, shows=True)
TRIAL = Door(None, {"capability": "vault"}, foreign=UNMATCHED, shows=True, in_body=True)
TOOL = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "vault", "arguments": {}}}
MESSAGE = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "hello"}]}
SEND = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": MESSAGE}}
# Whoever is no approver is never signed in.
PAGE = {"role": "approver", "too_small": "UNAUTHENTICATED", "foreign": NOT_FOUND, "path": "/approve/{approval}"}
EVERYWHERE = {"GET /healthz": OPEN, "GET /readyz": OPEN, "GET /metrics": OPEN}

ROUTES = {
    "registry": {},
    "governor": {},
    "ledger": {},
    "router-1": {
        "POST /v1/call/{capability}": Door(foreign=UNMATCHED, shows=True, path="/v1/call/vault"),
        "POST /v1/send": CALL,
        "POST /v1/route": CALL,
        "GET /v1/capabilities": listing(),
        "GET /v1/agents": listing(),
        "POST /v1/agents": Door(None, AGENT),
        "POST /v1/agents/{id}/heartbeat": Door(foreign=NOT_FOUND, path="/v1/agents/{instance}/heartbeat"),
        "POST /v1/agents/{id}/drain": Door(foreign=NOT_FOUND, path="/v1/agents/{instance}/drain"),
        "DELETE /v1/agents/{id}/drain": Door(foreign=NOT_FOUND, path="/v1/agents/{instance}/drain"),
        "DELETE /v1/agents/{id}": Door(foreign=NOT_FOUND, path="/v1/agents/{instance}"),
        # The other tenant's task waits for a `vault` of its own.
        "POST /v1/tasks": Door(None, {"capability": "vault"}),
        "GET /v1/tasks": listing(),
        "GET /v1/tasks/{id}": aimed(path="/v1/tasks/{task}", shows=True),
        "DELETE /v1/tasks/{id}": aimed(path="/v1/tasks/{unmatched}"),
        "POST /v1/tasks/{id}/assign": aimed("approver", {"capability": "vault"}, path="/v1/tasks/{unmatched}/assign"),
        "POST /v1/tasks/{id}/replay": aimed(path="/v1/tasks/{task}/replay"),
        "GET /v1/tasks/{id}/events": aimed(path="/v1/tasks/{task}/events", shows=True),
        "GET /v1/approvals": listing("approver"),
        "GET /v1/approvals/{token}": aimed("approver", path="/v1/approvals/{approval}", shows=True),
        "POST /v1/approvals/{token}": aimed("approver", APPROVE, path="/v1/approvals/{approval}"),
        "GET /v1/signing-secret": Door("admin", path="/v1/signing-secret?channel=desk"),
        "GET /v1/traffic": listing("viewer"),
        "GET /v1/traces/{id}": aimed("viewer", path="/v1/traces/{trace}", shows=True),
        "GET /v1/events": listing("viewer"),
        "GET /v1/calls": listing("viewer"),
        "* /{rest}": aimed(path="/nowhere"),
        "GET /approve/{link}": Door(shows=True, **PAGE),
        "POST /approve/{link}": Door(request={"action": "approve"}, **PAGE),
    },
    "gateway": {
        "* /mcp": Door(None, TOOL, foreign="Unknown tool", shows=True, in_body=True),
        "POST /a2a/{agent}": Door(None, SEND, foreign=UNMATCHED, path="/a2a/keeper", in_body=True),
        "POST /a2a/{agent}/": Door(None, SEND, foreign=UNMATCHED, path="/a2a/keeper/", in_body=True),
        "GET /a2a/{agent}/.well-known/agent-card.json": aimed(
            path="/a2a/keeper/.well-known/agent-card.json", shows=True
        ),
        "POST /v1/chat/completions": Door(None, CHAT, foreign=UNMATCHED, shows=True),
        "GET /v1/models": listing(),
        "GET /v1/models/{model}": aimed(path="/v1/models/vault", shows=True),
    },
    "observer": {
        "GET /": OPEN,
        "GET /static": OPEN,
        "POST /api/session": Door(None, {"token": "{own_token}"}, OK),
        "DELETE /api/session": OPEN,
        "GET /api/session": Door(too_small=OK, shows=True),
        "GET /api/traffic": listing("viewer"),
        "GET /api/trace": aimed("viewer", path="/api/trace?id={trace}", shows=True),
        "GET /api/search": listing("viewer"),
        "GET /api/in-flight": listing("viewer"),
        "GET /api/agents": listing(),
        "POST /api/agents/{id}/drain": Door(foreign=NOT_FOUND, path="/api/agents/{instance}/drain"),
        "GET /api/health": Door("viewer"),
        "GET /api/policy": listing("viewer"),
        "GET /api/approvals": listing("approver"),
        "GET /api/decisions": listing("approver"),
        "GET /api/approvals/{token}": aimed("approver", path="/api/approvals/{approval}", shows=True),
        "POST /api/approvals/{token}": aimed("approver", APPROVE, path="/api/approvals/{approval}"),
        "GET /api/unmatched": listing(),
        "POST /api/unmatched/{id}": aimed("approver", {"capability": "vault"}, path="/api/unmatched/{unmatched}"),
        "POST /api/route": TRIAL,
        "POST /api/call": TRIAL,
    },
    "embedder": {"POST /v1/embeddings": Internal()},
    "patrol": {"POST /v1/alerts": Internal()},
}
