"""SOAP 1.1 and 1.2 envelopes, in the document/literal style. All functions raise ValueError."""

import base64
import email
from dataclasses import dataclass
from email.message import Message
from typing import Any
from urllib.parse import unquote
from xml.etree.ElementTree import Element

from agentreach.wire import exact_json, payloads
from reach_common.policy.protocols.soap import FIELD, Soap, SoapOptions
from reach_router.adapters.codecs import xml_bodies

_ENVELOPES = {"1.1": "http://schemas.xmlsoap.org/soap/envelope/", "1.2": "http://www.w3.org/2003/05/soap-envelope"}
_INCLUDE = "http://www.w3.org/2004/08/xop/include Include"
_WSS = "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss"
_SECURITY = f"{_WSS}-wssecurity-secext-1.0.xsd"
_HEADER = b"<soap:Header>"
# SOAP 1.1 sends every fault with the status 500, so only its code tells whose mistake it is.
_CALLERS_FAULTS = ("Client", "Sender", "VersionMismatch", "MustUnderstand", "DataEncodingUnknown")


@dataclass
class SoapFault(Exception):
    code: str
    """Without prefixes, and with any subcodes after dots, as in Sender.NoStock."""
    message: str
    detail: Any

    def status(self, soap: Soap) -> int:
        codes = self.code.split(".")
        if codes[-1] == "FailedAuthentication":
            return 401 if soap.username_token else 403
        return 400 if codes[0] in _CALLERS_FAULTS else 500


def http_headers(soap: Soap) -> dict[str, str]:
    if soap.version == "1.1":
        return {"Accept": "text/xml, multipart/related", "SOAPAction": f'"{soap.action}"'}
    return {"Accept": "application/soap+xml, multipart/related"}


def content_type(soap: Soap) -> str:
    if soap.version == "1.1":
        return "text/xml; charset=utf-8"
    return "application/soap+xml; charset=utf-8" + (f'; action="{soap.action}"' if soap.action else "")


def write(payload: bytes, options: SoapOptions, soap: Soap) -> bytes:
    fields = xml_bodies.fields_in(payload)
    envelope: dict[str, Any] = {"@xmlns:soap": _ENVELOPES[soap.version]}
    if soap.header or soap.username_token:
        moved: set[str] = set()
        envelope["soap:Header"] = exact_json.map_scalars(soap.header, lambda each: _filled(each, fields, moved))
        fields = {name: value for name, value in fields.items() if name not in moved}
    envelope["soap:Body"] = {options.root: fields | xml_bodies.in_namespace(options.root, options.namespace)}
    return xml_bodies.write("soap:Envelope", envelope)


def _filled(value: Any, fields: dict[str, Any], moved: set[str]) -> Any:
    if not (isinstance(value, str) and (field := FIELD.fullmatch(value))):
        return value
    if field[1] not in fields:
        raise ValueError(f"{field[1]} is missing")
    moved.add(field[1])
    return fields[field[1]]


def with_login(envelope: bytes, user: str, password: str) -> bytes:
    """Adds WS-Security's UsernameToken."""
    password_text = {"@Type": f"{_WSS}-username-token-profile-1.0#PasswordText", "#text": password}
    token = {"wsse:Username": user, "wsse:Password": password_text}
    security = {"@xmlns:wsse": _SECURITY, "wsse:UsernameToken": token}
    before, _, after = envelope.partition(_HEADER)
    return before + _HEADER + xml_bodies.write("wsse:Security", security, before="") + after


def read(body: bytes, content_type: str, lists: list[str]) -> Any:
    """The content of the body's element. Raises SoapFault. A server answers in its own version, whichever it got."""
    attachments: dict[str, Any] = {}
    if payloads.media_type(content_type) == "multipart/related":
        envelope, attachments = _unpack(body, content_type)
    else:
        envelope = xml_bodies.parse(body, content_type)
    namespace, _, name = envelope.tag.rpartition(" ")
    parts = {part.tag: part for part in envelope}
    content, header = parts.get(f"{namespace} Body"), parts.get(f"{namespace} Header")
    if name != "Envelope" or namespace not in _ENVELOPES.values() or content is None:
        raise ValueError(f"<{name:.60}> is not a SOAP envelope with a body")
    for element in content:
        if element.tag == f"{namespace} Fault":
            raise _fault(element, lists)
    value = xml_bodies.content_of(content[0] if len(content) == 1 else content, lists)
    if header is not None:
        # It is meant for the router, and some servers repeat the login in it.
        header[:] = [each for each in header if each.tag != f"{_SECURITY} Security"]
    extras = {"#header": header is not None and xml_bodies.content_of(header), "#attachments": attachments}
    if extras := {key: extra for key, extra in extras.items() if extra}:
        return (value if isinstance(value, dict) else {"#text": value}) | extras
    return value


def _fault(fault: Element, lists: list[str]) -> SoapFault:
    parts = {xml_bodies.local_name(part.tag).lower(): part for part in fault}
    if "code" in parts:
        names, message = list(parts["code"].itertext()), _first_text(parts.get("reason"))
    else:
        names, message = [_first_text(parts.get("faultcode"))], _first_text(parts.get("faultstring"))
    code = ".".join(name.strip().rpartition(":")[2] for name in names if name.strip())
    nested_lists = [each for each in lists if "/" in each]
    detail = xml_bodies.content_of(parts["detail"], nested_lists) if "detail" in parts else None
    return SoapFault(code[:200] or "Fault", message, detail or None)


def _first_text(element: Element | None) -> str:
    return "" if element is None else next(filter(None, map(str.strip, element.itertext())), "")


def _unpack(body: bytes, content_type: str) -> tuple[Element, dict[str, Any]]:
    """The envelope with its MTOM parts put in as base64, and the parts that it does not include."""
    message = email.message_from_bytes(b"Content-Type: %b\r\n\r\n%b" % (content_type.encode(), body))
    listed: Any = message.get_payload()
    if message.defects or not message.is_multipart() or any(part.is_multipart() for part in listed):
        raise ValueError("its MIME parts are incomplete or nested")
    parts = {_id(part["Content-ID"]) or str(number): part for number, part in enumerate(listed)}
    if len(parts) < len(listed):
        raise ValueError("two of its MIME parts have the same id")
    start = _id(message.get_param("start"))
    first = parts.pop(start if start in parts else next(iter(parts)))
    envelope, size, included = xml_bodies.parse(_bytes(first), str(first["Content-Type"])), 0, set()
    for element in [each for each in envelope.iter() if len(each) == 1 and each[0].tag == _INCLUDE]:
        if (id := unquote(element[0].get("href", "")).removeprefix("cid:")) not in parts:
            raise ValueError(f"it lacks the MIME part {id!r:.60}")
        del element[0]
        element.text = _base64(parts[id])
        included.add(id)
        if (size := size + len(element.text)) > payloads.MAX_PAYLOAD:
            raise payloads.too_large("the reply")
    others = {id: part for id, part in parts.items() if id not in included}
    return envelope, {
        id: {"base64": _base64(part), "content_type": part.get_content_type()} for id, part in others.items()
    }


def _id(header: object) -> str:
    return str(header or "").strip("<> ")


def _bytes(part: Message) -> bytes:
    content = part.get_payload(decode=True)
    return content if isinstance(content, bytes) else b""


def _base64(part: Message) -> str:
    return base64.b64encode(_bytes(part)).decode()
