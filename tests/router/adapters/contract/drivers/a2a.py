"""The official A2A server, with a card for 1.0 and with one for 0.3."""

import contextlib
import json

from a2a import types
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from google.protobuf.json_format import MessageToDict, ParseDict
from starlette.applications import Starlette

from tests.asgi import serving
from tests.router.adapters.contract.driver import Crash, Driver, Rejection


def data(value):
    return [ParseDict({"data": value}, types.Part())]


class _Executor(AgentExecutor):
    def __init__(self, work):
        self._work = work

    async def execute(self, context, event_queue):
        if not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        await self._work(context, TaskUpdater(event_queue, context.task_id, context.context_id))

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


@contextlib.asynccontextmanager
async def a2a_server(work, port, version="1.0", streaming=True, skills=()):
    """`work(context, updater)` serves each message. The card gives an address that only the server itself knows."""
    card = types.AgentCard(
        name="Travel Desk",
        description="Books trips",
        version="1",
        supported_interfaces=[
            {"url": "http://127.0.0.1:0/rpc", "protocol_binding": "JSONRPC", "protocol_version": version}
        ],
        capabilities={"streaming": streaming},
        default_input_modes=["application/json"],
        default_output_modes=["application/json"],
        skills=skills or [{"id": "any", "name": "Any", "description": "Anything", "tags": ["any"]}],
    )
    tasks = InMemoryTaskStore()
    handler = DefaultRequestHandler(_Executor(work), tasks, card)
    routes = [*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/rpc", enable_v0_3_compat=True)]
    async with serving(Starlette(routes=routes), port):
        try:
            yield handler
        finally:
            await handler.aclose()


class A2a(Driver):
    protocol = "a2a"
    version = "1.0"

    def options(self, behaviour):
        return {"skill": behaviour, "stream": behaviour == "count", "json_text": behaviour == "echo"}

    async def serve(self):
        self.endpoint = f"http://{self.relay.address}"
        await self.exits.enter_async_context(a2a_server(self._work, self.port, self.version))

    async def _work(self, context, task):
        behaviour, (part,) = context.message.metadata["skill"], context.message.parts
        traceparent = context.call_context.state["headers"]["traceparent"]
        self.tenant = context.call_context.state["headers"]["reach-tenant"]
        payload = json.loads(part.text) if part.HasField("text") else MessageToDict(part.data)
        try:
            if behaviour == "count":
                async for chunk in self.count(traceparent):
                    await task.add_artifact(data(chunk), "reply", append=chunk["n"] > 1)
            else:
                reply = await self.answer(behaviour, payload, traceparent)
                await task.add_artifact([types.Part(text=json.dumps(reply))] if part.text else data(reply))
        except Rejection as rejection:
            await task.reject(task.new_agent_message([types.Part(text=str(rejection))]))
        except Crash:
            await task.failed()
        else:
            await task.complete()


class OlderA2a(A2a):
    version = "0.3"


DRIVERS = [A2a, OlderA2a]
