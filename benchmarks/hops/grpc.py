"""A unary method on grpc.aio."""

import base64
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import grpc
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.json_format import ParseDict
from google.protobuf.message_factory import GetMessages

from agentreach.transport import dial
from benchmarks.hops import Echo

_FILE = {
    "name": "bench.proto",
    "package": "bench",
    "syntax": "proto3",
    "message_type": [{"name": "Text", "field": [{"name": "text", "number": 1, "type": "TYPE_STRING"}]}],
    "service": [{"name": "Bench", "method": [{"name": "Echo", "input_type": "Text", "output_type": "Text"}]}],
}
_FILES = ParseDict({"file": [_FILE]}, FileDescriptorSet())
_Text: Any = GetMessages(_FILES.file)["bench.Text"]
_METHOD = "/bench.Bench/Echo"


def system(address: str) -> dict[str, Any]:
    options = {"method": _METHOD[1:], "descriptor_set": base64.b64encode(_FILES.SerializeToString()).decode()}
    return {"endpoint": f"grpc://{address}", "capabilities": [{"id": "echo", "options": options}]}


async def serve(address: str) -> None:
    async def echo(request: Any, _: object) -> Any:
        return request

    server = grpc.aio.server()
    server.add_insecure_port(address)
    dial.serve(server, _METHOD, grpc.unary_unary_rpc_method_handler(echo, _Text.FromString, _Text.SerializeToString))
    await server.start()
    await server.wait_for_termination()


@asynccontextmanager
async def client(address: str, token: str) -> AsyncIterator[Echo]:
    async with grpc.aio.insecure_channel(address) as channel:
        method = channel.unary_unary(_METHOD, _Text.SerializeToString, _Text.FromString)

        async def echo(text: str) -> Any:
            return (await method(_Text(text=text))).text

        yield echo
