"""A whole deployment with mutual TLS on every link, etcd included. No certificate of it has a service's IP address."""

import asyncio
import contextlib
import ssl
import sys

import aiohttp
import pytest
from yarl import URL

from agentreach import Client, Tls
from agentreach.control import Control
from agentreach.events import Events
from agentreach.testing import Process, Stack
from agentreach.testing.certificates import Authority, Certificates
from agentreach.testing.ports import free_port
from agentreach.v1.agent_pb2 import AgentDesc
from reach_common.store.etcd import Etcd
from tests.waiting import eventually, fails, metric_reaches, no_call_fails

NAME = Certificates.SERVICE_NAME


@pytest.fixture(scope="module")
async def stack():
    async with Stack(
        tls=True, routers=2, gateways=1, observers=1, patrol=True, settings={"patrol_seconds": 1}
    ) as running:
        yield running
        for process in running.processes.values():
            assert '"exception"' not in process.log.read_text(), process.log.read_text()[-3000:]


@pytest.fixture
def strangers(stack, tmp_path):
    """Clients that trust the deployment: one without a certificate, and one with another CA's."""
    authority, trusted = Authority(tmp_path), stack.certificates.main.files("client")[0]
    authority.issue("stranger", NAME)
    return Tls(trusted, name=NAME), Tls(trusted, *authority.files("stranger")[1:], name=NAME)


def echo(payload):
    return payload


