"""llama.cpp's server with a small model, behind the adapter. It is too slow for `make test`: give pytest this file."""

import asyncio
import subprocess
import sys
from pathlib import Path

import openai
import pytest
from huggingface_hub import snapshot_download

from agentreach.testing import Stack, programs
from agentreach.testing.ports import free_port
from tests.gateway.chat import FrontEnd, openai_client, user
from tests.gateway.test_adding import add
from tests.waiting import fails, gathered

QUESTION = "What is the capital of France?"
FIXED = {"temperature": 0, "max_tokens": 40, "cache_prompt": False}


def model_file():
    if not (path := programs.cache_folder() / "SmolLM2-135M-Instruct.gguf").exists():
        folder = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "*.safetensors"])
        run = [sys.executable, "-m", "uv", "run", "--no-project", "--with=gguf,ml-dtypes,safetensors"]
        subprocess.run([*run, Path(__file__).with_name("to_gguf.py"), folder, path.with_suffix(".part")], check=True)
        path.with_suffix(".part").rename(path)
    return path


@pytest.fixture(scope="module")
async def stack():
    program, model = await programs.find("llama-server", "llama.cpp"), await asyncio.to_thread(model_file)
    async with Stack(gateways=1) as stack:
        port = free_port()
        flags = [
            "--port",
            port,
            "--model",
            model,
            "--alias",
            "smol",
            "--ctx-size",
            1024,
            "--threads",
            1,
            "--parallel",
            2,
        ]
        server = stack.process("llama", [*map(str, (program, *flags))])
        stack.llama, server.ready_url = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{port}/health"
        await server.start()
        added = await add(stack, stack.llama, "--protocol=openai", "--idempotent")
        assert added.returncode == 0, added.stderr
        yield stack


@pytest.fixture
async def clients(stack):
    async with openai_client(stack.llama, "none") as direct, openai_client(stack.gateways[0], stack.token) as through:
        yield direct, through


def steady(document):
    """Without what differs between two runs."""
    return {key: value for key, value in document.to_dict().items() if key not in ("id", "created", "timings")}


async def test_any_caller_gets_text(reach):
    text = (await reach.call("smol", {"text": QUESTION, **FIXED})).payload["text"]
    assert "Paris" in text
    chunks = await gathered(reach.stream("smol", {"text": QUESTION, "stream": True, **FIXED}))
    assert len(chunks) > 3
    assert "".join(each["text"] for each in chunks) == text
    cut = await reach.call("smol", {"text": QUESTION, **FIXED, "max_tokens": 2})
    assert cut.payload["finish_reason"] == "length"
    await fails("REJECTED", reach.call("smol", "word " * 2000), "context size")


async def test_an_openai_client_gets_what_the_server_itself_gives(clients):
    async def seen_by(client):
        asked = {"model": "smol", "messages": [user(QUESTION)], "extra_body": FIXED, "logprobs": True}
        whole = await client.chat.completions.create(**asked)
        chunks = await client.chat.completions.create(**asked, stream=True, stream_options={"include_usage": True})
        chunks = [steady(each) async for each in chunks]
        with pytest.raises(openai.BadRequestError) as caught:
            await FrontEnd(client, "smol").say("word " * 2000)
        return steady(whole), chunks, caught.value.body

    direct, through = [await seen_by(each) for each in clients]
    assert direct[0]["choices"][0]["logprobs"]["content"] and direct[1][-1]["usage"]
    assert through == direct
