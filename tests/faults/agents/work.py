"""What both kinds of agent do with a call, and the journal in which they note it first."""

import asyncio
import contextlib
import json
import os
import secrets
import sys
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any

from tests.faults.history import Execution

HEARTBEAT_SECONDS = 1


@dataclass(frozen=True)
class Setup:
    """An instance's one argument, as JSON."""

    name: str
    reads: list[str]
    writes: list[str]
    max_concurrency: int
    drain_seconds: float
    version: str
    port: int
    advertise: str
    journal: str

    @classmethod
    def from_argv(cls) -> "Setup":
        return cls(**json.loads(sys.argv[1]))


class Worker:
    """Each line goes to the kernel before the work goes on, so kill -9 loses none."""

    def __init__(self, journal: str) -> None:
        self._journal = os.open(journal, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    async def run(self, payload: dict[str, Any], request: object) -> None:
        self._note("started", payload)
        if payload["act"] == "show":
            print(request, flush=True)
        if "hold" in payload and not (payload["chunks"] or payload["act"]):
            await _wait_for_release(payload)
        if payload["work"]:
            await asyncio.sleep(payload["work"])
            self._note("finished", payload)

    async def chunks(self, payload: dict[str, Any]) -> AsyncIterator[list[int]]:
        for number in range(payload["chunks"]):
            yield [payload["id"], number]
            await asyncio.sleep(0.02)
            if "hold" in payload:
                await _wait_for_release(payload)

    def _note(self, event: str, payload: dict[str, Any]) -> None:
        os.write(self._journal, f"{event} {payload['id']} {monotonic()}\n".encode())


def is_held(payload: dict[str, Any]) -> bool:
    """It leaves a file in the hold's folder, by which the suite sees that the call has come this far."""
    with contextlib.suppress(FileNotFoundError):
        Path(payload["hold"], str(payload["id"])).touch()
        return True
    return False


async def _wait_for_release(payload: dict[str, Any]) -> None:
    while is_held(payload):
        await asyncio.sleep(0.1)


def reply_to(payload: dict[str, Any]) -> list[object]:
    """A mark tells the answer of one execution from that of another."""
    return [payload["id"], 0, secrets.token_hex(8)] if payload.get("mark") else [payload["id"], 0]


def read_journals(folder: Path) -> dict[int, list[Execution]]:
    executions: dict[int, list[Execution]] = {}
    for journal in folder.iterdir():
        instance = journal.name
        for line in journal.read_text().splitlines():
            event, call_id, at = line.split()
            runs = executions.setdefault(int(call_id), [])
            if event == "started":
                runs.append(Execution(instance, float(at)))
            else:
                runs[-1].finished = float(at)
    return executions
