"""Who gets which credentials, and who never sees them."""

import asyncio
import base64
import math
import ssl
import time

import pytest
import trustme
from aiohttp import web

from agentreach.testing.ports import free_port
from agentreach.v1.agent_pb2 import AgentDesc
from reach_common.policy.systems import Overlay
from tests.waiting import ends_with, eventually, fails


def basic(pair):
    return f"Basic {base64.b64encode(pair.encode()).decode()}"


async def test_a_call_chooses_among_the_targets_own_credentials(server, system, secret, reach, http, name):
    erp, key, other = await server(), secret("key", "k1\n"), secret("other", "k2")
    named = {"eu": {"basic": {"user": "ann", "password_ref": other}}}
    await system(erp.url, auth={"bearer": {"secret_ref": key}, "api_key": {"secret_ref": other}, "named": named})
    await reach.call(name)
    await reach.call(name, auth_token_ref="eu")
    await http.post(f"/v1/call/{name}", json={}, headers={"Reach-Auth-Token-Ref": "eu"})
    await fails("INVALID", reach.call(name, auth_token_ref=key), "auth_token_ref")
    seen = [(hit.headers["Authorization"], hit.headers.get("X-API-Key")) for hit in erp.hits]
    assert seen == [("Bearer k1", "k2"), (basic("ann:k2"), None), (basic("ann:k2"), None)]


async def test_a_reference_never_reaches_an_sdk_agent(agents, reach, name):
    agent = await agents.sdk()
    await fails("INVALID", reach.call(name, auth_token_ref="eu"))
    assert not agent.hits


async def test_without_its_secret_a_write_does_not_run_and_a_new_one_needs_no_restart(
    server, system, secret, reach, name
):
    erp = await server()
    await system(erp.url, auth={"bearer": {"secret_ref": f"{name}-key"}})
    assert (await fails("UNAVAILABLE", reach.call(name), f"{name}-key")).retryable
    assert not erp.hits

    async def sends(value):
        await reach.call(name)
        return erp.hits[-1].headers["Authorization"] == f"Bearer {value}"

    for value in ("first", "second"):
        secret("key", value)
        await eventually(lambda value=value: sends(value))


@pytest.mark.parametrize(("status", "code"), [(400, "REJECTED"), (401, "UNAVAILABLE")])
async def test_a_secret_that_the_system_quotes_goes_no_further(
    stack, server, system, secret, reach, name, status, code
):
    async def quote(request):
        return web.json_response({"bad": request.headers["Authorization"]}, status=status)

    await system((await server(quote)).url, auth={"bearer": {"secret_ref": secret("key", "s3cr3t")}})
    error = await fails(code, reach.call(name))
    logs = [process.log.read_text() for process in stack.processes.values()]
    assert "s3cr3t" not in repr((error.message, error.payload, logs, stack.control.instances()))


async def test_an_access_token_is_fetched_once_for_all_and_renewed_once_after_a_401(
    server, system, secret, each_router, name
):
    async def issue(request):
        await asyncio.sleep(0.05)
        return web.json_response({"access_token": f"token-{len(issuer.hits)}", "expires_in": "3600"})

    async def check(request):
        return web.json_response({}, status=200 if request.headers["Authorization"] == f"Bearer {valid}" else 401)

    issuer, erp = await server(issue), await server(check)
    client = {"token_url": issuer.url, "client_id": "reach", "client_secret_ref": secret("s", "a b"), "scopes": ["x"]}
    await system(erp.url, auth={"oauth2": client})
    for number in (1, 2):
        valid = f"token-{number}"
        await asyncio.gather(*(each_router[0].call(name) for _ in range(20)))
        assert len(issuer.hits) == number
    assert issuer.hits[0].headers["Authorization"] == basic("reach:a+b")
    assert issuer.hits[0].body == b"grant_type=client_credentials&scope=x"


async def test_tokens_that_are_all_refused_are_renewed_less_and_less(server, system, secret, each_router, name):
    async def issue(request):
        return web.json_response({"access_token": f"token-{len(issuer.hits)}"})

    issuer, erp = await server(issue), await server(401)
    client = {"token_url": issuer.url, "client_id": "r", "client_secret_ref": secret("s", "s3cr3t")}
    await system(erp.url, auth={"oauth2": client})
    began = time.monotonic()
    for _ in range(20):
        await fails("UNAVAILABLE", each_router[0].call(name), "401 to the router's credentials")
    # The first token, its renewal, and one more after each pause of 0.5 s, 1 s, 2 s and so on.
    assert 2 <= len(issuer.hits) <= 2 + math.log2(1 + 2 * (time.monotonic() - began))