async def get(url, tls, **options):
    context = tls.pem().load_into(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    async with (
        aiohttp.ClientSession() as session,
        session.request(options.pop("method", "GET"), url, ssl=context, **options) as response,
    ):
        return response.status, await response.text()


async def use_every_link(stack, name, step):
    """Over new connections. `name` is an agent with a port, and the attached one is called through each router."""
    bearer = {"Authorization": f"Bearer {await stack.create_token(name, call=['*'])}"}
    for router, door in zip(stack.routers, stack.http, strict=True):
        async with Client(router, context=stack.context) as reach:
            assert (await reach.call(name, 1, idempotency_key=f"{step}-{router}")).payload == 1
            assert (await reach.call(f"{name}-attached", 2)).payload == 2
            assert (await (await reach.submit(name, 3))).payload == 3
        assert await get(f"{door}/v1/call/{name}", stack.tls, method="POST", json=4, headers=bearer) == (200, "4")
        assert (await get(f"{door}/v1/agents", stack.tls, headers=bearer))[0] == 200
    status, card = await get(f"{stack.gateways[0]}/a2a/{name}/.well-known/agent-card.json", stack.tls, headers=bearer)
    assert (status, f"{stack.gateways[0]}/a2a/{name}" in card) == (200, True)
    assert (await get(stack.consoles[0], stack.tls))[0] == 200
    await metric_reaches(stack, "reach_governor_linked", 1)


async def certificate_at(stack, port):
    context = stack.certificates.main.ssl_context("client")
    context.set_alpn_protocols(["h2"])
    _, writer = await asyncio.open_connection("127.0.0.1", port, ssl=context, server_hostname=NAME)
    with contextlib.closing(writer):
        return writer.get_extra_info("peercert")["serialNumber"]


async def test_certificates_and_their_ca_are_replaced_under_traffic(stack, agents, reach, name):
    await agents.serve(echo)
    await agents.serve(echo, f"{name}-attached", attach=True)
    main, etcd = stack.certificates.main, stack.certificates.etcd
    first = stack.tls.pem()
    ports = [
        URL(url).port
        for url in (*stack.http, *stack.gateways, *stack.consoles, *(f"//{each}" for each in stack.routers))
    ]
    shown = set()
    async with no_call_fails(reach, name):
        for step in (lambda: None, main.renew, main.trust_next, main.renew, main.drop_earlier):
            step()
            etcd.renew()
            await use_every_link(stack, name, len(shown))
            (serial,) = {await certificate_at(stack, port) for port in ports}
            assert serial not in shown
            shown.add(serial)

        # Those who stay must reconnect, and all that they began with is from the CA that is gone.
        restarted = [stack.processes[each] for each in ("registry", "governor", "ledger")]
        for process in restarted:
            await process.stop()
        await asyncio.gather(*(process.start() for process in restarted))
        for service in ("governor", "ledger"):
            await metric_reaches(stack, f"reach_{service}_linked", 1)
        await eventually(lambda: asyncio.to_thread(stack.control.instances))
        for door in stack.http:

            async def lists(door=door):
                headers = {"Authorization": f"Bearer {stack.token}"}
                return (await get(f"{door}/v1/agents", stack.tls, headers=headers))[0] == 200

            await eventually(lists)
        await use_every_link(stack, name, "restarted")

    (earlier := stack.directory / "earlier.pem").write_bytes(first.certificate + first.key)
    async with Client(stack.routers, token=stack.token, tls=Tls(stack.tls.ca, earlier, earlier, name=NAME)) as stale:
        await fails("UNAVAILABLE", stale.call(name), "unknown CA")


async def test_services_follow_etcd_to_a_new_ca(stack, agents, reach, name):
    """etcd itself reads its CA file only as it starts."""
    await agents.serve(echo)
    async with no_call_fails(reach, name):
        await stack.processes["etcd"].stop()
        stack.certificates.etcd.trust_next()
        stack.certificates.etcd.drop_earlier()
        await stack.processes["etcd"].start()
        await eventually(lambda: stack.create_token(name))
        await agents.serve(echo, f"{name}-later")
        assert (await reach.call(f"{name}-later", 1)).payload == 1


async def test_no_port_takes_a_client_without_a_certificate_or_with_a_strangers(stack, agents, strangers, name):
    agent = await agents.serve(echo)
    services = [stack.processes[each].address for each in ("registry", "governor", "ledger", "observer", "router-1")]
    for tls in (*strangers, Tls()):
        for address in (*services, agent.endpoint):
            if address == agent.endpoint and tls.ca:
                tls = Tls(tls.ca, tls.cert, tls.key, name=Certificates.CLIENT_NAME)
            with Control(address, token=stack.token, tls=tls) as control:
                await fails("UNAVAILABLE", asyncio.to_thread(control.instances), "it hung up at once")
    for url in (stack.http[0], *stack.gateways, *stack.consoles):
        for tls, alert in zip(strangers, ("CERTIFICATE_REQUIRED", "UNKNOWN_CA"), strict=True):
            with pytest.raises(aiohttp.ClientError, match=alert):
                await get(url, tls)
        assert await get(url.replace("https", "http"), stack.tls) == (400, "This port speaks TLS: use https://\n")
    assert "a TLS handshake failed" in stack.processes["router-1"].log.read_text()


async def test_patrol_reaches_agents(stack, agents, name):
    await agents.serve(echo)

    async def is_up():
        samples = await stack.metrics("patrol")
        return any(up for series, up in samples.items() if series.startswith("reach_patrol_up{") and name in series)

    await eventually(is_up)


async def test_an_agents_certificate_does_not_open_etcd(stack):
    store = Etcd([stack.etcd], tls=Tls(stack.certificates.etcd.files("etcd")[0], stack.tls.cert, stack.tls.key))
    await fails("UNAVAILABLE", store.get("key"))
    await store.close()


async def test_probes_and_scrapes_need_no_certificate(stack, strangers):
    for name, process in stack.processes.items():
        if name != "etcd":
            assert [(await get(url, strangers[0]))[0] for url in (process.ready_url, process.metrics_url)] == [200, 200]


async def test_a_router_neither_falls_back_nor_takes_any_name(stack, agents, reach, name):
    await agents.serve(echo, tls=Tls(*stack.certificates.main.files("client"), name=NAME), tls_name="other.reach.test")
    await fails("NO_INSTANCE", reach.call(name), "its TLS certificate does not have the name")
    plain = AgentDesc(name=f"{name}-plain", endpoint=f"127.0.0.1:{free_port()}")
    await asyncio.to_thread(stack.control.register, plain, "secret")
    await stack.synced()
    await fails("NO_INSTANCE", reach.call(plain.name), "its port has no TLS")


async def test_events_and_the_command_line_find_the_certificates_in_the_context(stack, agents, reach, name):
    await agents.serve(echo)
    trace_id = (await reach.call(name)).trace_id
    with Events(context=stack.context) as events:
        await eventually(lambda: asyncio.to_thread(events.trace, trace_id))
    for arguments in (["agents"], ["tasks"]):
        command = stack.process("cli", [sys.executable, "-m", "reach_cli", *arguments])
        await command.start()
        assert await command.wait() == 0, command.log.read_text()
    del stack.processes["cli"]


@pytest.mark.parametrize(
    ("service", "flags", "words"),
    [
        ("governor", ["--listen=0.0.0.0:0"], "refusing to listen on 0.0.0.0:0 without TLS"),
        ("router", ["--http=0.0.0.0:0"], "refusing to listen on 0.0.0.0:0 without TLS"),
        ("governor", ["--ops=127.1:0"], "allow unencrypted traffic with --plaintext"),
        ("governor", ["--etcd=0.0.0.0:{port}"], "refusing to use etcd at 0.0.0.0"),
        ("governor", ["--etcd=https://127.0.0.1:{port}"], "needs --etcd-ca"),
        ("ledger", ["--database=postgresql://0.0.0.0:{port}/reach?sslmode=prefer"], "refusing to use PostgreSQL"),
        ("router", ["--embeddings-url=http://127.1:{port}/v1"], "refusing to use the embedder at 127.1 without TLS"),
        ("observer", ["--events=http://user:secret@127.1:{port}"], "refusing to use ClickHouse at 127.1 without TLS"),
        ("governor", ["--tls-ca=missing.pem"], "cannot read the TLS CA file"),
        # The system reads 127.1 as loopback, and the check does not.
        ("router", ["--ops=127.1:0", "--embeddings-url=http://127.1:{port}/v1", "--plaintext"], '"listening"'),
    ],
)
async def test_a_service_refuses_plaintext_beyond_loopback_unless_told(tmp_path, service, flags, words):
    async with await asyncio.start_server(lambda _, writer: writer.close(), "127.0.0.1") as stand_in:
        port = stand_in.sockets[0].getsockname()[1]
        own = {f"REACH_{each}": "127.0.0.1:0" for each in ("LISTEN", "OPS", "HTTP", "CONSOLE")}
        own["REACH_ETCD"] = f"127.0.0.1:{port}"
        command = [sys.executable, "-m", f"reach_{service}", *(flag.format(port=port) for flag in flags)]
        process = Process(service, command, tmp_path / "log", environment=own)
        await process.start()
        try:
            await eventually(lambda: words in process.log.read_text(), 60)
            assert await (process.stop() if "--plaintext" in flags else process.wait()) == ("--plaintext" not in flags)
        finally:
            await process.kill()
        assert "Traceback" not in process.log.read_text()
