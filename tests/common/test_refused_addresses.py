"""What a registrant or a caller names is never dialled if the rules refuse it. Every address here is the test's own."""

import asyncio
import contextlib
import ssl

import pytest
from aiohttp import web
from yarl import URL

from agentreach.testing import Stack
from agentreach.testing.certificates import Authority
from agentreach.testing.ports import free_port
from agentreach.v1.agent_pb2 import AgentDesc
from reach_common import dial
from reach_common.net import contexts, guard
from reach_common.net.address_rules import AddressRules
from tests.ledger.people import Person
from tests.waiting import eventually, fails

DENIED = "refused by the address rule against the denied range"


class Denied:
    """A loopback server that only counts connections. Its name passes at registration, and its address does not."""

    def __init__(self):
        self.port, self.connections = free_port(), 0
        self.name, self.literal = f"localhost:{self.port}", f"127.0.0.1:{self.port}"

    def accept(self, _, writer):
        self.connections += 1
        writer.close()


@pytest.fixture(scope="module")
async def denied():
    server = Denied()
    async with await asyncio.start_server(server.accept, "127.0.0.1", server.port):
        yield server


@pytest.fixture(autouse=True)
def never_dialled(denied):
    yield
    assert denied.connections == 0


@pytest.fixture(scope="module")
async def stack(denied):
    async with Stack(patrol=True, settings={"deny_addresses": f"{denied.literal},[::1]:{denied.port}"}) as running:
        yield running


@pytest.mark.parametrize(
    ("scheme", "protocol", "options"),
    [
        ("http", "http+json", {}),
        ("https", "http+xml", {}),
        ("grpc", "grpc", {"method": "a.B/C"}),
        ("ws", "websocket", {}),
        ("amqp", "amqp", {}),
        ("http", "a2a", {}),
        ("http", "mcp", {}),
    ],
)
async def test_no_adapter_dials_a_denied_address(stack, reach, denied, name, scheme, protocol, options):
    system = {"name": name, "endpoint": f"{scheme}://{denied.name}", "protocol": protocol}
    await stack.apply({"systems": [system | {"capabilities": [{"id": name, "options": options}]}]})
    for _ in range(2):
        assert (await fails("NO_INSTANCE", reach.call(name, {"a": 1}), DENIED)).retryable


async def test_an_sdk_agent_cannot_advertise_one(agents, reach, denied, name):
    await agents.serve(lambda payload: payload, advertise=denied.name)
    assert (await fails("NO_INSTANCE", reach.call(name), DENIED)).retryable


async def test_a_write_moves_on_to_an_instance_that_is_permitted(agents, reach, denied, name):
    await agents.register(f"http://{denied.name}")
    permitted = await agents.http()
    await asyncio.gather(*(reach.call(name, n) for n in range(6)))
    assert len(permitted.hits) == 6


async def test_a_redirect_is_not_followed(agents, reach, name):
    elsewhere = await agents.http(capability=f"{name}-elsewhere")

    async def redirect(_):
        raise web.HTTPTemporaryRedirect(elsewhere.url)

    await agents.http(redirect)
    await fails("AGENT_ERROR", reach.call(name), "307")
    assert not elsewhere.hits


async def test_a_token_url_is_checked(stack, agents, reach, denied, name):
    (folder := stack.directory / "secrets" / "default").mkdir(parents=True, exist_ok=True)
    (folder / name).write_text("secret")
    server = await agents.http(capability=f"{name}-server")
    oauth2 = {"token_url": f"http://{denied.name}", "client_id": "reach", "client_secret_ref": name}
    await stack.apply({"systems": [{"name": name, "endpoint": server.url, "auth": {"oauth2": oauth2}}]})
    assert (await fails("UNAVAILABLE", reach.call(name), DENIED)).retryable
    assert not server.hits


async def test_a_health_check_is_checked(stack, agents, denied):
    await agents.http(health_check=f"http://{denied.name}/health", heartbeat_seconds=1)
    await eventually(lambda: DENIED in stack.processes["registry"].log.read_text())


