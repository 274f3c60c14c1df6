"""The real embedder beside a real router, with mutual TLS between them."""

import aiohttp
import pytest

from agentreach.testing import Stack
from tests.waiting import fails

pytestmark = pytest.mark.timeout(900)  # the first run downloads the model

DESCRIPTIONS = {
    "weather": "Weather forecasts for any city: rain, wind and temperature",
    "travel": "Approves business trips and travel expenses",
}
PARAPHRASE = "苏州明天会下雨吗"


async def test_the_embedder_adds_meaning_and_no_named_call_depends_on_it():
    async with Stack(embedder=True, tls=True) as stack, stack.client() as reach:
        agent = stack.agent("office")
        for id, description in DESCRIPTIONS.items():
            agent.capability(id, description=description, labels=[id])(lambda payload: payload)
        async with agent:
            assert (await reach.call("weather", 1)).payload == 1
            await stack.embedded()
            decision = await reach.route(description=PARAPHRASE)
            assert (decision.capability, decision.tier) == ("weather", "semantic")

            embedder = stack.processes["embedder"]
            url = stack.processes["router-1"].environment["REACH_EMBEDDINGS_URL"] + "/embeddings"
            async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=embedder.ssl_context())) as session:
                for key, status in (("", 401), (stack.token, 401), (embedder.environment["REACH_EMBEDDINGS_KEY"], 200)):
                    headers = {"Authorization": f"Bearer {key}"} if key else {}
                    async with session.post(url, json={"input": "rain"}, headers=headers) as response:
                        assert response.status == status

            await embedder.kill()
            await fails("UNMATCHED", reach.route(description=PARAPHRASE))
            assert (await reach.call("weather", 2)).payload == 2
            assert (await reach.call(labels=["travel"], payload=3)).payload == 3
            assert (await reach.route(description="approve my business trip expenses")).capability == "travel"
