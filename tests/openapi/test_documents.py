"""What the import makes of documents as people write them."""

import asyncio
import copy
import json

import pytest
from aiohttp import test_utils, web

from agentreach import ReachError
from agentreach.v1.agent_pb2 import AgentDesc, Capability
from reach_cli.openapi import syntax
from reach_cli.openapi.documents import Documents, Unusable
from reach_cli.render import changes
from tests.openapi.importing import ENDPOINT, Import

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
CLOSED = {"additionalProperties": False}
FILE = {"base64": "eA==", "filename": "x.txt"}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def fields(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def parameter(name, place="query", schema=TEXT, **rest):
    return {"name": name, "in": place, "schema": schema, **rest}


def post(schema, media="application/json", required=True, **rest):
    body = {"required": required, "content": {media: {"schema": schema}}}
    return {"post": {"operationId": "op", "requestBody": body, **rest}}


def document(paths, schemas=None, **rest):
    return {"openapi": "3.0.3", "info": {"title": "Shop"}, "paths": paths, "components": {"schemas": schemas}} | rest


@pytest.fixture
def load(tmp_path):
    def load(content, **choices):
        (tmp_path / "api.yaml").write_text(content if isinstance(content, str) else json.dumps(content))
        return Import(tmp_path / "api.yaml", **choices)

    return load


def test_the_entry_could_be_written_by_hand(load):
    parameters = [parameter("id", "path", NUMBER), parameter("notify"), parameter("If-Match", "header")]
    replies = {"200": {"content": {"application/json": {"schema": ref("Ticket")}}}}
    ticket = fields(["id", "title"], id=NUMBER | {"readOnly": True}, title=TEXT)
    operation = post(ref("Ticket"), summary="Renames a ticket", parameters=parameters, responses=replies)
    system = load(document({"/tickets/{id}": operation}, {"Ticket": ticket}), name=None, prefix="crm.").system
    assert system["capabilities"][0].pop("imported")
    assert system == {
        "name": "shop",
        "endpoint": ENDPOINT,
        "validate": True,
        "capabilities": [
            {
                "id": "crm.op",
                "description": "Renames a ticket",
                "input_schema": fields(["id", "title"], id=NUMBER, notify=TEXT, **{"If-Match": TEXT}, title=TEXT),
                "output_schema": fields(["id", "title"], id=NUMBER, title=TEXT),
                "options": {
                    "method": "POST",
                    "path": "/tickets/{id}",
                    "query": {"notify": "{notify}"},
                    "headers": {"If-Match": "{If-Match}"},
                    "body": "omit(@, 'id', 'notify', 'If-Match')",
                },
            }
        ],
    }


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (TEXT | {"nullable": True, "enum": ["a"]}, [None, "a"], ["b"]),
        ({"nullable": True, "allOf": [ref("Base")]}, [None, {"kind": "a"}], [{}]),
        (NUMBER | {"minimum": 0, "exclusiveMinimum": True, "maximum": 5, "exclusiveMaximum": False}, [1, 5], [0, 6]),
        (TEXT | {"pattern": "^a+$"}, ["aa"], ["b"]),
        (TEXT | {"pattern": "^[\\p{Print}(?<x$", "maxLength": 1}, ["b"], ["bb"]),
        (TEXT | {"pattern": "/^a+$/i", "minLength": -1, "required": True}, ["aa"], [1]),
        (TEXT | {"enum": [1, True]}, ["1", "true"], ["2"]),
        ({"oneOf": [fields(a=TEXT), fields(b=TEXT)]}, [{"a": "x"}], [1]),
        (fields(["id"], id={"allOf": [TEXT], "readOnly": True}), [{}], [1]),
        ({"type": "array", "items": TEXT, "enum": ["a"]}, [["a"]], ["a"]),
        ({"allOf": [ref("Closed")], "nullable": True}, [{"kind": "a"}], [{"n": 1}]),
        (fields(n=NUMBER) | CLOSED | {"allOf": [ref("Closed")]}, [{"kind": "a", "n": 1}], [{"kind": 1}]),
        (ref("Tree"), [{"children": [{"children": []}]}], [{"children": [{"children": 1}]}]),
        (ref("Cat"), [{"kind": "cat", "lives": 9}], [{"lives": 9}]),
    ],
)
def test_a_schema_accepts_what_the_service_would(load, schema, good, bad):
    schemas = {
        "Base": fields(["kind"], kind=TEXT),
        "Closed": fields(kind=TEXT) | CLOSED,
        "Tree": fields(children={"type": "array", "items": ref("Tree")}),
        "Pet": fields(["kind"], kind=TEXT) | {"oneOf": [ref("Cat"), ref("Base")]},
        "Cat": {"allOf": [ref("Pet"), fields(lives=NUMBER)]},
    }
    result = load(document({"/a": post(fields(v=schema))}, schemas))
    assert [result.fits("op", {"v": each}) for each in (*good, *bad)] == [True] * len(good) + [False] * len(bad)


