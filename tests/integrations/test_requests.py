"""What a served agent makes of a text beside chat messages."""

from agentreach.integrations.requests import Request

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}


def test_a_text_that_a_check_has_masked_replaces_the_original():
    messages = [{"role": "user", "content": [{"type": "text", "text": "call 555-0100"}, IMAGE]}]
    [message] = Request(text="call ***", messages=messages).messages
    assert (message.text, message.images) == ("call ***", [IMAGE["image_url"]["url"]])


def test_a_text_follows_a_history_that_ends_with_a_reply():
    messages = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}]
    assert [each.text for each in Request(text="Bye", messages=messages).messages] == ["Hello", "Hi", "Bye"]
