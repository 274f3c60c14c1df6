"""What it means for an agent's health check to pass."""

import functools
import logging

import aiohttp
from yarl import URL

from reach_common import dial, names
from reach_common.net import guard

log = logging.getLogger(__name__)


async def passes(url: str, egress: guard.Egress) -> bool:
    """Each check has a connection of its own. The caller limits the time."""
    try:
        async with (
            dial.http_session(0, egress) as session,
            session.get(names.as_written(url), allow_redirects=False) as response,
        ):
            return 200 <= response.status < 300
    except (aiohttp.ClientError, OSError) as error:
        if refusal := guard.refusal_in(error):
            _warn_once(URL(url).host, refusal)
        return False


@functools.lru_cache(maxsize=1024)
def _warn_once(host: str | None, refusal: str) -> None:
    log.warning("a health check was not made", extra={"host": host, "cause": refusal})
