"""Call agents by what they do, and serve as one.

Each name is loaded at its first use, so that a caller never loads an agent's half of the SDK.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "Agent",
    "ApprovalPending",
    "CallContext",
    "CallOptions",
    "Client",
    "InputRequired",
    "Progress",
    "ReachError",
    "Rejected",
    "Reply",
    "Restart",
    "Retryable",
    "Stream",
    "SyncCallContext",
    "SyncClient",
    "SyncStream",
    "SyncTask",
    "Task",
    "TaskRestarted",
    "Tls",
]

if TYPE_CHECKING:
    from agentreach.agent import Agent
    from agentreach.call_context import CallContext, SyncCallContext
    from agentreach.calls import Stream
    from agentreach.client import Client
    from agentreach.errors import ApprovalPending, InputRequired, ReachError, Rejected, Retryable
    from agentreach.options import CallOptions
    from agentreach.replies import Progress, Reply
    from agentreach.sync_client import SyncClient, SyncStream, SyncTask
    from agentreach.tasks import Restart, Task, TaskRestarted
    from agentreach.tls import Tls
else:
    # Hidden from type checkers, to which `__getattr__` would make any misspelt name look right.
    _MODULES = {
        "Agent": "agent",
        "ApprovalPending": "errors",
        "CallContext": "call_context",
        "CallOptions": "options",
        "Client": "client",
        "InputRequired": "errors",
        "Progress": "replies",
        "ReachError": "errors",
        "Rejected": "errors",
        "Reply": "replies",
        "Restart": "tasks",
        "Retryable": "errors",
        "Stream": "calls",
        "SyncCallContext": "call_context",
        "SyncClient": "sync_client",
        "SyncStream": "sync_client",
        "SyncTask": "sync_client",
        "Task": "tasks",
        "TaskRestarted": "tasks",
        "Tls": "tls",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
