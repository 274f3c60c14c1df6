"""Those who deal with the ledger in these tests: a token's holder, and a receiver of callbacks."""

import contextlib
import json

import pytest

from agentreach import ApprovalPending, Client
from agentreach.transport.replicas import Replicas
from agentreach.v1 import tasks_pb2
from agentreach.v1.tasks_pb2_grpc import TasksStub
from tests.waiting import eventually, metric_reaches

on_both_databases = pytest.mark.parametrize("stack", ["sqlite", "postgresql"], indirect=True)


class Person(Client):
    """A client that can also call the Tasks service, as in `await person.ask("GetTask", id=...)`."""

    def __init__(self, routers, token):
        super().__init__(routers, token=token)
        self.token = token
        self._service = Replicas(routers, "router")

    async def close(self):
        await self._service.close()
        await super().close()

    async def ask(self, method, **fields):
        request = getattr(tasks_pb2, f"{method}Request")(**fields)
        return await self._service.call(TasksStub, method, request, self.token, 20)

    async def approval_of(self, task):
        async def find():
            return [each for each in (await self.ask("ListApprovals")).approvals if each.task_id == task.id]

        return (await eventually(find))[0]

    async def decide(self, task, decision="approve", comment=""):
        token = (await self.approval_of(task)).token
        return (await self.ask("Decide", token=token, decision=decision, comment=comment)).receipt

    async def unknown_keys(self, capability):
        return [key for key in (await self.ask("ListKeys")).keys if key.capability == capability]

    async def failed_messages(self, task):
        return [each for each in (await self.ask("ListMessages")).messages if each.failed and each.task_id == task.id]


async def pending(call):
    """The task that the call has become."""
    with pytest.raises(ApprovalPending) as caught:
        await call
    return caught.value.task


async def reaches(task, state):
    async def check():
        return status if (status := await task.status())["state"] == state else None

    return await eventually(check)


def bodies(receiver):
    return [json.loads(hit.body) for hit in receiver.hits]


async def linked(stack):
    await metric_reaches(stack, "reach_ledger_linked", 1)
    await stack.synced()


@contextlib.asynccontextmanager
async def killed(stack, *kinds):
    """kill -9 of each process whose name starts so. They are back, and linked, after the block."""
    victims = [process for name, process in stack.processes.items() if name.startswith(kinds)]
    for process in victims:
        await process.kill()
    try:
        yield
    finally:
        for process in victims:
            await process.start(wait=False)
        for process in victims:
            await process.ready()
        await linked(stack)
