"""The request that a capability's options make of a payload."""

import base64
import email
import email.policy
import json
from urllib.parse import parse_qsl

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError
from starlette.requests import Request
from yarl import URL

from agentreach.wire.payloads import JSON
from reach_common.policy.protocols.http import Options
from reach_router.adapters import formats
from reach_router.adapters.codecs.http_requests import RequestBuilder
from reach_router.failures import Failed
from reach_router.payloads import mappings

COLORS = "blue", ["blue", "black", "brown"], {"R": 100, "G": 200, "B": 150}
PNG = b"\x89PNG\r\n\x1a\n\x00\xff--"
FILE = {"base64": base64.b64encode(PNG).decode(), "filename": "a.png", "content_type": "image/png"}


def request(payload, endpoint="http://h", **options):
    text = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    options = Options(**options)
    return RequestBuilder(URL(endpoint), options, formats.choose("http+json", options).write).build(text, JSON)


def refusal(payload, code="INVALID", **options):
    with pytest.raises(Failed) as caught:
        request(payload, **options)
    assert caught.value.failure.code == code
    return caught.value.failure.message


def parts(built):
    head = f"Content-Type: {built.headers['Content-Type']}\r\n\r\n".encode()
    return [
        (part.get_param("name", header="Content-Disposition"), part["Content-Type"], part.get_payload(decode=True))
        for part in email.message_from_bytes(head + built.body, policy=email.policy.HTTP).iter_parts()
    ]


# The rows of "Style Examples" in OpenAPI 3.1.1.
@pytest.mark.parametrize(
    ("field", "row"),
    [
        ("{;color}", [";color=blue", ";color=blue,black,brown", ";color=R,100,G,200,B,150"]),
        ("{;color*}", [";color=blue", ";color=blue;color=black;color=brown", ";R=100;G=200;B=150"]),
        ("{.color}", [".blue", ".blue,black,brown", ".R,100,G,200,B,150"]),
        ("{.color*}", [".blue", ".blue.black.brown", ".R=100.G=200.B=150"]),
        ("{color}", ["blue", "blue,black,brown", "R,100,G,200,B,150"]),
        ("{color*}", ["blue", "blue,black,brown", "R=100,G=200,B=150"]),
    ],
)
def test_the_styles_of_a_path(field, row):
    assert [request({"color": each}, path=f"/{field}").url.raw_path[1:] for each in COLORS] == row


@pytest.mark.parametrize(
    ("how", "array", "object"),
    [
        ({}, "color=blue&color=black&color=brown", "R=100&G=200&B=150"),
        ({"explode": False}, "color=blue,black,brown", "color=R,100,G,200,B,150"),
        ({"style": "spaceDelimited"}, "color=blue%20black%20brown", "color=R%20100%20G%20200%20B%20150"),
        ({"style": "pipeDelimited"}, "color=blue%7Cblack%7Cbrown", "color=R%7C100%7CG%7C200%7CB%7C150"),
        (
            {"style": "deepObject"},
            "color%5B0%5D=blue&color%5B1%5D=black&color%5B2%5D=brown",
            "color%5BR%5D=100&color%5BG%5D=200&color%5BB%5D=150",
        ),
    ],
)
def test_the_styles_of_a_query(how, array, object):
    built = [request({"color": each}, query={"color": {"value": "{color}", **how}}) for each in COLORS]
    assert [each.url.raw_query_string for each in built] == ["color=blue", array, object]


def test_what_is_absent_is_left_out_unless_it_is_required():
    query = {"a": "{a}", "f": "a eq {a}", "n": "{n}", "tags": "{tags}", "zero": "{zero}", "empty": "{empty}"}
    built = request({"n": None, "tags": [], "zero": 0, "empty": ""}, query=query, headers=query, cookies={"a": "{a}"})
    assert built.url.raw_query_string == "zero=0&empty="
    assert built.headers == {"zero": "0", "empty": "", "Content-Type": JSON}
    assert "ids is missing or empty" in refusal({"ids": []}, query={"id": {"value": "{ids}", "required": True}})
    assert "b is missing" in refusal({"a": 1}, query={"range": "{a}-{b}"})


