"""What a call remembers of its attempts, and what its event may say of it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from reach_common.wire.events import Event
from reach_router.failures import Failure, Fault
from reach_router.request import Request
from reach_router.routing.instance import Instance

_MAX_FAULTS = 8
_MAX_NAME_CHARACTERS = 128
_UNIX_TIME = r"[12]\d{9}(?:\d{3}){0,3}"
_DATE_AND_TIME = r"20\d\d-?[01]\d-?[0-3]\d[T _-]?[0-2]\d:?[0-5]\d:?[0-5]\d\d{0,6}"
# Not as part of a longer number or a random id.
_TIMESTAMP = re.compile(rf"(?<![0-9a-fA-F])(?:{_UNIX_TIME}|{_DATE_AND_TIME})(?![0-9a-fA-F])")


class PastAttempt(NamedTuple):
    instance: Instance
    sent_at: float
    ended_at: float
    # In the router's own words, since an agent's may quote the payload. Empty if nothing went wrong.
    fault: str


def words_for(failure: Failure) -> str:
    words = (Fault.FAILED if failure.denied else failure.fault).value
    return f"{words} with {failure.status}" if words and failure.status else words


def faults(attempts: Sequence[PastAttempt], last: str) -> str:
    return ",".join(filter(None, (*(attempt.fault for attempt in attempts[-_MAX_FAULTS:]), last)))


def add_request(event: Event, request: Request) -> None:
    event.trace_id, event.parent_id, event.depth = request.trace_id, request.parent_id, len(request.path)
    event.msg_id = request.msg_id
    if not request.capability or request.capability != event.capability:
        event.asked = (request.capability or request.agent)[:_MAX_NAME_CHARACTERS]
    if request.key:
        event.key = "timestamp" if _TIMESTAMP.search(request.key) else "plain"
