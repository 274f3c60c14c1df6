"""The options of every transport that can carry JSON or XML."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator

from reach_common.policy.sections import Expression, Section

_START = "A-Za-z_\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u02ff\u0370-\u037d\u037f-\u1fff\u3001-\ud7ff"
_XML_NAME = re.compile(f"[{_START}][{_START}0-9.-]*")


def check_xml_name(text: str) -> str:
    """A name, which may have a namespace prefix."""
    if not all(map(_XML_NAME.fullmatch, text.split(":", 1))):
        raise ValueError(f"{text!r:.60} cannot be a name in XML")
    return text


def _check_list(text: str) -> str:
    if not all(map(_XML_NAME.fullmatch, text.split("/", 1))):
        raise ValueError(f"expected a name such as Line or Lines/Line, without a prefix: {text!r:.60} is neither")
    return text


class BodyOptions(Section):
    format: Literal["json", "xml"] | None = None
    """By default the protocol's suffix, or else JSON."""
    root: Annotated[str, AfterValidator(check_xml_name)] = "request"
    """XML: the element that holds the payload."""
    namespace: str = ""
    """XML: the namespace of that element."""
    lists: list[Annotated[str, AfterValidator(_check_list)]] = []
    """XML: the elements of a reply that are always arrays, each as `Name` or `Parent/Name`."""


class ReplyOptions(BodyOptions):
    # For HTTP, whose reply may be a stream of events.
    events: Literal["text", "json"] | None = None
    """What server-sent events hold. By default JSON if the first is a JSON object, and otherwise text."""


class MessageOptions(BodyOptions):
    # For every transport whose reply is one or more messages.
    last: Expression | None = None
    """Makes the reply a stream, which ends with the message for which this JMESPath gives `true`."""
