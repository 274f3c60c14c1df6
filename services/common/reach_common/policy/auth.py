"""The credentials that policy gives an endpoint. A `*_ref` names one of the tenant's secrets."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from reach_common.names import check_url
from reach_common.policy.sections import Name, Section


class Bearer(Section):
    secret_ref: Name


class ApiKey(Section):
    header: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")] = "X-API-Key"
    secret_ref: Name


class Basic(Section):
    user: Annotated[str, Field(pattern=r"^[^:]+$")]
    password_ref: Name


class OAuth2(Section):
    token_url: Annotated[str, AfterValidator(check_url)]
    client_id: str
    client_secret_ref: Name
    scopes: list[str] = []
    audience: str = ""
    client_auth: Literal["basic", "body"] = "basic"
    """Where the token endpoint expects the client's id and secret."""


class TlsRefs(Section):
    ca_ref: Name | None = None
    """The authorities to trust in place of the machine's, as PEM."""
    certificate_ref: Name | None = None
    key_ref: Name | None = None

    @model_validator(mode="after")
    def _paired(self) -> Self:
        if (self.certificate_ref is None) != (self.key_ref is None):
            raise ValueError("certificate_ref and key_ref go together")
        return self


class Identity(Section):
    bearer: Bearer | None = None
    api_key: ApiKey | None = None
    basic: Basic | None = None
    oauth2: OAuth2 | None = None

    @model_validator(mode="after")
    def _one_authorization(self) -> Self:
        if len(kinds := [kind for kind in ("bearer", "basic", "oauth2") if getattr(self, kind)]) > 1:
            raise ValueError(f"{kinds[0]} and {kinds[1]} exclude each other")
        return self


class Auth(Identity):
    tls: TlsRefs | None = None
    named: dict[Name, Identity] = {}
    """Other identities, of which a call may choose one with `auth_token_ref`."""
