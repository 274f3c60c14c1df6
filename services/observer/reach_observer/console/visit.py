"""One signed-in request: who sent it, what it says, and whom to ask in their name."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec
from aiohttp import web
from google.protobuf.message import Message

from agentreach.errors import ReachError
from reach_common.identity.principals import Principal
from reach_common.store.cluster_state import ClusterState
from reach_observer.console.routers import RouterClient
from reach_observer.queries import Queries

T = TypeVar("T")


@dataclass
class Visit:
    request: web.Request
    token: str
    user: Principal
    cluster: ClusterState
    routers: RouterClient
    queries: Queries

    async def ask(self, stub: Any, method: str, message: Message) -> Any:
        return await self.routers.ask_any(stub, method, message, self.token)

    def part(self, name: str) -> str:
        return self.request.match_info[name].encode(errors="replace").decode()


# Makes the JSON to send back.
Answer = Callable[[Visit], Awaitable[object]]


async def body(request: web.Request, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(await request.read(), type=shape)
    except web.HTTPRequestEntityTooLarge:
        raise ReachError("TOO_LARGE", "the console takes at most 1 MiB; send more with `reach call`") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise ReachError("INVALID", f"the body is not valid: {error}") from None
