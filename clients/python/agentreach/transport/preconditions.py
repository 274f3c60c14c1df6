"""Refuses at once where gRPC would hang: in a child that was forked after its first use, and under green threads."""

import os
import sys

# gRPC's fork handlers restart its threads in the child, which crashes about one child in five of a busy process.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

_first_user = 0


def check() -> None:
    """Comes before any use of gRPC. A forked child shares its parent's poller, and would take the parent's events."""
    global _first_user
    if library := _green_threads():
        raise RuntimeError(
            f"{library} has patched `threading`, and gRPC would freeze this process. Use real threads "
            "(gunicorn --worker-class gthread, celery --pool threads or prefork), or call the routers' HTTP API."
        )
    pid = os.getpid()
    _first_user = _first_user or pid
    if _first_user != pid:
        raise RuntimeError(
            "Agent-Reach was in use before this process forked, and gRPC connections do not survive a fork. "
            "Make the first call, or start the agent, after the fork, or use multiprocessing's spawn."
        )


def _green_threads() -> str:
    if (gevent := sys.modules.get("gevent.monkey")) and gevent.is_module_patched("threading"):
        return "gevent"
    if (eventlet := sys.modules.get("eventlet.patcher")) and eventlet.is_monkey_patched("thread"):
        return "eventlet"
    return ""
