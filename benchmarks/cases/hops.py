"""The HTTP door, the other adapters and the gateway's doors, each beside its library alone or a plain HTTP call."""

from collections.abc import Iterator
from functools import partial

from benchmarks.cases.base import Case, Target
from benchmarks.load import Figures, Load
from benchmarks.payloads import KIB, SMALL
from benchmarks.subjects.base import Subject
from benchmarks.subjects.hops import Adapted, Bare, Gateway, HttpDoor

_CPU = "CPU µs/call"
_SIZES = {"": (SMALL, "256 B"), "-64k": (64 * KIB, "64 KiB")}


async def _echo(size: int, in_flight: int, load: Load) -> Figures:
    calls = load.calls([await load.connect()] * in_flight, size)
    await load.measure()
    return {"calls/s": calls.count / load.seconds, _CPU: load.middle_cpu / calls.count * 1e6}


def _in_both_sizes(
    name: str, title: str, in_flight: int, bound: float, stand_ins: dict[str, Subject], *peers: str
) -> Iterator[tuple[str, Case]]:
    for suffix, (size, words) in _SIZES.items():
        targets = [Target(_CPU, "≤", bound, [peer]) for peer in peers]
        drive, full_title = partial(_echo, size, in_flight), f"{title}; {words} of JSON, {in_flight} in flight"
        yield name + suffix, Case(full_title, drive, targets, ["ours", *peers], stand_ins=stand_ins)


def _cases() -> Iterator[tuple[str, Case]]:
    for far_end, bound in (("http", 1.3), ("sdk", 0.6)):
        title, ours = (
            f"the HTTP door to an {far_end.upper()} agent: the middle's CPU",
            HttpDoor(to_http=far_end == "http"),
        )
        yield from _in_both_sizes(f"http-to-{far_end}", title, 64, bound, {"ours": ours}, "pass-through")
    for hop in ("http", "xml", "grpc", "websocket", "amqp", "mcp", "a2a"):
        title = f"the {hop} adapter: CPU of router and server, against that of the library's client and server"
        stand_ins: dict[str, Subject] = {"ours": Adapted(hop), "library": Bare(hop)}
        peers = ["library", "reconnecting"] if hop == "websocket" else ["library"]
        yield from _in_both_sizes(f"{hop}-adapter", title, 16, 2, stand_ins, *peers)
    for hop in ("mcp", "a2a"):
        title = f"the {hop} door: CPU of client, gateway and router, against that of the library's client and server"
        yield from _in_both_sizes(f"{hop}-door", title, 16, 2, {"ours": Gateway(hop), "library": Bare(hop)}, "library")
    for hop in ("soap", "form", "multipart", "operation", "openai"):
        title = f"an HTTP system's {hop} call: CPU of router and governor, against that for plain http+json"
        yield from _in_both_sizes(f"{hop}-call", title, 16, 1.5, {"ours": Adapted(hop, counts_server=False)}, "plain")
    title = "the gateway's chat endpoint: CPU of gateway, router and governor, against that for plain http+json"
    yield from _in_both_sizes("chat-call", title, 16, 1.5, {"ours": Gateway("openai", counts_caller=False)}, "plain")


CASES = dict(_cases())
