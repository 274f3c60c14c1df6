"""Finds the end of a streamed reply, for transports that do not mark it themselves."""

from agentreach.wire import payloads
from reach_router.failures import Failed, Failure, Fault
from reach_router.payloads import expressions
from reach_router.payloads.mappings import MISFITS


def is_last(message: tuple[bytes, str], expression: str) -> bool:
    try:
        return expressions.search(expression, payloads.as_value(*message)) is True
    except MISFITS:
        raise Failed(Failure(Fault.FAILED, "sent a message that does not fit the option last")) from None
