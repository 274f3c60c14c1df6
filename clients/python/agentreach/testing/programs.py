"""Finds what a stack runs: the services, and programs on PATH or else from conda-forge, in the user's cache."""

import asyncio
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path


def services_python() -> str:
    """This Python if it has the services. Beside the SDK alone, that of the `reach` command on PATH."""
    if sys.platform != "linux":
        raise OSError("Stack runs the services, which need Linux. Here, test with agentreach.testing.Fake")
    if importlib.util.find_spec("reach_router"):
        return sys.executable
    if (reach := shutil.which("reach")) and (python := Path(reach).resolve().with_name("python")).exists():
        return str(python)
    raise OSError(
        "Stack runs the services, which agent-reach-mesh-sdk does not include. Put the `reach` command on PATH, with "
        "`pipx install .` or `uv tool install .` in a clone of the project, or test with agentreach.testing.Fake"
    )


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "agent-reach"


async def find(program: str, package: str | None = None) -> Path:
    found = shutil.which(program)
    return Path(found) if found else await install(program, package or program)


async def install(program: str, package: str) -> Path:
    """conda-forge's build, whatever is on PATH. `package` may give a version, as in `python=3.13`."""
    import fcntl  # Windows has none, and must be able to import `Fake`.

    cache = cache_folder()
    prefix, complete = cache / package.replace("=", "-"), cache / f"{package}.installed"
    if not (complete.exists() and (prefix / "bin" / program).exists()):
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / f"{package}.lock").open("w") as lock:
            await asyncio.to_thread(fcntl.flock, lock, fcntl.LOCK_EX)
            print(f"Installing {package} from conda-forge into {prefix}", file=sys.stderr)
            # In a process of its own: rattler's threads would stay for the rest of this one's life.
            # The event loop would start it by a real fork, in which gRPC's handlers can crash the child.
            command = [services_python(), "-c", _INSTALL, package, str(prefix)]
            installer = await asyncio.to_thread(subprocess.run, command, stderr=subprocess.PIPE)
            problem = installer.stderr.decode(errors="replace").strip()
            if not (prefix / "bin" / program).exists():
                raise OSError(
                    f"{program} is not on PATH, and installing it from conda-forge failed: {problem[-300:]}\n"
                    f"Install it with your package manager (such as `brew install {package}`), and try again."
                )
            complete.touch()
    return prefix / "bin" / program


_INSTALL = """
import asyncio, sys, rattler

async def install(package, prefix):
    records = await rattler.solve(["conda-forge"], [package], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)

asyncio.run(install(*sys.argv[1:]))
"""
