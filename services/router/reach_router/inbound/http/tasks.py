"""The HTTP routes for tasks and approvals, which the ledger answers."""

import contextlib
import secrets
from typing import Any

from aiohttp import web

from agentreach.errors import ReachError
from agentreach.v1 import tasks_pb2 as wire
from agentreach.v1.frame_pb2 import State
from agentreach.wire import exact_json
from agentreach.wire.listings import approval_document, receipt_document, task_document
from reach_common.identity.principals import Principal
from reach_router.inbound.http import http_replies, http_requests, http_transfers
from reach_router.inbound.http.http_replies import event, json_response
from reach_router.inbound.http.http_requests import Handler, path_part
from reach_router.ledger.link import LedgerLink


class TaskRoutes:
    def __init__(self, ledger: LedgerLink) -> None:
        self._ledger = ledger

    def table(self) -> list[tuple[str, str, Handler]]:
        return [
            ("GET", "/v1/tasks", self._list),
            ("GET", "/v1/tasks/{id}", self._get),
            ("DELETE", "/v1/tasks/{id}", self._change("CancelTask", wire.CancelTaskRequest)),
            ("POST", "/v1/tasks/{id}/assign", self._change("AssignTask", wire.AssignTaskRequest)),
            ("POST", "/v1/tasks/{id}/replay", self._change("ReplayTask", wire.ReplayTaskRequest)),
            ("GET", "/v1/tasks/{id}/events", self._events),
            ("GET", "/v1/approvals", self._approvals),
            ("GET", "/v1/approvals/{token}", self._approval),
            ("POST", "/v1/approvals/{token}", self._decide),
            ("GET", "/v1/signing-secret", self._signing_secret),
        ]

    async def _list(self, request: web.Request, caller: Principal) -> web.StreamResponse:
        state = f"STATE_{request.query.get('state', 'unspecified').upper()}"
        if state not in (known := State.keys()):
            raise ReachError("INVALID", f"state must be one of {', '.join(each[6:] for each in known[1:])}")
        listing = await self._ask(
            request, "ListTasks", wire.ListTasksRequest(state=State.Value(state), **_paging(request))
        )
        return json_response({"tasks": [task_document(task, with_reply=False) for task in listing.tasks]})

    async def _get(self, request: web.Request, caller: Principal) -> web.StreamResponse:
        wanted = wire.GetTaskRequest(id=path_part(request, "id"), wait_seconds=_number(request.query, "wait"))
        return json_response(task_document((await self._ask(request, "GetTask", wanted)).task))

    def _change(self, method: str, message: Any) -> Handler:
        async def change(request: web.Request, caller: Principal) -> web.StreamResponse:
            wanted = await http_requests.message(request, message())
            wanted.id = path_part(request, "id")
            return json_response(task_document((await self._ask(request, method, wanted)).task))

        return change

    async def _events(self, request: web.Request, caller: Principal) -> web.StreamResponse:
        after = int(_number(request.headers, "Last-Event-ID") or _number(request.query, "after"))
        wanted = wire.ReadEventsRequest(id=path_part(request, "id"), after=after)
        found = await self._ask(request, "ReadEvents", wanted)
        wanted.wait_seconds = http_replies.KEEP_ALIVE_SECONDS
        response = http_replies.event_stream()
        # A stream that ends without `done` or `error` is to be resumed, as after any other break.
        with contextlib.suppress(ConnectionError, ReachError):
            await response.prepare(request)
            while True:
                text = b"".join(map(_as_event, found.events)) or http_replies.KEEP_ALIVE
                await http_transfers.write(request, response, text)
                if found.HasField("task"):
                    name = b"error" if found.task.end.HasField("error") else b"done"
                    document = task_document(found.task, with_reply=not found.task.end.streamed)
                    text = event(name, exact_json.dumps(document), found.task.end.content_type)
                    await http_transfers.write(request, response, text)
                    break
                wanted.after = found.events[-1].id if found.events else wanted.after
                found = await self._ask(request, "ReadEvents", wanted)
        return response

    async def _approvals(self, request: web.Request, caller: Principal) -> web.StreamResponse:
        wanted = wire.ListApprovalsRequest(closed=request.query.get("closed") == "true", **_paging(request))
        listing = await self._ask(request, "ListApprovals", wanted)
        return json_response({"approvals": [approval_document(approval) for approval in listing.approvals]})

    async def _approval(self, request: web.Request, caller: Principal) -> web.StreamResponse:
        found = await self._ask(request, "GetApproval", wire.GetApprovalRequest(token=path_part(request, "token")))
        return json_response(approval_document(found.approval))

    async def _decide(self, request: web.Request, caller: Principal) -> web.StreamResponse:
        wanted = await http_requests.message(request, wire.DecideRequest())
        wanted.token, wanted.request_id = path_part(request, "token"), wanted.request_id or secrets.token_hex(8)
        return json_response(receipt_document((await self._ask(request, "Decide", wanted)).receipt))

    async def _signing_secret(self, request: web.Request, caller: Principal) -> web.StreamResponse:
        wanted = wire.GetSigningSecretRequest(
            channel=request.query.get("channel", "").encode(errors="replace").decode()
        )
        return json_response({"secret": (await self._ask(request, "GetSigningSecret", wanted)).secret})

    async def _ask(self, request: web.Request, method: str, message: object) -> Any:
        return await self._ledger.forward(method, message, http_requests.token(request))


def _as_event(stored: wire.Event) -> bytes:
    if stored.HasField("data"):
        content_type = stored.data.content_type
        text = event(b"chunk", http_replies.as_json(stored.data.payload, content_type), content_type)
    elif stored.HasField("restart"):
        text = event(b"restart", exact_json.dumps({"reason": stored.restart.reason}))
    else:
        text = event(b"progress", http_replies.progress_json(stored.progress))
    return b"id: %d\n%b" % (stored.id, text)


def _paging(request: web.Request) -> dict[str, Any]:
    return {"limit": int(_number(request.query, "limit")), "before": _number(request.query, "before")}


def _number(fields: Any, name: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= (number := float(fields.get(name) or 0)) < 2**32:
            return number
    raise ReachError("INVALID", f"{name} must be a number that is not negative")
