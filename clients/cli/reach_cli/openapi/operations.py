"""Lists a document's operations, each with an id and its servers."""

import fnmatch
import hashlib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from reach_cli.openapi import swagger
from reach_cli.openapi.documents import Documents, Node, Unusable, listed, mapping
from reach_common.policy.protocols.http import FIELD

_METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace", "query")
_MAX_ID = 128


class Operation(NamedTuple):
    id: str
    method: str
    path: str
    own: Node
    path_item: Node

    def __str__(self) -> str:
        return f"{self.id} ({self.method} {self.path})"

    def matches(self, pattern: str, prefix: str) -> bool:
        names = (self.id, self.id.removeprefix(prefix), self.own.get("operationId"), *listed(self.own.get("tags")))
        places = (self.path, f"{self.method} {self.path}")
        return any(fnmatch.fnmatchcase(str(each).lower(), pattern.lower()) for each in (*names, *places) if each)

    def servers(self, documents: Documents) -> list[str]:
        """As the document has them, but for their variables."""
        found = self.own.get("servers") or self.path_item.get("servers") or documents.root.get("servers")
        if "swagger" in documents.root:
            found = swagger.servers(documents)
        return [_server_url(mapping(each)) for each in listed(found)] or ["/"]

    def details(self, documents: Documents) -> tuple[Node, list[Node]]:
        """Its keys as OpenAPI 3 has them, and its parameters with those of its path."""
        given = map(documents.resolve, (*listed(self.path_item.get("parameters")), *listed(self.own.get("parameters"))))
        parameters = list({(each.get("in"), str(each.get("name"))): each for each in given}.values())
        if "swagger" in documents.root:
            return swagger.operation(documents, self.own, parameters)
        return self.own, parameters


def all_of(documents: Documents, prefix: str, notes: list[str]) -> Iterator[Operation]:
    taken: set[str] = set()
    for path, item in documents.resolve(documents.root.get("paths")).items():
        try:
            item = {} if path.startswith("x-") else documents.resolve(item)
            found = [(key.lower(), documents.resolve(own)) for key, own in item.items() if key.lower() in _METHODS]
        except Unusable as error:
            notes.append(f"Left out {path}: {error}.")
            continue
        for method, own in found:
            place = method + FIELD.sub(r"by-\1", path)
            name = str(own.get("operationId") or "")
            candidates = (name, f"{name}-{place}", f"{name}-{place}-{_digest(path)}")
            id = next(id for each in candidates if as_name(each) and (id := _id(prefix, each)) not in taken)
            taken.add(id)
            yield Operation(id, method.upper(), path, own, item)
    for name in mapping(documents.root.get("webhooks")):
        notes.append(f"Left out the webhook {name}: the service sends it, so it cannot be called.")


def as_name(text: str) -> str:
    return re.sub(r"-*[^\w.:+@-][^\w.:+@]*", "-", text).strip(".:+@-")


def _id(prefix: str, text: str) -> str:
    id = prefix + as_name(text)
    return id if len(id) <= _MAX_ID else f"{id[: _MAX_ID - 9]}-{_digest(id)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]


def _server_url(server: Node) -> str:
    def default(variable: re.Match[str]) -> Any:
        return str(mapping(mapping(server.get("variables")).get(variable[1])).get("default", variable[0]))

    return FIELD.sub(default, str(server.get("url") or "/")).strip().rstrip("/") or "/"
