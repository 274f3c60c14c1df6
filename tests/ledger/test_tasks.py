import asyncio
import json

import aiohttp
from aiohttp import web

from agentreach import Progress, SyncClient
from tests.ledger.people import on_both_databases, reaches
from tests.waiting import eventually, fails, gathered


@on_both_databases
async def test_a_task_has_the_states_of_a_call(agents, reach, name):
    agent = await agents.sdk("decline", "hold")
    task = await reach.submit(name, {"n": 1})
    await eventually(lambda: len(agent.hits) == 2)
    await reaches(task, "PROCESSING")
    agent.release.set()
    reply = await reach.task(task.id)
    assert (reply.payload, reply.agent, reply.attempts) == ({"n": 1}, name, 2)
    states = [change["state"] for change in (await task.status())["timeline"]]
    assert states == ["PENDING", "ROUTED", "ACCEPTED", "PROCESSING", "RETRYING", "PROCESSING", "COMPLETED"]


async def test_tasks_over_http_and_from_blocking_code(stack, agents, http, name):
    await agents.http()
    accepted = await http.post("/v1/tasks", json={"capability": name, "payload": [1]})
    assert accepted.status == 202
    found = await (await http.get(accepted.headers["Location"], params={"wait": 20})).json()
    assert (found["state"], found["payload"], found["error"]) == ("COMPLETED", [1], None)
    listed = await (await http.get("/v1/tasks?state=completed&limit=1")).json()
    assert [each["task_id"] for each in listed["tasks"]] == [found["task_id"]]
    for path, status in (("/nothing", 404), ("/%00", 404), ("?state=odd", 400), ("?limit=-1", 400)):
        assert (await http.get(f"/v1/tasks{path}")).status == status
    assert (await http.post("/v1/tasks", json={"capability": name, "callback": "ftp://x"})).status == 400

    def blocking():
        with SyncClient(stack.routers, token=stack.token) as client:
            task = client.submit(name, 2)
            return task.result().payload, task.status()["state"], list(task.stream())

    assert await asyncio.to_thread(blocking) == (2, "COMPLETED", [2])


@on_both_databases
async def test_a_key_makes_one_task(agents, reach, name):
    agent = await agents.http()
    tasks = await asyncio.gather(*(reach.submit(name, 1, idempotency_key="k") for _ in range(10)))
    await tasks[0]
    await fails("KEY_CONFLICT", reach.submit(name, 2, idempotency_key="k"))
    assert (len({task.id for task in tasks}), len(agent.hits)) == (1, 1)


async def test_tasks_wait_out_an_absence_and_start_by_priority(agents, reach, policy, name):
    await policy(description="Known, but nobody offers it", fallback={"payload": "instead"})
    tasks = await asyncio.gather(*(reach.submit(name, "low", priority="low") for _ in range(200)))
    urgent = await reach.submit(name, "high", priority="high")

    async def has_been_tried():
        return (await urgent.status())["note"]

    await eventually(has_been_tried)
    agent = await agents.http()
    await eventually(lambda: len(agent.hits) == 201)
    assert [(await task).payload for task in (tasks[0], urgent)] == ["low", "high"]
    # Two routers run them side by side, so the order is not exact.
    assert [hit.body for hit in agent.hits].index(b'"high"') < 100


@on_both_databases
async def test_cancelling_stops_the_run(agents, reach, name):
    agent = await agents.sdk("hold", "echo")
    task = await reach.submit(name, 1)
    await eventually(lambda: agent.hits)
    await task.cancel()
    await fails("CANCELLED", task)
    await eventually(lambda: agent.cancelled)
    await fails("INVALID", reach.ask("ReplayTask", id=task.id), "force")


async def test_a_deadline_ends_a_task_and_says_whether_it_ran(agents, reach, policy, name):
    await policy(description="Nobody offers it")
    agent = await agents.http("hold", capability=f"{name}-slow")
    waiting, running = await reach.submit(name, timeout=0.5), await reach.submit(f"{name}-slow", timeout=1)
    await fails("EXPIRED", waiting)
    await fails("OUTCOME_UNKNOWN", running)
    assert len(agent.hits) == 1


@on_both_databases
async def test_a_failed_write_runs_again_only_by_force(agents, reach, name):
    agent = await agents.http("fail", "echo")
    task = await reach.submit(name, 1)
    await fails("AGENT_ERROR", task)
    await fails("INVALID", reach.ask("ReplayTask", id=task.id), "force")
    assert len(agent.hits) == 1
    await reach.ask("ReplayTask", id=task.id, force=True)
    assert (await task).payload == 1
    await fails("INVALID", reach.ask("ReplayTask", id=task.id, force=True), "only a failed task")


async def test_rights_are_checked_again_at_dispatch(stack, agents, reach, person, policy, name):
    await policy(description="Nobody offers it yet")
    ann, bob = await person("ann"), await person("bob")
    revoked, barred = await ann.submit(name), await bob.submit(name)
    (token,) = (each for each in stack.control.tokens() if each.principal.name == f"ann-{name}")
    await asyncio.to_thread(stack.control.revoke_token, token.id)
    agent = await agents.http(allowed_callers=[f"ann-{name}"])
    await fails("UNAUTHENTICATED", reach.task(revoked.id))
    await fails("FORBIDDEN", barred)
    assert not agent.hits


