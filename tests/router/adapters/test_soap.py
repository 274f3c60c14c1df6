"""SOAP 1.1 and 1.2, against spyne's server, which checks each request against its schema."""

import base64
import contextlib
import json
import threading
from email.mime.application import MIMEApplication
from email.mime.multipart import MIMEMultipart
from email.policy import HTTP
from wsgiref.simple_server import WSGIRequestHandler, make_server

import pytest
import spyne
from spyne.protocol.soap import Soap11, Soap12
from spyne.server.wsgi import WsgiApplication

from reach_common.policy.protocols.http import Options
from reach_router.adapters import formats
from reach_router.adapters.codecs.soap import with_login
from reach_router.failures import Failed
from tests.waiting import fails

SHOP = "urn:shop"
ENVELOPE = '<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/"><s:Body>{}</s:Body></s:Envelope>'
INCLUDE = '<file><x:Include xmlns:x="http://www.w3.org/2004/08/xop/include" href="cid:a%40shop"/></file>'
FILE = bytes(range(256)) + b"\r\n\n\r--\r\n"


class Session(spyne.ComplexModel):
    __namespace__ = SHOP
    site, ticket = spyne.Unicode, spyne.Unicode


class Line(spyne.ComplexModel):
    __namespace__ = SHOP
    _type_info = (("sku", spyne.Unicode), ("price", spyne.Decimal))


class Gift(Line):
    __namespace__ = SHOP
    note = spyne.Unicode


class Quiet(WSGIRequestHandler):
    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(protocol, requests):
    class Shop(spyne.Service):
        @spyne.rpc(Line.customize(max_occurs="unbounded"), _returns=Line.customize(max_occurs="unbounded"))
        def order(ctx, line):
            return line

        @spyne.rpc(spyne.Unicode)
        def fail(ctx, code):
            requests.append(code)
            raise spyne.Fault(code, "库存不足", detail={"sku": "A-1"})

        @spyne.rpc(_returns=spyne.Unicode, _in_header=(Session,), _out_header=(Session,))
        def renew(ctx):
            ctx.out_header = Session(ticket=f"{ctx.in_header.ticket}+")
            return ctx.in_header.site

        @spyne.rpc(_returns=spyne.Unicode)
        def whoami(ctx):
            token = ctx.in_document.find(".//{*}Security/{*}UsernameToken")
            if token.findtext("{*}Password") != "s3<cr3t":
                raise spyne.Fault("Client.FailedAuthentication", "wrong password")
            return token.findtext("{*}Username")

    shop = spyne.Application(
        [Shop], SHOP, in_protocol=protocol(validator="lxml", polymorphic=True), out_protocol=protocol(polymorphic=True)
    )
    application = WsgiApplication(shop)

    def noting(environ, start_response):
        requests.append((environ["CONTENT_TYPE"], environ.get("HTTP_SOAPACTION")))
        return application(environ, start_response)

    with make_server("127.0.0.1", 0, noting, handler_class=Quiet) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


@pytest.fixture(params=["1.1", "1.2"])
def version(request):
    return request.param


@pytest.fixture
def shop(system, version):
    """`await shop(operation)` offers it as the capability `name`, and returns what the server notes of requests."""
    requests = []

    async def offer(operation, soap=None, lists=(), **fields):
        soap = {"version": version, "action": operation} | (soap or {})
        await system(url, {"root": operation, "namespace": SHOP, "lists": list(lists), "soap": soap}, **fields)
        return requests

    with serving(Soap11 if version == "1.1" else Soap12, requests) as url:
        yield offer


async def test_an_operation_is_called_with_json(shop, version, reach, name):
    requests = await shop("order", lists=["orderResult"])
    lines = [{"sku": "007 <苏>", "price": "1.10"}, {"sku": "B", "price": "2", "note": "hi", "@xsi:type": "Gift"}]
    assert (await reach.call(name, {"line": lines})).payload == {"orderResult": lines}
    assert (await reach.call(name, {"line": []})).payload == {"orderResult": []}
    if version == "1.1":  # spyne crashes while it writes this fault in 1.2.
        await fails("REJECTED", reach.call(name, {"line": {"price": "much"}}), "SchemaValidationError")
    assert requests[0] == {
        "1.1": ("text/xml; charset=utf-8", '"order"'),
        "1.2": ('application/soap+xml; charset=utf-8; action="order"', None),
    }[version]  # fmt: skip


async def test_a_client_fault_is_a_rejection_and_a_server_fault_a_failure(shop, version, reach, name):
    requests = await shop("fail", idempotent=True)
    sides = {"1.1": ("Client", "Server"), "1.2": ("Sender", "Receiver")}[version]
    for sent, side, code, runs in (("Client", sides[0], "REJECTED", 1), ("Server", sides[1], "AGENT_ERROR", 3)):
        error = await fails(code, reach.call(name, {"code": f"{sent}.NoStock"}), "库存不足")
        assert error.payload == {"code": f"{side}.NoStock", "message": "库存不足", "detail": {"sku": "A-1"}}
        assert requests.count(f"{sent}.NoStock") == runs


