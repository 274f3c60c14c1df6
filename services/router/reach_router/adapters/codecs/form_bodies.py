"""Writes JSON as a form, as a multipart form with files, or as one text or file. All raise ValueError or ReachError."""

import re
import secrets
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from yarl import URL

from agentreach.wire import payloads
from reach_common.policy.protocols.http import MEDIA_TYPE, Encoding
from reach_router.adapters.codecs import styles
from reach_router.adapters.codecs.fields import as_json, as_text, decode

_PLAIN = Encoding()
_CONTROL = re.compile("[\x00-\x1f\x7f]")
# A careless server would write outside its folder.
_ESCAPING_PATH = re.compile(r"\\|^/|(^|/)\.\.(/|$)")


class _File(msgspec.Struct, forbid_unknown_fields=True):
    base64: bytes
    filename: str | None = None
    content_type: str | None = None


def form(encodings: Mapping[str, Encoding], body: bytes) -> tuple[bytes, str]:
    pairs, size = [], 0
    for name, value, _ in _fields(encodings, body):
        if _is_file(value):
            raise ValueError(f"{name:.60} is a file, which needs `format: multipart`")
        pairs.append((name, text := as_text(value)))
        _check_size(size := size + len(name) + len(text))
    # yarl escapes in C.
    written = URL.build(query=pairs).raw_query_string.encode()
    _check_size(len(written))
    return written, "application/x-www-form-urlencoded"


def multipart(encodings: Mapping[str, Encoding], media_type: str, body: bytes) -> tuple[bytes, str]:
    boundary, pieces, size = secrets.token_hex(16), list[bytes](), 0
    for name, value, content_type in _fields(encodings, body):
        head = f"--{boundary}\r\nContent-Disposition: form-data; name={_quoted(name)}"
        if _is_file(value):
            file = _file(name, value)
            if _ESCAPING_PATH.search(filename := file.filename or name):
                raise ValueError(f"the filename of {name:.60} may not hold a backslash or `..`, or start with /")
            head += f"; filename={_quoted(filename)}"
            content, content_type = file.base64, file.content_type or content_type or payloads.BYTES
        elif isinstance(value, dict | list):
            content, content_type = as_json(value).encode(), content_type or payloads.JSON
        else:
            content = as_text(value).encode()
        head += f"\r\nContent-Type: {content_type}\r\n\r\n" if content_type else "\r\n\r\n"
        pieces += head.encode(), content, b"\r\n"
        _check_size(size := size + len(head) + len(content))
    return b"".join([*pieces, f"--{boundary}--\r\n".encode()]), f"{media_type}; boundary={boundary}"


def raw(body: bytes) -> tuple[bytes, str]:
    if isinstance(value := decode(body), str):
        return value.encode(), "text/plain; charset=utf-8"
    file = _file("the body", value)
    return file.base64, file.content_type or payloads.BYTES


def _fields(encodings: Mapping[str, Encoding], body: bytes) -> Iterator[tuple[str, Any, str | None]]:
    """Each name, value and content type. With no style, an array repeats and an object stays whole."""
    if not isinstance(fields := decode(body), dict):
        raise ValueError("a form needs a JSON object")
    taken = set(map(styles.stem, fields)) if encodings else ()
    for name, value in fields.items():
        how = encodings.get(name, _PLAIN)
        if value is None:
            continue
        if how is not _PLAIN and (how.style or how.explode is not None) and not _has_file(value):
            yield from ((key, text, how.content_type) for key, text in styles.pairs(name, value, how, taken=taken))
        elif isinstance(value, list):
            for each in value:
                if each is None:
                    raise ValueError(f"{name:.60} holds null, which a form cannot")
                yield name, each, how.content_type
        else:
            yield name, value, how.content_type


def _is_file(value: Any) -> bool:
    return isinstance(value, dict) and "base64" in value


def _has_file(value: Any) -> bool:
    return any(map(_is_file, value if isinstance(value, list) else [value]))


def _file(name: str, value: Any) -> _File:
    try:
        file = msgspec.convert(value, _File)
    except msgspec.ValidationError as error:
        raise ValueError(f'{name:.60} must be a file, as {{"base64", "filename", "content_type"}}: {error}') from None
    if file.content_type and not MEDIA_TYPE.fullmatch(file.content_type):
        raise ValueError(f"the content_type of {name:.60} must be one such as image/png")
    return file


def _quoted(name: str) -> str:
    if _CONTROL.search(name):
        raise ValueError(f"the name {name!r:.60} holds a line break or another control character")
    return '"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _check_size(size: int) -> None:
    if size > payloads.MAX_PAYLOAD:
        raise payloads.too_large("the form")
