"""The IP address from which a request came. It is empty if that is not known."""

from urllib.parse import unquote

from aiohttp import hdrs, web

from agentreach.transport.dial import ServerContext


def of_rpc(context: ServerContext) -> str:
    """gRPC writes `ipv4:10.0.0.7:51234` or `ipv6:%5B::1%5D:51234`."""
    family, _, address = unquote(context.peer()).partition(":")
    return address.rpartition(":")[0].strip("[]") if family in ("ipv4", "ipv6") else ""


def of_request(request: web.Request) -> str:
    """A proxy's address is not its client's, and anyone can write the headers that name the client."""
    is_proxied = hdrs.FORWARDED in request.headers or hdrs.X_FORWARDED_FOR in request.headers
    return "" if is_proxied else request.remote or ""