@pytest.mark.parametrize(
    ("schema", "given", "body"),
    [
        ({"allOf": [ref("Base"), fields(["n"], n=NUMBER)]}, {"kind": "a", "n": 1}, {"kind": "a", "n": 1}),
        ({"oneOf": [ref("Base"), fields(["n"], n=NUMBER)]}, {"n": 1}, {"n": 1}),
        (ref("Cat"), {"kind": "cat"}, {"kind": "cat"}),
        (fields(id=TEXT), {"body": {"id": "new"}}, {"id": "new"}),
        ({"type": "array", "items": NUMBER}, {"body": [1]}, [1]),
        ({"type": "object"}, {"body": {"id": "new"}}, {"id": "new"}),
    ],
)
def test_a_body_is_flat_unless_it_clashes_or_is_no_object(load, schema, given, body):
    schemas = {
        "Base": fields(["kind"], kind=TEXT),
        "Pet": {"oneOf": [ref("Cat"), fields(["bark"], kind={"enum": ["dog"]})]},
        "Cat": {"allOf": [ref("Pet"), fields(["kind"], kind={"enum": ["cat"]})]},
    }
    request = load(document({"/a/{id}": post(schema)}, schemas)).request("op", {"id": 7} | given)
    assert (request.url.path, json.loads(request.body)) == ("/a/7", body)


def test_an_optional_body_is_sent_whole_or_not_at_all(load):
    result = load(document({"/a": post(fields(["a"], a=TEXT, b=TEXT), required=False)}))
    assert (result.request("op", {}).body, result.request("op", {"a": "x"}).body) == (None, b'{"a":"x"}')
    assert not result.fits("op", {"b": "x"})


@pytest.mark.parametrize(
    ("media", "schema", "payload", "body"),
    [
        ("application/merge-patch+json", fields(a=NUMBER), {"a": 1}, b'{"a": 1}'),
        ("text/csv", TEXT, {"body": "a,b"}, b"a,b"),
        ("application/pdf", {}, {"body": FILE}, b"x"),
        ("text/xml", fields(a=NUMBER) | {"xml": {"name": "Order"}}, {"a": 1}, b"<Order><a>1</a></Order>"),
        ("text/xml", fields(a={"xml": {"attribute": True}}), {"body": '<O a="1"/>'}, b'<O a="1"/>'),
    ],
)
def test_a_body_has_its_media_type(load, media, schema, payload, body):
    request = load(document({"/a": post(schema, media)})).request("op", payload)
    assert request.headers["Content-Type"] == media and request.body.endswith(body)


def test_names_of_parameters_may_clash_or_be_odd(load):
    places = [("id", "path"), ("id", "query"), ("page.size", "query"), ("it's[]", "query"), ("body", "header")]
    as_json = {"name": "where", "in": "query", "content": {"application/json": {"schema": {"type": "object"}}}}
    reserved = [parameter(name, "header", required=True) for name in ("Authorization", "Reach-Tenant", "Host")]
    result = load(
        document(
            {
                "/a b/{id}?v=1#x": post(
                    fields(n=NUMBER), parameters=[*(parameter(*each) for each in places), as_json, *reserved]
                )
            }
        )
    )
    payload = {"id": "1", "query_id": "2", "page.size": "3", "it's[]": "4", "body": "5", "where": {"a": 1}, "n": 6}
    request = result.request("op", payload)
    assert request.url.raw_path_qs == "/a%20b/1?v=1&id=2&page.size=3&it%27s%5B%5D=4&where=%7B%22a%22%3A1%7D"
    assert request[2:] == ({"body": "5", "Content-Type": "application/json"}, b'{"n":6}')
    assert result.notes == ["It can ask for a bearer token: pass --bearer-ref SECRET."]


def test_each_operation_gets_an_id_of_its_own_whichever_are_chosen(load):
    names = ["repos/list for org", "same", "same", None, "查询", "x" * 200, "???"]
    content = document(
        {f"/p{n}/{{id}}": {"get": {"operationId": name, "tags": [f"t{n}"]}} for n, name in enumerate(names)}
    )
    *ids, long, last = load(content).capabilities
    assert ids == ["repos-list-for-org", "same", "same-get-p2-by-id", "get-p3-by-id", "查询"]
    assert (len(long), last) == (128, "get-p6-by-id")
    assert list(load(content, only=["T2", "repos/*", "GET /p3*"]).capabilities) == [ids[0], ids[2], ids[3]]
    with pytest.raises(ReachError, match="did you mean 'same'"):
        load(content, only=["sane"])


