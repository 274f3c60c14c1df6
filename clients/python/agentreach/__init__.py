"""Call agents by what they do, and serve as one.

Each name is loaded at its first use, so that a caller never loads an agent's half of the SDK.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from agentreach.agent.agent import Agent as Agent
    from agentreach.agent.call_context import CallContext as CallContext
    from agentreach.agent.call_context import SyncCallContext as SyncCallContext
    from agentreach.client.async_client import Client as Client
    from agentreach.client.calls import Stream as Stream
    from agentreach.client.catalog import Capability as Capability
    from agentreach.client.options import CallOptions as CallOptions
    from agentreach.client.serving import call_headers as call_headers
    from agentreach.client.serving import detached as detached
    from agentreach.client.sync_client import SyncClient as SyncClient
    from agentreach.client.sync_client import SyncStream as SyncStream
    from agentreach.client.sync_client import SyncTask as SyncTask
    from agentreach.client.tasks import Restart as Restart
    from agentreach.client.tasks import Task as Task
    from agentreach.client.tasks import TaskRestarted as TaskRestarted
    from agentreach.client.tools import SyncTool as SyncTool
    from agentreach.client.tools import Tool as Tool
    from agentreach.errors import ApprovalPending as ApprovalPending
    from agentreach.errors import InputRequired as InputRequired
    from agentreach.errors import ReachError as ReachError
    from agentreach.errors import Rejected as Rejected
    from agentreach.errors import Retryable as Retryable
    from agentreach.transport.tls import Tls as Tls
    from agentreach.wire.replies import Progress as Progress
    from agentreach.wire.replies import Reply as Reply
else:
    # Hidden from type checkers, to which `__getattr__` would make any misspelt name look right.
    _NAMES = {
        "agent.agent": ("Agent",),
        "agent.call_context": ("CallContext", "SyncCallContext"),
        "client.async_client": ("Client",),
        "client.calls": ("Stream",),
        "client.catalog": ("Capability",),
        "client.options": ("CallOptions",),
        "client.serving": ("call_headers", "detached"),
        "client.sync_client": ("SyncClient", "SyncStream", "SyncTask"),
        "client.tasks": ("Restart", "Task", "TaskRestarted"),
        "client.tools": ("SyncTool", "Tool"),
        "errors": ("ApprovalPending", "InputRequired", "ReachError", "Rejected", "Retryable"),
        "transport.tls": ("Tls",),
        "wire.replies": ("Progress", "Reply"),
    }
    _MODULES = {name: module for module, names in _NAMES.items() for name in names}
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
