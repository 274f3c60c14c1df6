"""Chooses among the media types of an operation's body and replies, and gives the options for them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from agentreach.wire import payloads
from reach_cli.openapi.documents import Documents, Node, Unusable, flag, listed, mapping
from reach_cli.openapi.shapes import FILE, Shapes, is_binary
from reach_common.policy.protocols.http import MEDIA_TYPE

_FORM, _MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
_XML = ("application/xml", "text/xml")
_STYLES = ("spaceDelimited", "pipeDelimited", "deepObject")
_MAX_SCHEMAS_SEEN = 2000


class Body(NamedTuple):
    schema: Any
    options: Node


class Replies:
    """What an operation answers when it succeeds."""

    def __init__(self, documents: Documents, operation: Node) -> None:
        given = mapping(operation.get("responses"))
        try:
            successes = [documents.resolve(each) for status, each in given.items() if status.startswith("2")]
        except Unusable:
            successes = []  # It can be called all the same.
        contents = [mapping(each.get("content")) for each in successes]
        offered = {name: mapping(each) for content in contents for name, each in content.items()}
        kinds = [name for name in offered if MEDIA_TYPE.fullmatch(name)]
        as_json = sorted(filter(is_json, kinds), key=lambda name: payloads.media_type(name) != payloads.JSON)
        # For the others, the router's own Accept will do.
        is_usual = "*/*" in kinds or (as_json and payloads.media_type(as_json[0]) == payloads.JSON)
        self.accept = "" if is_usual else ", ".join(as_json[:1] or kinds)
        self.are_xml = all(payloads.media_type(name) in _XML for name in kinds)
        self.have_json_events = _holds_json(documents, offered.get("text/event-stream", {}).get("itemSchema"))
        self.xml_options: Node = {}
        if kinds and self.are_xml:
            lists = list(dict.fromkeys(_xml_lists(documents, offered[kinds[0]].get("schema"))))
            self.xml_options = {"format": "xml"} | ({"lists": lists} if lists else {})
        found = [mapping(content.get(as_json[0])).get("schema") for content in contents] if as_json else [None]
        self.schema: Node | None = mapping(found[0]) or None if all(each == found[0] for each in found) else None


def _holds_json(documents: Documents, event: Any) -> bool:
    """By the schema of one server-sent event, as FastAPI and OpenAPI 3.2 write it."""
    data = mapping(documents.resolve(event).get("properties")).get("data")
    return is_json(str(documents.resolve(data).get("contentMediaType", "")))


def is_json(media_type: str) -> bool:
    return bool(media_type) and (payloads.is_json(media_type) or payloads.media_type(media_type) == "text/json")


def style_of(parameter: Node, *, is_header: bool = False) -> Node:
    """Only what differs from the options' defaults, which are OpenAPI's."""
    style = parameter.get("style", "form")
    explode = flag(parameter.get("explode", style == "form" and not is_header))
    if is_header and style not in _STYLES:
        return {"explode": True} if explode else {}
    if style in _STYLES:
        return {"style": style} | ({"explode": True} if explode and style != "deepObject" else {})
    if style not in ("form", "simple"):
        raise Unusable(f"the style {style!s:.20} is not one for a query, a cookie or a form")
    return {} if explode else {"explode": False}


def body_of(documents: Documents, shapes: Shapes, request_body: Node, replies: Replies) -> Body | None:
    content = {name: mapping(each) for name, each in mapping(request_body.get("content")).items()}
    if not content:
        return None
    name = min(content, key=lambda name: _rank(shapes, name, content[name]))
    kind, schema = payloads.media_type(name), content[name].get("schema", {})
    own = documents.resolve(schema)
    shape = shapes.of(schema)
    if not is_binary(own) and (is_json(name) or (kind == "*/*" and own)):
        return Body(schema, {} if kind == payloads.JSON or "*" in kind else {"content_type": name})
    if shape and (kind == _FORM or kind.startswith("multipart/")):
        return _form(shapes, kind, content[name], shape.properties, shape.required, shape.others)
    if kind in _XML and shape and shape.is_object and replies.are_xml and _is_plain_xml(documents, own):
        xml, ref = mapping(own.get("xml")), mapping(schema).get("$ref", "request")
        options = {"format": "xml", "root": xml.get("name") or ref.rpartition("/")[2], "content_type": name}
        namespace = {"namespace": xml["namespace"]} if xml.get("namespace") else {}
        return Body(schema, options | namespace | replies.xml_options)
    is_text = kind.startswith("text/") or kind in (*_XML, _FORM) or kind.endswith("+xml") or own.get("type") == "string"
    if is_text and not is_binary(own) and "*" not in kind:
        text = own if own.get("type") == "string" else {"type": "string", "description": f"Text of the type {name}."}
        return Body(text, {"format": "raw", "content_type": name})
    if any("*" in each for each in content):
        return Body(FILE, {"format": "raw"})
    if len(content) == 1:
        return Body(FILE, {"format": "raw", "content_type": name})
    typed = FILE["properties"] | {"content_type": {"type": "string", "enum": list(content)}}
    return Body(FILE | {"properties": typed, "required": ["base64", "content_type"]}, {"format": "raw"})


def _rank(shapes: Shapes, name: str, media: Node) -> int:
    """JSON is best, unless it would leave a file behind."""
    kind = payloads.media_type(name)
    shape = shapes.of(media.get("schema")) if kind == _MULTIPART else None
    has_file = bool(shape and any(map(shapes.with_files, shape.properties.values())))
    is_merge = kind == "application/merge-patch+json"
    ranks = has_file, kind == payloads.JSON, is_merge, is_json(name), kind == _FORM, kind == _MULTIPART, kind in _XML
    return (*ranks, True).index(True)


def _form(shapes: Shapes, kind: str, media: Node, fields: Node, required: list[str], others: Node) -> Body:
    options: Node = {"format": "form" if kind == _FORM else "multipart"}
    if kind not in (_FORM, _MULTIPART):
        options["content_type"] = kind
    encodings = {name: mapping(each) for name, each in mapping(media.get("encoding")).items() if name in fields}
    for name, encoding in encodings.items():
        content_type = str(encoding.get("contentType", ""))
        if encoding.keys() & {"style", "explode", "allowReserved"}:
            options.setdefault("encoding", {})[name] = style_of(encoding) or {"style": "form"}
        elif kind != _FORM and MEDIA_TYPE.fullmatch(content_type) and "*" not in content_type:
            options.setdefault("encoding", {})[name] = {"content_type": content_type}
    if kind != _FORM:
        # In 3.1, a part without a type is a file.
        typed = {
            name: each if mapping(each).keys() - {"description"} else {"type": "file"} for name, each in fields.items()
        }
        fields = {name: shapes.with_files(each) or each for name, each in typed.items()}
    return Body({"type": "object", "properties": fields, "required": required} | others, options)


def _properties(documents: Documents, root: Any) -> Iterator[tuple[str, Node]]:
    """At every depth."""
    pending, seen = [root], set[int]()
    while pending and len(seen) < _MAX_SCHEMAS_SEEN:
        if id(node := pending.pop()) not in seen and isinstance(node, dict):
            seen.add(id(node))
            schema = documents.resolve(node)
            properties = mapping(schema.get("properties"))
            yield from ((name, documents.resolve(each)) for name, each in properties.items())
            pending += *properties.values(), schema.get("items"), *listed(schema.get("allOf"))


def _is_plain_xml(documents: Documents, schema: Node) -> bool:
    """Whether each property is an element of its own name, which is how `format: xml` writes it."""
    return all(
        not (xml := mapping(part.get("xml"))) or xml == {"name": name}
        for name, each in _properties(documents, schema)
        for part in (each, documents.resolve(each.get("items")))
    )


def _xml_lists(documents: Documents, schema: Any) -> Iterator[str]:
    for name, each in _properties(documents, schema):
        if each.get("type") == "array":
            outer, inner = (mapping(part.get("xml")) for part in (each, documents.resolve(each.get("items"))))
            wrapper = outer.get("name", name)
            yield f"{wrapper}/{inner.get('name', wrapper)}" if flag(outer.get("wrapped")) else inner.get("name", name)
