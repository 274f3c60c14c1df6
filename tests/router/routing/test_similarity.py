import asyncio

import psutil
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from agentreach import ReachError
from agentreach.testing import Stack


@pytest.fixture
async def office(team):
    await team.agent("weather", description="查询城市天气预报，是否下雨，气温", labels=["天气"])
    await team.agent("travel", description="提交出差申请，审批差旅费用", labels=["出差"])
    await team.agent("stock", description="Knows which products are in stock in the warehouse")
    return team


@pytest.mark.parametrize(
    ("request_text", "expected"),
    [
        ("苏州明天天气怎么样会下雨吗", "weather"),
        ("帮我提交下周去北京的出差申请", "travel"),
        ("Is this product still in stock?", "stock"),
        ("Compose a haiku about autumn", "UNMATCHED"),
    ],
)
async def test_wording_alone_matches_chinese_and_english(office, request_text, expected):
    assert await office.served_by(description=request_text) == expected


async def test_a_decision_explains_itself_over_http(office, http):
    headers = {"Authorization": f"Bearer {office.token}"}
    request = {"description": "查询苏州天气，费用多少", "labels": ["天气", "苏州"]}
    decision = await (await http.post("/v1/route", json=request, headers=headers)).json()
    assert (decision["agent"], decision["tier"]) == ("weather", "semantic")
    first = decision["candidates"][0]
    assert first["score"] == pytest.approx(3 * first["label_hits"] + first["similarity"], abs=1e-3)
    assert first["label_hits"] == 1
    assert first["confidence"] >= 0.6
    refusal = await http.post("/v1/route", json={"description": "zzz"}, headers=headers)
    assert (refusal.status, (await refusal.json())["error"]["candidates"]) == (404, [])


async def test_twins_are_ambiguous_unless_the_caller_may_reach_only_one(office):
    await office.agent("stock-2", description="Knows which products are in stock in the warehouse")
    with pytest.raises(ReachError, match=r"AMBIGUOUS.*stock, stock-2"):
        await office.reach.call(description="Is this product still in stock?")
    guest = await office.client("guest", call=["stock-2"])
    assert await office.served_by(description="Is this product still in stock?", client=guest) == "stock-2"


async def test_policy_sets_the_description_and_the_threshold(office):
    await office.admin("apply", {"capabilities": {"stock": {"description": "Composes a haiku about any season"}}})
    assert await office.served_by(description="Compose a haiku about autumn") == "stock"
    await office.admin("apply", {"similarity_threshold": 1})
    assert await office.served_by(description="Compose a haiku about autumn") == "UNMATCHED"


async def test_a_worker_that_dies_is_replaced(office):
    for _ in range(2):
        assert await office.served_by(description="Is this product still in stock?") == "stock"
    routers = [psutil.Process(office.stack.processes[name].pid) for name in ("router-1", "router-2")]
    workers = [child for router in routers for child in router.children()]
    assert workers
    for worker in workers:
        worker.kill()
    while any(worker.is_running() for worker in workers):
        await asyncio.sleep(0.01)
    assert await office.served_by(description="Is this product still in stock?") == "stock"


async def test_a_hung_embedder_affects_no_named_or_labelled_call_and_wording_takes_over():
    asked = asyncio.Event()

    async def hang(request):
        asked.set()
        await asyncio.Event().wait()

    application = web.Application()
    application.router.add_post("/v1/embeddings", hang)
    server = TestServer(application)
    await server.start_server()
    async with server, Stack(settings={"embeddings_url": server.make_url("/v1")}) as stack, stack.client() as reach:
        agent = stack.agent("stock", description="Knows which products are in stock", labels=["stock"])
        agent.capability("check")(lambda payload: "yes")
        async with agent:
            await asked.wait()
            by_meaning = asyncio.create_task(reach.call(description="Is this product in stock?"))
            assert (await reach.call("check")).payload == (await reach.call(labels=["stock"])).payload == "yes"
            assert not by_meaning.done()
            assert (await by_meaning).payload == "yes"
            assert (await stack.metrics("router-1"))["reach_embeddings_failing"] == 1
