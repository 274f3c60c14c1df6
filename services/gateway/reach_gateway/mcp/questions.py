"""An agent's question as MCP's input requests, and the answers as the next call.

What must last between the two travels with the client, signed with its token so that any replica can check it. The
token's holder gains nothing by forging it: it yields a session id and a payload, which any caller may choose.
"""

import base64
import contextlib
import hashlib
import hmac
import json
from dataclasses import dataclass
from typing import Any

import mcp_types as types
from mcp import MCPError
from pydantic import BaseModel
from pydantic_core import to_json

from agentreach import CallOptions, InputRequired, ReachError
from agentreach.wire import exact_json
from reach_common.wire.mcp_results import INPUT
from reach_gateway.callers import Caller

_NEEDS = {"elicitation/create": "elicitation", "sampling/createMessage": "sampling", "roots/list": "roots"}
_FORM_TYPES = ("string", "number", "integer", "boolean")
_FORM_KEYWORDS = ("type", "title", "description", "enum", "default")
_ANSWER = "answer"


class _State(BaseModel):
    turn: int = 0
    session_id: str | None = None
    of_tool: str | None = None


@dataclass
class Dialogue:
    """One tool call, over all its turns."""

    caller: Caller
    params: types.CallToolRequestParams
    capabilities: dict[str, Any]
    """What the client can be asked."""
    payload: Any
    schema: dict[str, Any] | None
    """Of the payload, if it is known."""
    is_mcp_tool: bool = False
    _turn: int = 0

    def next_call(self, options: CallOptions, sealed: str | None, answers: dict[str, Any]) -> tuple[Any, CallOptions]:
        state = _State(turn=int(self.is_mcp_tool and bool(answers))) if sealed is None else self._open(sealed)
        self._turn, options = state.turn, options.copy()
        options["session_id"] = state.session_id or options.get("session_id")
        if state.turn and (key := options.get("idempotency_key")):
            # Each turn is a call of its own, which must not run again if the client repeats it.
            options["idempotency_key"] = hashlib.sha256(f"{state.turn}/{key}".encode()).hexdigest()
        if not self.is_mcp_tool:
            return self._answer(answers) if state.turn else self.payload, options
        able = {name: self.capabilities[name] for name in _NEEDS.values() if name in self.capabilities}
        given = {"capabilities": able, "inputResponses": answers, "requestState": state.of_tool}
        given = {key: value for key, value in given.items() if value not in (None, {})}
        return self.payload | {INPUT: given} if given else self.payload, options

    def pose(self, question: InputRequired) -> tuple[dict[str, Any], str] | None:
        """The input requests and the request state, or None if this client cannot be asked."""
        state = _State(turn=self._turn + 1, session_id=question.session_id)
        if isinstance(question.payload, dict) and INPUT in question.payload:
            if not self.is_mcp_tool:
                return None
            requests, state.of_tool = (question.payload[INPUT].get(key) for key in ("inputRequests", "requestState"))
        elif (form := self._form()) and self._has_forms():
            is_empty = question.payload in (None, {}, b"")
            shown = "" if is_empty else exact_json.dumps(question.payload, bytes_mode="base64").decode()
            params = {"message": f"{question.prompt}\n{shown}".strip(), "requestedSchema": form}
            requests = {_ANSWER: {"method": "elicitation/create", "params": params}}
        else:
            return None
        if any(_NEEDS[request["method"]] not in self.capabilities for request in requests.values()):
            return None
        return requests, self._seal(base64.urlsafe_b64encode(to_json(state)).decode())

    def _has_forms(self) -> bool:
        modes = self.capabilities.get("elicitation")
        return isinstance(modes, dict) and ("form" in modes or "url" not in modes)

    def _form(self) -> dict[str, Any] | None:
        """The answer is the next payload, so the form follows its schema. MCP's forms have only plain fields."""
        if self.schema is None or self.schema.get("type", "object") not in ("object", *_FORM_TYPES):
            return None
        fields, required = self.schema.get("properties"), self.schema.get("required", [])
        if not fields:
            fields, required = {"text": {"type": "string"}}, ["text"]
        if self.schema.get("type") in _FORM_TYPES:
            fields, required = {_ANSWER: self.schema}, [_ANSWER]
        plain = {
            name: {keyword: field[keyword] for keyword in _FORM_KEYWORDS if keyword in field}
            for name, field in fields.items()
            if isinstance(field, dict) and field.get("type") in _FORM_TYPES
        }
        is_enough = plain and plain.keys() >= set(required)
        return {"type": "object", "properties": plain, "required": required} if is_enough else None

    def _answer(self, answers: dict[str, Any]) -> Any:
        match answers.get(_ANSWER):
            case {"action": "accept", "content": dict(content)}:
                return content.get(_ANSWER) if (self.schema or {}).get("type") in _FORM_TYPES else content
            case {"action": "decline" | "cancel"}:
                raise ReachError("CANCELLED", "the user did not answer the agent's question")
        raise MCPError(types.INVALID_PARAMS, f"the input response {_ANSWER!r} must be the result of an elicitation")

    def _seal(self, text: str) -> str:
        call = json.dumps([self.params.name, self.params.arguments or {}, text], sort_keys=True)
        return f"{text}.{self.caller.sign(call)}"

    def _open(self, sealed: str) -> _State:
        text = sealed.partition(".")[0]
        with contextlib.suppress(ValueError):
            if sealed.isascii() and hmac.compare_digest(sealed, self._seal(text)):
                return _State.model_validate_json(base64.urlsafe_b64decode(text))
        raise MCPError(types.INVALID_PARAMS, "requestState was changed, or belongs to another call or token")
