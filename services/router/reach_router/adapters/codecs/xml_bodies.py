"""JSON to XML and back. A key is an element, `@key` an attribute, `#text` the text, and an array repeats its element.

What is read is always text: only a schema could tell the number 7 from the code 007.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat
from xml.sax.saxutils import quoteattr

import msgspec

from agentreach.wire import payloads
from reach_common.policy.protocols.bodies import check_xml_name
from reach_router.payloads import charsets, exact_json

_XSI = "http://www.w3.org/2001/XMLSchema-instance"
_MAX_DEPTH = 100
_MAX_VALUES = 1_000_000
# Expat repeats a namespace in the name of each of its elements.
_MAX_NAMESPACE_CHARACTERS = 1024
_MAX_CACHED_NAME_CHARACTERS = 128
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_CONTROLS = bytes(range(32)).translate(None, b"\t\n\r")
_DECLARED = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""")
# A fraction stays the text that it was written as.
_JSON = msgspec.json.Decoder(float_hook=str)
_cached_name = lru_cache(maxsize=4096)(check_xml_name)


def fields_in(payload: bytes) -> dict[str, Any]:
    """The content of the element that holds a JSON payload. Raises ValueError or RecursionError."""
    try:
        value = _JSON.decode(payload or b"null")
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None
    if isinstance(value, list):
        raise ValueError("an array needs a name: put it in an object")
    return value if isinstance(value, dict) else {"#text": value}


def in_namespace(name: str, namespace: str) -> dict[str, str]:
    """The attribute that puts an element in a namespace. With a prefix, its children stay outside."""
    prefix = name.rpartition(":")[0]
    return {f"@xmlns:{prefix}" if prefix else "@xmlns": namespace} if namespace else {}


def write(name: str, value: Any, before: str = '<?xml version="1.0" encoding="UTF-8"?>') -> bytes:
    """Raises ValueError for what XML cannot carry, and ReachError as soon as it is larger than a payload may be."""
    writer = _Writer(before)
    writer.element(name, value, 1)
    text = "".join(writer.pieces)
    body = text.encode()
    _check_size(len(body))
    # The pattern is ten times slower than these.
    is_suspect = any(map(body.__contains__, _CONTROLS)) or "\ufffe" in text or "\uffff" in text
    if is_suspect and (found := _FORBIDDEN.search(text)):
        raise ValueError(f"XML has no character U+{ord(found[0]):04X}")
    return body


class _Writer:
    def __init__(self, before: str) -> None:
        self.pieces, self._size = [before], 0

    def element(self, name: str, value: Any, depth: int) -> None:
        # An array repeats its name for each item, so a small payload can make a document of any size.
        self._size += 2 * len(_name(name))
        if self._size > payloads.MAX_PAYLOAD or depth > _MAX_DEPTH:
            _check_depth(depth)
            _check_size(self._size)
        if isinstance(value, str):
            return self.pieces.append(f"<{name}>{_escaped(value)}</{name}>")
        if isinstance(value, list):
            raise ValueError(f"{name!r:.60} holds an array directly inside an array")
        if value is None:
            value = {"@xsi:nil": True}
        if not isinstance(value, dict):
            return self.pieces.append(f"<{name}>{_text(name, value)}</{name}>")
        start, attributes = len(self.pieces), {}
        self.pieces.append(f"<{name}>")
        for key, item in value.items():
            if key == "#text":
                self.pieces.append("" if item is None else _escaped(_text(key, item)))
            elif key[:1] != "@":
                for each in item if isinstance(item, list) else (item,):
                    self.element(key, each, depth + 1)
            elif item is not None:
                attributes[key[1:]] = _text(key, item)
        if attributes:
            self.pieces[start] = f"<{name}{_attributes(attributes)}>"
        return self.pieces.append(f"</{name}>")


def _attributes(named: dict[str, str]) -> str:
    if "xsi:nil" in named or "xsi:type" in named:
        named = {"xmlns:xsi": _XSI} | named
    return "".join([f" {_name(name)}={quoteattr(text)}" for name, text in named.items()])


def _name(name: str) -> str:
    return _cached_name(name) if len(name) <= _MAX_CACHED_NAME_CHARACTERS else check_xml_name(name)


def _escaped(text: str) -> str:
    if "&" in text or "<" in text or ">" in text or "\r" in text:
        return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("\r", "&#13;")
    return text


