"""The gateway's settings."""

from typing import Annotated

from pydantic import AfterValidator, Field

from reach_common.names import check_url
from reach_common.runtime.settings import Address, Addresses, HostSettings


class Settings(HostSettings):
    listen: Address = "127.0.0.1:7404"
    """host:port for /mcp, /a2a and /v1."""
    ops: Address = "127.0.0.1:7494"
    """host:port for /metrics, /healthz and /readyz, which need no token."""
    routers: Addresses = "127.0.0.1:7400"
    """The routers' gRPC addresses, separated by commas."""
    gateway_url: Annotated[str, AfterValidator(check_url)] | None = None
    """The URL at which callers reach this gateway, with any path prefix. Agent cards advertise it."""
    allowed_hosts: str = ""
    """Host names that requests may use besides that URL's, the listening address and loopback, separated by commas."""
    max_clients: int = Field(256, ge=1)
    """How many idle tokens keep their connections to the routers."""