def test_a_name_with_a_dot_goes_in_quotes():
    built = request({"a.b": 1, "a": {"b": 2}}, query={"flat": '{"a.b"}', "nested": "{a.b}"})
    assert built.url.raw_query_string == "flat=1&nested=2"


def test_headers_and_cookies_are_fixed_or_filled():
    headers = {"X-Version": 2, "X-Ids": "{ids}", "X-Box": {"value": "{box}", "explode": True}, "X-By": "user {by}"}
    payload = {"ids": [1, 2], "box": {"w": 1, "h": 2}, "by": "a; admin=1"}
    assert request(payload, method="GET", headers=headers, cookies={"by": "{by}", "id": "{ids}"}).headers == {
        "X-Version": "2",
        "X-Ids": "1,2",
        "X-Box": "w=1,h=2",
        "X-By": "user a; admin=1",
        "Cookie": "by=a%3B%20admin=1; id=1; id=2",
    }


@pytest.mark.parametrize(
    ("value", "options", "problem"),
    [
        ("a\r\nReach-Tenant: other", {"headers": {"X": "{v}"}}, "line break"),
        (["a,b"], {"headers": {"X": "{v}"}}, "separates the items"),
        ("x" * 9000, {"headers": {"X": "{v}"}}, "8000 characters"),
        (["a|b"], {"query": {"v": {"value": "{v}", "style": "pipeDelimited"}}}, "separates the items"),
        ({"a][b": 1}, {"query": {"v": {"value": "{v}", "style": "deepObject"}}}, "bracket"),
        ([[1]], {"query": {"v": "{v}"}}, "can only hold text"),
        ({"KEY": "mine"}, {"query": {"v": "{v}"}, "endpoint": "http://h?key=secret"}, "another parameter"),
        ({"role[]": "admin"}, {"query": {"v": "{v}", "role": "user"}}, "another parameter"),
        ({"role": "admin"}, {"cookies": {"v": "{v}", "role": "user"}}, "another parameter"),
        (".", {"path": "/a/{.v}/b"}, "`..`"),
        (FILE | {"filename": "a\r\nX: y"}, {"format": "multipart"}, "line break"),
        (FILE | {"filename": "../../a"}, {"format": "multipart"}, "filename of v"),
        (FILE | {"content_type": "a/b\r\nX: y"}, {"format": "raw", "body": "v"}, "content_type of the body"),
        ({"base64": "not base64!"}, {"format": "multipart"}, "must be a file"),
        (FILE | {"name": "a"}, {"format": "multipart"}, "unknown field `name`"),
        (FILE, {"format": "form"}, "needs `format: multipart`"),
        ([1], {"format": "form", "body": "v"}, "needs a JSON object"),
    ],
)
def test_what_would_not_stay_a_value_is_refused(value, options, problem):
    assert problem in refusal({"v": value}, **options)


@pytest.mark.parametrize("format", ["form", "multipart"])
def test_a_form_that_would_grow_without_bound_is_refused(format):
    refusal({"k" * 2**20: [1] * 100_000}, "TOO_LARGE", format=format)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"headers": {"reach-tenant": "{t}"}}, "the router sets"),
        ({"headers": {"Host": "{h}"}}, "the router sets"),
        ({"headers": {"Content-Type": "a/b"}}, "use the option content_type"),
        ({"headers": {"A b": "x"}}, "cannot be the name"),
        ({"headers": {"A": "x", "a": "y"}}, "given twice"),
        ({"query": {"limit": {"limit": None}}}, "a field in quotes"),
        ({"body": "a["}, "Invalid jmespath"),
        ({"encoding": {"a": {}}}, "needs `format: form`"),
    ],
)
def test_wrong_options_are_refused(options, problem):
    with pytest.raises(ValidationError, match=problem):
        Options(**options)


