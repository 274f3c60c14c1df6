"""Applies this process's egress policy to what is about to be dialled."""

import asyncio
import contextlib
import re
import socket
from typing import Any, NamedTuple

from yarl import URL

from agentreach.errors import ReachError
from reach_common import names
from reach_common.names import DEFAULT_TENANT
from reach_common.net.address_rules import AddressRules, Ip, canonical, host_of, is_private

_REFUSED = "refused by the address rule against "
_ALLOW_IT = "an operator can make an exception with --allow-addresses ADDRESS:PORT"
LIST_IT = "an admin can list the host in policy's agents.NAME.endpoints"
_DEFAULT_PORTS = {"grpc": 80, "grpcs": 443, "amqp": 5672, "amqps": 5671}


def is_local(ip: Ip) -> bool:
    """Only this host's own addresses can be bound. Binding sends nothing."""
    try:
        with socket.socket(socket.AF_INET if ip.version == 4 else socket.AF_INET6, socket.SOCK_DGRAM) as probe:
            probe.bind((str(ip), 0))
    except OSError:
        return False
    return True


# A service replaces these with its settings' as it starts.
rules = AddressRules(is_local=is_local)


class Egress(NamedTuple):
    """The egress policy of whoever named an address. Connections are shared only under equal policies."""

    tenant: str = DEFAULT_TENANT
    source: str | None = None
    """Confines it to this one private address, or if it is empty, to none."""

    def refusal(self, host: str, port: int) -> "Refused | None":
        """Why this IP address and port may not be dialled."""
        if rule := rules.refusal(host, port):
            return Refused(rule)
        if not is_private(ip := canonical(host)):
            return None
        if not rules.is_given(self.tenant, ip, port):
            fix = f"an operator can give it some with REACH_TENANT_ADDRESSES={self.tenant}=RANGE"
            return Refused(f"private addresses that the tenant {self.tenant} was not given", fix)
        if self.source is not None and not (self.source and host_of(self.source) == host_of(host)):
            return Refused("private addresses other than the one that an agent registers from", LIST_IT)
        return None

    def checked_socket(self, target: Any) -> socket.socket:
        """A socket for an entry of getaddrinfo, or Refused."""
        family, kind, protocol, _, address = target
        if refusal := self.refusal(*address[:2]):
            raise refusal
        return socket.socket(family, kind, protocol)


# Only the rules that hold for everyone.
UNCONFINED = Egress()


class Refused(OSError):
    def __init__(self, rule: str, fix: str = _ALLOW_IT) -> None:
        self.reason = f"{_REFUSED}{rule}; {fix}"
        super().__init__(f"<{self.reason}>")


def refusal_in(error: BaseException) -> str:
    """Libraries wrap a Refused, and of several addresses' errors keep only the texts."""
    found = re.search(f"<({_REFUSED}[^>]+)>", f"{error} {error.__cause__}")
    return found[1] if found else ""


async def resolve(url: URL, egress: Egress = UNCONFINED) -> list[str]:
    """The host's permitted IP addresses. Dial these and never the name, which may mean others by then."""
    host, port = url.raw_host or "", port_of(url)
    found = literal(host) or await lookup(host)
    refusals = {ip: refusal for ip in found if (refusal := egress.refusal(ip, port))}
    if permitted := [ip for ip in dict.fromkeys(found) if ip not in refusals]:
        return permitted
    raise refusals[found[0]]


async def lookup(host: str) -> list[str]:
    """Raises OSError if the name has no address."""
    try:
        entries = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except UnicodeError:
        raise OSError(f"{host!r:.60} is not a host name") from None
    return [str(entry[4][0]) for entry in entries]


def check(field: str, endpoint: str, egress: Egress = UNCONFINED) -> None:
    """Raises ReachError if a URL or host:port is refused on its face. A name is judged when it is dialled."""
    try:
        names.check_filled_in(endpoint)
    except ValueError as error:
        raise ReachError("INVALID", f"{field}: {error}") from None
    with contextlib.suppress(ValueError):
        url = URL(endpoint if "://" in endpoint else f"//{endpoint}")
        for ip in literal(url.raw_host or ""):
            if refusal := egress.refusal(ip, port_of(url)):
                raise ReachError("FORBIDDEN", f"{field}: {url.raw_host} is {refusal.reason}")


def port_of(url: URL) -> int:
    return url.port or _DEFAULT_PORTS.get(url.scheme, 0)


def literal(host: str) -> list[str]:
    """The system's own reading, so that 0x7f.1 and 2130706433 count as the addresses that they are."""
    try:
        entries = socket.getaddrinfo(host.partition("%")[0], None, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)
    except (OSError, UnicodeError):
        return []
    return [str(entry[4][0]) for entry in entries]
