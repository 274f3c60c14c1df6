"""Assembles the embedder."""

import asyncio
import hmac
import importlib.util
import sys
from collections.abc import Sequence

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import Field, SecretStr

from agentreach.transport import dial
from reach_common.runtime import host
from reach_common.runtime.settings import Address, HostSettings


class Settings(HostSettings):
    listen: Address = "127.0.0.1:7405"
    """host:port for POST /v1/embeddings."""
    ops: Address = "127.0.0.1:7495"
    """host:port for /metrics, /healthz and /readyz, which need no token."""
    embeddings_key: SecretStr = Field(min_length=16)
    """The bearer token that callers must send. Give routers the same."""
    embeddings_model: str = ""
    """A sentence-transformers model on Hugging Face, or its folder. By default, a blend of three small ones."""
    threads: int = Field(1, ge=1)
    """Threads for one text."""


async def assemble(embedder: host.Host[Settings]) -> None:
    from reach_embedder.api import application
    from reach_embedder.model import DEFAULT_MODEL, Model

    settings, serving = embedder.settings, asyncio.Event()
    key = settings.embeddings_key.get_secret_value().encode()

    @web.middleware
    async def check_key(request: web.Request, handler: Handler) -> web.StreamResponse:
        given = dial.token_in(request.headers.get("Authorization", "")).encode(errors="replace")
        if not hmac.compare_digest(given, key):
            error = {"message": "the API key is missing or wrong", "type": "invalid_request_error"}
            return web.json_response({"error": error}, status=401)
        return await handler(request)

    async def load_and_serve() -> None:
        name = settings.embeddings_model or DEFAULT_MODEL
        model = await host.in_daemon_thread(lambda: Model(name, threads=settings.threads))
        api = application(model)
        api.middlewares.append(check_key)
        await embedder.serve_http(api, settings.listen)
        serving.set()

    embedder.spawn(load_and_serve())
    embedder.readiness.append(lambda: None if serving.is_set() else "its model")


def main(argv: Sequence[str] | None = None) -> None:
    if importlib.util.find_spec("ctranslate2") is None:
        sys.exit("The embedder needs the semantic extra. In a clone of the project: pip install '.[semantic]'")
    host.main("embedder", Settings, host.Host, assemble, argv)


if __name__ == "__main__":
    main()
