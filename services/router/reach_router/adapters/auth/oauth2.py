"""An OAuth2 access token, which is kept while it lasts and renewed once for all who wait."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from time import monotonic

import aiohttp
from pydantic import BaseModel, Field, ValidationError

from agentreach.errors import ReachError
from reach_common import dial

Ask = Callable[[], AbstractAsyncContextManager[aiohttp.ClientResponse]]

_REQUEST_SECONDS = 10
_DEFAULT_LIFE_SECONDS = 3600
_MARGIN_SECONDS = 30
# A token endpoint that refuses is not asked again for every call.
_PAUSE_SECONDS = 0.5


class _Grant(BaseModel):
    access_token: str = Field(pattern=r"^[ -~]+$")
    expires_in: float | None = Field(None, allow_inf_nan=False)


class AccessToken:
    def __init__(self) -> None:
        self._answer: asyncio.Task[str | ReachError] | None = None
        self._good_until = 0.0
        self._current = self._previous = ""

    async def get(self, ask: Ask) -> str:
        """The Authorization header. Raises ReachError, which never quotes the token endpoint."""
        if self._answer is None or (self._answer.done() and monotonic() >= self._good_until):
            self._answer = asyncio.create_task(self._renew(ask))
        answer = await asyncio.shield(self._answer)
        if isinstance(answer, ReachError):
            raise ReachError(answer.code, answer.message)
        return answer

    def discard(self, header: str) -> bool:
        """Whether the header was this token's. A late refusal of its predecessor leaves the new one alone."""
        if header and header == self._current:
            self._previous, self._current, self._good_until = header, "", 0
        return bool(header) and header == self._previous

    async def _renew(self, ask: Ask) -> str | ReachError:
        asked_at = monotonic()
        try:
            async with asyncio.timeout(_REQUEST_SECONDS), ask() as response:
                if response.status != 200:
                    return self._failed(f"answered {response.status}")
                grant = _Grant.model_validate_json(await dial.read_body(response))
        except (aiohttp.ClientError, OSError) as error:
            return self._failed(f"cannot be reached ({dial.cause(error)})")
        except (ValidationError, ReachError):
            return self._failed("gave no access token")
        life = grant.expires_in or _DEFAULT_LIFE_SECONDS
        self._good_until = asked_at + max(life - _MARGIN_SECONDS, life / 2)
        self._previous, self._current = self._current or self._previous, f"Bearer {grant.access_token}"
        return self._current

    def _failed(self, how: str) -> ReachError:
        self._good_until = monotonic() + _PAUSE_SECONDS
        return ReachError("UNAVAILABLE", f"the token endpoint {how}")
