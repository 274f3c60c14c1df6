"""The stack that `reach dev` runs: one per folder, on known ports, with its processes kept alive."""

import asyncio
import contextlib
import fcntl
import importlib.util
import json
import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from time import monotonic

from agentreach import ReachError
from agentreach.testing import Process, Stack
from agentreach.testing.ports import is_free
from agentreach.testing.stack import write_private
from agentreach.transport.context import DEFAULT_DIR
from reach_cli.render import output

_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 5.0
# A process that lived this long is not crashing in a loop.
_STEADY_SECONDS = 10.0


class DevStack(Stack):
    _latecomers = ("embedder", "patrol")

    async def publish(self) -> None:
        try:
            await asyncio.to_thread(self.control.instances)
        except ReachError as error:
            if error.code != "UNAUTHENTICATED":
                raise
            raise ReachError(
                error.code,
                f"etcd does not know the token in {self.directory / 'admin-token'}: it was revoked, "
                "or another installation set up this etcd. Put an admin token of this etcd in that file",
            ) from None
        self._list_processes()
        await super().publish()

    async def supervise(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for process in self.processes.values():
                tasks.create_task(self._keep_alive(process))

    async def _keep_alive(self, process: Process) -> None:
        pause = _FIRST_PAUSE_SECONDS
        while True:
            started = monotonic()
            status = await process.wait()
            if monotonic() - started > _STEADY_SECONDS:
                pause = _FIRST_PAUSE_SECONDS
            self._list_processes()
            how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
            if process.name == "embedder" and (status > 0 or pause == _LONGEST_PAUSE_SECONDS):
                # It cannot load its model, and the rest works without it.
                output.note(f"embedder {how}; descriptions are matched by wording alone. See {process.log}")
                return
            output.note(f"{process.name} {how}; restarting it in {pause:g} s. See {process.log}")
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            await process.start(wait=False)
            self._list_processes()

    def _list_processes(self) -> None:
        listing = {name: {"pid": each.pid, "metrics": each.metrics_url} for name, each in self.processes.items()}
        write_private(self.directory / "processes.json", json.dumps(listing, indent=2) + "\n")


async def run(directory: Path, routers: int, random_ports: bool, embedder: bool) -> None:
    """Runs until it is cancelled."""
    etcd = os.environ.get("REACH_ETCD")
    embedder = embedder and not os.environ.get("REACH_EMBEDDINGS_URL") and bool(importlib.util.find_spec("ctranslate2"))
    gateway = all(map(importlib.util.find_spec, ("a2a", "mcp")))
    observer = bool(importlib.util.find_spec("chdb"))
    ports = {} if random_ports else default_ports(routers, not etcd, embedder, gateway, observer)
    with _claim(directory):
        for name, port in ports.items():
            if not is_free(port):
                raise ReachError(
                    "UNAVAILABLE", f"port {port} ({name}) is in use: stop what listens there, or pass --random-ports"
                )
        settings = {"admin_token": os.environ.get("REACH_ADMIN_TOKEN", "")}
        output.note(f"Starting in {directory}" + (f", on etcd at {etcd}" if etcd else ""))
        stack = DevStack(
            directory,
            routers=routers,
            gateways=int(gateway),
            observers=int(observer),
            embedder=embedder,
            patrol=True,
            etcd=etcd,
            ports=ports,
            settings=settings,
        )
        async with stack:
            _print_banner(stack)
            try:
                await stack.supervise()
            finally:
                stack.context.unlink(missing_ok=True)


def default_ports(
    routers: int, own_etcd: bool, embedder: bool, gateway: bool = False, observer: bool = False
) -> dict[str, int]:
    ports = {}
    for index in range(routers):
        for setting, first in (("listen", 7400), ("http", 7480), ("ops", 7490)):
            ports[f"router-{index + 1}.{setting}"] = first + 100 * index
    ports |= {"registry.listen": 7401, "registry.ops": 7491, "governor.listen": 7402, "governor.ops": 7492}
    ports |= {"ledger.listen": 7403, "ledger.ops": 7493, "patrol.listen": 7407, "patrol.ops": 7497}
    ports |= {"embedder.listen": 7405, "embedder.ops": 7495} if embedder else {}
    ports |= {"gateway.listen": 7404, "gateway.ops": 7494} if gateway else {}
    ports |= {"observer.listen": 7406, "observer.console": 7486, "observer.ops": 7496} if observer else {}
    return ports | ({"etcd.listen": 7478, "etcd.peer": 7479} if own_etcd else {})


@contextlib.contextmanager
def _claim(directory: Path) -> Iterator[None]:
    """Locks the folder for as long as this process lives, and lets its files describe only a running stack."""
    context, processes = directory / "context.json", directory / "processes.json"

    def forget() -> None:
        context.unlink(missing_ok=True)
        processes.unlink(missing_ok=True)

    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (directory / "dev.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ReachError(
                "UNAVAILABLE", f"another `reach dev` is running in {directory}: stop it, or pass another --dir"
            ) from None
        if context.exists() and not (directory / "admin-token").exists():
            # Someone wrote it for another deployment, and it may hold the only copy of a token.
            output.note(f"Moved a context that `reach dev` did not write to {context.replace(f'{context}.bak')}")
        forget()
        try:
            yield
        finally:
            forget()


def _needs(extra: str) -> str:
    return f"needs the {extra} extra. In a clone of the project: pip install '.[{extra}]'"


def _print_banner(stack: Stack) -> None:
    output.line("Agent-Reach is ready. Ctrl-C stops it.", "bold green")
    output.line(f"  gRPC      {', '.join(stack.routers)}")
    output.line(f"  HTTP      {', '.join(stack.http)}")
    for gateway in [f"{each}/mcp, {each}/a2a/AGENT" for each in stack.gateways] or [_needs("gateway")]:
        output.line(f"  Gateway   {gateway}")
    consoles = [f"{each} (sign in with what `reach console --print-token` prints)" for each in stack.consoles]
    for console in consoles or [_needs("observer")]:
        output.line(f"  Console   {console}")
    output.line(f"  Registry  {stack.registry}")
    if "embedder" in stack.processes:
        output.line("  Embedder  loads in the background; its first run downloads 800 MB (--no-embedder leaves it out)")
    output.line(f"  Token     in {stack.context}")
    output.line(f"  Logs      {stack.directory / 'logs'}")
    output.line("In another terminal:")
    if stack.directory != DEFAULT_DIR.expanduser().resolve():
        output.line(f"  export REACH_CONTEXT={shlex.quote(str(stack.context))}")
    output.line("  python -m reach_cli.examples.inventory_agent &")
    output.line("""  reach call check-inventory '{"sku": "A-1"}'""")
