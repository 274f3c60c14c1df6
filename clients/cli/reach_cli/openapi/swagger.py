"""Restates the parts of a Swagger 2.0 document as OpenAPI 3 has them."""

from typing import Any

from reach_cli.openapi.documents import Documents, Node, Unusable, flag, listed, mapping

_FORM, _MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
_STYLES: dict[str, Node] = {
    "csv": {"explode": False},
    "ssv": {"style": "spaceDelimited"},
    "pipes": {"style": "pipeDelimited"},
    "multi": {},
}


def servers(documents: Documents) -> list[Node]:
    root = documents.root
    schemes = listed(root.get("schemes"))
    scheme = "https:" if "https" in schemes or not (schemes or documents.is_remote) else "http:" if schemes else ""
    return [{"url": (f"{scheme}//{root['host']}" if root.get("host") else "") + (root.get("basePath") or "/")}]


def security_scheme(scheme: Node) -> Node:
    if scheme.get("type") == "basic":
        return {"type": "http", "scheme": "basic"}
    return scheme | {"flows": {"clientCredentials": scheme}} if scheme.get("flow") == "application" else scheme


def operation(documents: Documents, own: Node, parameters: list[Node]) -> tuple[Node, list[Node]]:
    consumes, produces = (listed(own.get(key, documents.root.get(key))) for key in ("consumes", "produces"))
    responses = {}
    for status, response in mapping(own.get("responses")).items():
        if status.startswith("2"):
            schema = documents.resolve(response).get("schema")
            responses[status] = {"content": _content(produces, schema) if schema else {}}
    restated = own | {"responses": responses}
    for each in parameters:
        if each.get("in") == "body":
            restated["requestBody"] = each | {"content": _content(consumes, each.get("schema"))}
    if fields := {str(each["name"]): each for each in parameters if each.get("in") == "formData"}:
        restated["requestBody"] = _form(fields, consumes)
    others = (each for each in parameters if each.get("in") not in ("body", "formData"))
    return restated, [each | {"schema": each} | _style(each) for each in others]


def _content(media_types: list[str], schema: Any) -> Node:
    return {media_type: {"schema": schema} for media_type in media_types or ["application/json"]}


def _form(fields: dict[str, Node], consumes: list[str]) -> Node:
    has_file = any(each.get("type") == "file" for each in fields.values())
    required = [name for name, each in fields.items() if flag(each.get("required"))]
    schema = {"type": "object", "properties": fields, "required": required}
    encoding = {name: style for name, each in fields.items() if (style := _style(each))}
    media_type = _MULTIPART if has_file or (_MULTIPART in consumes and _FORM not in consumes) else _FORM
    return {"required": bool(required), "content": {media_type: {"schema": schema, "encoding": encoding}}}


def _style(parameter: Node) -> Node:
    if parameter.get("type") != "array":
        return {}
    if (name := parameter.get("collectionFormat", "csv")) not in _STYLES:
        raise Unusable(f"the collectionFormat {name!s:.20} is not supported")
    return _STYLES[name]
