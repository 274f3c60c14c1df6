"""Imports one of the project's programs once, and forks a process that runs it for each request. See tests/forks.py.

Its arguments are the program's package, and modules that the program would import later. Standard input is a socket.
A request is a JSON document with four descriptors: a pipe for the process's id and exit status, and its three streams.
"""

import contextlib
import ctypes
import gc
import importlib
import json
import os
import signal
import socket
import sys

_PR_SET_PDEATHSIG = 1


def load(package, *later):
    gc.disable()
    program = importlib.import_module(f"{package}.__main__")
    if package == "reach_gateway":
        sys.modules["sqlalchemy"] = None  # As its `main` does before it imports the rest.
    for module in later:
        importlib.import_module(module)
    gc.freeze()
    gc.enable()
    assert len(os.listdir("/proc/self/task")) == 1, "an import has started a thread, which a fork would lose"
    return program


def fork():
    """The child dies with its parent."""
    parent = os.getpid()
    if not (child := os.fork()):
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)
    return child


def next_request():
    """Returns only in a new process."""
    with socket.socket(fileno=os.dup(0)) as requests:
        requests.send(b"ready")
        while True:
            request, descriptors, _, _ = socket.recv_fds(requests, 1 << 20, 4)
            if not request:
                os._exit(0)
            if not fork():
                return json.loads(request), descriptors
            for descriptor in descriptors:
                os.close(descriptor)
            with contextlib.suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass


def report_on(child, pipe):
    with contextlib.suppress(BrokenPipeError):
        os.write(pipe, b"%d\n" % child)
        os.write(pipe, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    os._exit(0)


def main():
    program = load(*sys.argv[1:])
    request, (pipe, *streams) = next_request()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    if child := fork():
        report_on(child, pipe)
    os.close(pipe)
    os.setsid()
    os.chdir(request["folder"])
    os.environ.update(request["settings"])
    sys.argv = [program.__file__, *request["arguments"]]
    program.main()


if __name__ == "__main__":
    main()
