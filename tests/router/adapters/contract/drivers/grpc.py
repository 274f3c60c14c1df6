"""A stock gRPC server, described by reflection or by a descriptor set."""

import base64
import functools
import tempfile
from pathlib import Path

import grpc
import grpc_tools
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from grpc_reflection.v1alpha import reflection
from grpc_tools import protoc

from tests.router.adapters.contract.driver import BEHAVIOURS, Crash, Driver, Rejection

SERVICE = "contract.Behaviours"


@functools.cache
def descriptor_set():
    source, included = Path(__file__).with_name("contract.proto"), Path(grpc_tools.__file__).with_name("_proto")
    with tempfile.NamedTemporaryFile() as output:
        flags = [f"-I{source.parent}", f"-I{included}", "--include_imports", f"--descriptor_set_out={output.name}"]
        assert protoc.main(["protoc", *flags, source.name]) == 0
        return output.read()


@functools.cache
def pool():
    result = DescriptorPool()
    for file in FileDescriptorSet.FromString(descriptor_set()).file:
        result.Add(file)
    return result


Values = GetMessageClass(pool().FindMessageTypeByName("contract.Values"))


class GrpcByReflection(Driver):
    protocol = "grpc"

    def options(self, behaviour):
        return {"method": f"{SERVICE}/{behaviour.title()}"}

    def describe(self, server):
        reflection.enable_server_reflection([SERVICE, reflection.SERVICE_NAME], server, pool())

    def listen(self, server):
        self.endpoint = f"grpc://{self.relay.address}"
        server.add_insecure_port(self.relay.target)

    async def serve(self):
        codecs = Values.FromString, Values.SerializeToString
        handlers = {
            behaviour.title(): grpc.unary_unary_rpc_method_handler(functools.partial(self.handle, behaviour), *codecs)
            for behaviour in BEHAVIOURS
        }
        handlers["Count"] = grpc.unary_stream_rpc_method_handler(self.stream, *codecs)
        server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler(SERVICE, handlers)])
        self.describe(server)
        self.listen(server)
        await server.start()
        self.exits.push_async_callback(server.stop, None)

    async def handle(self, behaviour, request, context):
        self.metadata, self.seconds_left = dict(context.invocation_metadata()), context.time_remaining()
        self.tenant = self.metadata["reach-tenant"]
        if request.HasField("status"):
            await context.abort(grpc.StatusCode[request.status], request.text)
        payload = {field.name: value for field, value in request.ListFields()}
        try:
            return Values(**await self.answer(behaviour, payload, self.metadata["traceparent"]))
        except Rejection as rejection:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(rejection))
        except Crash:
            await context.abort(grpc.StatusCode.INTERNAL)

    async def stream(self, request, context):
        self.seconds_left = context.time_remaining()
        async for chunk in self.count(dict(context.invocation_metadata())["traceparent"]):
            yield Values(**chunk)


class GrpcByDescriptorSet(GrpcByReflection):
    def options(self, behaviour):
        return super().options(behaviour) | {"descriptor_set": base64.b64encode(descriptor_set()).decode()}

    def describe(self, server):
        pass


DRIVERS = [GrpcByReflection, GrpcByDescriptorSet]
