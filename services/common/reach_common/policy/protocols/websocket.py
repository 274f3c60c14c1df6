"""The options of a capability that is served over a WebSocket."""

from typing import Annotated

from pydantic import Field

from reach_common.policy.protocols.bodies import MessageOptions


class Options(MessageOptions):
    path: Annotated[str, Field(pattern=r"^(/[\w~-][\w.~-]*)+/?$")] | None = None
    """Follows the endpoint's path."""
    subprotocol: Annotated[str, Field(pattern=r"^[A-Za-z0-9._+-]+$")] | None = None
    """Asked for in the handshake."""
    stream: bool = False
    """Makes the reply a stream, which ends when the server closes the connection normally."""
    id_field: Annotated[str, Field(min_length=1)] | None = None
    """A field that is added to the request. Messages that do not repeat it, such as greetings, are passed over."""
