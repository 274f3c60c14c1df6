"""The SDK's side of TLS: its settings, its errors, and files that change under it."""

import contextlib
import json
from datetime import datetime

import pytest
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from agentreach import ReachError, Tls
from agentreach.testing.certificates import Authority
from agentreach.testing.ports import free_port
from agentreach.transport import dial
from agentreach.transport.context import ClientConfig
from agentreach.transport.replicas import Replicas
from tests.waiting import fails

NAME = "server.reach.test"


@pytest.fixture
def ca(tmp_path):
    authority = Authority(tmp_path)
    authority.issue("server", NAME)
    authority.issue("client", "client.reach.test")
    authority.issue("expired", NAME, not_after=datetime(2020, 1, 1))
    return authority


@contextlib.asynccontextmanager
async def serving(tls, address="127.0.0.1:0"):
    server, address = dial.listen(address, tls=tls)
    health_pb2_grpc.add_HealthServicer_to_server(health.aio.HealthServicer(), server)
    await server.start()
    try:
        yield address
    finally:
        await server.stop(0)


def check(replicas):
    return replicas.call(health_pb2_grpc.HealthStub, "Check", health_pb2.HealthCheckRequest(), "", 20)


async def ask(address, tls):
    replicas = Replicas([address], "server", tls)
    try:
        await check(replicas)
    finally:
        await replicas.close()


async def test_each_failed_handshake_names_its_cause(ca, tmp_path):
    stranger = Authority(tmp_path)
    stranger.issue("stranger", "client.reach.test")
    server, client, trusted = ca.tls("server", mutual=True), ca.tls("client", name=NAME), ca.files("client")[0]
    for server_tls, client_tls, cause in [
        (server, stranger.tls("stranger", name=NAME), "its TLS certificate is from an unknown CA"),
        (ca.tls("expired"), client, "its TLS certificate has expired"),
        (server, ca.tls("client"), "does not have the name"),
        (Tls(), client, "it does not speak TLS"),
        (server, Tls(), "a plaintext client"),
        (server, Tls(trusted, name=NAME), "a client without a certificate"),
        (server, Tls(trusted, *stranger.files("stranger")[1:], name=NAME), "not valid: certificate from an unknown CA"),
        (server, ca.tls("expired", name=NAME), "not valid: certificate has expired"),
    ]:
        async with serving(server_tls) as address:
            await fails("UNAVAILABLE", ask(address, client_tls), cause)


async def test_a_channel_dials_the_addresses_that_it_is_given_and_verifies_the_name(ca):
    ca.issue("local", "localhost")
    async with serving(ca.tls("local"), "127.0.0.2:0") as address:
        named = address.replace("127.0.0.2", "localhost")
        async with dial.foreign_channel(named, ["127.0.0.2"], ca.tls("client").pem()) as channel:
            assert (await health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())).status


def test_files_that_are_of_no_use_are_named(ca, tmp_path):
    trusted, cert, key = ca.files("server")
    (empty := tmp_path / "empty").touch()
    for files, problem in [
        ((trusted, cert, tmp_path / "gone"), "cannot read the TLS key file .*gone: No such file"),
        ((trusted, cert, ca.files("client")[2]), "are not a PEM certificate and its unencrypted key"),
        ((trusted, empty, empty), "are not a PEM certificate"),
        ((empty, cert, key), "empty does not hold PEM certificates"),
        ((trusted, cert), "must be given together"),
        ((None, cert, key), "needs a CA file"),
    ]:
        with pytest.raises(ReachError, match=problem):
            Tls(*files)


async def test_a_half_written_pair_is_not_used(ca, caplog):
    server, client = ca.tls("server", mutual=True), ca.tls("client", name=NAME)
    (_, cert, key), (_, new_cert, new_key) = ca.files("server"), ca.files("expired")
    async with serving(server) as address:
        for file, contents in [(cert, b""), (cert, new_cert.read_bytes()), (key, new_key.read_bytes()[:100])]:
            file.write_bytes(contents)
            await ask(address, client)
        assert caplog.text.count("keeping the earlier certificates") == 1
        key.write_bytes(new_key.read_bytes())
        await fails("UNAVAILABLE", ask(address, client), "has expired")


async def test_a_client_reconnects_with_the_files_of_that_moment(ca):
    address, server = f"127.0.0.1:{free_port()}", ca.tls("server", mutual=True)
    replicas = Replicas([address], "server", ca.tls("client", name=NAME))
    for _ in range(3):
        async with serving(server, address):
            await check(replicas)
        ca.trust_next()
        ca.drop_earlier()
    await replicas.close()


async def test_an_agent_opens_no_port_without_tls_beyond_loopback(stack, ca, name):
    for options in [{"listen": "0.0.0.0:0"}, {"tls": Tls(ca.files("client")[0])}]:
        agent = stack.agent(name, **options)
        agent.capability(name)(lambda payload: payload)
        await fails("INVALID", agent.__aenter__(), "without TLS")
    Tls(plaintext=True).check_listener("0.0.0.0:0", "")


def test_settings_come_from_variables_and_then_the_context_file(ca, tmp_path, monkeypatch):
    (tmp_path / "context.json").write_text(json.dumps({"tls": {"ca": "client/ca.crt", "name": NAME}}))
    found = ClientConfig(tmp_path).tls()
    assert (found.ca, found.cert, found.name) == (ca.files("client")[0], None, NAME)
    for variable, file in zip(("CERT", "KEY"), ca.files("client")[1:], strict=True):
        monkeypatch.setenv(f"REACH_TLS_{variable}", str(file))
    assert ClientConfig(tmp_path).tls().cert == ca.files("client")[1]
    monkeypatch.setenv("REACH_TLS_MUTUAL", "please")
    with pytest.raises(ReachError, match="REACH_TLS_MUTUAL must be true or false"):
        ClientConfig(tmp_path).tls()
