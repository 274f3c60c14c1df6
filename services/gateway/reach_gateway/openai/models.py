"""Capabilities as models: which are listed, and which one a request means."""

import itertools
from typing import Any

from agentreach import ReachError
from agentreach.v1.agent_pb2 import Capability
from agentreach.v1.reach_pb2 import CatalogEntry, RouteResponse
from reach_gateway.callers import Caller
from reach_gateway.openai import inputs
from reach_gateway.openai.chats import Chat
from reach_gateway.openai.errors import BadField

AUTO = "auto"

_AUTO = CatalogEntry(capability=Capability(id=AUTO, description="Whichever agent fits the conversation"))
_MAX_MESSAGES_MATCHED = 16
_MAX_CHARACTERS_MATCHED = 2000


async def listing(caller: Caller) -> dict[str, Any]:
    """Those that need fields of their own are left out, since a person cannot just talk to them."""
    entries = [each for each in await caller.catalog() if each.capability.id != AUTO and inputs.takes_words(each)]
    return {"object": "list", "data": [_document(each) for each in ([_AUTO, *entries] if entries else ())]}


async def described(caller: Caller, model: str) -> dict[str, Any]:
    if entries := [_AUTO] if model == AUTO else model and await caller.catalog(capability=model):
        return _document(entries[0])
    raise ReachError("NOT_FOUND", f"there is no model {model!r:.130} that this token may call")


async def named(caller: Caller, name: str) -> CatalogEntry:
    """It has no agents if none serves it now. The call is made all the same, for the router's error or fallback."""
    if entries := await caller.recent_catalog(name):
        return entries[0]
    try:
        capability = _winner(await caller.client.route(name))  # The name may be an alias.
    except ReachError as error:
        if error.code != "NO_INSTANCE":
            raise
        capability = name
    return next(iter(await caller.recent_catalog(capability)), CatalogEntry(capability=Capability(id=capability)))


async def matching(caller: Caller, chat: Chat) -> str:
    """A message that matches nothing by itself, such as "yes, please", goes where the one before it went."""
    refusal: ReachError | None = None
    for text in itertools.islice(chat.user_texts(), _MAX_MESSAGES_MATCHED):
        try:
            return _winner(await caller.client.route(description=text[:_MAX_CHARACTERS_MATCHED]))
        except ReachError as error:
            if error.code not in ("UNMATCHED", "AMBIGUOUS"):
                raise
            refusal = refusal or error
    raise refusal or BadField("messages", f"the model {AUTO} needs a user message with text")


def _winner(route: RouteResponse) -> str:
    """`route.capability` is where forwards lead, and a call to that would skip the rules on the way."""
    return route.candidates[0].capability if route.candidates else route.capability


def _document(entry: CatalogEntry) -> dict[str, Any]:
    owner = entry.agents[0].name if entry.agents else "agent-reach"
    capability = entry.capability
    return {
        "id": capability.id,
        "object": "model",
        "created": 0,
        "owned_by": owner,
        "description": capability.description,
    }
