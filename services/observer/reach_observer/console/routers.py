"""The routers that etcd lists. Through them the console also reaches the registry and the ledger."""

import asyncio
import contextlib
from typing import Any

from agentreach.errors import ReachError
from agentreach.transport.replicas import Replicas
from reach_common.store import keys
from reach_common.store.cluster_state import ClusterState

_ANY_SECONDS = 10.0
_EACH_SECONDS = 2.0


class RouterClient:
    def __init__(self, cluster: ClusterState) -> None:
        self._cluster = cluster
        self._known: dict[str, Replicas] = {}

    async def addresses(self) -> list[str]:
        if not (listed := [record.address for record in self._cluster.last_known(keys.ROUTERS)]):
            raise ReachError("UNAVAILABLE", "no router is running")
        gone = [router for address, router in self._known.items() if address not in listed]
        self._known = {each: self._known.get(each) or Replicas([each], "router") for each in listed}
        for router in gone:
            await router.close()
        return listed

    async def ask_any(self, stub: Any, method: str, request: object, token: str) -> Any:
        """Only for requests that are safe to send twice."""
        await self.addresses()
        for router in list(self._known.values()):
            try:
                return await router.call(stub, method, request, token, _ANY_SECONDS)
            except ReachError as error:
                if error.code != "UNAVAILABLE":
                    raise
                failure = error
        raise failure

    async def ask_each(self, stub: Any, method: str, request: object, token: str) -> list[Any]:
        """The answers of those that gave one, of which there is at least one."""
        answers: list[Any] = []

        async def ask(router: Replicas) -> None:
            with contextlib.suppress(ReachError):
                answers.append(await router.call(stub, method, request, token, _EACH_SECONDS))

        await self.addresses()
        await asyncio.gather(*map(ask, self._known.values()))
        return answers or [await self.ask_any(stub, method, request, token)]

    async def close(self) -> None:
        for router in self._known.values():
            await router.close()
