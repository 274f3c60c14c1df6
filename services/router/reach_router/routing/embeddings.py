"""Asks an OpenAI-compatible endpoint for vectors."""

import asyncio
import logging
from collections.abc import Sequence
from time import monotonic
from typing import Any

import aiohttp
from pydantic_core import from_json
from yarl import URL

from reach_common import dial

log = logging.getLogger(__name__)

_REST_SECONDS = 2.0


class Embeddings:
    """After a failure it rests, so that requests do not each wait for an endpoint that is down."""

    def __init__(self, url: str, model: str, key: str) -> None:
        dial.check_own_url("the embedder", URL(url))
        self._url = f"{url.rstrip('/').removesuffix('/embeddings')}/embeddings"
        self._model = model
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._session = dial.own_http_session(idle_seconds=4)
        self._rest_until = 0.0
        self.failing = False

    async def close(self) -> None:
        await self._session.close()

    async def embed(self, texts: Sequence[str], seconds: float) -> tuple[str, list[Any]] | None:
        """The model's name and a vector for each text, in base64 or as a list; None if that fails."""
        if monotonic() < self._rest_until:
            return None
        body = {"model": self._model, "input": texts, "encoding_format": "base64"}
        try:
            async with (
                asyncio.timeout(seconds),
                self._session.post(self._url, json=body, headers=self._headers, allow_redirects=False) as response,
            ):
                if response.status != 200:
                    raise ValueError(f"it answered {response.status}")
                answer = from_json(await response.read())
            by_index = {entry["index"]: entry["embedding"] for entry in answer["data"]}
            vectors = [by_index[index] for index in range(len(texts))]
        except (aiohttp.ClientError, OSError, ValueError, KeyError, TypeError) as error:
            self.rest(f"{type(error).__name__}: {error}")
            return None
        self.failing = False
        return str(answer.get("model")), vectors

    def rest(self, cause: str) -> None:
        if not self.failing:
            log.warning("no embeddings for now; matching by wording alone", extra={"cause": cause})
        self.failing, self._rest_until = True, monotonic() + _REST_SECONDS