def test_each_operation_that_is_left_out_is_listed_and_stops_no_other(load):
    paths = {
        "/good": {"get": {"summary": "\ud83d", "responses": {"200": ref("Gone")}}, "trace": {}},
        "/broken": post(fields(a=ref("Gone"))),
        "/loop": {"put": {"parameters": [ref("Loop")]}},
        "/odd": {"get": {"parameters": [parameter("a", ["query"])]}},
        "/../up": {"get": {}},
        "/upload": {"get": {"servers": [{"url": "https://uploads.test"}]}},
        "/taken": {"get": {}},
    }
    rival = AgentDesc(name="erp", capabilities=[Capability(id="get-taken")])
    result = load(document(paths, {"Loop": ref("Loop")}), others=[rival])
    assert list(result.capabilities) == ["get-good"]
    reasons = {
        "TRACE /good": "do not send",
        "POST /broken": "points at nothing",
        "PUT /loop": "circle",
        "GET /odd": "does not follow OpenAPI",
        "GET /../up": "no `..`",
        "GET /upload": "https://uploads.test",
        "GET /taken": "erp offers",
    }
    for operation, reason in reasons.items():
        assert [reason in note for note in result.notes if operation in note] == [True], operation


def test_the_endpoint_is_the_documents_server(load):
    server = {
        "url": "https://{region}.shop.test:{port}/v1/",
        "variables": {"region": {"default": "eu"}, "port": {"default": 8443}},
    }
    paths = {"/a": {"get": {}}}
    assert load(document(paths, servers=[server]), endpoint=None).system["endpoint"] == "https://eu.shop.test:8443/v1"
    with pytest.raises(Unusable, match="--endpoint"):
        load(document(paths, servers=[{"url": "/v1"}]), endpoint=None)


def test_security_schemes_become_hints_or_auth(load):
    schemes = {
        "key": {"type": "apiKey", "in": "header", "name": "X-Key"},
        "login": {"type": "oauth2", "flows": {"clientCredentials": {"tokenUrl": "/token"}}},
        "unused": {"type": "http", "scheme": "basic"},
    }
    operation = {"parameters": [parameter("x-key", "header", required=True)], "security": [{"key": []}, {"login": []}]}
    content = document({"/a": {"get": operation}}, components={"securitySchemes": schemes})
    key, login = load(content).notes
    assert "X-Key: pass --api-key-ref" in key and f'token_url: "{ENDPOINT}/token"' in login
    result = load(content, api_key_ref="shop-key")
    assert result.system["auth"] == {"api_key": {"header": "X-Key", "secret_ref": "shop-key"}}
    assert not result.notes and result.fits("get-a", {})


def test_swagger_2_is_read(load):
    tags = {"name": "tags", "in": "query", "type": "array", "items": TEXT}
    form = [{"name": "file", "in": "formData", "type": "file", "required": True}]
    body = {"name": "b", "in": "body", "required": True, "schema": {"$ref": "#/definitions/Pet"}}
    paths = {"/pets": {"get": {"parameters": [tags]}, "post": {"parameters": [body]}, "put": {"parameters": form}}}
    content = {"swagger": "2.0", "host": "shop.test", "basePath": "/v2", "paths": paths}
    result = load(content | {"definitions": {"Pet": fields(["name"], name=TEXT)}}, endpoint=None)
    assert str(result.request("get-pets", {"tags": ["a", "b"]}).url) == "https://shop.test/v2/pets?tags=a,b"
    assert result.request("post-pets", {"name": "Rex"}).body == b'{"name": "Rex"}' and not result.fits("post-pets", {})
    assert b'filename="x.txt"' in result.request("put-pets", {"file": FILE}).body


