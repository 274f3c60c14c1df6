"""The check that each RPC for users begins with."""

import functools
from collections.abc import Awaitable, Callable
from typing import Any

from agentreach.errors import ReachError
from agentreach.transport import dial
from reach_common.identity.principals import Principal

Method = Callable[[Any, Any, Principal], Awaitable[Any]]
Rpc = Callable[[Any, Any, dial.ServerContext], Awaitable[Any]]


def rpc(role: str | None = None) -> Callable[[Method], Rpc]:
    """Gives the method the token's principal in place of the context, and sends its errors."""

    def decorate(method: Method) -> Rpc:
        @functools.wraps(method)
        async def rpc(self: Any, request: Any, context: dial.ServerContext) -> Any:
            try:
                principal = await self._cluster.authenticate(dial.token_of(context))
                if role:
                    principal.require(role)
                return await method(self, request, principal)
            except ReachError as error:
                await error.abort(context)

        return rpc

    return decorate
