"""Finds Node, installs the TypeScript package's tools, and runs them."""

import asyncio
import fcntl
import functools
import os
import shutil
import subprocess
from pathlib import Path

from agentreach.testing import programs

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "clients/typescript"
OLDEST = 20


@functools.cache
def node_folder():
    """Of the Node on PATH, unless that is too old or has no npm."""
    if (found := shutil.which("node")) and shutil.which("npm"):
        version = subprocess.run([found, "--version"], capture_output=True, text=True, check=True).stdout
        if int(version[1:].partition(".")[0]) >= OLDEST:
            return Path(found).parent
    return asyncio.run(programs.install("node", "nodejs=22")).parent


def environment(**variables):
    """The user's own REACH_* settings are for another deployment."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("REACH_")}
    return inherited | {"PATH": f"{node_folder()}{os.pathsep}{os.environ['PATH']}", **variables}


def run(*command, cwd=PACKAGE, **variables):
    """Its output. It blocks, so a test that has agents of its own calls it in a thread."""
    env, output = environment(**variables), {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run(command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, **output)
    assert done.returncode == 0, f"{' '.join(map(str, command))} failed:\n{done.stdout}"
    return done.stdout


def install_tools():
    """Only if the lock file has changed."""
    wanted, installed = PACKAGE / "package-lock.json", PACKAGE / "node_modules/installed-lock.json"
    with wanted.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (installed.exists() and installed.read_bytes() == wanted.read_bytes()):
            run("npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund")
            shutil.copy(wanted, installed)


def tsc(*arguments, cwd=PACKAGE):
    return run("node", PACKAGE / "node_modules/typescript/bin/tsc", *arguments, cwd=cwd)
