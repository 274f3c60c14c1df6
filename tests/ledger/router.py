"""Plays a router on the ledger's own protocol, for what a real one does only by chance."""

import asyncio
import contextlib
import itertools
import secrets
from time import monotonic

import grpc

from agentreach.transport import dial
from agentreach.v1 import ledger_pb2 as wire
from agentreach.v1.envelope_pb2 import Envelope
from agentreach.v1.ledger_pb2_grpc import LedgerStub
from agentreach.v1.store_pb2 import ServiceRecord
from reach_common.store import keys
from reach_common.store.etcd import Etcd
from tests.waiting import eventually

_OUTAGE_SECONDS = 30


class Router:
    """Each operation returns a future of its result, and `work` gathers the tasks handed out.

    The ledger ends a stream when either side stalls, as on a busy machine. Like a real router, this one then opens
    another, repeats what is unanswered, and reports the tasks that it holds. If the ledger stays away, futures fail.
    """

    def __init__(self, ledger, capacity=0):
        self._ledger = ledger
        self.capacity = capacity
        self.work = asyncio.Queue()
        self._ids = itertools.count(1)
        self._unanswered = {}
        self._held = {}
        self._requests = asyncio.Queue()
        self._heard_at = monotonic()

    async def __aenter__(self):
        self._channel = dial.channel(self._ledger.address)
        self._link = asyncio.create_task(self._stay_linked())
        return self

    async def __aexit__(self, *_):
        await self.close()

    async def close(self):
        self._link.cancel()
        await self._channel.close()

    async def _stay_linked(self):
        while True:
            stream = LedgerStub(self._channel).Exchange(metadata=dial.bearer(self._ledger.secret))
            writer = asyncio.create_task(self._write(stream))
            try:
                with contextlib.suppress(grpc.aio.AioRpcError):
                    await self._read(stream)
            finally:
                writer.cancel()
            if monotonic() - self._heard_at > _OUTAGE_SECONDS:
                while self._unanswered:
                    _, (_, result) = self._unanswered.popitem()
                    if not result.done():
                        result.set_exception(ConnectionError(f"the ledger stays away: {await stream.details()}"))
            await asyncio.sleep(0.1)
            self._requests = asyncio.Queue()
            for operation, _ in self._unanswered.values():
                self._requests.put_nowait(operation)
            for record in self._held.values():
                self.report(record, attempts=record.task.attempts)

    async def _write(self, stream):
        with contextlib.suppress(grpc.aio.BaseError, asyncio.InvalidStateError):
            while True:
                operations = []
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(0.2):
                        operations.append(await self._requests.get())
                while not self._requests.empty() and operations[-1:] and operations[-1].ByteSize() < 1 << 16:
                    operations.append(self._requests.get_nowait())
                await stream.write(wire.ExchangeRequest(operations=operations, task_capacity=self.capacity))

    async def _read(self, stream):
        async for response in stream:
            self._heard_at = monotonic()
            for result in response.results:
                if not (future := self._unanswered.pop(result.id)[1]).done():
                    future.set_result(result)
            for work in response.work:
                self._held[work.record.task.id] = work.record
                self.work.put_nowait(work.record)

    def send(self, **kind):
        operation, result = wire.Operation(id=next(self._ids), **kind), asyncio.get_running_loop().create_future()
        self._unanswered[operation.id] = operation, result
        if operation.report.WhichOneof("outcome"):
            self._held.pop(operation.report.task_id, None)
        self._requests.put_nowait(operation)
        return result

    async def take(self):
        return await asyncio.wait_for(self.work.get(), 20)

    def claim(self, key, run_id="", fingerprint=b"same", **fields):
        return self.send(claim=wire.Claim(key=key, run_id=run_id, fingerprint=fingerprint, **fields))

    def report(self, record, **fields):
        fields = {"attempts": record.task.attempts + 1, "idempotent": record.idempotent} | fields
        return self.send(report=wire.Report(task_id=record.task.id, lease=record.lease, **fields))


async def announced(stack):
    """The record of each of the stack's ledgers."""

    async def all_of_them():
        found = [ServiceRecord.FromString(each.value) for each in (await etcd.load(keys.LEDGERS))[0].values()]
        return len(found) == sum(name.startswith("ledger") for name in stack.processes) and found

    etcd = Etcd([stack.etcd])
    try:
        return await eventually(all_of_them)
    finally:
        await etcd.close()


def submission(capability, *, source="ann", tenant="default", payload=b"1", meta=None, question=None, **fields):
    task = {"id": secrets.token_hex(16), "source": source, "capability": capability} | fields.pop("task", {})
    head = Envelope(meta=meta).SerializeToString()
    record = wire.TaskRecord(task=task, tenant=tenant, head=head, pin={"capability": capability}, **fields)
    return wire.Submission(record=record, payload=payload, question=question)
