"""Measures the observer's CPU for each event, and its queries over many: `python -m benchmarks.events`.

Four fifths of the events are spread over the week that is kept. The rest arrive live, at 40,000 a second.
"""

import argparse
import asyncio
import functools
import secrets
import statistics
import time
from collections.abc import Callable, Sequence

import msgspec
import uvloop

from agentreach.events import Events
from agentreach.testing import Stack
from agentreach.transport.replicas import Replicas
from agentreach.v1.observer_pb2 import RecordRequest
from agentreach.v1.observer_pb2_grpc import ObserverStub
from agentreach.v1.store_pb2 import ServiceRecord
from benchmarks.event_fleet import Fleet
from benchmarks.usage import cpu_seconds, resident_mb
from reach_common.store import keys
from reach_common.store.etcd import Etcd
from reach_common.wire import events
from reach_common.wire.events import Event

_BATCH = 20_000
_BATCH_SECONDS = 0.5
_WEEK = 7 * 86400
_REPEATS = 9
_IDLE_SECONDS = 5
_WINDOWS = {"1 min": 60, "1 h": 3600, "1 day": 86400, "7 days": _WEEK}


class _Feed:
    """Sends batches as a router does, and keeps a few of their events to look up."""

    def __init__(self, record: ServiceRecord) -> None:
        self.observer, self._secret = Replicas([record.address], "observer"), record.secret
        self._fleet = Fleet()
        self.samples: list[Event] = []

    async def send(self, start: float, end: float) -> None:
        batch = self._fleet.events(_BATCH, start, end)
        self.samples += batch[-100:]
        rows = msgspec.json.Encoder().encode_lines(batch)
        request = RecordRequest(router="benchmark", batch_id=secrets.token_hex(16), format=events.FORMAT, rows=rows)
        await self.observer.call(ObserverStub, "Record", request, self._secret, 60)


async def _fill(stack: Stack, batches: int) -> list[Event]:
    observer, etcd = stack.processes["observer"], Etcd([stack.etcd])
    entry, _ = await etcd.get(keys.OBSERVERS + observer.address)
    await etcd.close()
    assert entry is not None
    feed, pids = _Feed(ServiceRecord.FromString(entry.value)), [observer.pid or 0]
    live = max(1, batches // 5)
    span, first = (_WEEK - 3600) / (batches - live), time.time() - _WEEK + 3600
    for number in range(batches - live):
        await feed.send(first + number * span, first + (number + 1) * span)

    await asyncio.sleep(_IDLE_SECONDS)
    before = cpu_seconds(pids)
    await asyncio.sleep(_IDLE_SECONDS)
    print(f"Idle: {(cpu_seconds(pids) - before) / _IDLE_SECONDS:.1%} of a core")

    before, began = cpu_seconds(pids), time.time()
    for number in range(live):
        await feed.send(time.time() - _BATCH_SECONDS, time.time())
        await asyncio.sleep(began + (number + 1) * _BATCH_SECONDS - time.time())
    spent, rate = cpu_seconds(pids) - before, live * _BATCH / (time.time() - began)
    print(f"At {rate:,.0f} events/s: {spent / live / _BATCH * 1e6:.2f} µs of CPU an event, merges included")
    print(f"Resident: {resident_mb(pids[0]):,.0f} MB")
    await feed.observer.close()
    return feed.samples


def _time(name: str, asks: Sequence[Callable[[], object]]) -> None:
    times = []
    for ask in asks:
        started = time.perf_counter()
        ask()
        times.append((time.perf_counter() - started) * 1000)
    print(f"{name:<44}{statistics.median(times):>10.0f}{max(times):>10.0f}")


def _ask(client: Events, samples: Sequence[Event]) -> None:
    print(f"{sum(flow.calls for flow in client.traffic(_WEEK).flows):,} events, asked through a router")
    print(f"{'':<44}{'median ms':>10}{'worst ms':>10}")
    for name, seconds in _WINDOWS.items():
        _time(f"Traffic, {name}", [functools.partial(client.traffic, seconds)] * _REPEATS)
    ids = {
        "trace id": [event.trace_id for event in samples],
        "message id": [event.msg_id for event in samples],
        "message id that the router made": [event.id for event in samples if event.trace_id and not event.msg_id],
        "task id": [event.task_id for event in samples],
    }
    for name, each in ids.items():
        known = list(filter(None, each))
        _time(f"Trace by {name}", [functools.partial(client.trace, one) for one in known[:: len(known) // _REPEATS]])
    searches: dict[str, dict[str, object]] = {
        "latest": {},
        "failed": {"failed": True, "capability": samples[0].capability},
        "nothing found": {"agent": "agent-1", "min_seconds": 3000},
    }
    for name, filters in searches.items():
        for window in ("1 min", "7 days"):
            search = functools.partial(client.search, seconds=_WINDOWS[window], **filters)
            _time(f"Search, {name}, {window}", [search] * _REPEATS)


async def main(count: int) -> None:
    async with Stack(observers=1, ledgers=0) as stack:
        samples = await _fill(stack, max(5, count // _BATCH))
        with Events(stack.routers, token=stack.token) as client:
            await asyncio.to_thread(_ask, client, samples)
        await stack.processes["observer"].stop()
        files = (stack.directory / "observer").rglob("*")
        print(f"On disk: {sum(file.stat().st_size for file in files if file.is_file()) / 1e6:,.0f} MB")
        started = time.perf_counter()
        await stack.processes["observer"].start()
        print(f"Ready {time.perf_counter() - started:.1f} s after a restart")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=10_000_000)
    uvloop.run(main(parser.parse_args().events))
