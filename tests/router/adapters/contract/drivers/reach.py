"""An SDK agent."""

from agentreach import Rejected
from tests.router.adapters.contract.driver import BEHAVIOURS, Driver, Rejection


class Reach(Driver):
    protocol = "reach"
    cannot = {"lost_link": "a write rejoins its run, so its outcome is known"}  # noqa: RUF012

    async def serve(self):
        agent = self.stack.agent(self.name, listen=self.relay.target, advertise=self.relay.address, drain_seconds=0.2)
        for behaviour, idempotent in BEHAVIOURS.items():
            handler = self._count if behaviour == "count" else self._handler(behaviour)
            agent.capability(self.id(behaviour), idempotent=idempotent)(handler)
        await self.exits.enter_async_context(agent)

    async def register(self):
        """The agent has done so itself."""

    def _handler(self, behaviour):
        async def handle(payload, ctx):
            self.tenant = ctx.tenant
            try:
                return await self.answer(behaviour, payload, ctx.envelope.meta.traceparent)
            except Rejection as rejection:
                raise Rejected(str(rejection)) from None

        return handle

    async def _count(self, payload, ctx):
        async for chunk in self.count(ctx.envelope.meta.traceparent):
            yield chunk


DRIVERS = [Reach]