async def test_callbacks_and_channels_are_checked(stack, agents, denied, name):
    await agents.http()
    channels = {name: {"type": "webhook", "url": f"http://{denied.name}"}}
    await stack.apply({"channels": channels, "capabilities": {f"{name}-tell": {"notify": name}}})
    async with Person(stack.routers, stack.token) as admin:
        await admin.submit(name, 1, callback=f"http://{denied.name}")
        await admin.submit(f"{name}-tell", {"text": "hello"})
        await eventually(lambda: stack.processes["ledger"].log.read_text().count(DENIED) == 2)


async def test_a_literal_address_is_refused_as_it_is_given(stack, reach, denied, name):
    url, permitted = f"http://{denied.literal}", f"http://{denied.name}"
    for field, fields in [
        ("endpoint", {"endpoint": url}),
        (
            "endpoint",
            {
                "endpoint": f"grpc://0.0.0.0:{denied.port}",
                "capabilities": [{"id": name, "options": {"method": "a.B/C"}}],
            },
        ),
        ("endpoint", {"endpoint": f"0x7f.1:{denied.port}"}),
        ("health_check", {"endpoint": permitted, "health_check": url}),
    ]:
        registering = asyncio.to_thread(stack.control.register, AgentDesc(name=name, **fields), "secret")
        assert (await fails("FORBIDDEN", registering, DENIED)).message.startswith(field)
    auth = {"oauth2": {"token_url": url, "client_id": "reach", "client_secret_ref": name}}
    for policy in [
        {"systems": [{"name": name, "endpoint": url}]},
        {"systems": [{"name": name, "endpoint": permitted, "auth": auth}]},
        {"agents": {name: {"endpoints": ["localhost"], "auth": {"named": {"other": auth}}}}},
        {"channels": {name: {"type": "slack", "url": url}}},
    ]:
        await fails("FORBIDDEN", stack.apply(policy), DENIED)
    await fails("FORBIDDEN", reach.submit(name, callback=url), DENIED)


async def test_every_port_of_the_deployment_is_refused(stack, agents, reach, name):
    (peer,) = (flag.partition("=")[2] for flag in stack.processes["etcd"].command if "listen-peer" in flag)
    processes = stack.processes.values()
    urls = [peer, *stack.http, *(f"//{each.address}" for each in processes), *(each.metrics_url for each in processes)]
    for port in {URL(url).port for url in urls}:
        await agents.register(f"http://localhost:{port}", f"{name}-{port}")
        await fails("NO_INSTANCE", reach.call(f"{name}-{port}"), "Agent-Reach's own ports")


async def test_a_checked_address_is_still_verified_by_its_name(tmp_path):
    authority, greetings = Authority(tmp_path), []
    authority.issue("broker", "localhost")

    async def accept(reader, writer):
        greetings.append(await reader.readexactly(4))
        writer.close()

    context = contexts.for_server(authority.tls("broker"), mutual=False)
    async with await asyncio.start_server(accept, "127.0.0.1", port := free_port(), ssl=context):
        with pytest.raises(ssl.SSLCertVerificationError):
            await dial.amqp(URL(f"amqps://127.0.0.1:{port}"), None, authority.ssl_context("broker"))
        with pytest.raises(ConnectionError):
            await dial.amqp(URL(f"amqps://localhost:{port}"), None, authority.ssl_context("broker"))
    assert greetings == [b"AMQP"]


async def test_a_name_is_looked_up_once_for_each_connection(monkeypatch):
    """The name leads to a permitted address when it is checked, and to a denied one from then on."""
    port, answers, reached = free_port(), ["127.0.0.2"], []

    async def lookup(_):
        return [answers.pop() if answers else "127.0.0.3"]

    def accept(_, writer):
        reached.append(writer.get_extra_info("sockname")[0])
        writer.close()

    monkeypatch.setattr(guard, "lookup", lookup)
    monkeypatch.setattr(guard, "rules", AddressRules(deny="127.0.0.3"))
    async with await asyncio.start_server(accept, ["127.0.0.2", "127.0.0.3"], port):
        reader, writer = await dial.connect(URL(f"amqp://localhost:{port}"))
        with contextlib.closing(writer):
            await reader.read()
        with pytest.raises(guard.Refused):
            await dial.connect(URL(f"amqp://localhost:{port}"))
    assert reached == ["127.0.0.2"]
