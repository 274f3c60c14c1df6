"""Whatever a caller or an agent sends in is either understood or refused with a ReachError."""

import asyncio
import contextlib
import json
import re
from urllib.parse import quote

import pytest
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from hypothesis import given
from hypothesis import strategies as st
from yarl import URL

from agentreach import ReachError
from agentreach.client.options import CallOptions, envelope_for
from agentreach.v1.agent_pb2 import AgentDesc
from agentreach.v1.envelope_pb2 import Envelope
from agentreach.wire import sessions
from reach_common.policy import descriptions
from reach_router import request
from tests.fuzz.inputs import altered, as_json, damaged, texts, values
from tests.waiting import metric_reaches

TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
ENVELOPE = Envelope(
    header={"target_capability": "a", "labels": ["x", "Ｙ"], "description": "d", "priority": 3},
    meta={"traceparent": TRACEPARENT, "session_id": "i~k", "call_path": ["p"], "task": {"callback": "http://h:1/"}},
).SerializeToString()
DESCRIPTIONS = [
    {"name": "a", "endpoint": endpoint, "protocol": protocol, "capabilities": [{"id": "c", "options": options}]} | more
    for endpoint, protocol, options, more in [
        ("http://h:1/p", "http+xml", {"path": "/{a}", "query": {"q": "{b}"}, "lists": ["A/B"]}, {"health_check": "/h"}),
        ("grpc://h:1", "grpc", {"method": "a.B/C", "descriptor_set": "CgA="}, {"weight": 2, "heartbeat_seconds": 1}),
        ("ws://h:1", "websocket", {"path": "/p", "last": "done", "id_field": "id"}, {"allowed_callers": ["a*"]}),
        ("amqp://h:1", "amqp", {"routing_key": "k", "last": "a.b"}, {"labels": ["x"], "version": "v1"}),
        ("h:1", "reach", {}, {"timeout_seconds": 1, "max_concurrency": 1}),
    ]
]
OPTIONS = st.sampled_from([*sorted(CallOptions.__optional_keys__), "capability", "payload", "callback"])
HEADERS = ["Reach-Timeout", "Reach-Priority", "Reach-Session", "Reach-Call-Path", "Reach-Auth-Token-Ref"]
HEADERS += ["Idempotency-Key", "traceparent", "Accept", "Content-Type", "Last-Event-ID"]
ROUTES = [
    *(f"POST /v1/{path}" for path in ("send", "route", "call/ID", "agents/ID/heartbeat", "approvals/ID")),
    *(f"POST /v1/tasks/ID/{change}" for change in ("assign", "replay")),
    *(f"GET /v1/tasks{rest}" for rest in ("/ID", "/ID?wait=ID", "/ID/events?after=ID", "?state=ID", "?limit=ID")),
    *(f"GET {path}" for path in ("/v1/approvals/ID", "/v1/approvals?before=ID", "/v1/signing-secret?channel=ID")),
    "DELETE /v1/tasks/ID",
    "DELETE /v1/agents/ID",
]
raw_texts = texts.map(lambda text: text.encode(errors="surrogatepass")) | st.binary(max_size=8)


@given(damaged(st.just(ENVELOPE), [b"[", b"://", b"\r\n", b"\x00"]))
def test_envelopes(data):
    with contextlib.suppress(DecodeError, ReachError):
        parsed = request.parse(Envelope.FromString(data).SerializeToString())
        assert all(text.isprintable() for text in (parsed.session, parsed.key, parsed.content_type, *parsed.path))
        assert not Envelope.FromString(parsed.head).meta.HasField("task")


@given(st.dictionaries(OPTIONS, values(), max_size=3))
def test_call_options(options):
    with contextlib.suppress(ReachError):
        request.parse(envelope_for(options.pop("capability", None), options).SerializeToString())


@given(damaged(st.just(TRACEPARENT.encode()), [b"0" * 16, b"ff", b"-", b"\n", b"A"]))
def test_a_traceparent_is_followed_or_ignored(data):
    text = data.decode(errors="replace")
    trace_id = request.parse(Envelope(meta={"traceparent": text}).SerializeToString()).trace_id
    assert trace_id or text != TRACEPARENT
    assert not trace_id or (re.fullmatch("[0-9a-f]{32}", trace_id) and int(trace_id, 16) and text[3:35] == trace_id)


@given(st.text("0123456789abcdef", min_size=1), texts)
def test_a_session_names_the_instance_that_opened_it(instance_id, key):
    assert sessions.instance_of(sessions.opened_by(instance_id, key)) == instance_id
    assert "~" in key or not sessions.instance_of(key)


@given(st.sampled_from(DESCRIPTIONS).flatmap(altered), st.data())
def test_agent_descriptions(document, data):
    try:
        wire = json_format.ParseDict(document, AgentDesc()).SerializeToString()
        agent = AgentDesc.FromString(data.draw(st.just(wire) | damaged(st.just(wire), [b"[", b"%", b"@"])))
    except Exception:
        return  # Protobuf's own parsers have refused it.
    with contextlib.suppress(ReachError):
        descriptions.complete(agent)
        completed = agent.SerializeToString(deterministic=True)
        descriptions.complete(agent)
        assert agent.SerializeToString(deterministic=True) == completed


@pytest.fixture(scope="module")
async def token(stack):
    """In a tenant of its own, where no name is that of an agent."""
    await metric_reaches(stack, "reach_ledger_linked", 1)
    return await stack.create_token("fuzzer", tenant="fuzz", call=["*"], offer=["*"], roles=["admin"])


async def answer_to(stack, token, line, headers=(), body=b""):
    """Written by hand, since a client library would refuse much of this."""
    door = URL(stack.http[0])
    reader, writer = await asyncio.open_connection(door.host, door.port)
    fields = {"Host": b"h", "Authorization": f"Bearer {token}".encode(), "Connection": b"close", **dict(headers)}
    head = b"".join(b"%b: %b\r\n" % (name.encode(), value) for name, value in fields.items())
    writer.write(b"%b HTTP/1.1\r\n%bContent-Length: %d\r\n\r\n%b" % (line.encode(), head, len(body), body))
    answer = await asyncio.wait_for(reader.read(), 30)
    writer.close()
    return int(answer[9:12]), answer.partition(b"\r\n\r\n")[2]


@given(
    st.sampled_from(ROUTES),
    raw_texts.filter(bool),
    st.dictionaries(st.sampled_from(HEADERS), raw_texts.map(lambda text: re.sub(b"[\0-\x1f\x7f]", b"", text))),
    damaged(as_json(st.dictionaries(OPTIONS | st.sampled_from(["decision", "force"]), values(), max_size=3))),
)
async def test_http_requests(stack, token, route, part, headers, body):
    status, answer = await answer_to(stack, token, route.replace("ID", quote(part, "")), headers, body)
    assert status < 500, answer
    assert status < 400 or json.loads(answer)["error"]["message"]


@pytest.mark.parametrize("route", ["send", "route", "tasks", "agents", "approvals/x"])
@pytest.mark.parametrize("depth", [150, 900, 100_000])
async def test_deeply_nested_documents(stack, token, route, depth):
    nested = '{"a":' * depth + "1" + "}" * depth
    for body in (f'{{"labels": {nested}}}', f'{{"capabilities": [{{"id": "a", "input_schema": {nested}}}]}}'):
        status, answer = await answer_to(stack, token, f"POST /v1/{route}", body=body.encode())
        assert (status, json.loads(answer)["error"]["code"]) == (400, "INVALID")
