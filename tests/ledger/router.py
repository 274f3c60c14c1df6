"""Plays a router on the ledger's own protocol, for what a real one does only by chance."""

import asyncio
import contextlib
import itertools
import secrets

from agentreach.transport import dial
from agentreach.v1 import ledger_pb2 as wire
from agentreach.v1.envelope_pb2 import Envelope
from agentreach.v1.ledger_pb2_grpc import LedgerStub
from agentreach.v1.store_pb2 import ServiceRecord
from reach_common.store import keys
from reach_common.store.etcd import Etcd
from tests.waiting import eventually


class Router:
    """One stream. Each operation returns a future of its result, and `work` gathers the tasks handed out."""

    def __init__(self, ledger, capacity=0):
        self._ledger = ledger
        self.capacity = capacity
        self.work = asyncio.Queue()
        self._ids = itertools.count(1)
        self._results = {}
        self._requests = asyncio.Queue()

    async def __aenter__(self):
        self._channel = dial.channel(self._ledger.address)
        stream = LedgerStub(self._channel).Exchange(self._outgoing(), metadata=dial.bearer(self._ledger.secret))
        self._reader = asyncio.create_task(self._read(stream))
        return self

    async def __aexit__(self, *_):
        await self.close()

    async def close(self):
        self._reader.cancel()
        await self._channel.close()

    async def _outgoing(self):
        while True:
            operations = []
            with contextlib.suppress(TimeoutError):
                operations.append(await asyncio.wait_for(self._requests.get(), 0.2))
            while not self._requests.empty() and operations[-1:] and operations[-1].ByteSize() < 1 << 16:
                operations.append(self._requests.get_nowait())
            yield wire.ExchangeRequest(operations=operations, task_capacity=self.capacity)

    async def _read(self, stream):
        async for response in stream:
            for result in response.results:
                self._results.pop(result.id).set_result(result)
            for work in response.work:
                self.work.put_nowait(work.record)

    def send(self, **kind):
        operation = wire.Operation(id=next(self._ids), **kind)
        self._results[operation.id] = result = asyncio.get_running_loop().create_future()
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
