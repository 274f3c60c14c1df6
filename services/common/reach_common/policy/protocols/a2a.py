"""The options of a capability that is a skill of an A2A agent."""

from reach_common.policy.sections import Section


class Options(Section):
    skill: str = ""
    """Sent as the message's `metadata.skill`, if that is not the capability's id."""
    stream: bool = False
    """The reply is always chunks, and the first is passed on at once. Otherwise a second artifact makes it so."""
    json_text: bool = False
    """JSON travels in text parts, both ways: for an agent that reads only text, and to keep every number exact."""
