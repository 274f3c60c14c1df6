"""JSON to XML and back."""

import json

import pytest

from agentreach.wire.payloads import JSON
from reach_common.policy.protocols.bodies import BodyOptions
from reach_router.adapters import formats
from reach_router.failures import Failed


def xml(**options):
    return formats.choose("any", BodyOptions(format="xml", **options))


def read(body, content_type="", **options):
    return json.loads(xml(**options).read(body, content_type)[0])


def test_a_payload_is_written_with_its_digits_attributes_and_arrays():
    payload = b'{"@id": "a\\"<", "Line": [{"n": 0.10000000000000000001}, {"n": 1.0}], "none": [], "ok": true}'
    body, _ = xml(root="Order", namespace="urn:erp").write(payload, JSON)
    assert body.partition(b"?>")[2] == (
        b'<Order id=\'a"&lt;\' xmlns="urn:erp"><Line><n>0.10000000000000000001</n></Line><Line><n>1.0</n></Line>'
        b"<ok>true</ok></Order>"
    )


def test_text_and_null_come_back_as_they_went():
    value = {"a": " <&>\r\n]]> ", "b": None, "c": "", "名称": {"@x": "1\n2", "#text": "007"}}
    assert read(xml().write(json.dumps(value).encode(), JSON)[0]) == value


@pytest.mark.parametrize("value", [{"a><b": 1}, {"@a b": 1}, {"a": "\x00"}, {"a": [[1]]}, [1], {"@a": {}}])
def test_what_xml_cannot_carry_is_invalid(value):
    with pytest.raises(Failed) as caught:
        xml().write(json.dumps(value).encode(), JSON)
    assert caught.value.failure.code == "INVALID"


@pytest.mark.parametrize(
    ("declared", "encoding", "content_type"),
    [
        ("GBK", "gbk", "text/xml"),
        ("GB2312", "gbk", ""),
        ("", "gbk", "text/xml; charset=GBK"),
        ("", "utf-8-sig", "text/xml; charset=ISO-8859-1"),
        ("UTF-16", "utf-16", ""),
    ],
)
def test_encodings_and_namespaces_give_the_right_text(declared, encoding, content_type):
    declaration = f'<?xml version="1.0" encoding="{declared}"?>' if declared else ""
    text = declaration + '<e:r xmlns:e="urn:e" xmlns="urn:d">\n <e:city>苏州镕</e:city> <code>007</code></e:r>'
    assert read(text.encode(encoding), content_type) == {"city": "苏州镕", "code": "007"}


@pytest.mark.parametrize("count", [0, 1, 2])
def test_a_declared_list_is_always_an_array(count):
    lines = b"<Line>x</Line>" * count
    assert read(b"<r>%b</r>" % lines, lists=["Line"]) == {"Line": ["x"] * count}
    assert read(b"<r><Lines>%b</Lines></r>" % lines, lists=["Lines/Line"]) == {"Lines": {"Line": ["x"] * count}}


@pytest.mark.parametrize(
    "body",
    [
        b'<!DOCTYPE r [<!ENTITY a "x">]><r>&a;</r>',
        b"<r>&a;</r>",
        b"<r>",
        b"<r>\xff</r>",
        b'<?xml version="1.0" encoding="zip"?><r/>',
        b"<r>" * 101 + b"</r>" * 101,
    ],
)
def test_a_dtd_or_broken_xml_is_the_agents_error(body):
    with pytest.raises(Failed) as caught:
        read(body)
    assert caught.value.failure.code == "AGENT_ERROR"


def test_a_subtype_keeps_its_name_both_ways():
    body = b"""<r xmlns:i="http://www.w3.org/2001/XMLSchema-instance" xmlns:t="urn:t" xmlns:s="urn:s">
        <pet i:type="t:Cat"><age i:type="s:int">7</age></pet></r>"""
    assert (value := read(body)) == {"pet": {"age": "7", "@xsi:type": "Cat"}}
    assert read(xml().write(json.dumps(value).encode(), JSON)[0]) == value


def test_a_file_is_not_taken_for_xml():
    assert xml().read(b"%PDF-\xff", "application/pdf") == (b"%PDF-\xff", "application/pdf")
    assert read(b"\xef\xbb\xbf <r><a>1</a></r>", "application/octet-stream") == {"a": "1"}


def test_names_that_differ_only_in_their_namespace_keep_every_value():
    body = b'<r xmlns:a="urn:a" xmlns:b="urn:b" a:id="1" b:id="2" id="3" a:unit="kg"><a:n>4</a:n><b:n>5</b:n></r>'
    assert read(body) == {"@id": ["1", "2", "3"], "@unit": "kg", "n": ["4", "5"]}
