"""The default model and the router's index together, as a new user with a few agents meets them."""

import pytest

from reach_router.routing.semantic import Index

pytestmark = pytest.mark.timeout(900)  # the first run downloads the model

ENGLISH = {
    "weather": "Weather forecasts for any city: rain, wind and temperature",
    "travel": "Approves business trips and travel expenses",
    "stock": "Checks how many units of a product are in the warehouse",
}
CHINESE = {
    "weather": "查询城市天气预报，包括气温和是否下雨",
    "travel": "审批员工的出差申请和差旅费用",
    "stock": "查询商品在仓库里的库存数量",
}
REQUESTS = {
    "Will it rain in Suzhou?": "weather",
    "苏州明天会下雨吗": "weather",
    "Please approve my business trip to Beijing": "travel",
    "我要申请去北京出差": "travel",
    "Can you translate this poem for me?": None,
    "Reset my password": None,
    "帮我把这首诗翻译成法语": None,
    "给我讲个笑话": None,
}


@pytest.mark.parametrize("descriptions", [ENGLISH, CHINESE], ids=["en", "zh"])
def test_requests_find_their_agent_in_either_language(model, descriptions):
    index = Index()
    for id, description in descriptions.items():
        index.add(id, description)
    while texts := index.wanted():
        index.learn({text: model.embed(text).vector for text in texts})
    for count in (1, 2, 3):
        among = list(descriptions)[:count]
        winners = {text: index.decide(text, model.embed(text).vector, among=among).winner for text in REQUESTS}
        assert winners == {text: agent if agent in among else None for text, agent in REQUESTS.items()}
