"""Builds the distributions, and installs them into empty environments outside the checkout."""

import asyncio
import os
import subprocess
import sys
import zipfile
from pathlib import Path
from unittest import mock

from agentreach.testing import programs

ROOT = Path(__file__).parents[2]
SDK = ROOT / "clients/python"
UV = Path(sys.executable).with_name("uv")
# Root's own cache is closed to other users, and pods run as other users.
CACHE = {} if os.geteuid() else {"XDG_CACHE_HOME": "/var/cache"}


async def conda_forge(program, package):
    with mock.patch.dict(os.environ, CACHE):
        return await programs.install(program, package)


async def attempt(*command, stdin="", cwd="/", **variables):
    """Runs with nothing in its environment that leads to the checkout, a deployment or a cluster."""
    hidden = ("REACH_", "PYTHON", "VIRTUAL_ENV", "KUBE")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(hidden)} | variables
    options = {"input": stdin, "cwd": cwd, "env": environment, "capture_output": True, "text": True}
    return await asyncio.to_thread(subprocess.run, [*map(str, command)], **options)


async def run(*command, **options):
    """What it printed. It must succeed."""
    done = await attempt(*command, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout


async def build(project, folder):
    """The wheel. It is built from the source distribution, which lies beside it."""
    await run(UV, "build", "--out-dir", folder, project)
    (built,) = folder.glob("*.whl")
    return built


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


async def install(environment, *arguments):
    await run(UV, "pip", "install", "--python", environment / "bin/python", *arguments)


async def new_environment(folder, version, *to_install):
    await run(UV, "venv", "--relocatable", "--python", await conda_forge("python", f"python={version}"), folder)
    await install(folder, *to_install)
    return folder


async def resolve(requirements, *options):
    """The version of each package that an install would bring."""
    command = (UV, "pip", "compile", "--python", sys.executable, "--no-header", "--no-annotate", *options, "-")
    listed = await run(*command, stdin="\n".join(map(str, requirements)))
    return dict(line.split("==") for line in listed.splitlines() if "==" in line)


async def shows_the_demo(environment, version):
    where = await run(environment / "bin/python", "-c", "import agentreach; print(agentreach.__file__)")
    assert where.startswith(f"{environment}/lib/python{version}/site-packages/")
    assert "paid 40 for O-1; paid 900 for O-2" in await run(environment / "bin/reach", "demo")


def dockerfile(instruction):
    """What follows each use of the instruction."""
    lines = (ROOT / "Dockerfile").read_text().splitlines()
    return [line.partition(" ")[2] for line in lines if line.startswith(f"{instruction} ")]
