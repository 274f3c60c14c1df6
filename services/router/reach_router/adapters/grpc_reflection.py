"""Asks a gRPC server for the description of a service and its messages."""

import asyncio

import grpc
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest, ServerReflectionResponse

from agentreach.transport.dial import Metadata
from agentreach.wire.payloads import MAX_PAYLOAD

_MAX_FILES = 1000


class Reflection:
    """Methods raise AioRpcError, or ValueError if the server's answer does not serve."""

    def __init__(self, channel: grpc.aio.Channel) -> None:
        self._channel = channel
        self._pools: dict[str, DescriptorPool] = {}
        self._asking = asyncio.Lock()

    async def pool(self, service: str, metadata: Metadata) -> DescriptorPool:
        """The file that defines the service, with all that it imports."""
        async with self._asking:
            if service not in self._pools:
                try:
                    self._pools[service] = await self._load(service, metadata)
                except (KeyError, TypeError, DecodeError, RecursionError) as error:
                    raise ValueError(f"its reflection is inconsistent: {error!s:.200}") from None
        return self._pools[service]

    async def _load(self, service: str, metadata: Metadata) -> DescriptorPool:
        pool, added = DescriptorPool(), set()
        files: dict[str, FileDescriptorProto] = {}

        async def fetch(request: ServerReflectionRequest) -> None:
            files.update(await self._files(request, metadata))
            if len(files) > _MAX_FILES or sum(file.ByteSize() for file in files.values()) > MAX_PAYLOAD:
                raise ValueError(f"its reflection takes more than {_MAX_FILES} files or 16 MiB")

        async def add(name: str) -> None:
            if name not in added:
                added.add(name)
                # Some servers send a file's imports with it, and others wait to be asked.
                if name not in files:
                    await fetch(ServerReflectionRequest(file_by_filename=name))
                for imported in files[name].dependency:
                    await add(imported)
                pool.Add(files[name])

        await fetch(ServerReflectionRequest(file_containing_symbol=service))
        for name in list(files):
            await add(name)
        return pool

    async def _files(self, request: ServerReflectionRequest, metadata: Metadata) -> dict[str, FileDescriptorProto]:
        response = await self._ask(request, metadata)
        if response.HasField("error_response"):
            raise ValueError(
                f"its reflection does not know {request.file_containing_symbol or request.file_by_filename}"
            )
        files = map(FileDescriptorProto.FromString, response.file_descriptor_response.file_descriptor_proto)
        return {file.name: file for file in files}

    async def _ask(self, request: ServerReflectionRequest, metadata: Metadata) -> ServerReflectionResponse:
        # The two versions differ only in name, and on the wire a stream of one message is a unary call.
        for version in ("v1", "v1alpha"):
            path = f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"
            ask = self._channel.unary_unary(path, ServerReflectionRequest.SerializeToString, bytes)
            try:
                return ServerReflectionResponse.FromString(await ask(request, metadata=metadata))
            except DecodeError:
                raise ValueError("its reflection cannot be read") from None
            except grpc.aio.AioRpcError as error:
                if error.code() is not grpc.StatusCode.UNIMPLEMENTED:
                    raise
        raise ValueError("it has no reflection, so the capability needs the option descriptor_set")
