"""Many calls on one stream: order, slices, cancellation and go-away."""

import asyncio
import random

import grpc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentreach.transport import dial
from agentreach.transport.framing import SEND, slices, streams
from agentreach.transport.framing.calling import CallingLink
from agentreach.transport.framing.link import FramedLink
from agentreach.transport.framing.outbox import Batch, Outbox
from agentreach.transport.framing.serving import ServingLink, drain
from agentreach.transport.framing.slices import LONG_SLICE, SLICE
from tests.waiting import eventually

NOISE = random.Random(1).randbytes(4 * SLICE)
SIZES = [0, 1, 15_000, 20_000, SLICE, SLICE + 1, 2 * SLICE, 3 * SLICE - 1]
calls = st.integers(1, 3)
steps = st.one_of(st.tuples(calls, st.sampled_from(SIZES)), st.tuples(calls, st.just("drop")), st.just((0, "write")))


class Receiver(FramedLink):
    def __init__(self):
        super().__init__(framed=True)
        self.got = {1: [], 2: [], 3: []}

    def _received(self, frame, kind, payload):
        self.got[frame.id].append(payload or frame.data.payload)

    _oversized = _finished = None


@given(st.lists(steps, max_size=25), st.booleans())
async def test_each_calls_payloads_arrive_whole_and_in_order(steps, slicing):
    outbox, receiver = Outbox(lambda: None, slicing=slicing), Receiver()
    sent, dropped = {1: [], 2: [], 3: []}, set()

    async def write():
        message = outbox.take()[1]
        assert not slicing or len(message) < SLICE + LONG_SLICE + 25 * 16_000
        await receiver._receive(message)

    for number, (call, step) in enumerate(steps):
        if step == "write":
            await write()
        elif step == "drop":
            dropped.add(call)
            outbox.drop(call)
        elif call not in dropped:
            sent[call].append(NOISE[number : number + step])
            outbox.put(call, "data", sent[call][-1])
    while outbox.backlog:
        await write()
    for call, got in receiver.got.items():
        assert got == (sent[call][: len(got)] if call in dropped else sent[call])


def test_a_small_call_does_not_wait_behind_a_large_one():
    outbox = Outbox(lambda: None, slicing=True)
    outbox.put(1, "open", NOISE)
    outbox.put(2, "open", b"small")
    assert outbox.take()[0].frames[0].open.payload == b"small"
    assert outbox.unsent_opens() == {1}


class Holding(ServingLink):
    """Keeps each call open until the test ends it."""

    def _opened(self, call_id, envelope, payload):
        self.calls[call_id] = self

    def on_cancel(self):
        pass

    on_lost = on_cancel


class Listener:
    def __init__(self):
        self.ending = asyncio.get_running_loop().create_future()

    def on_end(self, end, payload):
        self.ending.set_result(end.error.code or payload)

    def on_lost(self, error, sent):
        self.ending.set_result("maybe ran" if sent else "never ran")


@pytest.fixture
async def links():
    """Both ends of one real stream."""
    accepted = []

    async def serve(_, context):
        accepted.append(Holding(await streams.accept(context)))
        await accepted[0].serve()

    server, address = dial.listen("127.0.0.1:0")
    dial.serve(server, SEND, grpc.stream_stream_rpc_method_handler(serve))
    await server.start()
    calling = CallingLink(lambda: streams.connect(address, SEND, (), "the peer"), f"the peer at {address}")
    assert await calling.connected()
    await eventually(lambda: accepted)
    yield calling, accepted[0]
    await calling.close()
    await server.stop(None)


async def test_after_a_go_away_accepted_calls_end_and_later_ones_are_refused(links):
    (calling, serving), early, late = links, Listener(), Listener()
    call_id, _ = calling.open(early, b"", b"")
    await eventually(lambda: serving.calls)
    serving.go_away()
    calling.open(late, b"", b"")
    assert await late.ending == "UNAVAILABLE"
    assert not calling.usable
    serving.end(call_id, NOISE)
    assert await early.ending == NOISE
    await serving.closed.wait()


async def test_a_drain_gives_up_on_a_call_that_does_not_end(links):
    calling, serving = links
    calling.open(Listener(), b"", b"")
    await eventually(lambda: serving.calls)
    await drain([serving], 0.05)
    assert serving.calls
    await eventually(lambda: not calling.usable)


async def test_a_break_tells_which_calls_may_have_run(links):
    (calling, serving), sent, half_sent = links, Listener(), Listener()
    calling.open(sent, b"", b"")
    await eventually(lambda: serving.calls)
    calling.open(half_sent, b"", NOISE * 8)
    await calling.close()
    assert (await sent.ending, await half_sent.ending) == ("maybe ran", "never ran")


@pytest.mark.parametrize("payload", [b"small", NOISE], ids=len)
async def test_a_call_cancelled_before_it_is_written_never_arrives(links, payload):
    calling, serving = links
    assert not calling.cancel(calling.open(Listener(), b"", payload)[0])
    next_id, _ = calling.open(Listener(), b"", NOISE)
    await eventually(lambda: next_id in serving.calls)
    assert serving.calls.keys() == {next_id}


@pytest.mark.parametrize("call_id", [0, 1, 127, 128, 2**64 - 1])
@pytest.mark.parametrize("size", [SLICE, LONG_SLICE - 1])
def test_a_slice_is_written_and_read_as_protobuf_would(call_id, size):
    message = slices.prefix(call_id, size) + NOISE[:size]
    assert Batch.FromString(message) == Batch(frames=[{"id": call_id, "slice": NOISE[:size]}])
    assert slices.alone_in(message, call_id) == NOISE[:size]
    assert slices.alone_in(message, call_id ^ 1) is None
    assert slices.alone_in(message + Batch(frames=[{"id": 5, "credit": 1}]).SerializeToString(), call_id) is None


def test_slices_grow_only_while_no_small_frame_shares_the_stream():
    outbox = Outbox(lambda: None, slicing=True)
    outbox.put(1, "open", bytes(12 << 20))
    sizes = [len(outbox.take()[1]) // SLICE for _ in range(18)]
    outbox.put(2, "open", b"small")
    assert (sizes[0], sizes[-1], len(outbox.take()[1]) // SLICE) == (1, 4, 1)