async def test_a_task_is_its_callers_own(person, name):
    ann, bob, viewer = await person("ann"), await person("bob"), await person("vi", roles=["viewer"])
    abroad = await person("ann", tenant="abroad", roles=["admin"])
    task = await ann.submit(labels=[name])
    for stranger in (bob, abroad):
        for method in ("GetTask", "ReadEvents", "CancelTask", "ReplayTask"):
            await fails("NOT_FOUND", stranger.ask(method, id=task.id))
        assert task.id not in [each.id for each in (await stranger.ask("ListTasks")).tasks]
    assert (await viewer.task(task.id).status())["source"] == f"ann-{name}"
    await fails("FORBIDDEN", viewer.task(task.id).cancel())


async def test_a_stuck_capability_holds_up_no_other(agents, reach, name):
    stuck = await agents.sdk("hold", capability=f"{name}-stuck", idempotent=True)
    await agents.http()
    tasks = await asyncio.gather(*(reach.submit(f"{name}-stuck") for _ in range(1100)))
    await eventually(lambda: stuck.running >= 1024)
    assert (await (await reach.submit(name, 1))).payload == 1
    assert stuck.running < len(tasks)
    stuck.release.set()
    await tasks[-1]


async def test_tasks_that_always_get_429_hold_up_no_others(agents, reach, name):
    async def refuse_the_bad(request):
        return web.json_response("done", status=429 if await request.json() == "bad" else 200)

    agent = await agents.http(refuse_the_bad)
    bad = await asyncio.gather(*(reach.submit(name, "bad") for _ in range(50)))
    good = await asyncio.gather(*(reach.submit(name, "good") for _ in range(200)))
    await eventually(lambda: sum(hit.body == b'"good"' for hit in agent.hits) == len(good), 60)
    await asyncio.gather(*(task.cancel() for task in bad))


@on_both_databases
async def test_an_unmatched_task_waits_for_a_person(agents, boss, person, http, name):
    agent, ann = await agents.http(), await person("ann", call=[name])
    task, barred, forgotten = [await ann.submit(payload=1, labels=[name], timeout=each) for each in (60, 60, 0.3)]
    queue = await (await http.get("/v1/tasks?state=unmatched")).json()
    assert task.id in [each["task_id"] for each in queue["tasks"]]
    await fails("FORBIDDEN", ann.ask("AssignTask", id=task.id, capability=name))
    await fails("INVALID", boss.ask("AssignTask", id=task.id))
    assert (await http.post(f"/v1/tasks/{task.id}/assign", json={"capability": name})).status == 200
    assert (await task).payload == 1
    await fails("INVALID", boss.ask("AssignTask", id=task.id, capability=name))
    await boss.ask("AssignTask", id=barred.id, capability=f"{name}-other")
    await fails("FORBIDDEN", barred)
    await fails("EXPIRED", forgotten)
    assert len(agent.hits) == 1


async def test_a_task_for_an_unknown_name_runs_once_it_is_offered(agents, reach, name):
    task = await reach.submit(name, 1)
    assert (await task.status())["state"] == "UNMATCHED"
    await agents.http()
    assert (await task).payload == 1


async def test_a_task_for_an_absent_agent_is_matched_when_it_returns(stack, reach, name):
    async def answer(payload, ctx):
        return ctx.capability

    agent = stack.agent(name, drain_seconds=0.2)
    for verb in ("erase", "print"):
        agent.capability(f"{name}-{verb}", labels=[verb])(answer)
    async with agent:
        await stack.synced()
    await stack.synced()
    task = await reach.submit(agent=name, labels=["print"])
    async with agent:
        assert (await task).payload == f"{name}-print"


async def count(total, ctx):
    ctx.progress("starting", 0.0)
    for number in range(total):
        yield number
        if number % 100 == 0:
            await asyncio.sleep(0.01)


@on_both_databases
async def test_the_sdk_resumes_a_stream_through_any_router(agents, reach, each_router, name):
    await agents.serve(count)
    task, seen, last = await reach.submit(name, 3000), [], 0
    for client in each_router * 5:
        held = client.task(task.id)
        async for event in held.events(last):
            seen.append(event)
            if len(seen) % 150 == 0:
                break
        last = held.last_event_id
    assert seen + await gathered(task.events(last)) == [Progress("starting", 0.0, None), *range(3000)]
    assert (await task).payload == list(range(3000))


async def test_last_event_id_resumes_a_stream_through_another_router(stack, agents, reach, name):
    await agents.serve(count)
    task, events, last = await reach.submit(name, 500), [], "0"
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {stack.token}"}) as session:
        for door, enough in zip(stack.http * 2, (1, 100, 300, 502), strict=True):
            async with session.get(f"{door}/v1/tasks/{task.id}/events", headers={"Last-Event-ID": last}) as response:
                while len(events) < enough:
                    lines = (await response.content.readuntil(b"\n\n")).decode().strip().splitlines()
                    if "event" in (fields := dict(line.split(": ", 1) for line in lines if line[0] != ":")):
                        events.append((fields["event"], json.loads(fields["data"])))
                        last = fields.get("id")
    assert events[1:-1] == [("chunk", number) for number in range(500)]
    assert (events[0][0], events[-1][0]) == ("progress", "done")
    assert "payload" not in events[-1][1]


async def test_what_is_kept_of_a_stream_is_bounded(agents, reach, name):
    async def endless(payload, ctx):
        while True:
            yield bytes(1 << 20)

    await agents.serve(endless)
    await fails("TOO_LARGE", await reach.submit(name))
