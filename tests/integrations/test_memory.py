"""A served agent's conversations are bounded in count, size and age."""

import pytest

from agentreach.integrations.conversations import Conversation, Conversations, History, Memory, newest_turns


@pytest.mark.parametrize("limits", [Memory(conversations=2), Memory(total_bytes=25), Memory(idle_seconds=2.5)])
async def test_those_that_were_idle_longest_are_forgotten(limits):
    now = 0
    conversations = Conversations(limits, lambda: now)
    for key in "abac":
        conversations.keep(key, Conversation(History(key, 10)))
        now += 1
    kept = []
    for key in "abc":
        async with conversations.turn(key) as conversation:
            kept.append(conversation.history.content)
    assert kept == ["a", None, "c"]


@pytest.mark.parametrize(("limit", "kept"), [(99, "sUatUaUat"), (8, "UatUaUat"), (7, "UaUat"), (1, "Uat")])
def test_a_history_keeps_whole_turns_and_always_the_newest(limit, kept):
    assert newest_turns("sUatUaUat", str.isupper, len, limit) == (list(kept), len(kept))
