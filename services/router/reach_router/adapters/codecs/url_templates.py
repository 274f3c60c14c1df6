"""Fills a capability's path, query, headers and cookies from the payload, so that no value changes their structure.

All raise ValueError.
"""

import re
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any
from urllib.parse import quote, unquote

from yarl import URL

from reach_common.policy.protocols.http import FIELD, Options, Parameter, Styled, writes_to_collection
from reach_router.adapters.codecs import styles
from reach_router.adapters.codecs.fields import Fields, as_json, path_of

# For a URL, and for each header.
_MAX_CHARACTERS = 8000
# Some servers decode a path before they resolve it, or ignore what follows a semicolon.
_DOT_SEGMENT = re.compile(r"[/\\]\.\.?([/\\;]|$)")
_PATH_FIELD = re.compile(r"([.;]?)(.+?)(\*?)", re.DOTALL)
_CONTROL = re.compile("[\x00-\x08\x0a-\x1f\x7f]")


def _escape(text: str, safe: str = "") -> str:
    _check_length(len(text))
    return text if text.isascii() and text.isalnum() else quote(text, safe)


_escape_reserved = partial(_escape, safe=":/?@!$'()*,")
# Only what a cookie cannot hold, since many servers do not decode cookies.
_escape_cookie = partial(_escape, safe="!#$&'()*+/:<=>?@[]^`{|}")


def _check_length(characters: int) -> None:
    if characters > _MAX_CHARACTERS:
        raise ValueError(f"a URL or a header would be longer than {_MAX_CHARACTERS} characters")


def _join(separator: str, pieces: Iterable[str]) -> str:
    """A template may name a field many times, so it stops as soon as it is too long."""
    kept, size = [], 0
    for piece in pieces:
        _check_length(size := size + len(piece))
        kept.append(piece)
    return separator.join(kept)


class _Value:
    """A parameter's template. A field alone keeps its type, and fields among other text become text."""

    def __init__(self, name: str, parameter: Parameter, is_filter: bool = False) -> None:
        self.name, self.parameter, self._is_filter = name, parameter, is_filter
        # Fixed text and fields alternate.
        self._parts = FIELD.split(parameter.value)
        self._paths = {field: path_of(field) for field in self._parts[1::2]}
        self._alone = self._paths[self._parts[1]] if self._parts[::2] == ["", ""] else None

    def fill(self, fields: Fields) -> Any:
        """None if it is to be left out."""
        value = fields.get(self._alone) if self._alone else self._text(fields) if self._paths else self._parts[0]
        if self.parameter.required or self._is_filter:
            self._check_given(value)
        return value

    def _check_given(self, value: Any) -> None:
        if value is None and self.parameter.required is None:
            raise ValueError(f"{self._parts[1]} is missing, and its parameter does not say `required: false`")
        is_empty = value == [] or (isinstance(value, dict) and all(each is None for each in value.values()))
        if (value is None and self.parameter.required) or (is_empty and self.parameter.style != "json"):
            raise ValueError(f"{self._parts[1]} is missing or empty")

    def _text(self, fields: Fields) -> str | None:
        values = {field: fields.get(path) for field, path in self._paths.items()}
        if len(missing := [field for field, value in values.items() if value is None]) == len(values):
            return None
        if missing:
            raise ValueError(f"{missing[0]} is missing")
        return _join("", (styles.scalar(part, values[part]) if n % 2 else part for n, part in enumerate(self._parts)))


class _Pairs:
    """A query, or cookies."""

    def __init__(
        self,
        parameters: Mapping[str, Parameter],
        escape: styles.Escape,
        others: Iterable[str] = (),
        are_filters: bool = False,
    ) -> None:
        self._values = [_Value(name, each, are_filters) for name, each in parameters.items()]
        self._escape = escape
        self._taken = set(map(styles.stem, (*parameters, *others)))

    def fill(self, fields: Fields) -> styles.Pairs:
        for each in self._values:
            if (value := each.fill(fields)) is not None:
                escape = _escape_reserved if each.parameter.allow_reserved else self._escape
                yield from styles.pairs(each.name, value, each.parameter, escape, self._taken)


class _Segment:
    """A field in a path. As in RFC 6570, `.` or `;` before it is the style label or matrix, and `*` explodes it."""

    def __init__(self, expression: str) -> None:
        found = _PATH_FIELD.fullmatch(expression)
        assert found
        self._operator, self._path, self._explode = found[1], path_of(found[2]), bool(found[3])
        self._name = ".".join(self._path)

    def fill(self, fields: Fields) -> str:
        if (value := fields.get(self._path)) is None:
            raise ValueError(f"{self._name} is missing")
        if self._operator == ";":
            pairs = styles.pairs(self._path[-1], value, Styled(explode=self._explode), _escape)
            text = _join("", (f";{key}={each}" if each else f";{key}" for key, each in pairs))
        else:
            delimiter = "." if self._operator and self._explode else ","
            text = self._operator + styles.joined(self._name, value, _escape, delimiter, self._explode)
        if text == self._operator or not text:
            raise ValueError(f"{self._name} is empty")
        return text


class UrlTemplate:
    def __init__(self, endpoint: URL, options: Options) -> None:
        self._endpoint = endpoint
        parts = enumerate(FIELD.split(options.path) if options.path else ())
        self._path = [_Segment(part) if n % 2 else quote(part, "/%!$&'()*+,;=:@") for n, part in parts]
        self._query = _Pairs(options.query, _escape, endpoint.query, writes_to_collection(options.method, options.path))

    def fill(self, fields: Fields) -> URL:
        endpoint, path = self._endpoint, self._endpoint.raw_path
        if self._path:
            own = _join("", (part if isinstance(part, str) else part.fill(fields) for part in self._path))
            if _DOT_SEGMENT.search(unquote(own)):
                raise ValueError("`.` and `..` cannot be part of a path")
            path = path.rstrip("/") + own
        query = _join("&", map("=".join, self._query.fill(fields)))
        if fixed := endpoint.raw_query_string:
            query = f"{fixed}&{query}" if query else fixed
        _check_length(len(path) + len(query))
        return URL.build(
            scheme=endpoint.scheme, authority=endpoint.raw_authority, path=path, query_string=query, encoded=True
        )


class HeaderTemplates:
    def __init__(self, options: Options) -> None:
        self._values = [_Value(*each) for each in options.headers.items()]
        self._cookies = _Pairs(options.cookies, _escape_cookie) if options.cookies else None

    def fill(self, fields: Fields) -> dict[str, str]:
        headers = {}
        for each in self._values:
            if (value := each.fill(fields)) is not None and each.parameter.style == "json":
                headers[each.name] = as_json(value)
            elif value not in (None, [], {}):
                headers[each.name] = styles.joined(each.name, value, explode=bool(each.parameter.explode))
        for name, text in headers.items():
            _check_length(len(text))
            if _CONTROL.search(text):
                raise ValueError(f"the header {name} cannot hold a line break or another control character")
        if self._cookies:
            # A key of an object becomes a cookie's name, in which `=` would begin the value.
            pairs = (f"{name.replace('=', '%3D')}={text}" for name, text in self._cookies.fill(fields))
            if cookies := _join("; ", pairs):
                headers["Cookie"] = cookies
        return headers
