"""One child process that can be started, stopped and started again on the same ports."""

import asyncio
import concurrent.futures
import contextlib
import os
import shutil
import signal
import ssl
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from agentreach.transport.timers import timeout

# Asks Linux to kill it when its parent dies, and becomes the command. An ignored signal is inherited, from Python or
# from nohup, and would leave the command deaf to `send_signal`.
_TETHER = """
import ctypes, os, signal, sys
PR_SET_PDEATHSIG = 1
ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
for number in signal.valid_signals():
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, signal.SIG_DFL)
if os.getppid() == int(sys.argv[1]):
    os.execvp(sys.argv[2], sys.argv[2:])
"""


class Process:
    """`command` and `environment` may be changed before a start. Its output is appended to `log`."""

    def __init__(
        self,
        name: str,
        command: Sequence[str],
        log: Path,
        *,
        environment: Mapping[str, str] | None = None,
        address: str = "",
        ready_url: str = "",
        metrics_url: str = "",
    ) -> None:
        self.name = name
        self.command = list(command)
        self.environment = dict(environment or {})
        self.log = log
        self.address = address
        self.ready_url = ready_url
        self.metrics_url = metrics_url
        # Gives what to dial those URLs with, if they are https.
        self.ssl_context: Callable[[], ssl.SSLContext] | None = None
        self._child: _Child | None = None

    @property
    def pid(self) -> int | None:
        """None unless it is running."""
        return self._child.pid if self._child is not None and self._child.returncode is None else None

    async def get(self, url: str) -> tuple[int, bytes]:
        """The status and body from one of its HTTP ports. Raises OSError. The SDK has no HTTP library to ask."""
        parts = urlsplit(url)
        target = url.partition(parts.netloc)[2] or "/"
        context = (self.ssl_context or ssl.create_default_context)() if parts.scheme == "https" else None
        reader, writer = await asyncio.open_connection(parts.hostname, parts.port, ssl=context)
        with contextlib.closing(writer):
            # In HTTP/1.0 the body is all that follows the headers.
            writer.write(f"GET {target} HTTP/1.0\r\nHost: {parts.netloc}\r\n\r\n".encode())
            head, _, body = (await reader.read()).partition(b"\r\n\r\n")
        if not head.startswith(b"HTTP/"):
            raise ConnectionError(f"{url} did not answer")
        return int(head.split()[1]), body

    async def start(self, *, wait: bool = True) -> None:
        if self.pid is None:
            self.log.parent.mkdir(parents=True, exist_ok=True)
            with self.log.open("ab") as log:
                self._child = _Child(self.command, os.environ | self.environment, log.fileno())
        if wait:
            await self.ready()

    async def ready(self, seconds: float = 60) -> None:
        """Waits for `ready_url` to answer 200, and raises OSError with the log's end if it does not."""
        if not self.ready_url:
            return
        with contextlib.suppress(asyncio.TimeoutError):
            async with timeout(seconds):
                while self.pid is not None:
                    with contextlib.suppress(OSError):
                        if (await self.get(self.ready_url))[0] < 400:
                            return
                    await asyncio.sleep(0.025)
        tail = "\n".join(self.log.read_text(errors="replace").splitlines()[-5:])
        raise OSError(f"{self.name} did not become ready. The end of {self.log}:\n{tail}")

    def send_signal(self, number: int) -> None:
        if self._child is not None:
            with contextlib.suppress(ProcessLookupError):
                self._child.send_signal(number)

    def pause(self) -> None:
        self.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self.send_signal(signal.SIGCONT)

    async def wait(self) -> int:
        """Its exit status."""
        return 0 if self._child is None else await asyncio.wrap_future(self._child.exit_status)

    async def kill(self) -> None:
        self.send_signal(signal.SIGKILL)
        await self.wait()

    async def stop(self, seconds: float = 35) -> int:
        """Sends SIGTERM, kills it if it has not left after `seconds`, and returns its exit status."""
        self.send_signal(signal.SIGTERM)
        self.resume()
        try:
            await asyncio.wait_for(self.wait(), seconds)
        except asyncio.TimeoutError:
            await self.kill()
        return await self.wait()


class _Child(subprocess.Popen[bytes]):
    """Started without a real fork, in which gRPC's handlers can crash it: so not by the loop, and no `preexec_fn`."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str], log: int) -> None:
        if not shutil.which(command[0], path=environment.get("PATH")):
            raise FileNotFoundError(f"there is no program {command[0]}")
        tether = [sys.executable, "-I", "-S", "-c", _TETHER, str(os.getpid())] if sys.platform == "linux" else []
        super().__init__(
            [*tether, *command],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            # Ctrl-C must reach only the parent, which then stops its children in order.
            start_new_session=True,
        )
        self.exit_status: concurrent.futures.Future[int] = concurrent.futures.Future()
        # A waiter that gives up must not cancel it for the others.
        self.exit_status.set_running_or_notify_cancel()
        threading.Thread(target=lambda: self.exit_status.set_result(self.wait()), daemon=True).start()
