"""The address rules as a pure function. Nothing here opens a socket."""

from ipaddress import ip_address

import pytest

from agentreach import ReachError
from reach_common.net import guard
from reach_common.net.address_rules import AddressRules, Range
from reach_common.net.guard import Egress

THIS_HOST = ip_address("10.0.0.9")


def rules(allow="", deny=""):
    made = AddressRules(allow, deny, is_local=THIS_HOST.__eq__)
    made.own = {5001: [ip_address("127.0.0.1")], 5002: [ip_address("10.0.0.5")], 5003: [THIS_HOST]}
    return made


@pytest.mark.parametrize(
    "host",
    [
        "169.254.169.254",
        "169.254.0.1",
        "fe80::1",
        "FE80::1%eth0",
        "febf::1",
        "::ffff:169.254.169.254",
        "::ffff:a9fe:a9fe",
        "::169.254.169.254",
        "::ffff:0:a9fe:a9fe",
        "64:ff9b::a9fe:a9fe",
        "2002:a9fe:a9fe::1",
    ],
)
def test_link_local_addresses_are_refused_in_every_spelling(host):
    assert rules().refusal(host, 80) == "link-local addresses"


@pytest.mark.parametrize("host", ["100.100.100.200", "168.63.129.16", "192.0.0.192", "fd00:ec2::254", "fd20:ce::254"])
def test_metadata_services_outside_link_local_ranges_are_refused(host):
    assert rules().refusal(host, 80) == "cloud metadata addresses"


@pytest.mark.parametrize("host", ["127.0.0.1", "::1", "10.0.0.5", "192.168.1.1", "fd00::1", "93.184.216.34"])
def test_other_addresses_pass(host):
    assert rules().refusal(host, 8080) is None


@pytest.mark.parametrize("port", [5001, 5003])
@pytest.mark.parametrize("host", ["127.0.0.1", "127.9.9.9", "0.0.0.0", "::", "::1", "::ffff:127.0.0.1", "10.0.0.9"])
def test_an_own_port_on_this_host_is_refused_on_all_its_addresses(host, port):
    assert rules().refusal(host, port) == "Agent-Reach's own ports"


def test_an_own_port_is_refused_only_on_the_host_that_has_it():
    assert rules().refusal("10.0.0.5", 5002) == "Agent-Reach's own ports"
    assert [rules().refusal(*each) for each in [("10.0.0.6", 5002), ("127.0.0.1", 5002), ("10.0.0.5", 5001)]] == [
        None
    ] * 3


@pytest.mark.parametrize("port", [2379, 2380, 2381, 7400, 7405, 7407, 7480, 7486, 7490, 7497])
def test_standard_ports_are_refused_on_private_addresses_only(port):
    assert "standard ports" in rules().refusal("10.96.0.17", port)
    assert rules().refusal("93.184.216.34", port) is None


@pytest.mark.parametrize("port", [7408, 7481, 7487, 7498, 7500])
def test_their_neighbours_are_left_to_agents(port):
    assert rules().refusal("10.96.0.17", port) is None


def test_a_refusal_names_the_way_out():
    with pytest.raises(ReachError, match=r"standard ports .* --allow-addresses ADDRESS:PORT"):
        guard.check("endpoint", "http://10.96.0.17:7480")
    assert guard.refusal_in(guard.Refused("a rule")).endswith("--allow-addresses ADDRESS:PORT")


@pytest.mark.parametrize(
    ("allow", "deny", "host", "port", "rule"),
    [
        ("", "10.0.0.0/8", "10.1.2.3", 80, "the denied range 10.0.0.0/8"),
        ("", "10.0.0.0/8", "::ffff:10.1.2.3", 80, "the denied range 10.0.0.0/8"),
        ("", "::ffff:10.0.0.0/104", "10.1.2.3", 80, "the denied range ::ffff:10.0.0.0/104"),
        ("", "127.0.0.0/8", "0.0.0.0", 80, "the denied range 127.0.0.0/8"),
        ("", "[fd00::/8]:20-25", "fd00::1", 22, "the denied range [fd00::/8]:20-25"),
        ("", "[fd00::/8]:20-25", "fd00::1", 26, None),
        ("10.1.0.0/16", "0.0.0.0/0", "10.1.2.3", 80, None),
        ("10.1.0.0/16", "0.0.0.0/0", "10.2.2.3", 80, "the denied range 0.0.0.0/0"),
        ("10.0.0.0/8", "10.1.0.0/16", "10.1.2.3", 80, "the denied range 10.1.0.0/16"),
        ("10.0.0.0/8", "0.0.0.0/0:22", "10.1.2.3", 22, "the denied range 0.0.0.0/0:22"),
        ("10.0.0.0/8", "10.0.0.0/8", "10.1.2.3", 80, "the denied range 10.0.0.0/8"),
        ("0.0.0.0/0", "", "169.254.169.254", 80, "link-local addresses"),
        ("169.254.7.7", "", "169.254.7.7", 80, None),
        ("10.0.0.5", "", "10.0.0.5", 5002, "Agent-Reach's own ports"),
        ("10.0.0.0/8:5002", "", "10.0.0.5", 5002, "Agent-Reach's own ports"),
        ("10.0.0.5:5002", "", "10.0.0.5", 5002, None),
        ("10.7.0.0/16:7480", "", "10.7.0.1", 7480, None),
    ],
)
def test_a_refusal_stands_unless_an_allowed_range_lies_within_it(allow, deny, host, port, rule):
    assert rules(allow, deny).refusal(host, port) == rule


