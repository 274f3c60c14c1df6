"""A document and those that it refers to: other files beside a file, and the same server beside a URL."""

import asyncio
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin, urlsplit
from urllib.request import url2pathname

import aiohttp
from yarl import URL

from agentreach import ReachError
from reach_cli import inputs
from reach_cli.openapi import syntax
from reach_common import dial
from reach_common.net import guard

Node = dict[str, Any]

_MAX_BYTES = 128 * 1024 * 1024
_MAX_DOCUMENTS = 10_000
_MAX_HOPS = 20
_SILENT_SECONDS = 20
_SECONDS = 300
_ACCEPT = "application/json, application/yaml;q=0.9, */*;q=0.1"


class Unusable(Exception):
    """Says why a document, or one of its operations, cannot be imported."""


class Documents:
    def __init__(self, source: str, bearer: Callable[[], str] | None = None) -> None:
        """`source` is a URL, a path, or `-`. `bearer` gives a token, should the server ask for one."""
        self.is_remote = "://" in source
        self.location = source if self.is_remote else Path(source).absolute().as_uri()
        self._bearer, self._room = bearer, _MAX_BYTES
        if self.is_remote:
            self.location, data = self._download(source)
        else:
            data = inputs.read(source, _MAX_BYTES)
        self.root: Node = self._parsed(data)
        self._loaded: dict[str, Any] = {self.location: self.root}
        self._targets: dict[str, Any] = {}
        if not isinstance(self.root, dict) or not self.root.keys() & {"openapi", "swagger"}:
            raise Unusable("has no `openapi` field, so it is no OpenAPI document")

    def resolve(self, node: Any) -> Node:
        """Follows `$ref`, whose siblings replace the target's own keys. What is no mapping counts as empty."""
        for _ in range(_MAX_HOPS):
            if not isinstance(node, dict):
                return {}
            if not isinstance(ref := node.get("$ref"), str):
                return node
            target, siblings = self.target(ref), {key: value for key, value in node.items() if key != "$ref"}
            node = target | siblings if siblings and isinstance(target, dict) else target
        raise Unusable(f"its $ref {ref!r:.100} goes in a circle")

    def target(self, ref: str) -> Any:
        if ref not in self._targets:
            location, pointer = urldefrag(urljoin(self.location, ref))
            try:
                node = self._document(location)
            except (Unusable, ReachError) as error:
                problem = error.message if isinstance(error, ReachError) else error
                raise Unusable(f"its $ref to {location.partition('?')[0]:.200} {problem}") from None
            self._targets[ref] = _follow(node, unquote(pointer), ref)
        return self._targets[ref]

    def _document(self, location: str) -> Any:
        if location not in self._loaded:
            try:
                self._loaded[location] = self._load(location)
            except (Unusable, ReachError) as error:
                self._loaded[location] = error  # Hundreds of operations may refer to it.
        if isinstance(found := self._loaded[location], Exception):
            raise found
        return found

    def _load(self, location: str) -> Any:
        if len(self._loaded) > _MAX_DOCUMENTS:
            raise Unusable(f"is beyond the limit of {_MAX_DOCUMENTS} files")
        if self.is_remote and is_same_server(self.location, location):
            location, data = self._download(location)
        elif not self.is_remote and urlsplit(location)[:2] == ("file", ""):
            if not (path := Path(url2pathname(urlsplit(location).path))).is_file():
                raise Unusable("names no file")
            data = inputs.read(str(path), _MAX_BYTES)
        else:
            raise Unusable("is on another host, and is not fetched: save both as files, and refer to the file")
        _make_absolute(document := self._parsed(data), location)
        return document

    def _parsed(self, data: bytes) -> Any:
        if (room := self._room - len(data)) < 0:
            raise _too_large()
        self._room = room
        if re.match(rb"\s*<", data):
            raise Unusable("is a web page or XML; a service's OpenAPI document is often at /openapi.json")
        try:
            return syntax.parse(data)
        except inputs.Mistake as mistake:
            raise Unusable(f"has a mistake on line {mistake.line}: {mistake.problem}") from None

    def _download(self, url: str) -> tuple[str, bytes]:
        """Where it was found after any redirects, and its content."""
        try:
            return asyncio.run(asyncio.wait_for(self._fetch(url), _SECONDS))
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise Unusable(f"cannot be reached ({dial.cause(error)})") from None

    async def _fetch(self, url: str) -> tuple[str, bytes]:
        headers = {"Accept": _ACCEPT}
        timeout = aiohttp.ClientTimeout(connect=_SILENT_SECONDS, sock_read=_SILENT_SECONDS)
        async with dial.http_session(idle_seconds=1) as session:
            for _ in range(_MAX_HOPS):
                async with session.get(url, headers=headers, timeout=timeout, allow_redirects=False) as response:
                    if response.status in (401, 403) and self._bearer and "Authorization" not in headers:
                        headers["Authorization"] = f"Bearer {self._bearer()}"
                    elif 300 <= response.status < 400 and "Location" in response.headers:
                        if not is_same_server(url, url := urljoin(url, response.headers["Location"])):
                            raise Unusable(f"redirects to another host, {url.partition('?')[0]:.200}")
                    else:
                        return url, await self._body(response)
        raise Unusable("redirects in a circle")

    async def _body(self, response: aiohttp.ClientResponse) -> bytes:
        if response.status != 200 or response.content_type == "text/event-stream":
            raise Unusable(f"answered {response.status} with no document")
        body = bytearray()
        async for piece in response.content.iter_any():
            body += piece
            if len(body) > self._room:
                raise _too_large()
        return bytes(body)


def is_same_server(one: str, other: str) -> bool:
    """The other may also be its HTTPS twin."""
    first, second = ((url.scheme, url.host, guard.port_of(url)) for url in map(URL, (one, other)))
    return first == second or (first[::2], second) == (("http", 80), ("https", first[1], 443))


def _too_large() -> Unusable:
    return Unusable(f"is beyond the limit of {_MAX_BYTES >> 20} MiB for a document with all that it refers to")


def _follow(node: Any, pointer: str, ref: str) -> Any:
    try:
        first, *steps = pointer.split("/")
        if first:
            raise LookupError
        for step in steps:
            node = node[int(step) if isinstance(node, list) else step.replace("~1", "/").replace("~0", "~")]
    except (LookupError, TypeError, ValueError):
        raise Unusable(f"its $ref {ref!r:.200} points at nothing") from None
    return node


def _make_absolute(document: Any, location: str) -> None:
    """So that a reference means the same wherever its schema is used."""
    pending = [document]
    while pending:
        if isinstance(node := pending.pop(), dict):
            if isinstance(node.get("$ref"), str):
                node["$ref"] = urljoin(location, node["$ref"])
            pending += node.values()
        elif isinstance(node, list):
            pending += node


def mapping(value: Any) -> Node:
    """Documents are written by hand too, and leave keys empty."""
    return value if isinstance(value, dict) else {}


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def flag(value: Any) -> bool:
    """Much YAML is written for version 1.1, in which `yes` is true."""
    return str(value).lower() in ("true", "yes", "on")
