"""An OAuth2 access token, which is kept while it lasts and renewed once for all who wait."""

import asyncio
import contextlib
from collections.abc import Callable
from time import monotonic

import aiohttp
from pydantic import BaseModel, Field, ValidationError

from agentreach.errors import ReachError
from reach_common import dial
from reach_router.adapters import statuses

Ask = Callable[[], contextlib.AbstractAsyncContextManager[aiohttp.ClientResponse]]

_REQUEST_SECONDS = 10
_DEFAULT_LIFE_SECONDS = 3600
_MARGIN_SECONDS = 30
_FIRST_PAUSE_SECONDS = 0.5
_MAX_PAUSE_SECONDS = 30


class _Grant(BaseModel):
    access_token: str = Field(pattern=r"^[ -~]+$")
    expires_in: float | None = Field(None, allow_inf_nan=False)


class _Refusal(BaseModel):
    # Only a code as in RFC 6749, since free text may quote the secret.
    error: str = Field(pattern=r"^[a-z_]{1,40}$")


class _Backoff:
    """A pause that doubles while failures keep coming."""

    def __init__(self) -> None:
        self.until = self._seconds = 0.0

    def extend(self) -> float:
        if (now := monotonic()) >= self.until:
            earlier = self._seconds if now - self.until < _MAX_PAUSE_SECONDS else 0
            self._seconds = min(2 * earlier or _FIRST_PAUSE_SECONDS, _MAX_PAUSE_SECONDS)
            self.until = now + self._seconds
        return self._seconds


class AccessToken:
    def __init__(self, client_secret: str) -> None:
        self.client_secret = client_secret
        self._refusals, self._futile_renewals = _Backoff(), _Backoff()
        self._answer: asyncio.Task[str | ReachError] | None = None
        self._good_until = 0.0
        self._current = self._previous = ""

    async def get(self, ask: Ask) -> str:
        """The Authorization header. Raises ReachError, which quotes only the token endpoint's error code."""
        if self._answer is None or (self._answer.done() and monotonic() >= self._good_until):
            self._answer = asyncio.create_task(self._renew(ask))
        answer = await asyncio.shield(self._answer)
        if isinstance(answer, ReachError):
            raise ReachError(answer.code, answer.message)
        return answer

    def discard(self, header: str) -> bool:
        """Whether `get` now gives another. A late refusal of its predecessor leaves the new one alone."""
        if header == self._current and monotonic() >= self._futile_renewals.until:
            self._previous, self._current, self._good_until = header, "", 0
        return header == self._previous and header != self._current

    def renewal_was_futile(self) -> None:
        """A new token was refused like the old one, so the next would be too."""
        self._futile_renewals.extend()

    async def _renew(self, ask: Ask) -> str | ReachError:
        asked_at = monotonic()
        try:
            async with asyncio.timeout(_REQUEST_SECONDS), ask() as response:
                if response.status != 200:
                    return await self._refused(response)
                grant = _Grant.model_validate_json(await dial.read_body(response))
        except (aiohttp.ClientError, OSError) as error:
            return self._failed(f"cannot be reached ({dial.cause(error)})")
        except (ValidationError, ReachError):
            return self._failed("gave no access token")
        life = grant.expires_in or _DEFAULT_LIFE_SECONDS
        self._good_until = asked_at + max(life - _MARGIN_SECONDS, life / 2)
        self._previous, self._current = self._current or self._previous, f"Bearer {grant.access_token}"
        return self._current

    async def _refused(self, response: aiohttp.ClientResponse) -> ReachError:
        how = f"answered {response.status}"
        with contextlib.suppress(ValidationError, ReachError):
            how += f" ({_Refusal.model_validate_json(await dial.read_body(response)).error})"
        # An outage may be over in a moment. A refusal lasts until someone changes a setting.
        pause = self._refusals.extend() if response.status < 500 else _FIRST_PAUSE_SECONDS
        return self._failed(how, max(pause, min(statuses.retry_after(response.headers), _MAX_PAUSE_SECONDS)))

    def _failed(self, how: str, pause: float = _FIRST_PAUSE_SECONDS) -> ReachError:
        self._good_until = monotonic() + pause
        return ReachError("UNAVAILABLE", f"the token endpoint {how}")
