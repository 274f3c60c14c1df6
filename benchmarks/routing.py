"""Scores matching by meaning through `POST /v1/route`: `python -m benchmarks.routing DIR`.

DIR has a folder for each language, with `agents.jsonl` (`name`, `description`, `examples`) and `dev.jsonl`
(`text`, and the right `agent` or null).
"""

import argparse
import json
import statistics
from pathlib import Path
from time import perf_counter
from typing import Any

import aiohttp
import uvloop

from agentreach.testing import Stack
from benchmarks.endpoint import checked, door, echo_server

# The least score and the most misroutes, by whether agents have examples. They are set for a router with the model.
_TARGETS = {True: (0.77, 0.05), False: (0.63, 0.06)}
_TARGET_MS = 25


async def main(languages: list[Path]) -> None:
    print("language  model  examples   score  misroute  median ms  target")
    for model in (True, False):
        async with (
            echo_server() as endpoint,
            Stack(embedder=model, settings={"embeddings_url": "", "tenant_addresses": "*=127.0.0.1"}) as stack,
        ):
            if model:
                await stack.embedded()
            for folder in languages:
                for examples in (True, False):
                    score, misroute, ms = await _measure(stack, endpoint, folder, examples)
                    least, most = _TARGETS[examples]
                    verdict = "met" if score >= least and misroute <= most and ms <= _TARGET_MS else "MISSED"
                    target = f"≥ {least:.0%}, ≤ {most:.0%}, ≤ {_TARGET_MS} ms: {verdict}" if model else "-"
                    print(
                        f"{folder.name:8}  {'yes' if model else 'no':5}  {'yes' if examples else 'no':8}"
                        f"  {score:6.1%}  {misroute:8.1%}  {ms:9.1f}  {target}",
                        flush=True,
                    )


async def _measure(stack: Stack, endpoint: str, folder: Path, examples: bool) -> tuple[float, float, float]:
    """Score, misroute and median milliseconds. A tenant of its own keeps other agents out of the contest."""
    tenant = f"{folder.name}-{'examples' if examples else 'descriptions'}"
    token = await stack.create_token("bench", tenant=tenant, call=["*"], offer=["*"], roles=["admin"])
    async with door(stack, token) as session:
        for agent in _read(folder / "agents.jsonl"):
            fields = {key: agent[key] for key in ("name", "description", "examples") if examples or key != "examples"}
            await checked(session, "/v1/agents", fields | {"endpoint": endpoint, "heartbeat_seconds": 3600})
        if "embedder" in stack.processes:
            await stack.embedded()
        requests, right, wrong, seconds = _read(folder / "dev.jsonl"), 0, 0, []
        for request in requests:
            began = perf_counter()
            chosen = await _chosen(session, request["text"])
            seconds.append(perf_counter() - began)
            right += chosen == request["agent"]
            wrong += chosen not in (None, request["agent"])
    if "no embeddings" in stack.processes["router-1"].log.read_text():
        raise OSError("the router lost the embedder, so some requests were matched by wording alone")
    return right / len(requests), wrong / len(requests), 1000 * statistics.median(seconds)


async def _chosen(session: aiohttp.ClientSession, text: str) -> str | None:
    async with session.post("/v1/route", json={"description": text}) as response:
        answer = await response.json()
    if response.ok:
        return str(answer["agent"])
    if answer["error"]["code"] not in ("UNMATCHED", "AMBIGUOUS"):
        raise OSError(f"the router answered {answer['error']}")
    return None


def _read(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.routing", description=__doc__)
    parser.add_argument("directory", metavar="DIR", type=Path)
    directory = parser.parse_args().directory
    if not (found := sorted(path.parent for path in directory.glob("*/dev.jsonl"))):
        parser.error(f"no folder in {directory} has a dev.jsonl")
    uvloop.run(main(found))
