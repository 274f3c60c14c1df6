"""What the gRPC adapter does beyond the contract of all adapters."""

import asyncio

import grpc
import pytest
import trustme
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from grpc_reflection.v1alpha import reflection
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest, ServerReflectionResponse
from pydantic import ValidationError

from reach_common.policy.protocols.grpc import Options
from tests.router.adapters.as_systems import as_system, token_server, write_secrets
from tests.router.adapters.contract.drivers.grpc import SERVICE, GrpcByDescriptorSet, GrpcByReflection, Values, pool
from tests.waiting import eventually, fails, gathered

BIG = 9007199254740993


@pytest.fixture
async def server(stack, name):
    async with GrpcByReflection(stack, name) as running:
        yield running


class OnlyV1(GrpcByReflection):
    """It also sends no file that it was not asked for."""

    def describe(self, server):
        servicer = reflection.ReflectionServicer([SERVICE], pool())

        async def answer(requests, context):
            async for request in requests:
                for response in servicer.ServerReflectionInfo([request], context):
                    del response.file_descriptor_response.file_descriptor_proto[1:]
                    yield response.SerializeToString()

        parse = reflection._reflection_pb2.ServerReflectionRequest.FromString
        handlers = {"ServerReflectionInfo": grpc.stream_stream_rpc_method_handler(answer, parse)}
        service = grpc.method_handlers_generic_handler("grpc.reflection.v1.ServerReflection", handlers)
        server.add_generic_rpc_handlers([service])


class Undescribed(GrpcByReflection):
    def describe(self, server):
        pass


class Overgrown(GrpcByReflection):
    """Each answer brings `width` files of `size` bytes, of which the first imports yet another."""

    width = size = 1

    def describe(self, server):
        async def answer(request, context):
            response, name = ServerReflectionResponse(), request.file_by_filename or "f"
            imports = [f"{name}f"] if self.width == 1 else []
            response.file_descriptor_response.file_descriptor_proto.extend(
                FileDescriptorProto(
                    name=name + "-" * n, dependency=imports, package="p" * self.size
                ).SerializeToString()
                for n in range(self.width)
            )
            return response.SerializeToString()

        handlers = {
            "ServerReflectionInfo": grpc.unary_unary_rpc_method_handler(answer, ServerReflectionRequest.FromString)
        }
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(reflection.SERVICE_NAME, handlers)])


@pytest.mark.parametrize("shape", [{"width": 1001}, {"size": 6 << 20}], ids=["at once", "by imports"])
async def test_reflection_is_bounded(stack, name, reach, shape):
    async with type("Server", (Overgrown,), shape)(stack, name) as server:
        await fails("UNAVAILABLE", reach.call(server.id("echo"), {}), "more than 1000 files or 16 MiB")


async def test_reflection_v1_serves_too(stack, name, reach):
    async with OnlyV1(stack, name) as server:
        assert (await reach.call(server.id("echo"), {"big": BIG})).payload == {"big": BIG}


async def test_bytes_pass_untouched_where_json_needs_a_description(stack, name, reach):
    async with Undescribed(stack, name) as server:
        request = Values(big=BIG, text="苏州").SerializeToString()
        assert (await reach.call(server.id("echo"), request)).payload == request
        error = await fails("UNAVAILABLE", reach.call(server.id("hang"), {}), "descriptor_set")
        assert (error.retryable, server.ran("hang")) == (True, 0)
        server.release.set()
        await fails("AGENT_ERROR", reach.call(server.id("count"), b""), "the option stream")


async def test_a_descriptor_set_says_that_bytes_are_streamed(stack, name, reach):
    async with GrpcByDescriptorSet(stack, name) as server:
        server.release.set()
        chunks = await gathered(reach.stream(server.id("count"), b""))
        assert [Values.FromString(chunk).n for chunk in chunks] == [1, 2, 3]


async def test_long_integers_stay_numbers_wherever_they_are(server, reach):
    others = {"serial_numbers": [2**64 - 1], "by_name": {"a": -BIG}, "wrapped": BIG, "free": {"n": 1, "x": 0.1}}
    reply = await reach.call(server.id("echo"), {"others": others})
    assert reply.payload == {"others": others | {"narrow": 0}}
    assert type(reply.payload["others"]["free"]["n"]) is int


async def test_a_payload_that_does_not_fit_is_not_sent(server, reach):
    for payload, cause in (
        ({"whole": BIG}, "would round"),
        ({"whole": BIG, "big": BIG}, "would round"),
        ({"others": {"free": {"n": BIG}}}, "would round"),
        ({"others": {"narrow": 2**24 + 1}}, "would round"),
        ({"one": 2**31}, "out of range"),
        ({"one": 1.5}, "integer"),
        ({"colour": "red"}, "colour"),
        ([], "must be an object"),
    ):
        await fails("INVALID", reach.call(server.id("echo"), payload), cause)
    assert not server.runs


