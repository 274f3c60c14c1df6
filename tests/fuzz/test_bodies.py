"""Payloads and replies in translation: the right result or a clear failure, in time linear in their size."""

import asyncio
import contextlib
import itertools
import json
from decimal import Decimal
from types import SimpleNamespace
from urllib.parse import unquote

import aiohttp
import pytest
from google.protobuf import any_pb2, descriptor_pb2, descriptor_pool, struct_pb2, timestamp_pb2
from hypothesis import example, given
from hypothesis import strategies as st
from yarl import URL

from agentreach import ReachError
from agentreach.wire import payloads
from agentreach.wire.payloads import JSON, MAX_PAYLOAD
from reach_common.policy.protocols.http import Options
from reach_router.adapters import formats
from reach_router.adapters.codecs import http_streams
from reach_router.adapters.codecs.http_requests import RequestBuilder
from reach_router.adapters.codecs.protobuf_bodies import Protobuf
from reach_router.failures import Failed
from reach_router.payloads import exact_json, mappings
from tests.fuzz.inputs import altered, as_json, damaged, in_linear_time, texts, values

XML = formats.Xml(Options(lists=["b", "a/c"]))
DOCUMENT = '<?xml version="1.0" encoding="GBK"?><r xmlns:n="u" n:k="v"><a><c>&lt;苏</c></a><b><![CDATA[x]]></b></r>'
CHARSETS = ["", "utf-7", "utf-16", "utf-32", "idna", "hex", "undefined", "unicode_escape", "gbk", "nope"]
MESSAGE = {"n": 2**60, "f": 0.5, "s": "x", "kids": [{"s": "y"}], "v": {"a": [1, None]}, "t": "2020-01-01T00:00:00Z"}
MESSAGE["any"] = {"@type": "x/f.M", "n": 1}


def method(extra_fields=0):
    pool, file = descriptor_pool.DescriptorPool(), descriptor_pb2.FileDescriptorProto(name="f", package="f")
    for module in (any_pb2, struct_pb2, timestamp_pb2):
        file.dependency.append(pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb).name)
    known = {"v": "Value", "t": "Timestamp", "any": "Any"}
    fields = [
        {"name": name, "type": f"TYPE_{kind}"} for name, kind in (("n", "INT64"), ("f", "FLOAT"), ("s", "STRING"))
    ]
    fields += [{"name": name, "type_name": f".google.protobuf.{kind}"} for name, kind in known.items()]
    repeated = ["kids", *(f"a_long_name_{number}" + "x" * 100 for number in range(extra_fields))]
    fields += [{"name": name, "type_name": ".f.M", "label": "LABEL_REPEATED"} for name in repeated]
    file.syntax = "proto3"
    file.message_type.add(name="M", field=[field | {"number": n} for n, field in enumerate(fields, 1)])
    file.service.add(name="S", method=[{"name": "Call", "input_type": ".f.M", "output_type": ".f.M"}])
    pool.Add(file)
    return pool.FindMethodByName("f.S.Call")


PROTOBUF = Protobuf(method())


def response(*pieces):
    remaining = filter(None, pieces)

    async def readany():
        return next(remaining, b"")

    return SimpleNamespace(content=SimpleNamespace(readany=readany))


def cut(data, places):
    edges = [0, *sorted(place % (len(data) + 1) for place in places), len(data)]
    return [data[start:end] for start, end in itertools.pairwise(edges)]


def failure_of(work, *arguments):
    with in_linear_time(), pytest.raises(Failed) as caught:
        work(*arguments)
    return caught.value.failure


lines = st.binary(max_size=6).map(lambda line: line.translate(None, b"\r\n"))
endings = st.sampled_from([b"\n", b"\r\n", b"\r"])
places = st.lists(st.integers(0, 200), max_size=6)


@given(st.lists(st.tuples(st.text("ab", max_size=3), st.lists(lines, min_size=1, max_size=3))), endings, places)
async def test_events_arrive_as_sent_wherever_the_stream_is_cut(events, ending, places):
    fields = [[f"event: {name}".encode(), *(b"data: " + line for line in data), b""] for name, data in events]
    pieces = cut(b"".join(line + ending for event in fields for line in event), places)
    read = [event async for event in http_streams.events(response(*pieces))]
    assert read == [(name, b"\n".join(data)) for name, data in events]


@given(damaged(st.just(b"event: a\r\ndata: 1\n\n: c\ndata\n\n"), [b"\r", b"\n", b"\xef\xbb\xbf"]), places)
async def test_damaged_streams(data, places):
    assert [line async for line in http_streams.lines(response(*cut(data, places)))] == data.splitlines()
    with contextlib.suppress(aiohttp.ClientPayloadError):
        assert all([len(text) <= len(data) async for _, text in http_streams.events(response(data))])


@pytest.mark.parametrize("pieces", [[bytes(MAX_PAYLOAD), b"x\n"], [b"data: " + bytes(1 << 20) + b"\n"] * 17])
async def test_an_oversized_line_or_event_is_refused(pieces):
    with pytest.raises(ReachError, match="TOO_LARGE"):
        await anext(http_streams.events(response(*pieces)))


async def test_a_flood_of_lines_and_a_large_translation_let_other_calls_run():
    async def flood():
        return [line async for line in http_streams.lines(response(b"\n" * 5000))]

    for work in (flood(), formats.convert(XML.read, b"<r>" + b"<a/>" * 50_000 + b"</r>")):
        task = asyncio.create_task(work)
        await asyncio.sleep(0)
        assert not task.done()
        assert await task