def test_yaml_gives_only_what_json_has():
    text = "base: &b {on: off, 200: 2027-01-02}\nx: {<<: *b, on: '1', null: 007, v: 1.10, t: True, e: , =: 12:30}\n"
    merged = {"on": "1", "200": "2027-01-02", "null": "007", "v": 1.1, "t": True, "e": None, "=": "12:30"}
    for data in (text.encode(), text.replace("\n", "\r\n").encode("utf-8-sig"), text.encode("utf-16")):
        assert syntax.parse(data) == {"base": {"on": "off", "200": "2027-01-02"}, "x": merged}
    assert syntax.parse(b"a: |\n  \tb\n") == {"a": "\tb\n"}


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("<!doctype html>", "/openapi.json"),
        ("", "no OpenAPI document"),
        ("openapi: 3.0.0\npaths:\n\t/a: {}", "line 3.*a tab"),
        ("openapi: 3.0.0\na: &a [*a]", "contains itself"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "aliases written out"),
        ("[" * 100_000, "nested too deeply"),
        ("swagger: '1.2'", "only Swagger 2.0"),
    ],
    ids=range(7),
)
def test_what_is_no_document_is_refused_with_its_cause(load, content, problem):
    with pytest.raises(Unusable, match=problem):
        load(content)


def test_references_lead_to_other_files_relative_to_their_own(load, tmp_path):
    (tmp_path / "my parts").mkdir()
    (tmp_path / "my parts/a.yaml").write_text(json.dumps({"path": post({"$ref": "b.json"}), "N": NUMBER}))
    (tmp_path / "my parts/b.json").write_text(json.dumps(fields(n={"$ref": "a.yaml#/N"}, self={"$ref": "#"})))
    result = load(document({"/a": {"$ref": "my%20parts/a.yaml#/path"}}))
    assert result.fits("op", {"self": {"n": 1}}) and not result.fits("op", {"self": {"n": "1"}})


async def test_references_and_redirects_stay_on_the_documents_server(load, tmp_path):
    strays = []

    async def elsewhere(request):
        strays.append(request.path)
        return web.json_response(TEXT)

    async def home(request):
        if request.headers.get("Authorization") != "Bearer sesame" and request.path == "/private":
            raise web.HTTPUnauthorized
        if target := {"/docs": "/api/openapi.json", "/api/moved": str(other.make_url("/x"))}.get(request.path):
            raise web.HTTPFound(target)
        return web.json_response({"/api/text.json": TEXT, "/foreign": foreign}.get(request.path, content))

    async with test_utils.RawTestServer(elsewhere) as other, test_utils.RawTestServer(home) as server:
        (tmp_path / "local.json").write_text("{}")
        refs = {
            "own": "text.json",
            "far": str(other.make_url("/x")),
            "moved": "moved",
            "file": (tmp_path / "local.json").as_uri(),
        }
        paths = {
            f"/{name}": {"get": {"parameters": [parameter("a", schema={"$ref": to})]}} for name, to in refs.items()
        }
        content, foreign = document(paths, servers=[{"url": "v1"}]), document(paths, servers=[{"url": refs["far"]}])
        result = await asyncio.to_thread(Import, server.make_url("/docs"), endpoint=None)
        assert (list(result.capabilities), result.system["endpoint"]) == (["get-own"], str(server.make_url("/api/v1")))
        assert ["another host" in note for note in result.notes] == [True] * 3
        assert "another host" in (await asyncio.to_thread(load, content, only=["/far", "/file"])).notes[0]
        with pytest.raises(Unusable, match="to send the credentials there"):
            await asyncio.to_thread(Import, server.make_url("/foreign"), endpoint=None, bearer_ref="key")
        assert (await asyncio.to_thread(Documents, str(server.make_url("/private")), lambda: "sesame")).root == content
    assert not strays


def test_a_schema_that_all_operations_share_does_not_explode(load):
    graph = {
        f"S{n}": fields(**{f"f{k}": ref(f"S{(n * 30 + k) % 600}") for k in range(30)}, n=NUMBER) for n in range(600)
    }
    result = load(document({f"/p{n}": post(ref(f"S{n}"), operationId=f"op{n}") for n in range(200)}, graph))
    assert len(result.capabilities) == 200 and len(json.dumps(result.system)) < 4 * 2**20
    assert "deepest parts go unchecked" in result.notes[0] and "--only" in result.notes[1]
    assert result.fits("op1", {"f0": {"f0": {"f0": {"n": 1}}}})
    assert not result.fits("op1", {"f0": {"n": "1"}}) and not result.fits("op1", {"f29": 1})


def test_a_document_that_cannot_fit_says_what_to_do(load):
    wide = fields(kind={"enum": [f"value-{n:090}" for n in range(1000)]})
    content = document({f"/p{n}": post(ref("Wide"), operationId=f"op{n}") for n in range(100)}, {"Wide": wide})
    with pytest.raises(ReachError, match=r"TOO_LARGE.*--only"):
        load(content)
    assert len(load(content, only=["op1*"]).capabilities) == 11


