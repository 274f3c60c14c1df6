"""What the AMQP adapter does beyond the contract of all adapters, on a real RabbitMQ."""

import asyncio
from types import SimpleNamespace

import pytest

from agentreach.wire import payloads
from tests import rabbitmq
from tests.router.adapters.as_systems import as_system, write_secrets
from tests.router.adapters.contract.drivers.amqp import AmqpJson
from tests.waiting import eventually, fails, gathered


@pytest.fixture
async def worker(stack, name):
    async with AmqpJson(stack, name) as running:
        yield running


@pytest.fixture
def reach(each_router):
    return each_router[0]


async def test_a_write_that_no_queue_takes_did_not_run(worker, reach):
    await worker.queues["crash"].delete(if_unused=False, if_empty=False)
    assert (await fails("NO_INSTANCE", reach.call(worker.id("crash"), {}), "no queue")).retryable


async def test_a_missing_exchange_fails_only_its_own_calls(stack, name, reach):
    class Misrouted(AmqpJson):
        def options(self, behaviour):
            return {"exchange": "missing"} if behaviour == "crash" else {}

    async with Misrouted(stack, name) as worker:
        other = asyncio.ensure_future(reach.call(worker.id("hang"), {"n": 1}))
        await eventually(lambda: worker.ran("hang"))
        assert (await fails("UNAVAILABLE", reach.call(worker.id("crash"), {}), "no exchange")).retryable
        worker.release.set()
        assert (await other).payload == {"n": 1}


async def test_a_request_goes_through_a_named_exchange(stack, name, reach):
    class Routed(AmqpJson):
        def options(self, behaviour):
            return {"exchange": "amq.topic", "routing_key": f"{name}.{behaviour}"}

    async with Routed(stack, name) as worker:
        await worker.queues["echo"].bind("amq.topic", f"{name}.*")
        assert (await reach.call(worker.id("echo"), {"n": 1})).payload == {"n": 1}


async def test_a_request_that_nobody_takes_expires_with_its_call(worker, reach):
    queue = worker.queues["crash"]
    await queue.cancel("crash")

    async def holds(count):
        return (await queue.declare()).message_count == count

    call = asyncio.ensure_future(reach.call(worker.id("crash"), {}, timeout=2))
    await eventually(lambda: holds(1))
    await fails("OUTCOME_UNKNOWN", call)
    await eventually(lambda: holds(0), 5)


async def test_a_late_or_repeated_reply_reaches_no_other_call(stack, name, reach):
    requests = []

    class Repeating(AmqpJson):
        async def work(self, behaviour, request):
            """Answers all earlier requests again, on this one's queue too."""
            requests.append(request)
            for each in requests if behaviour == "echo" else ():
                for queue in (each.reply_to, request.reply_to):
                    address = SimpleNamespace(reply_to=queue, correlation_id=each.correlation_id)
                    await self.reply(address, self.parse(each.body))

    async with Repeating(stack, name) as worker:
        await reach.call(worker.id("echo"), {"n": -2})
        await fails("OUTCOME_UNKNOWN", reach.call(worker.id("hang"), {"n": -1}, timeout=0.5))
        for n in range(8):
            assert (await reach.call(worker.id("echo"), {"n": n})).payload == {"n": n}


async def test_a_long_stream_keeps_its_order_and_ends_with_its_last_message(stack, name, reach):
    class Counting(AmqpJson):
        def options(self, behaviour):
            return {"last": "n == `99`"}

        async def work(self, behaviour, request):
            for n in range(100):
                await self.reply(request, {"n": n, "text": "x" * 50_000})

    async with Counting(stack, name) as worker:
        assert [chunk["n"] for chunk in await gathered(reach.stream(worker.id("count"), {}))] == list(range(100))


async def test_bytes_up_to_the_limit_pass_untouched(stack, name, reach):
    class Raw(AmqpJson):
        media_type = payloads.BYTES
        parse = staticmethod(lambda body: body.decode())
        write = staticmethod(str)

    async with Raw(stack, name) as worker:
        assert (await reach.call(worker.id("echo"), bytes(payloads.MAX_PAYLOAD))).payload == bytes(payloads.MAX_PAYLOAD)


async def test_a_write_that_finds_no_broker_did_not_run(worker, reach):
    await worker.relay.close()
    assert (await fails("NO_INSTANCE", reach.call(worker.id("crash"), {}))).retryable


async def test_the_login_comes_from_policy_and_rotates(stack, name, reach):
    auth = {"basic": {"user": rabbitmq.USER} | write_secrets(stack, name, password="st@le/word")}
    async with as_system(AmqpJson)(stack, name, auth) as worker:
        error = await fails("UNAVAILABLE", reach.call(worker.id("crash"), {}), "login")
        assert error.retryable
        write_secrets(stack, name, password=rabbitmq.PASSWORD)
        await eventually(lambda: reach.call(worker.id("echo"), {}))
    assert "le/word" not in stack.processes["router-1"].log.read_text()
    assert "le%2Fword" not in stack.processes["router-1"].log.read_text()
