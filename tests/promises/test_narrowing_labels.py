"""Labels narrow a name. They are obeyed or refused, never ignored."""

import pytest

from tests.waiting import code_of, eventually

REFUSALS = {"UNMATCHED", "NO_INSTANCE"}


@pytest.fixture(params=["two agents", "one agent"])
async def regions(request, agents, name):
    """An instance in each region, and whether they are of one agent."""
    shared = request.param == "one agent"
    return {
        region: await agents.http(agent=name if shared else f"{name}-{region}", labels=[f"{name}:{region}", name])
        for region in ("eu", "us")
    }


def hits(regions):
    return {region: len(agent.hits) for region, agent in regions.items()}


@pytest.mark.parametrize("way", ["id", "alias", "forward"])
async def test_only_instances_with_the_labels_serve(regions, reach, rules, name, way):
    await rules({name: {"aliases": [f"{name}-alias"]}, f"{name}-forward": {"forward_to": name}})
    capability = name if way == "id" else f"{name}-{way}"
    for number in range(6):
        await reach.call(capability, labels=[f"{name}:eu"])
        await reach.call(capability, labels=[name, f"{name}:EU"], session_id=f"s{number}")
    for labels in ([f"{name}:mars"], [f"{name}:eu", f"{name}:us"]):
        assert await code_of(reach.call(capability, labels=labels)) in REFUSALS
    assert hits(regions) == {"eu": 12, "us": 0}


async def test_labels_narrow_a_named_agent(agents, reach, name):
    regions = {region: await agents.http(labels=[f"{name}:{region}"]) for region in ("eu", "us")}
    for capability in (name, None):
        for _ in range(4):
            await reach.call(capability, agent=name, labels=[f"{name}:eu"])
        assert await code_of(reach.call(capability, agent=name, labels=[f"{name}:mars"])) in REFUSALS
    assert hits(regions) == {"eu": 8, "us": 0}


async def test_a_retry_stays_within_the_labels(regions, reach, policy, name):
    await policy(idempotent=True, retry={"backoff_ms": [1]})
    regions["eu"].script = ["fail"]
    assert await code_of(reach.call(name, labels=[f"{name}:eu"])) == "AGENT_ERROR"
    assert hits(regions) == {"eu": 3, "us": 0}


async def test_labels_narrow_tasks_and_keyed_writes(regions, reach, name):
    for number in range(6):
        await (await reach.submit(name, labels=[f"{name}:us"]))
        await reach.call(name, labels=[f"{name}:us"], idempotency_key=f"k{number}")
    assert hits(regions) == {"eu": 0, "us": 12}


async def test_a_task_waits_for_an_instance_with_its_labels(agents, reach, name):
    earth = await agents.http(labels=[f"{name}:eu"])
    task = await reach.submit(name, labels=[f"{name}:mars"])

    async def was_tried():
        status = await task.status()
        return earth.hits or status["state"] == "UNMATCHED" or status.get("note")

    await eventually(was_tried)
    assert not earth.hits
    mars = await agents.http(labels=[f"{name}:mars"])
    await task
    assert (len(earth.hits), len(mars.hits)) == (0, 1)
