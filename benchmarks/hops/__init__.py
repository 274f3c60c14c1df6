"""Each protocol as its own library speaks it: a server that echoes a text, and a client. Loaded only when used."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from importlib import import_module
from typing import Any, Protocol, cast

Echo = Callable[[str], Awaitable[str]]


class Hop(Protocol):
    """It may also have FIELDS, which a caller sends beside the text."""

    def system(self, address: str) -> dict[str, Any]:
        """The server's entry in policy, but for its name. It offers `echo`."""

    async def serve(self, address: str) -> None:
        """Returns once it serves, or else never."""

    def client(self, address: str, token: str) -> AbstractAsyncContextManager[Echo]: ...


def load(name: str) -> Hop:
    return cast(Hop, import_module(f"{__name__}.{name}"))