@given(damaged(st.just(DOCUMENT.encode("gbk")), [b"<", b"&#0;", b"+2AA-", b"<!DOCTYPE r>"]), st.sampled_from(CHARSETS))
def test_reading_xml(body, charset):
    with contextlib.suppress(Failed):
        json.loads(XML.read(body, charset and f"text/xml; charset={charset}")[0] or "0")


@given(damaged(as_json(values(st.sampled_from(["a", "b", "@k", "#text", "@", "a b", "苏"])))))
def test_what_is_written_as_xml_is_well_formed(payload):
    try:
        body, content_type = XML.write(payload, JSON)
    except Failed as failed:
        assert failed.failure.code == "INVALID"
    else:
        XML.read(body, content_type)


@given(st.text(st.characters(min_codepoint=32, max_codepoint=0xD7FF) | st.sampled_from("\r\n\t<&\"'"), min_size=1))
def test_text_survives_xml(text):
    document = {"@k": text, "d": text}
    assert json.loads(XML.read(*XML.write(json.dumps(document).encode(), JSON))[0]) == document | {"b": []}


def test_xml_that_would_grow_without_bound_is_refused():
    assert failure_of(XML.write, json.dumps({"k" * 500_000: [0] * 200_000}).encode(), JSON).code == "TOO_LARGE"
    assert "100 deep" in failure_of(XML.write, b'{"a":' * 101 + b"1" + b"}" * 101, JSON).message
    assert "100 deep" in failure_of(XML.read, b"<a>" * 100_000 + b"</a>" * 100_000).message
    assert "namespace" in failure_of(XML.read, b'<r xmlns="%b">%b</r>' % (b"u" * 2**20, b"<a/>" * 500_000)).message
    assert "syntax" in failure_of(XML.read, b"a" * 2**22, "text/xml; charset=punycode").message
    many_lists = formats.Xml(Options(lists=[f"a/c{number}" for number in range(10_000)]))
    assert "1,000,000" in failure_of(many_lists.read, b"<r>" + b"<a/>" * 100_000 + b"</r>").message


@given(damaged(as_json(altered(MESSAGE))))
def test_writing_protobuf(payload):
    try:
        PROTOBUF.write(payload, JSON)
    except Failed as failed:
        assert failed.failure.code == "INVALID"


@given(damaged(st.just(PROTOBUF.write(json.dumps(MESSAGE).encode(), JSON)[0]), [b"\xff" * 9]))
def test_reading_protobuf(body):
    with contextlib.suppress(Failed):
        assert isinstance(payloads.decode(*PROTOBUF.read(body)), dict)


def test_protobuf_that_would_grow_without_bound_is_refused():
    wide = method(extra_fields=300)
    assert failure_of(Protobuf(wide).read, b"\x3a\x00" * 500_000).code == "TOO_LARGE"
    nested = any_pb2.Any()
    for _ in range(2000):
        nested = any_pb2.Any(type_url="x/google.protobuf.Any", value=nested.SerializeToString())
    # Any's field 2 is as long as M's field 6, which holds it.
    body = b"\x32" + any_pb2.Any(value=nested.SerializeToString()).SerializeToString()[1:]
    assert failure_of(PROTOBUF.read, body).code == "AGENT_ERROR"


@given(damaged(as_json(values()), [b"1.10", b"1E400", b"-0.0", b"9" * 5000]))
@example(b"[" * 100_000)
def test_exact_json_keeps_every_value(payload):
    with contextlib.suppress(ReachError):
        mapped = mappings.apply("map_request", ["@"], payload, JSON)
        assert json.loads(mapped, parse_float=str) == json.loads(payload or "null", parse_float=str)


@given(st.decimals(allow_nan=False, allow_infinity=False))
def test_exact_json_keeps_every_digit(number):
    assert Decimal(exact_json.dumps(exact_json.loads(str(number).encode()))) == number


@given(as_json(values(st.just("a"))), st.sampled_from(["a > `1`", "a < 'x'", "ceil(a) == `1`", "contains(a, `1`)"]))
@example(b'{"a": "x"}', "a > `1`")
def test_the_test_for_a_last_message(message, expression):
    with contextlib.suppress(Failed):
        assert formats.is_last((message, JSON), expression) in (True, False)


@given(texts | values(), texts)
def test_a_value_keeps_its_place_in_a_url(segment, parameter):
    options, payload = Options(path="/x/{a}/y", query={"q": "{b}"}), json.dumps({"a": segment, "b": parameter})
    with contextlib.suppress(Failed):
        request = RequestBuilder(URL("http://h/api"), options, formats.JSON.write).build(payload.encode(), JSON)
        url = URL(str(request.url), encoded=True)
        _, api, x, filled, y = url.raw_path.split("/")
        assert (url.host, api, x, y, url.fragment) == ("h", "api", "x", "y", "")
        assert isinstance(segment, list | dict) or unquote(filled) == (
            segment if isinstance(segment, str) else json.dumps(segment)
        )
        assert unquote(url.raw_query_string.removeprefix("q=")) == parameter


def test_a_url_that_would_grow_without_bound_is_refused():
    options, payload = Options(path="/" + "{a}" * 50_000), json.dumps({"a": "x" * 2**22}).encode()
    assert "8000 characters" in failure_of(RequestBuilder(URL("http://h"), options, None).build, payload, JSON).message
