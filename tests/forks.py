"""Starts the project's programs as forks of a server that has imported them. Imports are most of a start's cost.

A fork is a process like any other, with its own settings, signals and exit. What a fork cannot honour, such as another
PYTHONPATH, gets a fresh interpreter. So do the services of `reach dev`, `reach demo`, the examples and the benchmark.
"""

import asyncio
import concurrent.futures
import contextlib
import json
import os
import pkgutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from agentreach.testing.process import Process
from reach_cli import commands

# Each program, and the slow modules that it imports only once it runs.
_PROGRAMS = {
    "reach_cli": [
        *(module.name for module in pkgutil.iter_modules(commands.__path__, "reach_cli.commands.")),
        *("agentreach.client.sync_client", "agentreach.control", "agentreach.events", "reach_cli.policy_file"),
        *("reach_cli.doctor", "rich.table"),
    ],
    "reach_gateway": ["reach_gateway.server"],
    "reach_governor": [],
    "reach_ledger": ["alembic.command", "alembic.config"],
    "reach_observer": [],
    "reach_patrol": [],
    "reach_registry": [],
    "reach_router": [],
}
_servers = {}
_start_afresh = Process.start


async def start(process, *, wait=True):
    """Replaces `Process.start`."""
    environment = os.environ | process.environment
    # Each replica has a server of its own, or all would hash strings alike, which real ones do not.
    replica = process.name.partition("-")[2]
    server = await _server_for(process.command, environment, int(replica) if replica.isdigit() else 1)
    if server and process.pid is None:
        process.log.parent.mkdir(parents=True, exist_ok=True)
        with open(os.devnull) as nothing, process.log.open("ab") as log:
            process._child = server.fork(process.command[3:], environment, nothing, log, log)
    await _start_afresh(process, wait=wait)


async def run(package, *arguments, stdin=b"", environment=os.environ):
    """Runs `python -m PACKAGE` to its end. The result is that of `subprocess.run`, with the output as text."""
    command = [sys.executable, "-m", package, *map(str, arguments)]
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        os.pwrite(given.fileno(), stdin, 0)
        if server := await _server_for(command, environment):
            child = server.fork(command[3:], environment, given, stdout, stderr)
        else:
            child = subprocess.Popen(command, env=environment, stdin=given, stdout=stdout, stderr=stderr)
        try:
            status = await asyncio.to_thread(child.wait)
        finally:
            child.send_signal(signal.SIGKILL)
        stdout.seek(0), stderr.seek(0)
        return subprocess.CompletedProcess(command, status, stdout.read().decode(), stderr.read().decode())


async def _server_for(command, environment, replica=1):
    """None if the command needs a fresh interpreter."""
    inherited = _read_at_import(os.environ)
    match command:
        case [sys.executable, "-m", package, *_] if package in _PROGRAMS and _read_at_import(environment) == inherited:
            if (key := (package, replica, *inherited.items())) not in _servers:
                _servers[key] = _Server(package, inherited)
            await asyncio.wrap_future(_servers[key].ready)
            return _servers[key]
    return None


def _read_at_import(environment):
    """The variables that Python or a library might read before the fork. A server always has a safe path."""
    harmless = ("REACH_", "PYTEST_", "PYTHONSAFEPATH")
    return {name: value for name, value in environment.items() if not name.startswith(harmless)}


def _in_thread(work):
    future = concurrent.futures.Future()
    # A waiter that gives up must not cancel it for the others.
    future.set_running_or_notify_cancel()
    threading.Thread(target=lambda: future.set_result(work()), daemon=True).start()
    return future


class _Server:
    """Ends when this process does, and takes its forks along."""

    def __init__(self, package, environment):
        self._requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        command = [sys.executable, "-P", Path(__file__).with_name("fork_server.py"), package, *_PROGRAMS[package]]
        with theirs:
            self._process = subprocess.Popen(
                command, env=environment, stdin=theirs, stdout=theirs, start_new_session=True
            )
        self.ready = _in_thread(lambda: self._requests.recv(16))

    def fork(self, arguments, environment, *streams):
        assert self.ready.result() == b"ready", f"{self._process.args} has failed, and said why on standard error"
        settings = {name: value for name, value in environment.items() if name.startswith("REACH_")}
        request = json.dumps({"arguments": arguments, "settings": settings, "folder": os.getcwd()}, default=os.fspath)
        ours, theirs = os.pipe()
        socket.send_fds(self._requests, [request.encode()], [theirs, *(stream.fileno() for stream in streams)])
        os.close(theirs)
        return _Fork(os.fdopen(ours))


class _Fork:
    """What `Process` needs of a child."""

    def __init__(self, reports):
        def exit_status():
            with reports:
                return int(reports.readline() or -signal.SIGKILL)

        self.pid = int(reports.readline())
        self.exit_status = _in_thread(exit_status)
        self.wait = self.exit_status.result

    @property
    def returncode(self):
        return self.wait() if self.exit_status.done() else None

    def send_signal(self, number):
        if self.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)
