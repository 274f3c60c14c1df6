"""`reach agents add --protocol openai`."""

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from reach_cli.commands import chat_endpoints
from tests.gateway.test_adding import add
from tests.openai_style.server import repeats
from tests.waiting import fails


def server(base, *models, key=None):
    async def listing(request):
        if key and request.headers.get("Authorization") != f"Bearer {key}":
            raise web.HTTPUnauthorized
        return web.json_response({"object": "list", "data": [{"id": each, "object": "model"} for each in models]})

    application = web.Application()
    application.add_routes([web.post(f"{base}/chat/completions", repeats), web.get(f"{base}/models", listing)])
    return TestServer(application)


def entry(url, secrets=None, **given):
    unset = dict.fromkeys(("model", "name", "capability", "bearer_ref")) | {"prefix": "", "idempotent": False}
    return chat_endpoints.system_at(str(url), secrets=secrets, **unset | given)


async def test_one_command_makes_each_listed_model_a_capability(stack, reach, name):
    async with server("/v1", "org/large", "small") as running:
        done = await add(stack, str(running.make_url("")), "--protocol=openai", f"--prefix={name}.")
        assert done.returncode == 0, done.stderr
        assert [each.id for each in await reach.capabilities(f"{name}.*")] == [f"{name}.org-large", f"{name}.small"]
        assert (await reach.call(f"{name}.org-large", "hello")).payload == {"text": "hello"}


@pytest.mark.parametrize(
    "base, typed",
    [
        *(("/v1", each) for each in ("/", "/v1", "/v1/", "/v1/chat/completions", "/chat/completions", "/v1/models")),
        ("/api/v1", "/api"),
        ("/api", "/api"),
        ("", ""),
    ],
)
async def test_the_url_may_be_given_in_any_usual_form(base, typed, tmp_path):
    async with server(base, "tiny") as running:
        root = str(running.make_url(""))
        system = await entry(f"{root}{typed}?version=2", tmp_path)
    assert (system["name"], system["endpoint"]) == ("tiny", f"{root}{base}/chat/completions?version=2")
    assert system["capabilities"] == [{"id": "tiny", "options": {"model": "tiny"}}]


async def test_a_server_that_lists_nothing_needs_a_model(tmp_path, capsys):
    async with server("/elsewhere") as running:
        url = running.make_url("/v1")
        await fails("UNAVAILABLE", entry(url, tmp_path), "--model")
        system = await entry(url, tmp_path, model="org/tiny", capability="help", idempotent=True)
    assert system["capabilities"] == [{"id": "help", "idempotent": True, "options": {"model": "org/tiny"}}]
    assert "was not checked" in capsys.readouterr().err


async def test_the_list_is_read_with_the_key(tmp_path):
    (tmp_path / "key").write_text("sesame\n")
    async with server("/v1", "a", "b", key="sesame") as running:
        url = running.make_url("")
        await fails("UNAVAILABLE", entry(url, tmp_path), "--bearer-ref")
        await fails("INVALID", entry(url, tmp_path, bearer_ref="key", capability="help"), "one of a, b")
        system = await entry(url, tmp_path, bearer_ref="key", model="b")
    assert (system["auth"], system["name"]) == ({"bearer": {"secret_ref": "key"}}, "b")
