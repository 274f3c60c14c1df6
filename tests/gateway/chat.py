"""The official OpenAI client, pointed at a gateway, and what a chat front end does with it."""

import httpx2
import openai
import pytest


def openai_client(gateway, token, **options):
    http = httpx2.AsyncClient(trust_env=False, verify=False)  # It is plain HTTP, and loading the CAs is slow.
    return openai.AsyncOpenAI(base_url=f"{gateway}/v1", api_key=token, http_client=http, **{"max_retries": 0} | options)


def user(content):
    return {"role": "user", "content": content}


class FrontEnd:
    """It has no session, and sends all that was said with each message."""

    def __init__(self, client, model, stream=False):
        self.client, self.model, self.stream, self.messages = client, model, stream, []

    async def say(self, content, **fields):
        messages = [*self.messages, user(content)]
        completions = self.client.chat.completions
        if self.stream:
            async with completions.stream(model=self.model, messages=messages, **fields) as stream:
                self.last = await stream.get_final_completion()
        else:
            self.last = await completions.create(model=self.model, messages=messages, **fields)
        text = self.last.choices[0].message.content
        self.messages = [*messages, {"role": "assistant", "content": text}]
        return text


async def refused(status, code, request, naming=""):
    with pytest.raises(openai.APIStatusError) as caught:
        await request
    error = caught.value
    assert (error.status_code, error.code) == (status, code), error
    assert naming in error.body["message"]
    assert error.type and "param" in error.body
    return error
