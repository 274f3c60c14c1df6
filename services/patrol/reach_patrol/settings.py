"""Patrol's settings."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, SecretStr, ValidationInfo, field_validator

from reach_common.names import check_url
from reach_common.runtime.settings import Address, Addresses, HostSettings


class Settings(HostSettings):
    listen: Address = "127.0.0.1:7407"
    """host:port for POST /v1/alerts."""
    ops: Address = "127.0.0.1:7497"
    """host:port for /metrics, /healthz and /readyz, which need no token."""
    routers: Addresses = "127.0.0.1:7400"
    """The routers' gRPC addresses, separated by commas."""
    patrol_tokens: SecretStr
    """A token with the viewer role for each tenant, or the absolute path of a file with one, separated by commas."""
    patrol_seconds: float = Field(30, gt=0, allow_inf_nan=False)
    """The time from one round of pings to the next."""
    patrol_timeout_seconds: float = Field(5, gt=0, le=30)
    """How long an instance gets to answer."""
    alerts_url: SecretStr | None = None
    """The URL of the chat robot that is told of alerts."""
    alerts_channel: Literal["dingtalk", "wecom", "slack", "webhook"] | None = None
    """What kind of robot that is."""
    alerts_token: SecretStr | None = Field(None, min_length=16)
    """The bearer token that Alertmanager must send."""
    alerts_secret: SecretStr = SecretStr("")
    """Signs the messages to DingTalk or a webhook."""
    console_url: Annotated[str, AfterValidator(check_url)] | None = None
    """The URL at which people reach the console. Messages link to it."""

    @property
    def tokens(self) -> list[str]:
        return _split(self.patrol_tokens)

    @field_validator("patrol_tokens")
    @classmethod
    def _are_tokens(cls, tokens: SecretStr) -> SecretStr:
        check_token("".join(_split(tokens)))
        return tokens

    @field_validator("alerts_url")
    @classmethod
    def _is_url(cls, url: SecretStr | None) -> SecretStr | None:
        return url and SecretStr(check_url(url.get_secret_value().strip()))

    @field_validator("alerts_channel", "alerts_token")
    @classmethod
    def _goes_with_url(cls, value: object, info: ValidationInfo) -> object:
        if "alerts_url" in info.data and bool(value) != bool(info.data["alerts_url"]):
            raise ValueError("it and --alerts-url go together")
        return value


def check_token(text: str) -> str:
    if not re.fullmatch("[!-~]+", text):
        raise ValueError("give at least one token, as `reach token create` printed it")
    return text


def _split(tokens: SecretStr) -> list[str]:
    return tokens.get_secret_value().replace(",", " ").split()