def _text(key: str, value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, dict | list):
        raise ValueError(f"{key!r:.60} must be text, a number or a boolean")
    return str(value) if type(value) is int else exact_json.as_text(value)


def _check_size(size: int) -> None:
    if size > payloads.MAX_PAYLOAD:
        raise payloads.too_large("the payload as XML")


def _check_depth(depth: int) -> None:
    if depth > _MAX_DEPTH:
        raise ValueError(f"it is nested more than {_MAX_DEPTH} deep")


def _check_count(values: int) -> None:
    if values > _MAX_VALUES:
        raise ValueError(f"it has more than {_MAX_VALUES:,} elements and attributes")


def parse(body: bytes, content_type: str) -> Element:
    """A name in a namespace is the namespace, a space and the local name. Raises ValueError."""
    # The order is that of RFC 7303. Expat itself reads no multi-byte encoding other than Unicode's.
    label = charsets.label_in(content_type) or (found[1].decode() if (found := _DECLARED.match(body, 0, 200)) else "")
    body = charsets.to_utf8(body, label).lstrip()
    if len(body) > _MAX_VALUES:
        _check_count(body.count(b"<") - body.count(b"</"))
    tree, parser = TreeBuilder(), expat.ParserCreate("utf-8", " ")
    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler, parser.CharacterDataHandler = tree.start, tree.end, tree.data
    # Entities can be declared only in a DTD.
    parser.StartDoctypeDeclHandler = _refuse_dtd
    parser.StartNamespaceDeclHandler = _check_namespace
    try:
        parser.Parse(body, True)
    except expat.ExpatError as error:
        raise ValueError(str(error)) from None
    return tree.close()


def _refuse_dtd(*_: object) -> NoReturn:
    raise ValueError("a DTD is not allowed")


def _check_namespace(_prefix: str | None, uri: str | None) -> None:
    if len(uri or "") > _MAX_NAMESPACE_CHARACTERS:
        raise ValueError(f"a namespace is longer than {_MAX_NAMESPACE_CHARACTERS} characters")


def local_name(name: str) -> str:
    return name.rpartition(" ")[2]


def content_of(root: Element, lists: Sequence[str] = ()) -> Any:
    """With namespaces left out of names. Raises ValueError."""
    reader = _Reader(lists)
    value = reader.value(root, local_name(root.tag), 1)
    if isinstance(value, str) and value.strip():
        return reader.absent() | {"#text": value} if reader.unseen else value
    return (value if isinstance(value, dict) else {}) | reader.absent()


class _Reader:
    def __init__(self, lists: Sequence[str]) -> None:
        self._anywhere = {name for name in lists if "/" not in name}
        self.unseen = set(self._anywhere)
        self._under: dict[str, list[str]] = {}
        for parent, child in (name.split("/") for name in lists if "/" in name):
            self._under.setdefault(parent, []).append(child)
        self._values = 0

    def absent(self) -> dict[str, Any]:
        return {name: [] for name in sorted(self.unseen)}

    def value(self, element: Element, name: str, depth: int) -> Any:
        _check_depth(depth + bool(len(element)))
        fields: dict[str, Any] = {}
        for key, text in element.items():
            if not key.startswith(f"{_XSI} "):
                _add(fields, f"@{local_name(key)}", text)
        for child_name in self._under.get(name, ()):
            fields[child_name] = []
        self._values += len(fields) + len(element)
        _check_count(self._values)
        pieces = [element.text or ""]
        for child in element:
            child_name = child.tag.rpartition(" ")[2]
            if child_name in self._anywhere:
                self.unseen.discard(child_name)
                fields.setdefault(child_name, [])
            is_text = not (len(child) or child.keys() or child_name in self._under)
            _add(fields, child_name, child.text or "" if is_text else self.value(child, child_name, depth + 1))
            if child.tail:
                pieces.append(child.tail)
        if element.get(f"{_XSI} nil") in ("true", "1"):
            return None
        text = "".join(pieces)
        if fields and text.strip():
            fields["#text"] = text
        # Only this tells the subtypes of a schema's type apart. On text it is left out, so that text stays text.
        if fields and (kind := element.get(f"{_XSI} type")):
            fields["@xsi:type"] = kind.rpartition(":")[2]
        return fields or text


def _add(fields: dict[str, Any], name: str, value: Any) -> None:
    """A name that comes again, also from another namespace, makes an array."""
    if name not in fields:
        fields[name] = value
    elif isinstance(fields[name], list):
        fields[name].append(value)
    else:
        fields[name] = [fields[name], value]
