"""Serves a model as `POST /v1/embeddings`, in the form that OpenAI's clients expect."""

import asyncio
import base64
import json
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from aiohttp import web

from reach_embedder.model import Embedding, Model

MAX_INPUTS = 256
MAX_CHARACTERS = 32_768
MAX_BODY_BYTES = 4 * 1024 * 1024
_QUICK_CHARACTERS = 1000


class _Refusal(Exception):
    def __init__(self, message: str, param: str | None = None, status: int = 400) -> None:
        error = {"message": message, "type": "invalid_request_error", "param": param, "code": None}
        self.response = web.json_response({"error": error}, status=status)


def application(model: Model) -> web.Application:
    """Whatever `model` a request names, this one answers, and the reply says which it is."""
    # A call is waiting on a lone short text, so those have a thread that bulk work never takes.
    quick = ThreadPoolExecutor(1, "embed-quick")
    bulk = ThreadPoolExecutor(1, "embed-bulk")

    async def embeddings(request: web.Request) -> web.Response:
        try:
            body = await _read(request)
            texts, encoding = _texts(body), body.get("encoding_format") or "float"
            if encoding not in ("float", "base64"):
                raise _Refusal('encoding_format must be "float" or "base64"', "encoding_format")
            if body.get("dimensions") not in (None, model.dimensions):
                raise _Refusal(f"this model gives {model.dimensions} dimensions only", "dimensions")
        except _Refusal as refusal:
            return refusal.response

        executor = quick if len(texts) == 1 and len(texts[0]) <= _QUICK_CHARACTERS else bulk
        loop = asyncio.get_running_loop()
        entries, tokens = [], 0
        # Text by text, so that requests take turns and a long reply is not encoded in one stall of the loop.
        for index, text in enumerate(texts):
            if request.transport is None:
                raise web.HTTPRequestTimeout(text="the client has gone")
            embedding = await loop.run_in_executor(executor, model.embed, text)
            entries.append(_entry(index, embedding, encoding))
            tokens += embedding.tokens
        usage = json.dumps({"prompt_tokens": tokens, "total_tokens": tokens})
        name, data = json.dumps(model.name), ",".join(entries)
        return web.json_response(text=f'{{"object":"list","model":{name},"usage":{usage},"data":[{data}]}}')

    async def stop(_: web.Application) -> None:
        for executor in (quick, bulk):
            await asyncio.to_thread(executor.shutdown, cancel_futures=True)

    app = web.Application(client_max_size=MAX_BODY_BYTES)
    app.router.add_post("/v1/embeddings", embeddings)
    app.on_cleanup.append(stop)
    return app


async def _read(request: web.Request) -> dict[str, Any]:
    try:
        body = json.loads(await request.read())
    except web.HTTPRequestEntityTooLarge:
        raise _Refusal(f"the body is larger than {MAX_BODY_BYTES} bytes", status=413) from None
    except (ValueError, RecursionError) as error:
        raise _Refusal(f"the body is not JSON: {error}") from None
    if not isinstance(body, dict):
        raise _Refusal('the body must be an object, such as {"input": "some text"}')
    return body


def _texts(body: dict[str, Any]) -> list[str]:
    given = body.get("input")
    texts = [given] if isinstance(given, str) else given
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        raise _Refusal("input must be a string or a list of strings; token ids are not accepted", "input")
    if not 1 <= len(texts) <= MAX_INPUTS:
        raise _Refusal(f"input must hold 1 to {MAX_INPUTS} texts, not {len(texts)}", "input")
    for index, text in enumerate(texts):
        if not 1 <= len(text) <= MAX_CHARACTERS:
            raise _Refusal(f"input[{index}] must have 1 to {MAX_CHARACTERS} characters, not {len(text)}", "input")
    # JSON can carry half of a surrogate pair, as when a client cuts an emoji, and tokenizers refuse that.
    return [text.encode(errors="replace").decode() for text in texts]


def _entry(index: int, embedding: Embedding, encoding: str) -> str:
    vector = embedding.vector.astype("<f4")
    encoded = base64.b64encode(vector.tobytes()).decode() if encoding == "base64" else vector.tolist()
    return json.dumps({"object": "embedding", "index": index, "embedding": encoded})
