"""The options of every transport whose reply is one or more messages."""

from reach_common.policy.protocols.bodies import BodyOptions
from reach_common.policy.sections import Expression


class MessageOptions(BodyOptions):
    last: Expression | None = None
    """Makes the reply a stream, which ends with the message for which this JMESPath gives `true`."""
