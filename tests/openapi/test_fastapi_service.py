"""A real FastAPI service is imported with one command, and called through the SDK, as tools and over MCP."""

import base64
import json
from collections.abc import AsyncIterable
from typing import Annotated

import pytest
from fastapi import Cookie, FastAPI, Form, Header, Query, Request, Response, UploadFile
from fastapi.sse import EventSourceResponse
from pydantic import BaseModel, Field

from agentreach.testing import Stack
from agentreach.testing.ports import free_port
from tests.asgi import serving
from tests.cli.conftest import Command
from tests.gateway.clients import mcp_client
from tests.waiting import fails, gathered

PNG = b"\x89PNG\r\n\x1a\n\x00\xff"
FILE = {"base64": base64.b64encode(PNG).decode(), "filename": '图 "1".png', "content_type": "image/png"}
service = FastAPI(title="CRM", generate_unique_id_function=lambda route: route.name)


class Ticket(BaseModel, extra="forbid"):
    title: str
    priority: int = Field(1, gt=0)
    parent: "Ticket | None" = None


@service.get("/words", response_class=EventSourceResponse)
async def words(first: Annotated[str, Query(pattern=r"^\w+$")]) -> AsyncIterable[str]:
    for word in (first, " 1.10\n"):
        yield word


@service.get("/tickets")
def search(q: str | None = None, tag: Annotated[list[str], Query()] = [], limit: int = 10):  # noqa: B006
    """Finds tickets."""
    return {"q": q, "tag": tag, "limit": limit}


@service.put("/tickets/{id}")
def replace(id: int, ticket: Ticket, notify: bool = False):
    return {"id": id, "notify": notify, "given": ticket.model_dump(exclude_unset=True)}


@service.delete("/tickets/{id}", status_code=204)
def delete(id: int):
    pass


@service.post("/tickets/{id}/close")
async def close(id: int, request: Request, note: Ticket | None = None):
    return {"body": (await request.body()).decode()}


@service.post("/login")
def login(user: Annotated[str, Form()], scope: Annotated[list[str], Form()]):
    return {"user": user, "scope": scope}


@service.post("/tickets/{id}/files")
async def attach(id: int, files: list[UploadFile], cover: UploadFile | None = None, note: Annotated[str, Form()] = ""):
    got = [[each.filename, each.content_type, (await each.read()).hex()] for each in (*files, cover) if each]
    return {"id": id, "note": note, "files": got}


@service.get("/logo", response_class=Response, responses={200: {"content": {"image/png": {}}}})
def logo():
    return Response(PNG, media_type="image/png")


@service.get("/whoami")
def whoami(request: Request, x_team: Annotated[str, Header()], theme: Annotated[str | None, Cookie()] = None):
    return {"team": x_team, "theme": theme, "authorization": request.headers.getlist("Authorization")}


@pytest.fixture(scope="module")
async def stack():
    async with Stack(gateways=1) as running:
        (secrets := running.directory / "secrets" / "default").mkdir(parents=True, exist_ok=True)
        (secrets / "crm").write_text("sesame")
        yield running


@pytest.fixture(scope="module")
def cli(stack):
    return Command(REACH_CONTEXT=str(stack.context))


@pytest.fixture(scope="module", autouse=True)
async def adding(stack, cli):
    async with serving(service, port := free_port()):
        command = "agents", "add", f"http://127.0.0.1:{port}/openapi.json", "--prefix", "crm."
        assert "Changed 1 entry" in await cli.ok(*command, "--bearer-ref", "crm")
        await stack.synced()
        yield command