def test_importing_again_keeps_the_operators_edits(load):
    def version(summary, *names, more=()):
        parameters = [parameter(each) for each in names]
        return document(
            {
                f"/{id}": {"get": {"operationId": id, "summary": summary, "parameters": parameters}}
                for id in ("a", "b", "c", *more)
            }
        )

    first = load(version("Old", "x", more=["gone"])).system
    assert load(version("Old", "x", more=["gone"]), live=first).system == first
    live = copy.deepcopy(first) | {"auth": {"bearer": {"secret_ref": "key"}}, "timeout_seconds": 5, "validate": False}
    a, b, c, _ = live["capabilities"]
    a |= {"description": "Mine", "examples": ["Find it"]}
    a["options"]["headers"] = {"X-Version": 2}
    del b["idempotent"]
    c["id"] = "renamed"
    live["capabilities"].append(by_hand := {"id": "new", "options": {"path": "/mine"}})

    result = load(version("New", "y", more=["new", "added"]), live=live, endpoint=None)
    assert list(result.capabilities) == ["a", "b", "renamed", "added", "new"]
    assert result.system | {"capabilities": []} == live | {"capabilities": []}
    a, b, c, _, new = result.capabilities.values()
    assert (a["description"], a["examples"], b["description"], new) == ("Mine", ["Find it"], "New", by_hand)
    assert a["options"] == {"method": "GET", "path": "/a", "query": {"y": "{y}"}, "headers": {"X-Version": 2}}
    assert "idempotent" not in b and c["idempotent"]
    assert result.notes == [
        "Kept your description of a, though the document's has changed.",
        "Left out new: you have written a capability with that id.",
    ]
    again = load(version("New", "y", more=["new", "added"]), live=result.system)
    assert again.system == result.system and len(again.notes) == 1


def test_the_difference_of_a_long_system_is_short(load):
    paths = {f"/p{n}": {"get": {"summary": "Old"}} for n in range(100)}
    before = load(document(paths)).system
    paths |= {"/p7": {"get": {"summary": "New"}}, "/p8": {"put": {}}}
    lines = list(changes.difference("systems.api", before, load(document(paths), live=before).system))
    changed = {" ".join(each.split()) for each in lines if each[0] != " " and "imported" not in each}
    assert changed == {
        "- description: Old",
        "+ description: New",
        "- - id: get-p8 # GET /p8",
        "+ - id: put-p8 # PUT /p8",
    }
    assert len(lines) < 30 and "      - id: get-p7" in lines


def test_a_copy_and_sorted_keys_survive_the_next_import(load):
    def version(*names):
        return document({"/t": {"get": {"operationId": "all", "parameters": list(map(parameter, names))}}})

    live = json.loads(json.dumps(load(version("state")).system, sort_keys=True))
    live["capabilities"].append(mine := copy.deepcopy(live["capabilities"][0]) | {"id": "open"})
    mine["options"] |= {"path": "/v2/t", "query": {"state": "open"}}
    result = load(version("state", "limit"), live=live)
    assert (list(result.capabilities), result.notes) == (["all", "open"], [])
    assert result.request("all", {"limit": "1"}).url.path_qs == "/t?limit=1"
    assert result.request("open", {"limit": "1"}).url.path_qs in (
        "/v2/t?state=open&limit=1",
        "/v2/t?limit=1&state=open",
    )
    assert load(version("state", "limit"), live=result.system).system == result.system


@pytest.mark.parametrize("path", ["/u/:id", "/u/{id:[0-9]{1,3}}", "/u/{id?}", "/u/{id}{?q,r}"])
def test_a_frameworks_own_path_syntax_is_understood(load, path):
    operation = {"operationId": "op", "parameters": [parameter("id", "path"), parameter("q")]}
    assert load(document({path: {"GET": operation}})).request("op", {"id": "7", "q": "x"}).url.path_qs == "/u/7?q=x"


def test_a_misplaced_parameter_or_a_lost_security_scheme_does_not_stop_the_others(load):
    paths = {"/a?x={y}": {"get": {"parameters": [parameter("y", "path")]}}, "/b": {"get": {}}}
    result = load(document(paths, components={"securitySchemes": {"key": {"$ref": "#/nowhere"}}}))
    (note,) = result.notes
    assert list(result.capabilities) == ["get-b"] and "its path parameter y is in the query" in note


def test_an_optional_filter_of_a_delete_stays_optional(load):
    result = load(document({"/t": {"delete": {"parameters": [parameter("state")]}}}))
    assert result.request("delete-t", {}).url.path_qs == "/t"