@pytest.mark.parametrize("text", ["example.com", "10.0.0.1/8", "10.0.0.0/33", "10.0.0.1:70000", "10.0.0.1:9-1", "[::1"])
def test_a_range_that_is_not_one_is_named(text):
    with pytest.raises(ValueError, match="is not a range such as"):
        Range.parse(text)


@pytest.mark.parametrize(
    "endpoint",
    [
        "http://169.254.169.254/latest",
        "http://2852039166/",
        "grpc://0xa9fea9fe",
        "ws://0251.0376.0251.0376",
        "amqp://169.254.43518",
        "https://[::ffff:a9fe:a9fe]",
        "[fe80::1]:9000",
    ],
)
def test_a_literal_address_is_judged_as_the_system_would_read_it(endpoint):
    with pytest.raises(ReachError, match=r"FORBIDDEN: endpoint: .* is refused by the address rule against link-local"):
        guard.check("endpoint", endpoint)


@pytest.mark.parametrize(
    ("egress", "host", "port", "rule"),
    [
        (Egress("acme"), "10.8.3.4", 443, None),
        (Egress("acme"), "::ffff:10.8.3.4", 443, None),
        (Egress("acme"), "10.9.0.7", 80, None),
        (Egress("acme"), "93.184.216.34", 80, None),
        (Egress("team-a"), "fd01::1", 80, None),
        (Egress("default"), "192.168.0.1", 80, None),
        (Egress("acme"), "10.9.0.7", 81, "the tenant acme"),
        (Egress("acme"), "10.7.0.1", 80, "the tenant acme"),
        (Egress("acme"), "100.64.0.1", 80, "the tenant acme"),
        (Egress("acme"), "fd01::1", 80, "the tenant acme"),
        (Egress("acme"), "fec0::1", 80, "the tenant acme"),
        (Egress("acme"), "64:ff9b::192.168.0.1", 80, "the tenant acme"),
        (Egress("acme"), "10.8.3.4", 2379, "standard ports"),
        (Egress("acme", "10.8.3.4"), "10.8.3.4", 80, None),
        (Egress("acme", "10.8.3.4"), "10.8.3.5", 80, "registers from"),
        (Egress("acme", "10.7.0.1"), "10.7.0.1", 80, "the tenant acme"),
        (Egress("default", "::ffff:10.1.1.1"), "10.1.1.1", 80, None),
        (Egress("default", "::1"), "127.0.0.1", 80, None),
        (Egress("default", "127.0.0.2"), "0.0.0.0", 80, "registers from"),
        (Egress("default", ""), "127.0.0.1", 80, "registers from"),
        (Egress("default", ""), "93.184.216.34", 80, None),
    ],
)
def test_a_private_address_must_be_the_tenants_and_the_registrants(monkeypatch, egress, host, port, rule):
    given = "acme=10.8.0.0/16 10.9.0.7:80, team-*=fd01::/16"
    monkeypatch.setattr(guard, "rules", AddressRules(allow="10.7.0.0/16", tenants=given))
    refusal = egress.refusal(host, port)
    assert rule in refusal.reason if rule else refusal is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("acme=10.8.0.0/16,10.9.0.7", "TENANT=RANGE"),
        ("acme=crm.internal", "not a range"),
        ("default=10.0.0.0/8", "deny"),
    ],
)
def test_a_mistake_in_the_tenants_ranges_is_named(text, cause):
    with pytest.raises(ValueError, match=cause):
        AddressRules(tenants=text)
