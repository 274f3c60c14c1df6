"""The token that a process presents. One that is kept in a file can be replaced while the process runs."""

import asyncio
import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from agentreach.errors import ReachError

# The token itself, or its file.
Given = str | os.PathLike[str]

_POLL_SECONDS = 0.5


class Token:
    def __init__(self, given: Given) -> None:
        self.given = given if isinstance(given, str) else Path(given).expanduser().absolute()
        self._text = self._read()

    def __call__(self) -> str:
        """A file that is empty or gone may be half-way through its replacement, so its last token stands."""
        with contextlib.suppress(ReachError):
            self._text = self._read()
        return self._text

    def when_replaced(self, used: str, then: Callable[[], None], during: asyncio.Task[Any]) -> None:
        """For a stream, which presents its token only at its start."""

        async def poll() -> None:
            while self() == used:
                await asyncio.sleep(_POLL_SECONDS)
            then()

        if isinstance(self.given, Path):
            polling = asyncio.create_task(poll())
            during.add_done_callback(lambda _: polling.cancel())

    def _read(self) -> str:
        try:
            text = (self.given.read_text("utf-8-sig") if isinstance(self.given, Path) else self.given).strip()
        except (OSError, UnicodeError) as error:
            raise ReachError("INVALID", f"cannot read the token's file {self.given}: {type(error).__name__}") from None
        if not text and isinstance(self.given, Path):
            raise ReachError("INVALID", f"the token's file {self.given} is empty")
        if not (text.isascii() and text.isprintable()):
            raise ReachError("UNAUTHENTICATED", "the token holds characters that no token has")
        return text
