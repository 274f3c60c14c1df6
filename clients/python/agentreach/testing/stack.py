"""Starts etcd and the services as real processes on loopback."""

import asyncio
import contextlib
import functools
import json
import os
import secrets
import tempfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from typing_extensions import Self

from agentreach.agent.agent import Agent
from agentreach.client import stand_ins
from agentreach.client.async_client import Client
from agentreach.control import Control
from agentreach.testing import programs
from agentreach.testing.certificates import Certificates
from agentreach.testing.etcd import member
from agentreach.testing.ports import free_port
from agentreach.testing.process import Process
from agentreach.transport.timers import timeout
from agentreach.transport.tls import Tls

_LOOPBACK = "127.0.0.1"
# The user's own settings are for another deployment.
_NO_TLS = {f"REACH_TLS_{name}": "" for name in ("CA", "CERT", "KEY", "NAME", "MUTUAL")}
_NO_ETCD_TLS = {f"REACH_ETCD_{name}": "" for name in ("CA", "CERT", "KEY")}


class Stack:
    """`async with Stack() as stack` gives a running system, and stops all of it afterwards.

    Meanwhile, each of this process's clients and agents that names no address uses it.

    State lives in `directory`, by default a temporary one. `etcd` names endpoints to use in place of
    its own. `ports` fixes ports by process and setting, as in `{"router-1.http": 7480}`, and `settings`
    gives every service REACH_* settings, as in `{"max_hops": 4}`. `embedder` adds the local model, which
    needs the semantic extra; the stack starts without waiting for it, and `embedded` waits. `gateways`
    adds the MCP and A2A APIs, which need the gateway extra. `observers` adds the event store and the
    console, which need the observer extra. `patrol` pings the default tenant's instances.
    `tls` puts mutual TLS on every link, with `certificates` that the trustme package makes.
    """

    # Started once the rest is ready, from which they would take the CPU, and not waited for.
    _latecomers: Collection[str] = ("embedder",)

    def __init__(
        self,
        directory: str | os.PathLike[str] | None = None,
        *,
        routers: int = 1,
        registries: int = 1,
        governors: int = 1,
        ledgers: int = 1,
        gateways: int = 0,
        observers: int = 0,
        embedder: bool = False,
        patrol: bool = False,
        tls: bool = False,
        etcd_nodes: int = 1,
        etcd: str | None = None,
        ports: Mapping[str, int] | None = None,
        settings: Mapping[str, object] | None = None,
    ) -> None:
        self._python = programs.services_python()
        self._temporary = None if directory else tempfile.TemporaryDirectory(prefix="reach-")
        self.directory = Path(self._temporary.name if self._temporary else directory or "").expanduser().resolve()
        self.context = self.directory / "context.json"
        self.processes: dict[str, Process] = {}
        self._ports = dict(ports or {})
        self._settings = {f"REACH_{name.upper()}": str(value) for name, value in (settings or {}).items()}
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.token = self._admin_token()
        self.certificates = made = Certificates(self.directory / "certificates") if tls else None
        self.tls = Tls(**made.for_clients()) if made else Tls()
        for_etcd = {} if etcd else made.for_etcd_clients() if made else _NO_ETCD_TLS
        self._settings = (made.for_services() if made else _NO_TLS) | for_etcd | self._settings

        self._etcd_nodes = [] if etcd else self._plan_etcd(_numbered("etcd", etcd_nodes))
        self.etcd = etcd or ",".join(node.address for node in self._etcd_nodes)
        self.registry = ",".join(
            self._plan("registry", name, admin_token=self.token).address for name in _numbered("registry", registries)
        )
        for name in _numbered("governor", governors):
            self._plan("governor", name)
        database = self._setting("database")
        secrets_dir = self._setting("secrets_dir")
        self._settings["REACH_SECRETS_DIR"] = secrets_dir or str(self.directory / "secrets")
        for name in _numbered("ledger", ledgers):
            self._plan("ledger", name, database=database or str(self.directory / "ledger.db"))
        embeddings = {}
        if embedder:
            embeddings["embeddings_key"] = secrets.token_urlsafe(32)
            embeddings["embeddings_url"] = f"{self._url(self._plan('embedder', 'embedder', **embeddings).address)}/v1"
        names = [f"router-{number + 1}" for number in range(routers)]
        http_addresses = [self._address(name, "http") for name in names]
        self.http = [self._url(http) for http in http_addresses]
        self.routers = [
            self._plan("router", name, http=http, registry=self.registry, **embeddings).address
            for name, http in zip(names, http_addresses, strict=True)
        ]
        self.gateways = [
            self._url(self._plan("gateway", name, routers=",".join(self.routers)).address)
            for name in _numbered("gateway", gateways)
        ]
        events = self._setting("events")
        self.consoles = []
        for name in _numbered("observer", observers):
            own = {"console": self._address(name, "console"), "events": events or str(self.directory / name)}
            self._plan("observer", name, registry=self.registry, routers=",".join(self.routers), **own)
            self.consoles.append(self._url(own["console"]))
        if patrol:
            defaults = {"patrol_tokens": self.token, "console_url": next(iter(self.consoles), "")}
            own = {key: self._setting(key) or value for key, value in defaults.items()}
            self._plan("patrol", "patrol", routers=",".join(self.routers), **own)
        self._name_unannounced_ports()
        self._control: Control | None = None
        self._stand_in = stand_ins.StandIn(self.context, self.tls, Certificates.CLIENT_NAME)

    async def __aenter__(self) -> Self:
        try:
            await self._start()
        except BaseException:
            await self.__aexit__()
            raise
        stand_ins.active.append(self._stand_in)
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._control is not None:
            self._control.close()
        try:
            await self._stand_in.end()
            await self._stop_in_order()
        finally:
            # Any that still run are those that a cancellation left no time for.
            await asyncio.gather(*(process.kill() for process in self.processes.values()))
            if self._temporary is not None:
                self._temporary.cleanup()

    async def _stop_in_order(self) -> None:
        # Whoever depends on another goes first. A process that a test added counts as an agent.
        stages = ("patrol", "gateway", "router", "observer", "ledger", "embedder", "governor", "registry", "etcd")
        for stage in (None, *stages):
            kinds = {process: process.name.partition("-")[0] for process in self.processes.values()}
            due = [process for process, kind in kinds.items() if (kind if kind in stages else None) == stage]
            # Members of an etcd cluster that all leave at once wait in vain to hand over leadership.
            await asyncio.gather(*(process.stop(1 if stage == "etcd" else 35) for process in due))

    @property
    def control(self) -> Control:
        """The registry's blocking API, with the admin token."""
        if self._control is None:
            self._control = Control(self.registry, token=self.token, tls=self.tls)
        return self._control

    def client(self, token: str | None = None) -> Client:
        return Client(self.routers, token=token or self.token, tls=self.tls)

    def agent(self, name: str, **options: Any) -> Agent:
        """An Agent that belongs to this stack, with the admin token unless it is given another."""
        options = {"tls": self.tls, "tls_name": Certificates.CLIENT_NAME, **options}
        return Agent(name, context=self.context, **options)

    def process(self, name: str, command: Sequence[str], **environment: str) -> Process:
        """Another program, such as an agent, that finds this stack and stops with it. It is not started yet."""
        unset = {f"REACH_{each}": "" for each in ("TOKEN", "TOKEN_FILE", "REGISTRY", "ROUTERS")}
        found = {"REACH_CONTEXT": str(self.context), **unset}
        found |= _NO_TLS | {"REACH_AGENT_TLS_NAME": Certificates.CLIENT_NAME}
        process = self.processes[name] = Process(name, command, self._log(name), environment=found | environment)
        return process

    async def create_token(self, agent: str, **scopes: Any) -> str:
        """Takes `tenant`, `call`, `offer` and `roles`."""
        return (await asyncio.to_thread(self.control.create_token, agent, **scopes)).token

    async def apply(self, policy: Mapping[str, Any]) -> None:
        """Applies a policy document, and returns once every running router has it."""
        await asyncio.to_thread(self.control.apply, policy)
        await self.synced()

    async def synced(self) -> None:
        """Waits until every running router has put into effect all that the registries have."""
        running = [process for process in self.processes.values() if process.pid]

        async def status(process: Process) -> Any:
            return json.loads((await process.get(process.ready_url))[1])

        async def statuses(kind: str) -> list[Any]:
            return [await status(process) for process in running if process.name.partition("-")[0] == kind]

        async with timeout(30):
            newest = max((each["revision"] for each in await statuses("registry")), default=0)
            while any(each["revision"] < newest or each["loading_adapters"] for each in await statuses("router")):
                await asyncio.sleep(0.005)

    async def embedded(self, seconds: float = 900) -> None:
        """Waits for the embedder's model, which a first run downloads, and for the routers to have all vectors."""
        await self.processes["embedder"].ready(seconds)
        await self.synced()
        async with timeout(seconds):
            for name in self.processes:
                while name.startswith("router") and (await self.metrics(name))["reach_embeddings_filling"]:
                    await asyncio.sleep(0.05)

    async def metrics(self, name: str) -> dict[str, float]:
        """A process's samples, each under its name and labels as Prometheus writes them."""
        process = self.processes[name]
        _, text = await process.get(process.metrics_url)
        samples = (line.rpartition(" ") for line in text.decode().splitlines())
        return {series: float(value) for series, _, value in samples if not series.startswith("#")}

    async def _start(self) -> None:
        if self._etcd_nodes:
            program = str(await programs.find("etcd"))
            for node in self._etcd_nodes:
                node.command[0] = program
        awaited = [process for name, process in self.processes.items() if name not in self._latecomers]
        for process in awaited:
            await process.start(wait=False)
        async with contextlib.AsyncExitStack() as cleanup:
            waits = [asyncio.create_task(process.ready()) for process in awaited]
            for wait in waits:
                cleanup.callback(wait.cancel)
            await asyncio.gather(*waits)
        await self._linked()
        for name in self.processes.keys() & self._latecomers:
            await self.processes[name].start(wait=False)
        await self.publish()

    async def publish(self) -> None:
        """Writes the context file. It is the last step of a start, taken once calls can be made."""
        context: dict[str, object]
        context = {"registry": self.registry, "routers": self.routers, "http": self.http, "token": self.token}
        if self.gateways:
            context["gateway"] = self.gateways[0]
        if self.consoles:
            context["console"] = self.consoles[0]
        if self.certificates:
            context["tls"] = self.certificates.for_clients()
        write_private(self.context, json.dumps(context, indent=2) + "\n")

    async def _linked(self) -> None:
        async with timeout(30):
            for service in ("governor", "ledger", "observer"):
                if any(name.startswith(service) for name in self.processes):
                    for router in (name for name in self.processes if name.startswith("router")):
                        while not (await self.metrics(router))[f"reach_{service}_linked"]:
                            await asyncio.sleep(0.02)
        await self.synced()

    def _setting(self, name: str) -> str | None:
        variable = f"REACH_{name.upper()}"
        return self._settings.get(variable) or os.environ.get(variable)

    def _admin_token(self) -> str:
        # Kept apart from the context, since etcd takes it only once and a start may fail after that.
        path = self.directory / "admin-token"
        if not path.exists():
            write_private(path, self._settings.get("REACH_ADMIN_TOKEN") or f"reach_{secrets.token_urlsafe(32)}")
        return path.read_text().strip()

    def _plan_etcd(self, names: Sequence[str]) -> list[Process]:
        peers = {name: self._address(name, "peer") for name in names}
        for name in names:
            address, data = self._address(name, "listen"), self.directory / name
            self.processes[name] = member(name, address, peers, data, self._log(name), self.certificates)
        return [self.processes[name] for name in names]

    def _plan(self, service: str, name: str, **own: str) -> Process:
        listen, ops = self._address(name, "listen"), self._address(name, "ops")
        settings = {"listen": listen, "ops": ops, "advertise": "", "etcd": self.etcd, **own}
        variables = {f"REACH_{key.upper()}": value for key, value in settings.items()}
        process = self.processes[name] = Process(
            name,
            [self._python, "-m", f"reach_{service}"],
            self._log(name),
            # A module in the user's working folder must not replace one that the service imports.
            environment={"PYTHONSAFEPATH": "1"} | self._settings | variables,
            address=listen,
            ready_url=f"{self._url(ops)}/readyz",
            metrics_url=f"{self._url(ops)}/metrics",
        )
        if self.certificates:
            process.ssl_context = functools.partial(self.certificates.main.ssl_context, "client")
        return process

    def _name_unannounced_ports(self) -> None:
        """The egress policy learns all other ports through etcd, which these services do not use."""
        silent = [each for name, each in self.processes.items() if name.startswith(("gateway", "embedder", "patrol"))]
        ports = ",".join(f"{each.address},{each.environment['REACH_OPS']}" for each in silent)
        for process in self.processes.values():
            process.environment.setdefault("REACH_OWN_ADDRESSES", ports)

    def _url(self, address: str) -> str:
        return f"https://localhost:{address.rpartition(':')[2]}" if self.certificates else f"http://{address}"

    def _address(self, process: str, setting: str) -> str:
        return f"{_LOOPBACK}:{self._ports.get(f'{process}.{setting}') or free_port()}"

    def _log(self, name: str) -> Path:
        return self.directory / "logs" / f"{name}.log"


def write_private(path: Path, text: str) -> None:
    """Replaces the file in one step, readable by its owner alone."""
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
        draft.write(text)
    os.replace(draft.name, path)


def _numbered(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name}-{number + 1}" for number in range(count)]
