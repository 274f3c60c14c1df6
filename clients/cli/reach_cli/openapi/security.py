"""Says which `auth` a document's security schemes call for. Only the operator knows the secrets."""

from collections.abc import Iterable
from typing import Any
from urllib.parse import urljoin

from reach_cli.openapi import swagger
from reach_cli.openapi.documents import Documents, Node, Unusable, listed, mapping
from reach_cli.openapi.operations import Operation


def schemes(documents: Documents, operations: Iterable[Operation]) -> list[Node]:
    """Those that the operations ask for, or else all that the document defines."""
    root = documents.root
    given = mapping(root.get("components")).get("securitySchemes") or root.get("securityDefinitions")
    defined = _resolved(documents, given)
    needs = (mapping(need) for each in operations for need in listed(each.own.get("security", root.get("security"))))
    used = dict.fromkeys(name for need in needs for name in need if name in defined)
    return [swagger.security_scheme(each) for name in used or defined if (each := _resolved(documents, defined[name]))]


def _resolved(documents: Documents, node: Any) -> Node:
    """A scheme is only a hint, so one that cannot be found does not stop the import."""
    try:
        return documents.resolve(node)
    except Unusable:
        return {}


def keys(found: list[Node]) -> list[tuple[str, str]]:
    """The place and name of each API key."""
    return [(str(each.get("in")), str(each.get("name"))) for each in found if each.get("type") == "apiKey"]


def hint(scheme: Node, endpoint: str) -> str:
    name, client = scheme.get("name"), mapping(mapping(scheme.get("flows")).get("clientCredentials"))
    match scheme.get("type"), str(scheme.get("in") or scheme.get("scheme")).lower():
        case "apiKey", "header":
            return f"a key in the header {name}: pass --api-key-ref SECRET"
        case "apiKey", "cookie":
            return f"a cookie: put {name}=… in a secret, and add {_in_header('Cookie')}"
        case "apiKey", _:
            return (
                f"a key in the query: pass --endpoint '{endpoint.partition('?')[0]}?{name}=KEY', which viewers can read"
            )
        case "http", "basic":
            return "a password: add `auth: {basic: {user: NAME, password_ref: SECRET}}`"
        case "oauth2", _ if client:
            url = urljoin(f"{endpoint}/", str(client.get("tokenUrl")))
            return f'OAuth2: add `auth: {{oauth2: {{token_url: "{url}", client_id: ID, client_secret_ref: SECRET}}}}`'
        case "mutualTLS", _:
            return "a client certificate: add `auth: {tls: {certificate_ref: SECRET, key_ref: SECRET}}`"
        case "http", other if other != "bearer":
            return f"the HTTP scheme {other}: add {_in_header('Authorization')}"
    return "a bearer token: pass --bearer-ref SECRET"


def _in_header(header: str) -> str:
    return f"`auth: {{api_key: {{header: {header}, secret_ref: SECRET}}}}`"