def test_the_body_is_what_its_expression_gives_with_every_digit():
    payload = b'{"id": 7, "price": 1.10, "big": 123456789012345678901234567890, "note": null}'
    rest = b'{"price":1.10,"big":123456789012345678901234567890,"note":null}'
    assert request(payload, method="DELETE", body="omit(@, 'id')").body == rest
    assert request(payload, body="{p: price}").body == b'{"p":1.10}'
    assert request(payload, body="omit(@, 'id', 'big', 'note')", format="form").body == b"price=1.10"
    assert request(payload, body="omit(@, 'price', 'big', 'note')", format="xml").body.endswith(b"7</id></request>")
    assert request(payload).body == payload
    for options in ({"body": False}, {"body": "absent"}, {"method": "HEAD"}):
        assert request(payload, **options)[2:] == ({}, None)


@given(
    st.none() | st.dictionaries(st.sampled_from("ab'"), st.none() | st.integers() | st.lists(st.text(max_size=3))),
    st.sampled_from(
        ["a", "{x: a, y: b}", "{x: a[0]}", "omit(@, 'a')", "omit(@, 'a', '\\'') || `null`", "omit(@, 'b') || `1`"]
    ),
)
def test_the_shortcuts_agree_with_jmespath(payload, expression):
    expected = mappings.apply("body", [expression], json.dumps(payload).encode(), JSON)
    assert json.loads(request(payload, body=expression).body or "null") == json.loads(expected)


@given(st.dictionaries(st.text(min_size=1), st.text()))
def test_a_form_gives_back_its_text(fields):
    assert dict(parse_qsl(request(fields, format="form").body.decode(), keep_blank_values=True)) == fields


def test_a_form_repeats_arrays_and_follows_its_encoding():
    payload = {"on": True, "no": None, "tag": ["a", "b"], "box": {"w": 1}, "meta": {"k": {"l": ["v"]}}, "ids": [1, 2]}
    encoding = {"meta": {"style": "deepObject"}, "ids": {"explode": False}}
    expected = [("on", "true"), ("tag", "a"), ("tag", "b"), ("box", '{"w":1}'), ("meta[k][l][0]", "v"), ("ids", "1,2")]
    assert parse_qsl(request(payload, format="form", encoding=encoding).body.decode()) == expected


def test_each_part_has_its_type():
    payload = {"n": 1, "box": {"w": 1}, "file": [FILE, {"base64": "eA=="}], "csv": "a,b", "all": [1]}
    encoding = {"csv": {"content_type": "text/csv"}, "all": {"style": "json", "content_type": JSON}}
    assert parts(request(payload, format="multipart", encoding=encoding)) == [
        ("n", None, b"1"),
        ("box", JSON, b'{"w":1}'),
        ("file", "image/png", PNG),
        ("file", "application/octet-stream", b"x"),
        ("csv", "text/csv", b"a,b"),
        ("all", JSON, b"[1]"),
    ]


@pytest.mark.parametrize("filename", ['a"; name="other', "报告 1.png", "a;b%22.png"])
async def test_a_file_arrives_under_its_name(filename):
    built = request({"f": FILE | {"filename": filename}}, format="multipart")

    async def receive():
        return {"type": "http.request", "body": built.body}

    scope = {"type": "http", "headers": [(b"content-type", built.headers["Content-Type"].encode())]}
    async with Request(scope, receive).form() as form:
        assert (list(form), form["f"].filename, await form["f"].read()) == (["f"], filename, PNG)


def test_a_raw_body_is_a_file_or_a_text():
    assert request(FILE, format="raw")[2:] == ({"Content-Type": "image/png"}, PNG)
    assert request("é", format="raw", content_type="text/csv")[2:] == ({"Content-Type": "text/csv"}, "é".encode())


@pytest.mark.parametrize("method", ["DELETE", "PATCH"])
def test_a_write_to_a_collection_does_not_lose_its_filter(method):
    options = {"method": method, "path": "/orders", "query": {"id": "{ids}"}}
    optional = options | {"query": {"id": {"value": "{ids}", "required": False}}}
    assert "ids is missing" in refusal({"idz": [1]}, **options)
    for empty in ([], {}, {"a": None}):
        assert "empty" in refusal({"ids": empty}, **optional)
    assert str(request({}, **optional).url) == "http://h/orders"
    assert str(request({"n": 7}, **options | {"path": "/orders/{n}"}).url) == "http://h/orders/7"
