"""`reach agents add`."""

import asyncio
import json

from a2a import types
from starlette.responses import Response

from agentreach.testing.ports import free_port
from tests import forks
from tests.asgi import serving
from tests.gateway.clients import a2a_client, reply, send
from tests.gateway.far_ends import Booking, is_cancelled, stock_server
from tests.router.adapters.contract.drivers.a2a import a2a_server
from tests.waiting import fails


async def add(stack, url, *flags):
    done = await forks.run("reach_cli", "agents", "add", url, "--context", stack.context, *flags)
    await stack.synced()
    return done


async def test_an_mcp_servers_tools_become_capabilities_with_its_credentials(stack, name, reach):
    port, application, secrets = free_port(), stock_server(name), stack.directory / "secrets" / "default"
    secrets.mkdir(parents=True, exist_ok=True)
    (secrets / name).write_text("sesame")

    async def guarded(scope, receive, send):
        allowed = scope["type"] != "http" or (b"authorization", b"Bearer sesame") in scope["headers"]
        await (application if allowed else Response(status_code=401))(scope, receive, send)

    url, flags = f"http://127.0.0.1:{port}/mcp", [f"--prefix={name}.", f"--bearer-ref={name}", f"--secrets={secrets}"]
    async with serving(guarded, port):
        refused, shown = await asyncio.gather(add(stack, url), add(stack, url, *flags, "--dry-run", "--json"))
        assert refused.returncode and "as mcp, it answered 401" in refused.stderr
        (system,) = json.loads(shown.stdout)["systems"]
        level, reserve = system["capabilities"]
        assert (system["name"], system["protocol"], level["id"]) == (f"stock-{name}", "mcp", f"{name}.level")
        assert (level["description"], level["input_schema"]["required"]) == ("How many are in stock", ["sku"])
        assert level["idempotent"] and "idempotent" not in reserve
        await fails("UNMATCHED", reach.call(level["id"], {"sku": "A"}))

        assert (done := await add(stack, url, *flags)).returncode == 0, done.stderr
        assert (await reach.call(level["id"], {"sku": "A"})).payload == {"sku": "A", "left": 3}
        await fails("REJECTED", reach.call(level["id"], {}), "sku")
        await fails("INVALID", reach.call(level["id"], [1]), "JSON object")


async def test_an_added_a2a_agent_converses_and_is_cancelled_through_two_gateways(stack, name):
    booking, port = Booking(), free_port()
    skill = {"id": f"book {name}", "name": "Book", "description": "Books", "tags": ["trip"], "examples": ["To Rome"]}
    async with a2a_server(booking, port, skills=[skill]) as handler:
        done = await add(stack, f"http://127.0.0.1:{port}/.well-known/agent-card.json")
        assert done.returncode == 0 and f"book-{name}" in done.stdout and "To Rome" in done.stdout, done.stderr
        async with (
            a2a_client(stack.gateways[0], stack.token, "travel-desk") as one,
            a2a_client(stack.gateways[1], stack.token, "travel-desk") as two,
        ):
            task = await send(one, "a trip")
            assert reply(await send(two, "Rome", taskId=task.id)) == [{"to": "Rome", "seats": 2}]
            task = await send(one, "another")
            await two.cancel_task(types.CancelTaskRequest(id=task.id))
            assert await is_cancelled(handler, booking.tasks[-1])
