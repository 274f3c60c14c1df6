"""Runs the installed `reach` command as a user does, with none of the user's own settings."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests import forks

REACH = Path(sys.executable).with_name("reach")


class Command:
    def __init__(self, **environment):
        self.environment = {key: value for key, value in os.environ.items() if not key.startswith("REACH_")}
        self.environment |= environment
        self.started = []

    async def start(self, *arguments, **environment):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = await asyncio.create_subprocess_exec(REACH, *arguments, env=self.environment | environment, **pipes)
        self.started.append(process)
        return process

    async def run(self, *arguments, stdin=b"", **environment):
        return await forks.run("reach_cli", *arguments, stdin=stdin, environment=self.environment | environment)

    async def ok(self, *arguments, **options):
        done = await self.run(*arguments, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    async def json(self, *arguments, **options):
        return json.loads(await self.ok(*arguments, "--json", **options))

    async def fails(self, *arguments, **options):
        """The one line of its error."""
        done = await self.run(*arguments, **options)
        assert done.returncode == 1, done
        (line,) = done.stderr.splitlines()
        return line


@pytest.fixture
async def bare(tmp_path):
    """The command with no deployment to talk to."""
    command = Command(REACH_CONTEXT=str(tmp_path / "context.json"))
    yield command
    for process in command.started:
        if process.returncode is None:
            process.kill()
            await process.communicate()


@pytest.fixture
async def cli(bare, stack, name):
    """The command as the admin of a tenant of its own, so that it sees no other test's agents or policy."""
    token = await stack.create_token("admin", tenant=name, call=["*"], offer=["*"], roles=["admin"])
    bare.environment |= {"REACH_CONTEXT": str(stack.context), "REACH_TOKEN": token}
    bare.token = token
    return bare
