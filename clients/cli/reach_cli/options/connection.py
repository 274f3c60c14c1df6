"""The flags that say which deployment to talk to. What they leave open, the SDK finds as it does for any program."""

import contextlib
import functools
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from reach_cli.app import with_flags

if TYPE_CHECKING:
    from agentreach import SyncClient
    from agentreach.control import Control
    from agentreach.events import Events

_LEDGER_SECONDS = 15.0


class Connection(contextlib.ExitStack):
    """Each client is made at its first use, and closed when the command ends."""

    def __init__(
        self,
        *,
        context: Annotated[
            str | None, Option(metavar="PATH", help="A context.json or its folder. [REACH_CONTEXT, else ~/.reach]")
        ] = None,
        token: Annotated[str | None, Option("--token", metavar="TOKEN", help="[REACH_TOKEN]")] = None,
        registry: Annotated[str | None, Option(metavar="HOST:PORT,...", help="[REACH_REGISTRY]")] = None,
        routers: Annotated[str | None, Option(metavar="HOST:PORT,...", help="[REACH_ROUTERS]")] = None,
    ) -> None:
        super().__init__()
        self._context, self._token, self._registry, self._routers = context, token, registry, routers

    @functools.cached_property
    def control(self) -> "Control":
        from agentreach.control import Control

        return self.enter_context(Control(self._registry, token=self._token, context=self._context))

    @functools.cached_property
    def client(self) -> "SyncClient":
        from agentreach import SyncClient

        return self.enter_context(SyncClient(self._routers, token=self._token, context=self._context))

    @functools.cached_property
    def events(self) -> "Events":
        from agentreach.events import Events

        return self.enter_context(Events(self._routers, token=self._token, context=self._context))

    def gateway(self) -> str:
        from agentreach.transport.context import ClientConfig

        return ClientConfig(self._context).addresses("gateway")[0]

    def ask_ledger(self, method: str, **fields: Any) -> Any:
        """One RPC of the Tasks service, through any router."""
        from agentreach.transport.context import ClientConfig
        from agentreach.transport.replicas import BlockingReplicas
        from agentreach.v1 import tasks_pb2
        from agentreach.v1.tasks_pb2_grpc import TasksStub

        context, request = ClientConfig(self._context), getattr(tasks_pb2, f"{method}Request")(**fields)
        addresses, token = context.addresses("routers", self._routers), context.token(self._token)
        with contextlib.closing(BlockingReplicas(addresses, "router", context.tls())) as routers:
            return routers.call(TasksStub, method, request, token, _LEDGER_SECONDS)


connected = with_flags(Connection)
