"""Everything that can be measured, by name."""

from benchmarks.subjects.base import Subject
from benchmarks.subjects.hops import Adapted, Bare, PassThrough
from benchmarks.subjects.ledger import Keyed
from benchmarks.subjects.nats import Nats
from benchmarks.subjects.ours import Chain, JsonEcho, Ours
from benchmarks.subjects.proxies import HAProxy, Nginx

SUBJECTS: dict[str, Subject] = {
    "ours": Ours(),
    "attached": Ours(server="attached"),
    "chain": Chain(),
    "ours-json": JsonEcho(),
    "nginx": Nginx(),
    "haproxy": HAProxy(),
    "nats": Nats(),
    "pass-through": PassThrough(),
    "library": Bare("http"),
    "plain": Adapted("http", counts_server=False),
    "reconnecting": Bare("websocket_per_call"),
    "ours-10k": Keyed(10_000),
}
