"""The settings that every service has. Each is a flag or a REACH_* variable."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr
from pydantic_settings import BaseSettings, CliImplicitFlag, SettingsConfigDict

from agentreach.errors import ReachError
from agentreach.transport.context import split_addresses
from agentreach.transport.dial import CONNECT_SECONDS
from agentreach.transport.tls import Tls, is_loopback
from reach_common.names import check_address, check_host
from reach_common.net.address_rules import ranges, tenant_ranges

Address = Annotated[str, AfterValidator(check_address)]


def _addresses(text: str) -> str:
    addresses = [check_address(part.removeprefix("http://").rstrip("/")) for part in split_addresses(text)]
    if not addresses:
        raise ValueError("give at least one host:port")
    return ",".join(addresses)


def _etcd_addresses(text: str) -> str:
    """An https:// is kept, as the operator's word that there must be TLS."""
    return ("https://" if "https://" in text else "") + _addresses(text.replace("https://", ""))


def _checked(parse: Callable[[str], object], text: str) -> str:
    parse(text)
    return text


Addresses = Annotated[str, AfterValidator(_addresses)]
Ranges = Annotated[str, AfterValidator(partial(_checked, ranges))]


class HostSettings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="REACH_",
        env_ignore_empty=True,
        cli_kebab_case=True,
        cli_hide_none_type=True,
        use_attribute_docstrings=True,
    )

    listen: Address
    """host:port for gRPC."""
    ops: Address
    """host:port for /metrics, /healthz and /readyz, which need no token."""
    drain_seconds: float = Field(30, ge=0)
    """How long open calls get to finish after SIGTERM."""
    max_connections: int = Field(20_000, ge=8)
    """HTTP connections, gRPC connections, and requests and streams that callers may have open between them."""
    slow_client_seconds: float = Field(15, gt=0, le=86400)
    """How long a client may stall in its request. A reader gets four times as long, an idle connection eight."""
    log_level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)] = "info"
    tls_ca: Path | None = None
    """The authorities to trust, as PEM. With it, links to services and SDK agents use TLS."""
    tls_cert: Path | None = None
    """The certificate to show, as a server and as a client. Changed files are used from the next connection on."""
    tls_key: Path | None = None
    """Its key."""
    tls_name: Annotated[str, AfterValidator(check_host)] | None = None
    """The name to look for in other services' certificates, in place of the host dialled."""
    tls_mutual: CliImplicitFlag[bool] = False
    """Refuses clients without a certificate from those authorities, on every port but the ops port."""
    plaintext: CliImplicitFlag[bool] = False
    """Allows links without TLS beyond loopback."""
    ops_plaintext: CliImplicitFlag[bool] = False
    """Keeps the ops port plain HTTP."""
    allow_addresses: Ranges = ""
    """Exceptions to the egress policy, such as 10.1.0.0/16 or 10.0.0.7:7480, separated by commas."""
    deny_addresses: Ranges = ""
    """Ranges that no endpoint, health check, callback or channel may lead to, separated by commas."""
    tenant_addresses: Annotated[str, AfterValidator(partial(_checked, tenant_ranges))] = ""
    """The private addresses that tenants other than default may use: acme=10.8.0.0/16 10.9.0.7:80,beta=127.0.0.1."""

    @property
    def handshake_seconds(self) -> float:
        """A handshake takes several round trips, so it gets no less than our own clients give it."""
        return max(self.slow_client_seconds, CONNECT_SECONDS)

    def tls(self) -> Tls:
        """Raises ReachError for files that are of no use."""
        files = self.tls_ca, self.tls_cert, self.tls_key
        return Tls(*files, name=self.tls_name or "", mutual=self.tls_mutual, plaintext=self.plaintext)


class ServiceSettings(HostSettings):
    advertise: Address | None = None
    """host:port at which other services reach this one, if that is not the listening address."""
    etcd: Annotated[str, AfterValidator(_etcd_addresses)] = "127.0.0.1:2379"
    """etcd endpoints, separated by commas."""
    etcd_user: str = ""
    """For an etcd with authentication."""
    etcd_password: SecretStr = SecretStr("")
    etcd_ca: Path | None = None
    """The authorities of etcd's certificates, as PEM. With it, etcd is dialled with TLS."""
    etcd_cert: Path | None = None
    """The client certificate for etcd."""
    etcd_key: Path | None = None
    """Its key."""
    own_addresses: Addresses | None = None
    """Further host:port pairs of this deployment, such as a gateway's, for the egress policy to refuse."""

    def etcd_addresses(self) -> list[str]:
        return split_addresses(self.etcd.removeprefix("https://"))

    def etcd_tls(self) -> Tls:
        """Raises ReachError, also if etcd would be dialled in the clear without the operator's leave."""
        remote = [address for address in self.etcd_addresses() if not is_loopback(address)]
        if not self.etcd_ca and self.etcd.startswith("https://"):
            raise ReachError("INVALID", "an https:// endpoint of etcd needs --etcd-ca")
        if not self.etcd_ca and remote and not self.plaintext:
            advice = "set REACH_ETCD_CA, or allow unencrypted traffic with --plaintext"
            raise ReachError("INVALID", f"refusing to use etcd at {remote[0]} without TLS: {advice}")
        return Tls(self.etcd_ca, self.etcd_cert, self.etcd_key)
