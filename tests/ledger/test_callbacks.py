import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from tests.ledger.people import bodies, on_both_databases
from tests.waiting import code_of, eventually, fails


@on_both_databases
async def test_a_callback_is_signed_and_tried_until_it_is_acknowledged(agents, person, receiver, name):
    await agents.http()
    ann, bob = await person("ann"), await person("bob")
    receiver.script = [500, 200]
    task = await ann.submit(name, {"n": "你好"}, callback=receiver.url)
    await eventually(lambda: len(receiver.hits) == 2)
    first, (headers, body, _) = receiver.hits
    document = Webhook(await ann.signing_secret()).verify(body, dict(headers))
    assert (document["task_id"], document["payload"]) == (task.id, {"n": "你好"})
    assert first.headers["webhook-id"] == headers["webhook-id"]
    with pytest.raises(WebhookVerificationError):
        Webhook(await bob.signing_secret()).verify(body, dict(headers))


@on_both_databases
async def test_a_callback_that_finally_fails_is_listed_and_can_be_sent_again(agents, reach, person, receiver, name):
    await agents.http("reject")
    receiver.script = [503]
    task = await reach.submit(name, 1, callback=f"{receiver.url}/hook?secret=1")
    (message,) = await eventually(lambda: reach.failed_messages(task))
    assert (message.destination, message.last_error) == (receiver.url, "the receiver answered HTTP 503")
    abroad = await person("ann", tenant="abroad", roles=["admin"])
    await fails("NOT_FOUND", abroad.ask("ResendMessage", id=message.id))
    assert not await abroad.failed_messages(task)
    receiver.script, receiver.hits = [200], []
    await reach.ask("ResendMessage", id=message.id)
    assert (await eventually(lambda: bodies(receiver)))[0]["error"]["code"] == "REJECTED"


async def test_a_capability_gets_the_result_once_it_is_there(agents, person, name):
    await agents.http()
    ann = await person("ann", call=[name, f"{name}-done"])
    await fails("FORBIDDEN", ann.submit(name, callback="anothers"))
    task = await ann.submit(name, 1, callback=f"{name}-done")
    await task
    listener = await agents.http(429, 200, capability=f"{name}-done")
    await eventually(lambda: len(listener.hits) == 2)
    assert [(each["task_id"], each["payload"]) for each in bodies(listener)] == [(task.id, 1)] * 2
    assert listener.hits[0].headers["Reach-Source"] == f"ann-{name}"


async def test_tasks_whose_callbacks_submit_each_other_are_stopped(agents, reach, name):
    codes = []

    async def submit_again(payload, ctx):
        codes.append(await code_of(ctx.submit(f"{name}-work", callback=name)))

    await agents.http(capability=f"{name}-work")
    await agents.serve(submit_again)
    await reach.submit(f"{name}-work", callback=name)
    await eventually(lambda: "LOOP" in codes, 60)
    assert len(codes) <= 16
