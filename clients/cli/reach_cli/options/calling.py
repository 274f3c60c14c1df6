"""What `reach call` and `reach tasks` share: the flags that describe a call, and how its answer is printed."""

import json
import os
import shlex
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, BadParameter, Exit, Option

from reach_cli.app import Description, Labels, with_flags
from reach_cli.render import output

if TYPE_CHECKING:
    from agentreach import CallOptions, Progress, Reply
    from agentreach.client.sync_client import SyncTask

_QUESTION_STATUS = 3

WholeReply = Annotated[bool, Option("--json", help="Print the whole reply, not only its payload.")]


class CallRequest:
    def __init__(
        self,
        capability: Annotated[
            str | None, Argument(help="What to call; leave it out with --label or --description.")
        ] = None,
        payload: Annotated[
            str | None, Argument(metavar="[JSON]", help="The payload, or @FILE, or - for stdin.")
        ] = None,
        agent: Annotated[str | None, Option(metavar="NAME", help="Call only this agent.")] = None,
        labels: Labels = None,
        description: Description = None,
        session: Annotated[str | None, Option(metavar="ID", help="Calls of one session reach one instance.")] = None,
        key: Annotated[str | None, Option("--key", metavar="KEY", help="The idempotency key.")] = None,
        timeout: Annotated[float | None, Option(metavar="SECONDS", help="The deadline of the whole call.")] = None,
        priority: Annotated[Literal["low", "normal", "high"] | None, Option(help="Its place in a queue.")] = None,
    ) -> None:
        from agentreach.wire.payloads import JSON

        if capability and payload is None and (labels or description or capability[0] in '{["@-'):
            capability, payload = None, capability
        if not (capability or agent or labels or description):
            raise BadParameter("give a CAPABILITY, --agent, --label or --description")
        self.capability = capability
        self.body = json_argument("{}" if payload is None else payload)
        self.options: CallOptions = {
            "agent": agent,
            "labels": labels,
            "description": description,
            "session_id": session,
            "idempotency_key": key,
            "timeout": timeout,
            "priority": priority,
            "content_type": JSON,
        }


requested = with_flags(CallRequest)


def json_argument(argument: str) -> bytes:
    """The JSON as it was typed: parsing and writing it again could change its numbers."""
    from agentreach import ReachError
    from agentreach.wire import payloads
    from reach_cli import inputs

    if argument == "-" or argument.startswith("@"):
        data = inputs.read(argument.removeprefix("@"), payloads.MAX_PAYLOAD)
    else:
        data = os.fsencode(argument)
    # Padded, because the SDK would read no bytes at all as null.
    body = data.decode(json.detect_encoding(data)).encode() or b" "
    try:
        payloads.decode(body, payloads.JSON)
    except ReachError as error:
        hint = """in a shell, quote it as in '{"sku": "A-1"}' or '"some text"'"""
        raise ReachError(error.code, f"{error.message}; {hint}") from None
    return body


@contextmanager
def printing_refusals(stream: bool, as_json: bool) -> Iterator[None]:
    """Prints what an agent gives in place of an answer: a question, or the body of a rejection."""
    from agentreach import InputRequired, ReachError
    from agentreach.wire import replies

    replies.keep_numbers_as_written()  # Every reply that is printed is awaited in here.
    try:
        yield
    except InputRequired as question:
        if as_json:
            fields = {name: getattr(question, name) for name in ("prompt", "session_id", "payload", "trace_id")}
            _print({"input_required": True, **fields}, stream)
        else:
            output.lines(question.prompt)
            if question.payload is not None:
                _print(question.payload, stream)
        output.note(f"reach: the agent asks; to answer, call again with --session {shlex.quote(question.session_id)}")
        raise Exit(_QUESTION_STATUS) from None
    except ReachError as error:
        if error.payload:
            _print(error.payload, stream)
        raise


def print_chunks(chunks: Iterable[Any], as_json: bool) -> None:
    for chunk in chunks:
        _print({"chunk": chunk} if as_json else chunk, one_line=True)


def print_reply(reply: "Reply", stream: bool, as_json: bool) -> None:
    """With `stream`, the payload has been printed already."""
    import dataclasses

    if as_json:
        _print({field.name: getattr(reply, field.name) for field in dataclasses.fields(reply)}, stream)
    elif not stream:
        _print(reply.payload, stream)
    if reply.degraded:
        output.note(
            f"reach: this is the fallback for {reply.reason}: {reply.message} (see `reach trace {reply.trace_id}`)"
        )


def print_outcome(task: "SyncTask", stream: bool, as_json: bool) -> None:
    """Waits for the task to end."""
    with printing_refusals(stream, as_json):
        if stream:
            _follow(task, as_json)
        print_reply(task.result(), stream, as_json)


def _follow(task: "SyncTask", as_json: bool) -> None:
    from agentreach import TaskRestarted

    while True:
        try:
            return print_chunks(task.stream(on_progress=print_progress), as_json)
        except TaskRestarted:
            output.note("reach: the task began again; the chunks above are no part of its reply")
            if as_json:
                _print({"restart": True}, one_line=True)


def print_progress(progress: "Progress") -> None:
    share = "" if progress.fraction is None else f"{progress.fraction:.0%}"
    if text := " ".join(filter(None, (progress.state, share, progress.message))):
        output.note(text)


def _print(value: Any, one_line: bool) -> None:
    if not isinstance(value, bytes):
        output.as_json(value, None if one_line else 2)
    elif sys.stdout.isatty():
        output.lines(value.decode(errors="backslashreplace"))
    else:
        sys.stdout.buffer.write(value)
        sys.stdout.buffer.flush()
