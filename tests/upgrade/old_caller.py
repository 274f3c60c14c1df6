"""A caller for the SDK and the stubs of release 0.1.0. Its arguments: the agent, a new one, and an HTTP server."""

import asyncio
import json
import sys
from pathlib import Path

import grpc
from agentreach.context import Context
from google.protobuf.json_format import MessageToDict

import agentreach
from agentreach.v1 import agent_pb2, reach_pb2, reach_pb2_grpc, registry_pb2, registry_pb2_grpc, store_pb2

name, new, url, stored = sys.argv[1:]


async def with_the_sdk():
    async with agentreach.Client() as reach:
        writes = [await reach.call(f"{name}.write", {}, idempotency_key="once") for _ in range(2)]
        task = await reach.submit(f"{name}.double", {"count": 3})
        try:
            misfit = await reach.call(f"{name}.double", {"count": "many"})
        except agentreach.ReachError as error:
            misfit = error.code
        return {
            "typed": (await reach.call(f"{name}.double", {"count": 2})).payload,
            "misfit": misfit,
            "stream": [chunk async for chunk in reach.stream(f"{name}.count", 3)],
            "keyed": [[each.payload, each.replayed] for each in writes],
            "task": (await task).payload,
            "nested": [(await reach.call(f"{name}.relay", each)).payload for each in (f"{name}.double", new)],
        }


def with_the_stubs():
    context = Context(None)
    metadata = [("authorization", f"Bearer {context.token_source(None)()}")]
    with grpc.insecure_channel(context.addresses("routers", None)[0]) as channel:
        registry, router = registry_pb2_grpc.RegistryStub(channel), reach_pb2_grpc.ReachStub(channel)
        capability = {"id": f"{name}.http", "input_schema": {"required": ["a"]}, "options": {"query": {"n": 10}}}
        agent = agent_pb2.AgentDesc(name=f"{name}-http", endpoint=url, capabilities=[capability])
        id = registry.Register(registry_pb2.RegisterRequest(agent=agent), metadata=metadata).instance_id
        request = reach_pb2.SendRequest(frames=[{"open": {"header": {"target_capability": f"{name}.http"}}}])
        *_, last = (frame for each in router.Send(iter([request]), metadata=metadata) for frame in each.frames)
        instances = registry.List(registry_pb2.ListRequest(), metadata=metadata).instances
        entries = router.Catalog(reach_pb2.CatalogRequest(), metadata=metadata).entries
        registry.Deregister(registry_pb2.DeregisterRequest(instance_id=id), metadata=metadata)
    return {
        "plain": json.loads(last.end.payload),
        "listed": {each.id: MessageToDict(each) for one in instances for each in one.agent.capabilities},
        "catalog": {each.capability.id: MessageToDict(each.capability.input_schema) for each in entries},
    }


def as_its_router():
    """Reads the new registry's records."""
    records = (store_pb2.InstanceRecord.FromString(bytes.fromhex(each)) for each in Path(stored).read_text().split())
    return {"stored": {each.id: MessageToDict(each) for one in records for each in one.instance.agent.capabilities}}


print(json.dumps({"sdk": agentreach.__file__} | asyncio.run(with_the_sdk()) | with_the_stubs() | as_its_router()))
