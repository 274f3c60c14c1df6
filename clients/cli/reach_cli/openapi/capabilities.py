"""Describes one operation as a capability: its flat payload, and the options that make the request of it."""

import json
import re
from collections.abc import Collection
from typing import Any, NamedTuple, get_args
from urllib.parse import parse_qsl, quote

from pydantic import ValidationError

from reach_cli.openapi import media
from reach_cli.openapi.documents import Documents, Node, Unusable, flag, mapping
from reach_cli.openapi.operations import Operation
from reach_cli.openapi.schemas import Schemas, shortened
from reach_cli.openapi.shapes import Shapes
from reach_common.policy.protocols.http import (
    FIELD,
    RESERVED_HEADER,
    WITHOUT_BODY,
    Method,
    Options,
    writes_to_collection,
)

_SECTIONS = {"query": "query", "header": "headers", "cookie": "cookies"}
# OpenAPI says to ignore parameters of these names.
_IGNORED_HEADERS = ("accept", "authorization")
_OPERATORS = {"label": ".", "matrix": ";"}


class Draft(NamedTuple):
    """A capability whose schemas are still the document's."""

    operation: Operation
    description: str
    options: Node
    input: Node
    output: Node | None


class Drafter:
    def __init__(self, documents: Documents, inputs: Schemas, credentials: Collection[tuple[str, str]]) -> None:
        """`credentials` are the places and lower-case names of the parameters that hold a key."""
        self._documents, self._inputs, self._credentials = documents, inputs, credentials
        self._shapes = Shapes(documents)
        self.has_seen_authorization = False

    def draft(self, operation: Operation) -> Draft:
        """Raises Unusable."""
        if operation.method not in get_args(Method):
            raise Unusable(f"routers do not send {operation.method}")
        own, parameters = operation.details(self._documents)
        declared = {str(each.get("name")): each for each in parameters if each.get("in") == "path"}
        # Documents add a fragment or a query to a path to give it a second operation.
        path, _, query = _standard(operation.path, declared).partition("#")[0].partition("?")
        if misplaced := declared.keys() & set(FIELD.findall(query)):
            raise Unusable(f"its path parameter {min(misplaced):.60} is in the query")
        options: Node = {"method": operation.method}
        payload: Node = {"type": "object", "properties": {}, "required": [], "additionalProperties": False}
        options["path"] = self._path(path, declared, payload)
        if fixed := {name: text for name, text in parse_qsl(query, True) if not FIELD.search(name + text)}:
            options["query"] = fixed
        for each in parameters:
            if each.get("in") != "path":
                self._add_parameter(each, options, payload)
        replies = media.Replies(self._documents, own)
        if replies.accept:
            options.setdefault("headers", {})["Accept"] = replies.accept
        if replies.have_json_events:
            options["events"] = "json"
        options |= self._body(operation.method, self._documents.resolve(own.get("requestBody")), replies, payload)
        if not payload["required"]:
            del payload["required"]
        try:
            Options.model_validate(options)
        except ValidationError as error:
            first = error.errors()[0]
            raise Unusable(
                ": ".join([*map(str, first["loc"][:1]), first["msg"].removeprefix("Value error, ")])
            ) from None
        return Draft(operation, _description(operation), options, payload, replies.schema)

    def _path(self, path: str, declared: dict[str, Node], payload: Node) -> str:
        filled = {}
        for name in dict.fromkeys(FIELD.findall(path)):
            parameter = declared.get(name, {"name": name, "in": "path", "schema": {"type": ["string", "integer"]}})
            if parameter.get("content") or parameter.get("style") in ("spaceDelimited", "pipeDelimited"):
                raise Unusable(f"the path parameter {name} has a form that a path cannot hold")
            field = self._add_field(parameter, payload, required=True)
            explode = "*" if flag(parameter.get("explode")) else ""
            filled[name] = f"{{{_OPERATORS.get(parameter.get('style', ''), '')}{field}{explode}}}"
        parts = enumerate(FIELD.split(f"/{path.removeprefix('/')}"))
        return "".join(filled[part] if n % 2 else quote(part, "/%!$&'()*+,;=:@") for n, part in parts)

    def _add_parameter(self, parameter: Node, options: Node, payload: Node) -> None:
        place, name = parameter.get("in"), str(parameter.get("name", ""))
        if place not in _SECTIONS:
            raise Unusable(f"its parameter {name:.60} is `in: {place!s:.20}`, which is not supported")
        if not name:
            raise Unusable("one of its parameters has no name")
        if place == "header" and (name.lower() in _IGNORED_HEADERS or RESERVED_HEADER.fullmatch(name)):
            self.has_seen_authorization |= name.lower() == "authorization"
            return
        is_key = (place, name.lower()) in self._credentials
        if is_key and place == "query":
            return  # It goes in the endpoint, and a second value could replace it.
        required = flag(parameter.get("required")) and not is_key
        template = f"{{{self._add_field(parameter, payload, required=required)}}}"
        how: Node = {"style": "json"} if _is_json(parameter) else media.style_of(parameter, is_header=place == "header")
        if flag(parameter.get("allowReserved")) and place == "query":
            how["allow_reserved"] = True
        # The schema demands the field, but may let it be empty.
        if required and self._schema(parameter).get("type") in ("array", "object") and place == "query":
            how["required"] = True
        elif not required and place == "query" and writes_to_collection(options["method"], options["path"]):
            how["required"] = False
        options.setdefault(_SECTIONS[place], {})[name] = {"value": template} | how if how else template

    def _add_field(self, parameter: Node, payload: Node, *, required: bool) -> str:
        """Returns the field as a template names it."""
        field = re.sub("[{}]", "_", str(parameter["name"]))
        while field in payload["properties"]:
            field = f"{parameter['in']}_{field}"
        described = {"description": parameter["description"]} if parameter.get("description") else {}
        payload["properties"][field] = self._schema(parameter) | described | {"readOnly": False}
        if required:
            payload["required"].append(field)
        return f'"{field}"' if re.search(r'^[;"]|\.|\*$', field) else field

    def _schema(self, parameter: Node) -> Node:
        holder = next(iter(mapping(parameter.get("content")).values()), parameter)
        return self._documents.resolve(mapping(holder).get("schema"))

    def _body(self, method: str, request_body: Node, replies: media.Replies, payload: Node) -> Node:
        """Adds the body's fields to the payload, and returns its options."""
        without = ({} if method in WITHOUT_BODY else {"body": False}) | replies.xml_options
        if not (body := media.body_of(self._documents, self._shapes, request_body, replies)):
            return without
        fields, required = payload["properties"], flag(request_body.get("required"))
        shape = self._shapes.of(body.schema) if body.options.get("format") != "raw" else None
        if shape and shape.is_object:
            own = {name: each for name, each in shape.properties.items() if not self._inputs.is_hidden(each)}
            needed = [name for name in shape.required if name in own or name not in shape.properties]
            is_closed = shape.others == {"additionalProperties": False}
            if is_closed and not (own or required):
                return without
            # Any key of an object without declared fields could clash.
            if not fields or ((own or is_closed) and fields.keys().isdisjoint((*own, *needed))):
                is_plain = method not in WITHOUT_BODY and "format" not in body.options
                selection = _rest(list(fields), method, optional=not required and bool(needed or not is_plain))
                del payload["additionalProperties"]
                payload |= shape.others | {"properties": fields | own}
                if required:
                    payload["required"] += needed
                elif needed:
                    payload["dependentRequired"] = {name: needed for name in own if [name] != needed}
                return selection | body.options
        field = "body"
        while field in fields:
            field = f"request_{field}"
        described = {"description": request_body["description"]} if request_body.get("description") else {}
        fields[field] = self._documents.resolve(body.schema) | described | {"readOnly": False}
        payload["required"] += [field] if required else []
        return {"body": field} | body.options