@pytest.mark.parametrize(
    ("operation", "payload", "reply"),
    [
        ("search", None, {"q": None, "tag": [], "limit": 10}),
        (
            "search",
            {"q": "a&b=c 苏+", "tag": ["x,y", "z"], "limit": 0},
            {"q": "a&b=c 苏+", "tag": ["x,y", "z"], "limit": 0},
        ),
        (
            "replace",
            {"id": 7, "notify": True, "title": "A", "parent": {"title": "B", "parent": None}},
            {"id": 7, "notify": True, "given": {"title": "A", "parent": {"title": "B", "parent": None}}},
        ),
        ("delete", {"id": 7}, None),
        ("close", {"id": 7}, {"body": ""}),
        ("close", {"id": 7, "title": "Done"}, {"body": '{"title":"Done"}'}),
        ("login", {"user": "a b&c=%41+", "scope": ["r", "w"]}, {"user": "a b&c=%41+", "scope": ["r", "w"]}),
        (
            "attach",
            {"id": 7, "note": "见附件", "files": [FILE, FILE], "cover": FILE},
            {"id": 7, "note": "见附件", "files": [[FILE["filename"], "image/png", PNG.hex()]] * 3},
        ),
        ("logo", {}, PNG),
        (
            "whoami",
            {"x-team": "a; b", "theme": "a/b="},
            {"team": "a; b", "theme": "a/b=", "authorization": ["Bearer sesame"]},
        ),
    ],
)
async def test_each_route_gets_what_the_caller_gave(reach, operation, payload, reply):
    assert (await reach.call(f"crm.{operation}", payload)).payload == reply


async def test_a_stream_of_text_arrives_as_it_was_yielded(reach):
    assert await gathered(reach.stream("crm.words", {"first": "苏é"})) == ["苏é", " 1.10\n"]


async def test_a_payload_is_validated_unless_policy_says_not_to(stack, reach):
    await fails("INVALID", reach.call("crm.replace", {"id": 7, "title": "A", "priority": 0}), "priority")
    await fails("INVALID", reach.call("crm.search", {"limt": 1}), "limt")
    await fails("INVALID", reach.call("crm.delete"), '"id" is a required')
    await stack.apply({"capabilities": {"crm.delete": {"validate": False}}})
    await fails("REJECTED", reach.call("crm.delete", {"id": "x"}), "422")


async def test_a_payload_cannot_replace_the_credentials(stack, reach, adding, name):
    options = {"method": "GET", "path": "/whoami", "headers": {"authorization": "{a}", "X-Team": "fixed"}}
    system = {"name": name, "endpoint": adding[2].rpartition("/")[0], "auth": {"bearer": {"secret_ref": "crm"}}}
    await stack.apply({"systems": [system | {"capabilities": [{"id": name, "options": options}]}]})
    reply = await reach.call(name, {"a": "Bearer mine"})
    assert reply.payload == {"team": "fixed", "theme": None, "authorization": ["Bearer sesame"]}


async def test_operations_are_mcp_tools(stack):
    async with mcp_client(stack.gateways[0], stack.token) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert tools["crm.search"].description.endswith("Finds tickets.")
        assert tools["crm.search"].annotations.idempotent_hint and not tools["crm.delete"].annotations.idempotent_hint
        assert tools["crm.attach"].input_schema["required"] == ["id", "files"]
        result = await client.call_tool("crm.attach", {"id": 1, "files": [FILE]})
        assert result.structured_content["files"] == [[FILE["filename"], "image/png", PNG.hex()]]
        (image,) = (await client.call_tool("crm.logo")).content
        assert (image.mime_type, base64.b64decode(image.data)) == ("image/png", PNG)
        assert not (await client.call_tool("crm.delete", {"id": 1})).is_error


async def test_operations_are_the_sdks_tools(reach):
    (tool,) = await reach.tools("crm.search")
    assert list(tool.input_schema["properties"])[:3] == ["q", "tag", "limit"]
    assert json.loads(await tool(tag=["urgent"]))["tag"] == ["urgent"]


async def test_a_second_import_shows_what_would_change_and_prints_a_policy_that_applies(cli, adding):
    done = await cli.run(*adding, "--only", "/tickets*", "--dry-run")
    assert "-     - id: crm.login  # POST /login" in done.stderr and "secret_ref: crm" in done.stdout
    (change,) = (await cli.json("apply", "-f", "-", "--dry-run", stdin=done.stdout.encode()))["changes"]
    kept = [each for each in change["before"]["capabilities"] if each["options"]["path"].startswith("/tickets")]
    assert change["after"] == change["before"] | {"capabilities": kept}
