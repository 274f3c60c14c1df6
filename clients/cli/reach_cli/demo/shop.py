"""The example agents as real processes on a stack, and the handles that the demo's steps pull."""

import asyncio
import shutil
import sys
from pathlib import Path
from typing import Any

from agentreach import Client, ReachError
from agentreach.testing import Process, Stack
from reach_cli import examples, policy_file
from reach_cli.render import output

EXAMPLES = Path(examples.__file__).parent
ORDER = {"sku": "A-1", "quantity": 2}
MAX_WAIT_SECONDS = 30


class NotShown(Exception):
    """What a step should have shown, and did not."""


def expect(shown: object, what: str) -> None:
    if not shown:
        raise NotShown(what)


def say(text: str) -> None:
    output.line(f"   {text}")


class Shop:
    """`client` calls as the storefront, and `instances` has each agent's process by its instance id."""

    def __init__(self, stack: Stack, client: Client) -> None:
        self.stack = stack
        self.client = client
        self.instances: dict[str, Process] = {}
        self.stock_file = Path(shutil.copy(EXAMPLES / "stock.json", stack.directory))
        self._policy = policy_file.load(str(EXAMPLES / "policy.yaml"))

    async def open(self) -> None:
        await self.stack.apply(self._policy)
        inventory, http = ["check-inventory"], ["--router", self.stack.http[0], "--stock", str(self.stock_file)]
        await self.start("order-service", "order_agent.py", offer=["place-order", "track-order"], call=inventory)
        await self.start("inventory-service", "inventory_http.py", *http, offer=inventory)
        for _ in range(2):
            await self.start("inventory-service", "inventory_agent.py", offer=inventory)

    async def start(self, agent: str, script: str, *arguments: str, **scopes: list[str]) -> Process:
        """Runs an example with a token of its own, and waits until it can be called."""
        process = self.stack.process(
            f"agent-{len(self.instances) + 1}",
            [sys.executable, str(EXAMPLES / script), *arguments],
            REACH_TOKEN=await self.stack.create_token(agent, **scopes),
        )
        await process.start()
        async with asyncio.timeout(MAX_WAIT_SECONDS):
            while not (new := await self._unknown_instances()):
                expect(process.pid, f"{script} to register, but it said: {process.log.read_text()[-500:]}")
                await asyncio.sleep(0.02)
        self.instances[new.pop()] = process
        await self.stack.synced()
        return process

    async def split(self, **weights: int) -> None:
        shares = [{"version": version, "weight": weight} for version, weight in weights.items()]
        self._policy["capabilities"]["check-inventory"]["split"] = shares
        await self.stack.apply(self._policy)

    async def order(self) -> dict[str, Any]:
        """The order agent's answer, or the failure in the same form."""
        try:
            return dict((await self.client.call("place-order", ORDER)).payload)
        except ReachError as error:
            return {"status": "failed", "reason": error.code}

    async def _unknown_instances(self) -> set[str]:
        listed = await asyncio.to_thread(self.stack.control.instances)
        return {each.instance_id for each in listed} - self.instances.keys()