async def test_a_write_with_a_server_fault_runs_once_and_a_rule_can_read_the_fault(shop, reach, name):
    requests = await shop("fail", errors=[{"when": "ends_with(code, 'NoStock')", "code": "REJECTED"}])
    await fails("REJECTED", reach.call(name, {"code": "Server.NoStock"}))
    assert not (await fails("AGENT_ERROR", reach.call(name, {"code": "Server.Down"}))).retryable
    assert requests.count("Server.Down") == 1


async def test_headers_go_both_ways(shop, reach, name):
    await shop("renew", {"header": {"Session": {"@xmlns": SHOP, "site": "eu", "ticket": "{ticket}"}}})
    reply = await reach.call(name, {"ticket": "<7>"})
    assert reply.payload == {"renewResult": "eu", "#header": {"Session": {"ticket": "<7>+"}}}
    await fails("INVALID", reach.call(name, {}), "ticket is missing")


def test_a_login_that_the_server_repeats_does_not_reach_the_caller():
    options = Options(root="echo", soap={"username_token": True})
    format = formats.Soap(options, options.soap)
    envelope, content_type = format.write(b'{"a": "1"}', "application/json")
    assert json.loads(format.read(with_login(envelope, "ann", "s3cr3t"), content_type)[0]) == {"a": "1"}


async def test_a_login_is_sent_as_a_username_token(shop, secret, reach, name):
    login = {"user": "ann", "password_ref": secret("right", "s3<cr3t")}
    old = {"basic": login | {"password_ref": secret("wrong", "outdated")}}
    await shop("whoami", {"username_token": True}, auth={"basic": login, "named": {"old": old}})
    assert (await reach.call(name, {})).payload == {"whoamiResult": "ann"}
    await fails("UNAVAILABLE", reach.call(name, {}, auth_token_ref="old"), "FailedAuthentication")


def read(body, content_type="text/xml"):
    options = Options.model_validate({"root": "r", "soap": {"version": 1.1}})
    return json.loads(formats.Soap(options, options.soap).read(body, content_type)[0] or "null")


def mime(envelope, **files):
    """As CXF and WCF send it, with the files in binary. The envelope comes last, where only `start` finds it."""
    part = b"--b\r\nContent-Type: %b\r\nContent-Transfer-Encoding: binary\r\nContent-ID: <%b>\r\n\r\n%b\r\n"
    parts = [part % (b"application/pdf", f"{id}@shop".encode(), data) for id, data in files.items()]
    parts.append(part % (b'application/xop+xml; charset=UTF-8; type="text/xml"', b"root", envelope.encode()))
    return b"".join(parts) + b"--b--\r\n", 'Multipart/Related; type="application/xop+xml"; boundary="b"; start="<root>"'


def test_a_reply_in_mime_parts_keeps_every_file():
    encoded = base64.b64encode(FILE).decode()
    assert read(*mime(ENVELOPE.format(f"<r><city>苏州</city>{INCLUDE}</r>"), a=FILE, b=FILE)) == {
        "city": "苏州",
        "file": encoded,
        "#attachments": {"b@shop": {"base64": encoded, "content_type": "application/pdf"}},
    }


def test_a_fault_in_a_mime_part_is_an_error():
    fault = "<s:Fault><faultcode>s:Client</faultcode><faultstring>no such order</faultstring></s:Fault>"
    message = MIMEMultipart("related", "b", [MIMEApplication(ENVELOPE.format(fault).encode(), "xop+xml")])
    with pytest.raises(Failed, match="answered Client: no such order"):
        read(message.as_bytes(policy=HTTP).partition(b"\r\n\r\n")[2], message["Content-Type"])


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ((b"<html>Sign in</html>", "text/html"), "<html> is not a SOAP envelope"),
        (mime(ENVELOPE.format(INCLUDE)), "lacks the MIME part"),
        ((mime(ENVELOPE.format(""))[0][:-8], mime("")[1]), "incomplete"),
    ],
)
def test_a_broken_reply_is_no_success(reply, cause):
    with pytest.raises(Failed, match=cause):
        read(*reply)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"soap": {}}, "needs root"),
        ({"soap": {}, "root": "r", "format": "json"}, "always XML"),
        ({"soap": {"version": "2"}, "root": "r"}, "1.2"),
        ({"soap": {"action": 'a"\r\nX: 1'}, "root": "r"}, "action"),
    ],
)
def test_options_that_cannot_work_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        Options.model_validate(options)
