"""JSON to XML and back. A key is an element, `@key` an attribute, `#text` the text, and an array repeats its element.

What is read is always text: only a schema could tell the number 7 from the code 007.
"""

import codecs
import re
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn
from xml.parsers import expat
from xml.sax.saxutils import escape, quoteattr

from agentreach.wire import payloads
from reach_common.policy.protocols.bodies import check_xml_name
from reach_router.payloads import exact_json

_XSI = "http://www.w3.org/2001/XMLSchema-instance"
_MAX_DEPTH = 100
_MAX_VALUES = 1_000_000
# Expat repeats a namespace in the name of each of its elements.
_MAX_NAMESPACE_CHARACTERS = 1024
# Python has these among its codecs, but they are no character sets, and the first two take quadratic time.
_NO_CHARSETS = ("punycode", "idna", "unicode-escape", "raw-unicode-escape")
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_BOMS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_CHARSET = re.compile(r"""charset=["']?([\w.-]+)""", re.IGNORECASE)
_DECLARED = re.compile(r"""\A\s*<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""")


def from_json(payload: bytes, root: str, namespace: str) -> bytes:
    """Raises ValueError for what XML cannot carry, and ReachError as soon as it is larger than a payload may be."""
    value = exact_json.loads(payload)
    if isinstance(value, list):
        raise ValueError("an array needs a name: put it in an object")
    fields = value if isinstance(value, dict) else {"#text": value}
    if namespace:
        prefix = root.rpartition(":")[0]
        fields = fields | {f"@xmlns:{prefix}" if prefix else "@xmlns": namespace}
    body = bytearray(b'<?xml version="1.0" encoding="UTF-8"?>')
    # An array repeats its name for each item, so a small payload can make a document of any size.
    for text in _element(root, fields, 1):
        if found := _FORBIDDEN.search(text):
            raise ValueError(f"XML has no character U+{ord(found[0]):04X}")
        body += text.encode()
        if len(body) > payloads.MAX_PAYLOAD:
            raise payloads.too_large("the payload as XML")
    return bytes(body)


def _element(name: str, value: Any, depth: int) -> Iterator[str]:
    _check_depth(depth)
    if isinstance(value, list):
        raise ValueError(f"{name!r:.60} holds an array directly inside an array")
    if value is None:
        value = {"@xmlns:xsi": _XSI, "@xsi:nil": True}
    fields = value if isinstance(value, dict) else {"#text": value}
    yield f"<{check_xml_name(name)}"
    for key, item in fields.items():
        if key.startswith("@") and item is not None:
            yield f" {check_xml_name(key[1:])}={quoteattr(_text(key, item))}"
    yield ">"
    for key, item in fields.items():
        if key == "#text":
            yield "" if item is None else escape(_text(key, item), {"\r": "&#13;"})
        elif not key.startswith("@"):
            for each in item if isinstance(item, list) else [item]:
                yield from _element(key, each, depth + 1)
    yield f"</{name}>"


def _check_depth(depth: int) -> None:
    if depth > _MAX_DEPTH:
        raise ValueError(f"it is nested more than {_MAX_DEPTH} deep")


def _text(key: str, value: Any) -> str:
    if isinstance(value, dict | list):
        raise ValueError(f"{key!r:.60} must be text, a number or a boolean")
    return exact_json.as_text(value)


def to_value(body: bytes, content_type: str, lists: Sequence[str]) -> Any:
    """The content of the root element, with namespaces left out of names. Raises ValueError."""
    reader, parser = _Reader(lists), expat.ParserCreate(namespace_separator=" ")
    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = reader.start, reader.end
    parser.CharacterDataHandler = reader.text
    # Entities can be declared only in a DTD.
    parser.StartDoctypeDeclHandler = _refuse_dtd
    parser.StartNamespaceDeclHandler = _check_namespace
    try:
        parser.Parse(_decoded(body, content_type).lstrip(), True)
    except (expat.ExpatError, LookupError) as error:
        raise ValueError(f"{error!s:.100}") from None
    return reader.value


def _decoded(body: bytes, content_type: str) -> str:
    """By the order of RFC 7303. Expat itself reads no multi-byte encoding other than Unicode's."""
    named = _CHARSET.search(content_type) or _DECLARED.search(body[:200].decode("latin-1"))
    marked = (encoding for mark, encoding in _BOMS.items() if body.startswith(mark))
    encoding = codecs.lookup(next(marked, named[1] if named else "utf-8")).name
    if encoding in _NO_CHARSETS:
        raise LookupError(f"unknown encoding: {encoding}")
    # Text labelled with the older Chinese standards commonly uses characters of their superset.
    return body.decode("gb18030" if encoding in ("gb2312", "gbk") else encoding)


def _refuse_dtd(*_: object) -> NoReturn:
    raise ValueError("a DTD is not allowed")


def _check_namespace(_prefix: str | None, uri: str | None) -> None:
    if len(uri or "") > _MAX_NAMESPACE_CHARACTERS:
        raise ValueError(f"a namespace is longer than {_MAX_NAMESPACE_CHARACTERS} characters")


class _Reader:
    def __init__(self, lists: Sequence[str]) -> None:
        self.value: Any = None
        self._anywhere = {name for name in lists if "/" not in name}
        self._unseen = set(self._anywhere)
        self._under: dict[str, list[str]] = {}
        for parent, child in (name.split("/") for name in lists if "/" in name):
            self._under.setdefault(parent, []).append(child)
        self._values = 0
        self._open: list[tuple[dict[str, Any], list[str], bool]] = []

    def start(self, name: str, attributes: dict[str, str]) -> None:
        _check_depth(len(self._open) + 1)
        fields: dict[str, Any] = {}
        for key, value in attributes.items():
            if not key.startswith(f"{_XSI} "):
                _add(fields, f"@{_local(key)}", value)
        fields |= {child: [] for child in self._under.get(_local(name), ())}
        self._values += 1 + max(len(fields), len(attributes))
        if self._values > _MAX_VALUES:
            raise ValueError(f"it has more than {_MAX_VALUES:,} elements and attributes")
        self._open.append((fields, [], attributes.get(f"{_XSI} nil") in ("true", "1")))

    def text(self, text: str) -> None:
        self._open[-1][1].append(text)

    def end(self, name: str) -> None:
        fields, pieces, is_nil = self._open.pop()
        name, text = _local(name), "".join(pieces)
        if not self._open:
            fields |= {unseen: [] for unseen in sorted(self._unseen)}
        if fields and text.strip():
            fields["#text"] = text
        value = None if is_nil else fields or text
        if not self._open:
            self.value = value if fields or text.strip() else {}
            return
        self._unseen.discard(name)
        siblings = self._open[-1][0]
        if name in self._anywhere:
            siblings.setdefault(name, [])
        _add(siblings, name, value)


def _add(fields: dict[str, Any], name: str, value: Any) -> None:
    """A name that comes again, also from another namespace, makes an array."""
    if name not in fields:
        fields[name] = value
    elif isinstance(fields[name], list):
        fields[name].append(value)
    else:
        fields[name] = [fields[name], value]


def _local(name: str) -> str:
    return name.rpartition(" ")[2]
