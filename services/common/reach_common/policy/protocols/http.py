"""The options of a capability that is served over plain HTTP."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, model_validator

from agentreach.wire import exact_json
from reach_common.policy.protocols.soap import SoapOptions
from reach_common.policy.sections import Section, check_expression

FIELD = re.compile(r"\{([^{}]+)\}")
TOKEN = r"[\w!#$%&'*+.^`|~-]+"
MEDIA_TYPE = re.compile(rf"{TOKEN}/{TOKEN}( *;[ -~]*)?", re.ASCII)
# The router's own, and those that frame a request or steer its connection.
RESERVED_HEADER = re.compile(
    "reach-.*|idempotency-key|traceparent|tracestate|host|content-(length|type)|transfer-encoding|accept-encoding"
    "|connection|keep-alive|upgrade|expect|te|trailer|proxy-.*",
    re.IGNORECASE,
)
_PATH = re.compile(r"/([\w.~!$&'()*+,;=:@/-]|%[0-9A-Fa-f]{2})*")

Method = Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
Style = Literal["form", "spaceDelimited", "pipeDelimited", "deepObject", "json"]
WITHOUT_BODY = ("GET", "HEAD", "DELETE", "OPTIONS")


def writes_to_collection(method: str, path: str | None) -> bool:
    """Its query then chooses the records, so without a parameter it could change all of them."""
    return method in ("DELETE", "PATCH") and not (path or "").rstrip("/").endswith("}")


def _check_template(text: str) -> str:
    if {"{", "}"} & set(FIELD.sub("", text)):
        raise ValueError("braces must enclose a field of the payload, as in {sku} or {item.code}")
    return text


def _check_path(text: str) -> str:
    fixed = FIELD.sub("x", _check_template(text))
    if not _PATH.fullmatch(fixed) or {".", ".."} & set(fixed.lower().replace("%2e", ".").split("/")):
        raise ValueError("expected a path such as /stock/{sku}, with no `..`, spaces or query")
    return text


def _check_token(name: str) -> str:
    if not re.fullmatch(TOKEN, name, re.ASCII):
        raise ValueError(f"{name!r:.60} cannot be the name of a header or a cookie")
    return name


def _check_header(name: str) -> str:
    if RESERVED_HEADER.fullmatch(_check_token(name)):
        advice = "; use the option content_type" if name.lower() == "content-type" else ""
        raise ValueError(f"the router sets {name} itself{advice}")
    return name


def _check_body(body: str | bool) -> str | bool:
    return check_expression(body) if isinstance(body, str) else body


def _check_media_type(text: str) -> str:
    if not MEDIA_TYPE.fullmatch(text):
        raise ValueError("expected a content type such as text/csv")
    return text


MediaType = Annotated[str, AfterValidator(_check_media_type)]


class Styled(Section):
    style: Style | None = None
    """How an array or an object is written, as in OpenAPI."""
    explode: bool | None = None
    """Whether each item is a parameter of its own. By default only with the style `form`, and never in a header."""


class Parameter(Styled):
    value: Annotated[str, AfterValidator(_check_template)]
    """`{field}` is filled from the payload."""
    required: bool | None = None
    """Refuses a call that gives it no value. By default only in the query of a write to a collection."""
    allow_reserved: bool = False
    """In a query, leaves characters such as `/` and `:` unescaped."""


def _in_full(given: Any) -> Any:
    if isinstance(given, dict) and (len(given) != 1 or None not in given.values()):
        return given
    if not isinstance(given, str | int | float):
        raise ValueError('expected a value, or a field in quotes, as in "{limit}"')
    return {"value": given if isinstance(given, str) else exact_json.dumps(given).decode()}


_Parameter = Annotated[Parameter, BeforeValidator(_in_full)]


class Encoding(Styled):
    content_type: MediaType | None = None
    """Of a part, unless it is a file that gives its own."""


class Options(SoapOptions):
    method: Method = "POST"
    path: Annotated[str, AfterValidator(_check_path)] | None = None
    """Follows the endpoint's path. `{field}` is filled from the payload."""
    query: dict[str, _Parameter] = {}
    headers: dict[Annotated[str, AfterValidator(_check_header)], _Parameter] = {}
    cookies: dict[Annotated[str, AfterValidator(_check_token)], _Parameter] = {}
    body: Annotated[str | Literal[False], AfterValidator(_check_body)] | None = None
    """A JMESPath for the body, or `false` for none. By default the payload, unless the method is WITHOUT_BODY."""
    format: Literal["json", "xml", "form", "multipart", "raw"] | None = None  # type: ignore[assignment]
    encoding: dict[str, Encoding] = {}
    """For the fields of a form."""
    content_type: MediaType | None = None
    """Of the body, in place of its format's."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        names = [name.lower() for name in self.headers] + ["cookie"] * bool(self.cookies)
        if len(set(names)) < len(names):
            raise ValueError(f"the header {max(names, key=names.count)} is given twice")
        for name, header in self.headers.items():
            if header.style not in (None, "json") or not header.value.isprintable():
                raise ValueError(f"the header {name} must be one line of text, with no style but json")
        if self.encoding and self.format not in ("form", "multipart"):
            raise ValueError("encoding needs `format: form` or `format: multipart`")
        if self.content_type and self.format == "multipart" and not self.content_type.startswith("multipart/"):
            raise ValueError("with `format: multipart`, content_type must start with multipart/")
        return self
