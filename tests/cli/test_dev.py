"""`reach dev` keeps its processes alive, its files true and its state across runs."""

import asyncio
import json
import os
import signal
import socket

import psutil
import pytest

from agentreach import ReachError
from agentreach.testing.ports import free_port
from reach_cli.dev import dev_stack


async def start(bare, directory, *flags, **environment):
    process = await bare.start("dev", "--dir", directory, "--random-ports", *flags, **environment)
    assert b"is ready" in await process.stdout.readline(), await process.stderr.read()
    return process


def pids(directory):
    return {name: each["pid"] for name, each in json.loads((directory / "processes.json").read_text()).items()}


async def stop(process, directory, number):
    children = list(filter(None, pids(directory).values()))
    process.send_signal(number)
    banner, _ = await process.communicate()
    assert process.returncode == 0
    assert not any(map(psutil.pid_exists, children))
    assert not (directory / "context.json").exists() and not (directory / "processes.json").exists()
    return banner.decode()


async def test_dev_restarts_what_dies_and_keeps_its_state(bare, tmp_path):
    dev = await start(bare, tmp_path, "--routers", "2", "--no-embedder")
    assert (tmp_path / "context.json").stat().st_mode & 0o777 == 0o600
    context = json.loads((tmp_path / "context.json").read_text())
    assert "another `reach dev`" in await bare.fails("dev", "--dir", tmp_path, "--random-ports")
    token = (await bare.ok("token", "create", "--agent", "reader", "--role", "viewer")).strip()
    await bare.ok("apply", "-f", "-", stdin=b"capabilities: {kept: }")

    before = pids(tmp_path)
    core = {"etcd", "registry", "governor", "router-1", "router-2"}
    assert set(before) == core | {"ledger", "gateway", "observer", "patrol"}
    os.kill(before["router-2"], signal.SIGKILL)
    async with asyncio.timeout(60):
        while pids(tmp_path)["router-2"] in (None, before["router-2"]):
            await asyncio.sleep(0.02)
        while "UNMATCHED" not in await bare.fails("call", "nothing", "--routers", context["routers"][1]):
            pass
    task = (await bare.ok("tasks", "submit", "kept", "--timeout", "600")).strip()
    os.kill(before["ledger"], signal.SIGKILL)
    async with asyncio.timeout(60):
        while task not in (await bare.run("tasks")).stdout:
            pass
    assert pids(tmp_path)["ledger"] not in (None, before["ledger"])
    assert context["token"] not in await stop(dev, tmp_path, signal.SIGTERM)

    dev = await start(bare, tmp_path, REACH_EMBEDDINGS_URL=f"http://127.0.0.1:{free_port()}/v1")
    assert "embedder" not in pids(tmp_path)
    assert await bare.json("policy", "show", "--token", token) == {"capabilities": {"kept": {}}}
    assert (await bare.json("tasks", "show", task))["capability"] == "kept"
    await stop(dev, tmp_path, signal.SIGHUP)


async def test_under_nohup_dev_survives_a_hang_up_and_still_stops_at_ctrl_c(bare, tmp_path):
    before = {number: signal.signal(number, signal.SIG_IGN) for number in (signal.SIGHUP, signal.SIGINT)}
    try:
        dev = await start(bare, tmp_path, "--no-embedder")
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    running = pids(tmp_path)
    dev.send_signal(signal.SIGHUP)
    assert "UNMATCHED" in await bare.fails("call", "nothing")
    assert pids(tmp_path) == running
    await stop(dev, tmp_path, signal.SIGINT)


async def test_an_embedder_without_its_model_is_reported_once_and_left_out(bare, tmp_path):
    dev = await start(bare, tmp_path, REACH_EMBEDDINGS_MODEL=str(tmp_path / "no-model"))
    await dev.stderr.readline()
    assert b"matched by wording alone" in await dev.stderr.readline()
    assert "no such folder" in (tmp_path / "logs" / "embedder.log").read_text()
    assert "UNMATCHED" in await bare.fails("call", "nothing")
    assert pids(tmp_path)["embedder"] is None
    dev.terminate()
    assert (await dev.communicate())[1] == b""
    assert dev.returncode == 0


async def test_a_port_in_use_is_named_and_leaves_no_stale_context(tmp_path, monkeypatch):
    for stale in ("admin-token", "context.json"):
        (tmp_path / stale).write_text("from an earlier run")
    port = free_port()
    monkeypatch.setattr(dev_stack, "default_ports", lambda *_, **__: {"router-1.http": port})
    with socket.create_server(("127.0.0.1", port)), pytest.raises(ReachError, match=f"port {port} .* is in use"):
        await dev_stack.run(tmp_path, 1, random_ports=False, embedder=False)
    assert not (tmp_path / "context.json").exists()


def test_default_ports_never_collide():
    ports = dev_stack.default_ports(16, own_etcd=True, embedder=True, gateway=True, observer=True)
    assert len(set(ports.values())) == len(ports)
    assert (ports["router-1.listen"], ports["router-1.http"], ports["registry.listen"]) == (7400, 7480, 7401)