async def test_each_status_says_whether_a_write_may_be_sent_again(server, reach):
    for status, text, code, retryable in (
        ("NOT_FOUND", "", "REJECTED", False),
        ("FAILED_PRECONDITION", "", "REJECTED", False),
        ("RESOURCE_EXHAUSTED", "slow down", "RATE_LIMITED", True),
        ("RESOURCE_EXHAUSTED", "grpc: trying to send message larger than max", "TOO_LARGE", False),
        ("UNKNOWN", "", "AGENT_ERROR", False),
        ("UNIMPLEMENTED", "", "AGENT_ERROR", False),
        ("DEADLINE_EXCEEDED", "", "OUTCOME_UNKNOWN", False),
        ("CANCELLED", "", "OUTCOME_UNKNOWN", False),
        ("UNAVAILABLE", "", "OUTCOME_UNKNOWN", False),
    ):
        error = await fails(code, reach.call(server.id("crash"), {"status": status, "text": text}))
        assert error.retryable == retryable, status


async def test_a_request_over_the_servers_limit_is_too_large(server, reach):
    await fails("TOO_LARGE", reach.call(server.id("crash"), {"text": "x" * (5 << 20)}))
    assert not server.runs


async def test_a_write_that_finds_no_server_did_not_run(server, reach):
    await server.relay.close()
    assert (await fails("NO_INSTANCE", reach.call(server.id("crash"), {}))).retryable


async def test_the_server_gets_the_deadline_and_the_calls_headers(server, reach):
    await reach.call(server.id("echo"), {}, timeout=30, session_id="chat-7")
    assert 10 < server.seconds_left < 31
    assert server.metadata["reach-session"] == "chat-7"
    assert server.metadata["reach-capability"] == server.id("echo")


async def test_a_stream_outlives_the_default_deadline(server, reach):
    server.release.set()
    await gathered(reach.stream(server.id("count"), {}))
    assert server.seconds_left > 3000


async def test_a_stream_that_breaks_does_not_look_complete(server, reach):
    async def read():
        async for _ in reach.stream(server.id("count"), {}):
            await server.cut()

    await fails("AGENT_ERROR", read(), "lost its connection")
    assert server.ran("count") == 1


async def test_a_silent_call_sends_nothing_that_a_stock_server_would_punish(server, reach):
    call = asyncio.ensure_future(reach.call(server.id("hang"), {}))
    # Our own channels' pings, 3 s apart, would earn the third strike within this time.
    await asyncio.wait([call], timeout=13)
    server.release.set()
    assert (await call).attempts == 1


async def test_a_refused_access_token_is_renewed(stack, name, reach):
    async with token_server() as url:

        class Guarded(as_system(GrpcByDescriptorSet)):
            async def handle(self, behaviour, request, context):
                if ("authorization", "Bearer token-2") not in context.invocation_metadata():
                    await context.abort(grpc.StatusCode.UNAUTHENTICATED)
                return await super().handle(behaviour, request, context)

        client = {"token_url": url, "client_id": "reach"} | write_secrets(stack, name, client_secret="s3cret")
        async with Guarded(stack, name, {"oauth2": client}) as server:
            assert (await reach.call(server.id("echo"), {})).attempts == 1


async def test_tls_and_credentials_come_from_policy(stack, name, reach):
    ca = trustme.CA()
    ours, theirs = ca.issue_cert("router.test"), ca.issue_cert("127.0.0.1")

    class Secure(as_system(GrpcByReflection)):
        def listen(self, server):
            self.endpoint = f"grpcs://{self.relay.address}"
            pair = theirs.private_key_pem.bytes(), theirs.cert_chain_pems[0].bytes()
            server.add_secure_port(self.relay.target, grpc.ssl_server_credentials([pair], ca.cert_pem.bytes(), True))

    pem = {"ca": trustme.CA().cert_pem, "certificate": ours.cert_chain_pems[0], "key": ours.private_key_pem}
    tls = write_secrets(stack, name, **{part: blob.bytes().decode() for part, blob in pem.items()})
    async with Secure(stack, name, {"tls": tls, "bearer": write_secrets(stack, name, secret="s3cret")}) as server:
        await fails("NO_INSTANCE", reach.call(server.id("echo"), {}))
        write_secrets(stack, name, ca=ca.cert_pem.bytes().decode())
        await eventually(lambda: reach.call(server.id("echo"), {}))
        assert server.metadata["authorization"] == "Bearer s3cret"
        refusal = {"status": "UNAUTHENTICATED", "text": "s3cret is wrong"}
        assert "s3cret" not in (await fails("UNAVAILABLE", reach.call(server.id("echo"), refusal))).message


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"method": "Echo"}, "full name"),
        ({"method": f"{SERVICE}/Missing"}, "no method"),
        ({"method": f"{SERVICE}/Upload"}, "stream of requests"),
        ({"descriptor_set": "risk.pb"}, "base64"),
    ],
)
def test_options_that_cannot_work_are_refused(change, cause):
    with pytest.raises(ValidationError, match=cause):
        Options.model_validate(GrpcByDescriptorSet(None, "any").options("echo") | change)
