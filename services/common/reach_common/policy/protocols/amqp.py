"""The options of a capability that is served through an AMQP 0-9-1 broker."""

from typing import Annotated

from pydantic import AfterValidator, Field

from reach_common.policy.protocols.bodies import MessageOptions


def _check_key(text: str) -> str:
    if len(text.encode()) > 255:
        raise ValueError("a routing key takes at most 255 bytes")
    return text


class Options(MessageOptions):
    exchange: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:@#,/+ -]{0,127}$")] = ""
    """By default the broker's own, which takes a routing key for the name of a queue."""
    routing_key: Annotated[str, AfterValidator(_check_key)] | None = None
    """By default the capability's id."""
