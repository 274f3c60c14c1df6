"""Which IP addresses may be dialled on a registrant's or a caller's say-so. No I/O."""

import ipaddress
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network

from agentreach.transport.context import split_addresses
from reach_common import names

Ip = IPv4Address | IPv6Address

_RANGE = re.compile(r"(?:\[(?P<v6>[^]]+)\]|(?P<v4>[^:]+)):(?P<first>[0-9]{1,5})(?:-(?P<last>[0-9]{1,5}))?")
_ALL_PORTS = range(65536)
# etcd's and the services' defaults. Behind a cluster's service address, a port is all there is to know them by.
_STANDARD_PORTS = frozenset({2379, 2380, 2381, *range(7400, 7408), 7480, 7486, *range(7490, 7498)})
# IPv6 addresses that end in an IPv4 address and lead to it: mapped, compatible, translated and NAT64.
_WRAPPERS = tuple(map(IPv6Network, ("::ffff:0:0/96", "::/96", "::ffff:0:0:0/96", "64:ff9b::/96")))


@dataclass(frozen=True)
class Range:
    network: IPv4Network | IPv6Network
    ports: range = _ALL_PORTS
    text: str = field(default="", compare=False)

    @classmethod
    def parse(cls, text: str) -> "Range":
        try:
            if not (found := _RANGE.fullmatch(text)):
                return cls(_network(text), _ALL_PORTS, text)
            ports = range(int(found["first"]), int(found["last"] or found["first"]) + 1)
            if ports and ports[-1] in _ALL_PORTS:
                return cls(_network(found["v6"] or found["v4"]), ports, text)
        except ValueError:
            pass
        raise ValueError(f"{text!r:.60} is not a range such as 10.0.0.0/8, 10.0.0.7:8080 or [fd00::/8]:8000-8999")

    def holds(self, ip: Ip, port: int) -> bool:
        return ip in self.network and port in self.ports

    def lies_within(self, other: "Range") -> bool:
        """For two that hold the same address."""
        is_narrower = self.network.prefixlen >= other.network.prefixlen
        return is_narrower and self.ports[0] in other.ports and self.ports[-1] in other.ports


def _network(text: str) -> IPv4Network | IPv6Network:
    """An IPv4-mapped range becomes the IPv4 one, since that is how addresses are compared."""
    network = ipaddress.ip_network(text)
    if isinstance(network, IPv6Network) and (inner := network.network_address.ipv4_mapped):
        return IPv4Network((inner, network.prefixlen - 96))
    return network


def ranges(text: str) -> list[Range]:
    return [Range.parse(each) for each in split_addresses(text)]


def tenant_ranges(text: str) -> dict[str, list[Range]]:
    """Reads `acme=10.8.0.0/16 10.9.0.7:80,team-*=127.0.0.1`, by the patterns of tenants' names."""
    given: dict[str, list[Range]] = {}
    for entry in filter(str.strip, text.split(",")):
        tenant, _, listed = (part.strip() for part in entry.partition("="))
        if not listed:
            raise ValueError(f"{entry!r:.60} is not of the form TENANT=RANGE RANGE, with commas between tenants")
        if tenant == names.DEFAULT_TENANT:
            raise ValueError("the default tenant has every address; narrow that with --deny-addresses")
        given.setdefault(names.check_pattern(tenant), []).extend(ranges(listed))
    return given


_BUILT_IN = {
    "link-local addresses": ranges("169.254.0.0/16 fe80::/10"),
    # Those that are not link-local: Alibaba's, Azure's, Oracle's, and AWS's and Google's over IPv6.
    "cloud metadata addresses": ranges("100.100.100.200 168.63.129.16 192.0.0.192 fd00:ec2::/32 fd20:ce::254"),
}


def canonical(host: str) -> Ip:
    """Where a connection to this IP address ends up. Raises ValueError for anything else."""
    ip = ipaddress.ip_address(host.partition("%")[0])
    if isinstance(ip, IPv6Address) and int(ip) > 1:
        ip = IPv4Address(ip.packed[-4:]) if any(ip in each for each in _WRAPPERS) else ip.sixtofour or ip
    if ip.is_unspecified:
        return IPv4Address("127.0.0.1") if ip.version == 4 else IPv6Address("::1")
    return ip


def host_of(address: str) -> Ip:
    """As `canonical`, but the two addresses of `localhost` count as one."""
    ip = canonical(address)
    return IPv4Address("127.0.0.1") if ip.version == 6 and ip.is_loopback else ip


def is_private(ip: Ip) -> bool:
    return not ip.is_global or (isinstance(ip, IPv6Address) and ip.is_site_local)


class AddressRules:
    """A refusal stands unless an allowed range lies wholly within what it refuses.

    So allowing 10.0.0.0/8 opens neither etcd nor a denied 10.1.0.0/16. `is_local` knows this host's addresses.
    """

    def __init__(
        self, allow: str = "", deny: str = "", is_local: Callable[[Ip], bool] = lambda _: False, tenants: str = ""
    ) -> None:
        self._tenants = [(names.matcher([pattern]), given) for pattern, given in tenant_ranges(tenants).items()]
        self._deny = ranges(deny)
        self._allow = [each for each in ranges(allow) if each not in self._deny]
        self._is_local = is_local
        # The addresses on which each of the deployment's own ports is open.
        self.own: Mapping[int, Iterable[Ip]] = {}

    def refusal(self, host: str, port: int) -> str | None:
        """The rule that refuses this IP address and port, if any does."""
        ip = canonical(host)
        allowed = [each for each in self._allow if each.holds(ip, port)]
        for rule, refused in self._against(ip, port):
            if not any(each.lies_within(refused) for each in allowed):
                return rule
        return None

    def is_given(self, tenant: str, ip: Ip, port: int) -> bool:
        """Whether the tenant may use this private address, if nothing else refuses it."""
        its_own = (each for fits, given in self._tenants if fits(tenant) for each in given)
        return tenant == names.DEFAULT_TENANT or any(each.holds(ip, port) for each in its_own)

    def _against(self, ip: Ip, port: int) -> Iterator[tuple[str, Range]]:
        for rule, built_in in _BUILT_IN.items():
            yield from ((rule, each) for each in built_in if each.holds(ip, port))
        this_port = range(port, port + 1)
        if any(own == ip or (self._is_here(own) and self._is_here(ip)) for own in self.own.get(port, ())):
            yield "Agent-Reach's own ports", Range(ipaddress.ip_network(ip), this_port)
        if port in _STANDARD_PORTS and is_private(ip):
            everywhere = ipaddress.ip_network(ip).supernet(new_prefix=0)
            yield "Agent-Reach's standard ports on private addresses", Range(everywhere, this_port)
        yield from ((f"the denied range {each.text}", each) for each in self._deny if each.holds(ip, port))

    def _is_here(self, ip: Ip) -> bool:
        return ip.is_loopback or self._is_local(ip)