async def test_the_token_endpoints_error_is_named_and_it_is_left_alone(server, system, secret, each_router, name):
    async def refuse(request):
        error = {"error": "invalid_scope", "error_description": "not with s3cr3t"}
        return web.json_response(error, status=400, headers={"Retry-After": "30"})

    issuer = await server(refuse)
    client = {"token_url": issuer.url, "client_id": "r", "client_secret_ref": secret("s", "s3cr3t")}
    await system((await server()).url, auth={"oauth2": client})
    error = await fails("UNAVAILABLE", each_router[0].call(name), "400 (invalid_scope)")
    assert ("s3cr3t" in error.message, len(issuer.hits)) == (False, 1)


@pytest.mark.parametrize(("step", "code"), [(400, "UNAVAILABLE"), ("hold", "TIMEOUT")])
async def test_a_write_that_got_no_access_token_did_not_run(server, system, secret, reach, name, step, code):
    issuer, erp = await server(step), await server()
    client = {"token_url": issuer.url, "client_id": "r", "client_secret_ref": secret("s", "s3cr3t")}
    await system(erp.url, auth={"oauth2": client | {"client_auth": "body"}})
    error = await fails(code, reach.call(name, timeout=0.5 if step == "hold" else 20))
    assert error.retryable
    assert "s3cr3t" not in error.message
    assert not erp.hits


async def test_a_client_certificate_is_presented_and_can_be_replaced(system, secret, reach, name):
    async def whose(request):
        return web.json_response(request.get_extra_info("peercert")["subjectAltName"][0][1])

    def issue(holder):
        leaf = authority.issue_cert(holder)
        pair = secret("both", (leaf.cert_chain_pems[0].bytes() + leaf.private_key_pem.bytes()).decode())
        return {"certificate_ref": pair, "key_ref": pair}

    async def is_known_as(holder):
        return (await reach.call(name)).payload == holder

    authority, context, port = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), free_port()
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    runner = web.ServerRunner(web.Server(whose), shutdown_timeout=0.05)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, ssl_context=context).start()
    try:
        await system(f"https://127.0.0.1:{port}", auth={"tls": issue("one.test")})
        assert await ends_with("NO_INSTANCE", reach.call(name))
        ca = secret("ca", authority.cert_pem.bytes().decode())
        await system(f"https://127.0.0.1:{port}", auth={"tls": issue("one.test") | {"ca_ref": ca}})
        assert await is_known_as("one.test")
        issue("two.test")
        await eventually(lambda: is_known_as("two.test"))
    finally:
        await runner.cleanup()


async def test_an_overlay_follows_policy_and_serves_only_its_endpoints(stack, agents, secret, reach, name):
    agent, auth = await agents.http(), {"api_key": {"header": "X-Key", "secret_ref": secret("key", "k")}}
    for pattern in (f"127.0.0.1:{agent.port}", "*.risk.test"):
        await stack.apply({"agents": {name: {"auth": auth, "endpoints": [pattern]}}})
        await reach.call(name)
    assert [hit.headers.get("X-Key") for hit in agent.hits] == ["k", None]


@pytest.mark.parametrize(
    ("endpoint", "is_given"),
    [
        ("https://A.risk.test:8443/x", True),
        ("https://one.test", True),
        ("http://one.test", False),
        ("https://a.risk.test.other.test", False),
        ("https://other.test/a.risk.test", False),
        ("https://other.test#.risk.test", False),
        ("https://brisk.test", False),
    ],
)
def test_patterns_are_judged_on_the_parsed_host(endpoint, is_given):
    overlay = Overlay(auth={"bearer": {"secret_ref": "k"}}, endpoints=["*.risk.test", "one.test:443"])
    assert bool(overlay.overrides_for(AgentDesc(endpoint=endpoint, protocol="http+json")).auth) == is_given


@pytest.mark.parametrize("endpoints", [[], ["*"], ["10.0.0.*"], ["*risk.test"], ["https://risk.test"]])
def test_credentials_need_patterns_that_bound_them(endpoints):
    with pytest.raises(ValueError, match="endpoints"):
        Overlay(auth={"bearer": {"secret_ref": "k"}}, endpoints=endpoints)
