"""A worker on RabbitMQ that speaks JSON, and one that speaks XML."""

import functools
import json

import aio_pika

from tests import rabbitmq
from tests.router.adapters.contract.driver import BEHAVIOURS, Crash, Driver, Rejection
from tests.router.adapters.contract.drivers.http import SpeaksXml


class AmqpJson(Driver):
    protocol = "amqp"
    cannot = {"cancellation": "a message that a worker has taken cannot be called back"}  # noqa: RUF012
    media_type = "application/json"
    parse = staticmethod(json.loads)
    write = staticmethod(json.dumps)

    async def serve(self):
        broker = await rabbitmq.shared()
        self.endpoint, self.relay.target = f"amqp://{self.relay.address}", broker.address
        connection = await self.exits.enter_async_context(await aio_pika.connect(broker.url))
        self.channel, self.queues = await connection.channel(publisher_confirms=False), {}
        for behaviour in BEHAVIOURS:
            queue = self.queues[behaviour] = await self.channel.declare_queue(self.id(behaviour), exclusive=True)
            await queue.consume(functools.partial(self.work, behaviour), no_ack=True, consumer_tag=behaviour)

    async def work(self, behaviour, request):
        traceparent, self.tenant = request.headers["traceparent"], request.headers["Reach-Tenant"]
        try:
            if behaviour != "count":
                return await self.reply(request, await self.answer(behaviour, self.parse(request.body), traceparent))
            async for chunk in self.count(traceparent):
                await self.reply(request, chunk, {"Reach-More": True})
            await self.reply(request, None)
        except Rejection as rejection:
            await self.reply(request, {"error": str(rejection)}, {"Reach-Status": 422})
        except Crash:
            await self.reply(request, None, {"Reach-Status": "500"})

    async def reply(self, request, value, headers=None):
        body = b"" if value is None else self.write(value).encode()
        message = aio_pika.Message(
            body, headers=headers, content_type=self.media_type, correlation_id=request.correlation_id
        )
        await self.channel.default_exchange.publish(message, request.reply_to, mandatory=False)


class AmqpXml(SpeaksXml, AmqpJson):
    def options(self, behaviour):
        return {"format": "xml"}


DRIVERS = [AmqpJson, AmqpXml]
