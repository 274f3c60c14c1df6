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
    from agentreach.agent.agent import Agent
    from agentreach.agent.call_context import CallContext, SyncCallContext
    from agentreach.client.async_client import Client
    from agentreach.client.calls import Stream
    from agentreach.client.options import CallOptions
    from agentreach.client.sync_client import SyncClient, SyncStream, SyncTask
    from agentreach.client.tasks import Restart, Task, TaskRestarted
    from agentreach.errors import ApprovalPending, InputRequired, ReachError, Rejected, Retryable
    from agentreach.transport.tls import Tls
    from agentreach.wire.replies import Progress, Reply
else:
    # Hidden from type checkers, to which `__getattr__` would make any misspelt name look right.
    _MODULES = {
        "Agent": "agent.agent",
        "ApprovalPending": "errors",
        "CallContext": "agent.call_context",
        "CallOptions": "client.options",
        "Client": "client.async_client",
        "InputRequired": "errors",
        "Progress": "wire.replies",
        "ReachError": "errors",
        "Rejected": "errors",
        "Reply": "wire.replies",
        "Restart": "client.tasks",
        "Retryable": "errors",
        "Stream": "client.calls",
        "SyncCallContext": "agent.call_context",
        "SyncClient": "client.sync_client",
        "SyncStream": "client.sync_client",
        "SyncTask": "client.sync_client",
        "Task": "client.tasks",
        "TaskRestarted": "client.tasks",
        "Tls": "transport.tls",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
