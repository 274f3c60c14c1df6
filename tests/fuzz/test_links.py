"""Any sequence of frames, at either end of a stream: no crash, no leak, one ending, and no harm to another stream."""

import asyncio
from collections import Counter

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from agentreach import ReachError
from agentreach.transport.framing import FRAMING
from agentreach.transport.framing.calling import CallingLink
from agentreach.transport.framing.outbox import Batch
from agentreach.transport.framing.serving import ServingLink
from agentreach.transport.framing.slices import SLICE
from agentreach.transport.framing.streams import Stream
from agentreach.v1.frame_pb2 import Frame, Progress
from agentreach.wire.payloads import MAX_PAYLOAD
from tests.fuzz.inputs import damaged

ids = st.sampled_from([0, 1, 1, 1, 2, 2, 3, 2**64 - 1])
bodies = st.sampled_from(
    [
        {},
        *({kind: {"payload": payload}} for kind in ("open", "data", "end") for payload in (b"", b"abc")),
        *({kind: {}, "sliced_size": size} for kind in ("open", "data", "end") for size in (4, MAX_PAYLOAD + 1)),
        *({"slice": piece} for piece in (b"", b"ab", b"abcd", b"abcde")),
        *({"credit": size} for size in (0, 2**64 - 1)),
        *({"cancel": {"lost": lost}} for lost in (False, True)),
        {"cancel": {}, "sliced_size": 2},
        {"progress": {"fraction": float("nan")}},
        {"go_away": {"last_id": 1}},
    ]
)
frames = st.builds(lambda call_id, body: Frame(id=call_id, **body), ids, bodies)
batches = st.lists(frames, max_size=4).map(lambda some: Batch(frames=some).SerializeToString())
sizes = st.sampled_from([0, 20_000, SLICE + 1])


def scripts(*own_steps):
    """What the peer sends, between the steps that this end takes."""
    own = st.tuples(st.sampled_from(own_steps), ids, sizes)
    return st.lists(st.one_of(batches, batches, own, own, damaged(batches)), max_size=16)


def sent(*some):
    return Batch(frames=some).SerializeToString()


class Peer:
    def __init__(self, framed=True):
        self.inbox, self.heard = asyncio.Queue(), []
        self.stream = Stream(self.inbox.get, self._write, dict([FRAMING] if framed else []))

    async def _write(self, message):
        self.heard += Batch.FromString(message).frames

    async def send(self, message):
        self.inbox.put_nowait(message)
        await settle()


async def settle():
    for _ in range(4):
        await asyncio.sleep(0)


@pytest.fixture(autouse=True)
async def nothing_crashes():
    loop, crashes = asyncio.get_running_loop(), []
    loop.set_exception_handler(lambda _, context: crashes.append(context))
    yield
    loop.set_exception_handler(None)
    assert not crashes


class Call:
    """Records how it was ended, at either end."""

    def __init__(self):
        self.endings = []

    def on_credit(self, size):
        assert not self.endings

    def on_progress(self, progress):
        assert not self.endings

    def on_data(self, data, payload):
        assert not self.endings
        assert len(payload) <= MAX_PAYLOAD

    def on_end(self, end, payload):
        self.endings.append(end.error.code or payload)

    def on_cancel(self):
        self.endings.append("cancelled")

    def on_lost(self, *_):
        self.endings.append("lost")


class Server(ServingLink):
    def __init__(self, stream):
        super().__init__(stream)
        self.opened = []

    def _opened(self, call_id, envelope, payload):
        self.calls[call_id] = Call()
        self.opened.append(self.calls[call_id])

    def answer(self, call_id, size):
        self.calls[call_id].endings.append("answered")
        self.end(call_id, bytes(size)).agent = "answered"


@given(scripts("answer", "chunk", "report", "leave"), st.booleans())
async def test_the_serving_end(script, framed):
    peer, bystander = Peer(framed), Peer()
    link, other = Server(peer.stream), Server(bystander.stream)
    serving = asyncio.gather(link.serve(), other.serve(), return_exceptions=True)
    await bystander.send(sent(Frame(id=1, open={})))
    for step in script:
        match step:
            case bytes():
                await peer.send(step)
            case "leave", _, _:
                link.go_away()
            case "answer", call_id, size if call_id in link.calls:
                link.answer(call_id, size)
            case "chunk", call_id, size if call_id in link.calls:
                link.data(call_id, bytes(size), "")
            case "report", call_id, _ if call_id in link.calls:
                link.progress(call_id, Progress())
    for end, its_peer in ((link, peer), (other, bystander)):
        for call_id in list(end.calls):
            end.answer(call_id, 0)
        await its_peer.send(None)

    outcome, bystanders = await asyncio.wait_for(serving, 30)
    assert outcome is None or (isinstance(outcome, ReachError) and outcome.code == "INVALID")
    assert all(len(call.endings) == 1 for call in link.opened)
    assert not (link.calls or link.outbox.backlog)
    answers = [frame for frame in peer.heard if frame.end.agent]
    assert len(answers) <= sum(call.endings == ["answered"] for call in link.opened)
    assert (bystanders, [frame.end.agent for frame in bystander.heard]) == (None, ["answered"])


@given(scripts("open", "open", "cancel", "credit", "retire"))
@example([("open", 0, 0), sent(Frame(id=1, data={"payload": bytes(MAX_PAYLOAD + 1)}))])
@example([("open", 0, 0), sent(Frame(id=1, data={}, sliced_size=1), Frame(id=1, slice=bytes(MAX_PAYLOAD + 1)))])
async def test_the_calling_end(script):
    peer, calls = Peer(), {}

    async def connect():
        return peer.stream

    link = CallingLink(connect, "the peer")
    for step in script:
        match step:
            case bytes():
                await peer.send(step)
            case "open", _, size if link.usable:
                call = Call()
                calls[link.open(call, b"", bytes(size))[0]] = call
            case "cancel", call_id, _ if call_id in calls and not calls[call_id].endings:
                link.cancel(call_id)
                calls[call_id].on_cancel()
            case "credit", call_id, size:
                link.credit(call_id, size)
            case "retire", _, _:
                link.retire()
    await peer.send(None)

    await asyncio.wait_for(link.task, 30)
    assert all(len(call.endings) == 1 for call in calls.values())
    assert not (link.load or link.usable)
    assert set(Counter(frame.id for frame in peer.heard if frame.HasField("open")).values()) <= {1}


async def test_calls_that_a_peer_ends_without_reading_them_leave_nothing_behind():
    peer, payload = Peer(), bytes(MAX_PAYLOAD)

    async def connect():
        return Stream(peer.inbox.get, lambda _: asyncio.Event().wait(), {})

    link = CallingLink(connect, "the peer")
    await peer.send(sent(*(Frame(id=link.open(Call(), b"", payload)[0], end={}) for _ in range(8))))
    assert (link.load, link.outbox.backlog) == (0, 0)
    await link.close()


async def test_a_payload_in_crumbs_takes_no_more_memory_than_its_size():
    link = Server(Peer().stream)
    await link._receive(sent(Frame(id=1, open={}, sliced_size=20_002), *[Frame(id=1, slice=b"ab")] * 10_000))
    assert len(link._slices) < 30
    await link._receive(sent(Frame(id=1, slice=b"ab")))
    assert list(link.calls) == [1]
