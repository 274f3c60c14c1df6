"""The one place where gRPC connections are made and accepted, so that their rules have one home."""

import hmac
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, cast

import grpc

from agentreach.errors import ReachError
from agentreach.transport import handshakes, preconditions
from agentreach.transport.tls import Pem, Tls, default

Metadata = tuple[tuple[str, str], ...]
ServerContext: TypeAlias = grpc.aio.ServicerContext[Any, Any]

CONNECT_SECONDS = 3.0
# A server closes a connection that has had no call for this long, give or take a tenth. That fails a call which is
# just setting out, so our own channels leave much sooner.
IDLE_SECONDS = 120

_SHARED = {
    # Room for a plain client's oversized payload, so that it earns TOO_LARGE and not a broken stream.
    "grpc.max_receive_message_length": 64 * 1024 * 1024,
    "grpc.enable_channelz": 0,
    "grpc.http2.max_pings_without_data": 0,
}
_CLIENT = {
    **_SHARED,
    # Channels that share connections also share their reconnect backoff.
    "grpc.use_local_subchannel_pool": 1,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    "grpc.enable_retries": 0,
    "grpc.enable_http_proxy": 0,
    "grpc.service_config_disable_resolution": 1,
}
_SERVER = {
    **_SHARED,
    # Otherwise two unrelated processes can listen on one port and split its calls.
    "grpc.so_reuseport": 0,
    "grpc.http2.min_ping_interval_without_data_ms": 1000,
}
# Finds a frozen or cut-off peer. Only for our own servers: others may punish pings.
_KEEPALIVE = {"grpc.keepalive_time_ms": 3000, "grpc.keepalive_timeout_ms": 5000, "grpc.http2.ping_timeout_ms": 5000}


def channel(
    address: str, *, keepalive: bool = True, tls: Tls | None = None, name: str = "", via: Sequence[str] = ()
) -> grpc.aio.Channel:
    """To one of our own servers, by default with the process's TLS. It keeps the certificates of this moment.

    `name` is looked for in the server's certificate. With `via`, it only ever connects to those IP addresses.
    """
    tls = tls or default()
    pem = tls.pem() if tls.ca else None
    return cast(grpc.aio.Channel, _open(grpc.aio, address, via, pem, name or tls.name, _own(keepalive)))


def blocking_channel(address: str, *, tls: Tls | None = None) -> grpc.Channel:
    tls = tls or default()
    return cast(grpc.Channel, _open(grpc, address, (), tls.pem() if tls.ca else None, tls.name, _own(keepalive=True)))


def foreign_channel(address: str, via: Sequence[str], pem: Pem | None) -> grpc.aio.Channel:
    """To anyone else's server, which is never shown the process's own certificate."""
    return cast(grpc.aio.Channel, _open(grpc.aio, address, via, pem, "", {}))


def _own(keepalive: bool) -> dict[str, int]:
    """The options for one of our own servers. gRPC may take twice its idle timeout to leave."""
    return {"grpc.client_idle_timeout_ms": IDLE_SECONDS * 1000 // 4, **(_KEEPALIVE if keepalive else {})}


def _open(api: Any, address: str, via: Sequence[str], pem: Pem | None, name: str, more: Mapping[str, int]) -> Any:
    preconditions.check()
    options: dict[str, int | str] = {**_CLIENT, **more}
    target, port = f"dns:///{address}", address.rpartition(":")[2]
    if via:
        # One list holds one family, and gRPC dials an IPv4-mapped address over IPv4 where there is no IPv6.
        target = "ipv6:" + ",".join(f"[{ip if ':' in ip else f'::ffff:{ip}'}]:{port}" for ip in via)
    if name or via:
        # The authority is also the name that gRPC looks for in the certificate.
        options["grpc.default_authority"] = name or address
    if pem is None:
        return api.insecure_channel(target, list(options.items()))
    credentials = grpc.ssl_channel_credentials(pem.ca, pem.key, pem.certificate)
    return api.secure_channel(target, credentials, list(options.items()))


class NotConnected(ReachError):
    """`cause` names no address, so anyone may be told it."""

    def __init__(self, peer: str, cause: str) -> None:
        super().__init__("UNAVAILABLE", f"cannot reach {peer}: {cause}")
        self.cause = cause


def failure(error: grpc.RpcError, peer: str, tls: Tls | None = None) -> ReachError:
    """Like ReachError.from_rpc, but says what may be behind a connection that ended before it began."""
    found = ReachError.from_rpc(error, peer)
    cause = handshakes.cause(error.details() or "", tls or default()) if found.code == "UNAVAILABLE" else ""
    return NotConnected(peer, cause) if cause else found


def listen(
    address: str, *, tls: Tls | None = None, options: Mapping[str, int] | None = None
) -> tuple[grpc.aio.Server, str]:
    """A server that is bound but not started, and the address it got."""
    tls = tls or default()
    tls.check_listener(address, "REACH_PLAINTEXT=true")
    chosen = {**_SERVER, **_KEEPALIVE, "grpc.max_connection_idle_ms": IDLE_SECONDS * 1000, **(options or {})}
    server = grpc.aio.server(options=list(chosen.items()))
    try:
        port = server.add_secure_port(address, _reloading(tls)) if tls.cert else server.add_insecure_port(address)
    except RuntimeError:
        raise OSError(f"cannot listen on {address}: it is in use, or no address of this host") from None
    return server, f"{address.rpartition(':')[0]}:{port}"


def _reloading(tls: Tls) -> grpc.ServerCredentials:
    """gRPC asks `renewed` before each handshake."""
    in_use = tls.pem()

    def configuration() -> grpc.ServerCertificateConfiguration:
        pairs: Any = [(in_use.key, in_use.certificate)]
        return grpc.ssl_server_certificate_configuration(pairs, in_use.ca)

    def renewed() -> Any:
        nonlocal in_use
        earlier, in_use = in_use, tls.pem()
        return None if in_use == earlier else configuration()

    return grpc.dynamic_ssl_server_credentials(configuration(), renewed, tls.mutual)


def serve(server: grpc.aio.Server, method: str, handler: "grpc.RpcMethodHandler[Any, Any]") -> None:
    """Serves one method without its generated servicer, which would parse a stream's messages for it."""
    _, service, name = method.split("/")
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, {name: handler})])


def bearer(token: str) -> Metadata:
    return (("authorization", f"Bearer {token}"),)


def token_in(authorization: str) -> str:
    scheme, _, token = authorization.strip().partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def metadata_of(context: ServerContext) -> dict[str, str]:
    return {key: value for key, value in context.invocation_metadata() or () if isinstance(value, str)}


def token_of(context: ServerContext) -> str:
    return token_in(metadata_of(context).get("authorization", ""))


def presents(context: ServerContext, secret: str) -> bool:
    """Whether that is the peer's token. The time taken tells nothing of it."""
    return hmac.compare_digest(token_of(context).encode(), secret.encode())
