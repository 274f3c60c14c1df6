"""The options of a capability that is served over plain HTTP."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator

from reach_common.policy.protocols.soap import SoapOptions

FIELD = re.compile(r"\{([^{}]+)\}")
_PATH = re.compile(r"/([\w.~!$&'()*+,;=:@/-]|%[0-9A-Fa-f]{2})*")


def _check_template(text: str) -> str:
    if {"{", "}"} & set(FIELD.sub("", text)):
        raise ValueError("braces must enclose a field of the payload, as in {sku} or {item.code}")
    return text


def _check_path(text: str) -> str:
    fixed = FIELD.sub("x", _check_template(text))
    if not _PATH.fullmatch(fixed) or {".", ".."} & set(fixed.lower().replace("%2e", ".").split("/")):
        raise ValueError("expected a path such as /stock/{sku}, with no `..`, spaces or query")
    return text


class Options(SoapOptions):
    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"] = "POST"
    """GET and DELETE have no body."""
    path: Annotated[str, AfterValidator(_check_path)] | None = None
    """Follows the endpoint's path. `{field}` is filled from the payload."""
    query: dict[str, Annotated[str, AfterValidator(_check_template)] | int | bool] = {}
    """Parameters, filled in the same way."""
