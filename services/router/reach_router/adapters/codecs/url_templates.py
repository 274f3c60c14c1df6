"""Fills a capability's path and query from the payload, so that no value can change the URL's structure."""

import re
from typing import Any
from urllib.parse import quote, unquote

from yarl import URL

from agentreach.wire import payloads
from reach_common.policy.protocols.http import FIELD, Options
from reach_router.failures import Failed
from reach_router.payloads import exact_json

_MAX_URL_CHARACTERS = 8000
# Some servers decode a path before they resolve it, or ignore what follows a semicolon.
_DOT_SEGMENT = re.compile(r"[/\\]\.\.?([/\\;]|$)")


def fill(endpoint: URL, options: Options, payload: bytes, content_type: str) -> URL:
    """Raises Failed."""
    if not (options.path or options.query):
        return endpoint
    try:
        return _url(endpoint, options, exact_json.loads(payload) if payloads.is_json(content_type) else None)
    except (ValueError, RecursionError) as error:
        raise Failed.invalid(f"the URL cannot be made from the payload: {error}") from None


def _url(endpoint: URL, options: Options, document: Any) -> URL:
    # A template may name a field many times, so the size is known before anything is built.
    size = 0
    for name in FIELD.findall(" ".join([options.path or "", *map(exact_json.as_text, options.query.values())])):
        _check_length(size := size + len(_field(document, name)))
    path = endpoint.raw_path
    if options.path:
        # Fixed text and field names alternate.
        parts = enumerate(FIELD.split(options.path))
        own = "".join(_segment(document, part) if n % 2 else quote(part, "/%!$&'()*+,;=:@") for n, part in parts)
        if _DOT_SEGMENT.search(unquote(own)):
            raise ValueError("`.` and `..` cannot be part of a path")
        path = path.rstrip("/") + own
    query = [endpoint.raw_query_string] if endpoint.raw_query_string else []
    for name, template in options.query.items():
        value = FIELD.sub(lambda field: _field(document, field[1]), exact_json.as_text(template))
        query.append(f"{quote(name, '')}={quote(value, '')}")
    _check_length(len(path) + sum(map(len, query)))
    return URL.build(
        scheme=endpoint.scheme, authority=endpoint.raw_authority, path=path, query_string="&".join(query), encoded=True
    )


def _check_length(characters: int) -> None:
    if characters > _MAX_URL_CHARACTERS:
        raise ValueError(f"it would be longer than {_MAX_URL_CHARACTERS} characters")


def _segment(document: Any, name: str) -> str:
    if not (text := _field(document, name)):
        raise ValueError(f"{name} is empty")
    return quote(text, "")


def _field(document: Any, name: str) -> str:
    value = document
    for key in name.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    if value is None:
        raise ValueError(f"{name} is missing")
    if isinstance(value, dict | list):
        raise ValueError(f"{name} must be text, a number or a boolean")
    return exact_json.as_text(value)
