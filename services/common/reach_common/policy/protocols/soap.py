"""The options of a capability that is served over SOAP."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from reach_common.policy.protocols.bodies import ReplyOptions, check_xml_name
from reach_common.policy.sections import Section

FIELD = re.compile(r"\{([^{}]+)\}")


def _as_text(version: object) -> object:
    """Without quotes, YAML takes a version for a number."""
    return str(version) if isinstance(version, float) else version


class Soap(Section):
    version: Annotated[Literal["1.1", "1.2"], BeforeValidator(_as_text)] = "1.1"
    action: Annotated[str, Field(pattern=r"^[ !#-\[\]-~]*$")] = ""
    """The operation's soapAction in the WSDL, without quotes."""
    header: dict[Annotated[str, AfterValidator(check_xml_name)], JsonValue] = {}
    """The elements of the SOAP header. A value `{field}` moves that field of the payload here."""
    username_token: bool = False
    """Also sends the login of `auth.basic` as WS-Security's UsernameToken."""


class SoapOptions(ReplyOptions):
    soap: Soap | None = None
    """Puts the XML in a SOAP envelope, and reads faults as errors."""

    @model_validator(mode="after")
    def _fits_soap(self) -> Self:
        if self.soap and self.format not in (None, "xml"):
            raise ValueError("soap is always XML: leave out format")
        if self.soap and "root" not in self.model_fields_set:
            raise ValueError("soap needs root: the name of the operation's element, as in the WSDL")
        return self
