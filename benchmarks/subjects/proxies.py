"""nginx and HAProxy, each with one worker, between a grpc.aio client and server that exchange raw bytes."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import grpc
import uvloop

from agentreach.testing.ports import free_port
from agentreach.transport import dial
from benchmarks import payloads
from benchmarks.subjects import debian
from benchmarks.subjects.base import Connection, Deployment, pid_of, server_command

_ECHO, _CHUNKS = "/bench.Bench/Echo", "/bench.Bench/Chunks"

_NGINX = """
daemon off;
master_process off;
pid nginx.pid;
events {{ worker_connections 8192; }}
http {{
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    keepalive_requests 1000000000;
    http2_max_concurrent_streams 4096;
    client_max_body_size 0;
    client_body_buffer_size {window};
    http2_body_preread_size {window};
    http2_chunk_size 64k;
    grpc_buffer_size {buffer};
    upstream server {{
        server 127.0.0.1:{back};
        keepalive 2048;
        keepalive_requests 1000000000;
    }}
    server {{
        listen 127.0.0.1:{front} http2 backlog=4096;
        location / {{ grpc_pass grpc://server; }}
    }}
}}
"""

_HAPROXY = """
global
    nbthread 1
    maxconn 2048
    tune.h2.max-concurrent-streams 4096
    tune.h2.initial-window-size 1048576
defaults
    mode http
    timeout connect 10s
    timeout client 10m
    timeout server 10m
listen bench
    bind 127.0.0.1:{front} proto h2
    http-reuse always
    server server 127.0.0.1:{back} proto h2
"""


class Proxy(ABC):
    program: str
    package: str
    template: str

    @abstractmethod
    def arguments(self, config: Path) -> list[str]: ...

    def version(self) -> str:
        return debian.version(self.program, self.package)

    @asynccontextmanager
    async def deploy(self, directory: Path, bulk: bool) -> AsyncIterator[Deployment]:
        front, back, config = free_port(), free_port(), directory / "proxy.conf"
        # Larger buffers make nginx much faster with large payloads, and a little slower with small ones.
        window, buffer = ("1m", "64k") if bulk else ("64k", "16k")
        config.write_text(self.template.format(front=front, back=back, window=window, buffer=buffer))
        command = [debian.find(self.program, self.package), *self.arguments(config)]
        async with (
            debian.running("server", server_command(self.program, f"127.0.0.1:{back}"), directory) as server,
            debian.running(self.program, command, directory) as proxy,
        ):
            await debian.listening(server, back)
            await debian.listening(proxy, front)
            yield Deployment(f"127.0.0.1:{front}", [pid_of(proxy)])

    def serve(self, address: str) -> None:
        uvloop.run(_serve(address))

    @asynccontextmanager
    async def connect(self, deployment: Deployment) -> AsyncIterator[Connection]:
        async with dial.channel(deployment.address, keepalive=False) as channel:
            echo: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(_ECHO)
            stream: grpc.aio.UnaryStreamMultiCallable[bytes, bytes] = channel.unary_stream(_CHUNKS)
            yield Connection(echo, stream)


class Nginx(Proxy):
    program, package, template = "nginx", "nginx-light", _NGINX

    def arguments(self, config: Path) -> list[str]:
        return ["-e", "stderr", "-p", str(config.parent), "-c", str(config)]


class HAProxy(Proxy):
    program, package, template = "haproxy", "haproxy", _HAPROXY

    def arguments(self, config: Path) -> list[str]:
        return ["-db", "-f", str(config)]


async def _serve(address: str) -> None:
    async def echo(request: bytes, _: dial.ServerContext) -> bytes:
        return request

    # The SDK's own options, less its pings: nginx opens a connection per call in flight, and each would pay.
    server = grpc.aio.server(options=[*dial._SERVER.items(), ("grpc.server.max_pending_requests", 4096)])
    server.add_insecure_port(address)
    dial.serve(server, _ECHO, grpc.unary_unary_rpc_method_handler(echo))
    dial.serve(server, _CHUNKS, grpc.unary_stream_rpc_method_handler(payloads.chunks))
    await server.start()
    await server.wait_for_termination()