def _standard(path: str, names: Collection[str]) -> str:
    """Generators leave a framework's own syntax in a path: `/:id`, `{id:[0-9]+}`, `{id?}` and `{?limit}`."""
    for name in names:
        plain, text = f"{{{name}}}", re.escape(name)
        forms = rf"(?<=/):{text}\b|\{{{text}(\?|:([^{{}}]|\{{[^{{}}]*\}})*)\}}"
        if plain not in path:
            path = re.sub(forms, plain.replace("\\", r"\\"), path)
    return re.sub(r"\{[?&][^{}]*\}", "", path)


def _rest(parameters: list[str], method: str, *, optional: bool) -> Node:
    """The option that makes a body of all fields but the parameters."""
    if not (parameters or optional or method in WITHOUT_BODY):
        return {}
    rest = f"omit(@, {', '.join(map(_literal, parameters))})" if parameters else "@"
    return {"body": f"{rest} || `null`" if optional else rest}


def _literal(text: str) -> str:
    return "`" + json.dumps(text).replace("`", "\\`") + "`" if re.search(r"['\\]", text) else f"'{text}'"


def _is_json(parameter: Node) -> bool:
    return any(map(media.is_json, mapping(parameter.get("content"))))


def _description(operation: Operation) -> str:
    sources: list[Any] = [
        (operation.own.get(key) or operation.path_item.get(key)) for key in ("summary", "description")
    ]
    summary, details = (str(each or "").strip() for each in sources)
    text = details if details.lower().startswith(summary.lower()) else f"{summary}\n\n{details}".strip()
    warning = "Deprecated. " if flag(operation.own.get("deprecated")) else ""
    return shortened(warning + (text or f"{operation.method} {operation.path}"))
