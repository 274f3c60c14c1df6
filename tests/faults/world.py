"""The system under test: the stack, its agents and the network between them, and the history of one scenario."""

import asyncio
import contextlib
import itertools
import json
import sys
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from time import monotonic
from typing import Any, Literal

import aiohttp

from agentreach import ReachError
from agentreach.control import Control
from agentreach.testing import Process, Stack
from agentreach.testing.ports import free_port
from agentreach.transport import dial
from tests.faults import doors
from tests.faults.agents.work import Setup, read_journals
from tests.faults.desk import CHANNEL, Desk
from tests.faults.durable import DurableCallers, stored_tasks
from tests.faults.history import DEFAULT_DRAIN_SECONDS, Gate, History, PolicyChange, role
from tests.faults.load import Load
from tests.faults.network import Network
from tests.postgresql import PostgreSQL

_ROOT = Path(__file__).parents[2]
_SETTLE_SECONDS = 30
_LEDGERS = {"": 0, "sqlite": 1, "postgresql": 2}
# A deploy takes an instance two further, so the odd and the even ones never mix.
VERSIONS = [f"v{number}" for number in range(1, 9)]
_CRASH_REPORTS = {"PYTHONFAULTHANDLER": "1"}
_HELD_GAUGES = ("reach_calls_open", "reach_calls_in_flight", "reach_calls_queued", "reach_bytes_in_flight")


@dataclass(frozen=True)
class AgentPlan:
    """It runs as two instances, named such as `sdk-stock-1`."""

    program: Literal["sdk", "http"]
    name: str
    reads: Sequence[str] = ()
    writes: Sequence[str] = ()
    max_concurrency: int = 0
    drain_seconds: float = DEFAULT_DRAIN_SECONDS
    tenant: str = "default"
    has_canary: bool = False
    """The second instance is one version ahead."""

    @property
    def instances(self) -> list[str]:
        return [f"{self.program}-{self.name}-{number}" for number in (1, 2)]


@dataclass(frozen=True)
class Plan:
    agents: Sequence[AgentPlan]
    policy: Mapping[str, Any] = field(default_factory=dict)
    """By capability, and the same for every tenant."""
    routers: int = 2
    replicated: bool = True
    """Three etcd nodes, two registries and two governors; otherwise one of each."""
    relayed: bool = False
    """Needed for cuts."""
    database: Literal["", "sqlite", "postgresql"] = ""
    """Adds one ledger on SQLite, or two on PostgreSQL."""
    callers: Sequence[str] = ("load",)
    """Each has a token in every tenant."""
    router_settings: Mapping[str, float] = field(default_factory=dict)

    @property
    def tenants(self) -> list[str]:
        return sorted({agent.tenant for agent in self.agents})


class World:
    callers: DurableCallers
    load: Load

    def __init__(self, plan: Plan, directory: Path, seed: int) -> None:
        self._plan = plan
        self._seed = seed
        self.history = History()
        self.network = Network(plan.relayed)
        nodes, replicas = (3, 2) if plan.replicated else (1, 1)
        self.database = PostgreSQL() if plan.database == "postgresql" else None
        self.stack = Stack(
            directory,
            routers=plan.routers,
            registries=replicas,
            governors=replicas,
            ledgers=_LEDGERS[plan.database],
            etcd_nodes=nodes,
            settings={
                "database": self.database.url if self.database else directory / "ledger.db",
                "tenant_addresses": ",".join(f"{each}=127.0.0.1" for each in plan.tenants if each != "default"),
            },
        )
        self.processes = self.stack.processes
        self.instances: list[str] = []
        self.drain_seconds: dict[str, float] = defaultdict(lambda: DEFAULT_DRAIN_SECONDS)
        for router in self.all("router"):
            router.environment |= {f"REACH_{key.upper()}": str(value) for key, value in plan.router_settings.items()}
            self.drain_seconds[router.name] = plan.router_settings.get("drain_seconds", DEFAULT_DRAIN_SECONDS)
        self._setups: dict[str, Setup] = {}
        self._admins: dict[str, str] = {}
        self._holds = itertools.count()
        self._journals = directory / "journals"
        self._journals.mkdir()
        self._urls = [
            f"http://{self.network.front(router.name, router.environment['REACH_HTTP'])}"
            for router in self.all("router")
        ]
        self._desk = Desk(self.history, self._urls, seed)
        self._route_through_relays()
        for process in self.processes.values():
            process.environment |= _CRASH_REPORTS

    def all(self, kind: str) -> list[Process]:
        return [process for name, process in self.processes.items() if role(name) == kind]

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """The history is complete once the block is left."""
        async with contextlib.AsyncExitStack() as exits:
            exits.push_async_callback(self.network.close)
            await self.network.accept()
            if self.database is not None:
                await exits.enter_async_context(self.database)
            await exits.enter_async_context(self.stack)
            exits.push_async_callback(self._kill_all)
            self.history.secrets["the admin token"] = self.stack.token
            tokens, approvers = {}, {}
            for tenant in self._plan.tenants:
                await self._apply_first_policy(tenant)
                approvers[tenant] = await self._create_token("approver", tenant, roles=["approver"])
                for caller in self._plan.callers:
                    tokens[tenant, caller] = await self._create_token(caller, tenant, call=["*"])
            for agent in self._plan.agents:
                await self._start_agent(agent)
            for capability, entry in self._plan.policy.items():
                if "approval" in entry:
                    self.history.gates.append(Gate(capability))
                if "forward_to" in entry:
                    self.history.offers[capability] = self.history.offers[entry["forward_to"]]
            await self.stack.synced()
            await exits.enter_async_context(self._desk.open(approvers))
            if amiss := await self.settle(2 * _SETTLE_SECONDS):
                raise OSError(f"the system in {self.stack.directory} did not start: {'; '.join(amiss)}")
            self.callers = DurableCallers(self._fronts("router").split(","), self._urls, tokens, self._desk)
            exits.push_async_callback(self.callers.close)
            self.load = Load(self.callers, self.history, self._seed)
            yield
            await self.load.finish()
            await self._desk.finish()
            await self.inspect()

    async def settle(self, seconds: float = _SETTLE_SECONDS) -> list[str]:
        """Waits until the system is whole, and returns what is still amiss if that takes too long."""
        give_up_at = monotonic() + seconds
        while (amiss := await self._amiss()) and monotonic() < give_up_at:
            await asyncio.sleep(0.2)
        return amiss

    @contextlib.asynccontextmanager
    async def changed_policy(self, name: str, capabilities: Mapping[str, Any]) -> AsyncIterator[PolicyChange]:
        """Every router has these entries of the default tenant during the block, and none has them afterwards."""
        control = self.stack.control
        before, _ = await _persist(lambda: asyncio.to_thread(control.policy))
        self.history.changes.append(change := PolicyChange(name, monotonic()))
        await _persist(lambda: asyncio.to_thread(control.apply, {"capabilities": dict(capabilities)}))
        await _persist(self.stack.synced)
        change.in_force = monotonic()
        yield change
        change.undo_began = monotonic()
        # To a revision, since a plain undo that is sent again would take back one change more.
        await _persist(lambda: asyncio.to_thread(control.undo_policy, before))
        await _persist(self.stack.synced)
        change.undone = monotonic()

    @contextlib.contextmanager
    def holding(self) -> Iterator[Path]:
        """A folder for an order's `hold`. It gets a file for each call that an agent holds."""
        folder = self.stack.directory / "holds" / str(next(self._holds))
        folder.mkdir(parents=True)
        yield folder
        self.release(folder)

    def release(self, hold: Path) -> None:
        with contextlib.suppress(FileNotFoundError):
            hold.rename(hold.with_suffix(".released"))

    def upgrade(self, instance: Process) -> None:
        """Its next start is that of a new version."""
        setup = self._setups[instance.name]
        setup = replace(setup, version=VERSIONS[(VERSIONS.index(setup.version) + 2) % len(VERSIONS)])
        self._setups[instance.name], instance.command[-1] = setup, json.dumps(asdict(setup))

    async def leading_governor(self) -> str:
        names = [governor.name for governor in self.all("governor")]
        routers = {name: (await self.stack.metrics(name))["reach_governor_routers"] for name in names}
        return max(names, key=routers.__getitem__)

    async def _amiss(self) -> list[str]:
        if dead := [f"{name} is not running" for name, process in self.processes.items() if not process.pid]:
            return dead
        count = len(self.instances)
        leases = Counter(agent.tenant for agent in self._plan.agents for _ in agent.instances)
        wanted = {
            "registry": {f'reach_leases{{tenant="{tenant}"}}': each for tenant, each in leases.items()},
            "governor": {},
            "ledger": {"reach_ledger_database_up": 1},
            "router": {
                "reach_instances": count,
                "reach_instances_down": 0,
                "reach_instances_lapsed": 0,
                "reach_governor_linked": 1,
                "reach_ledger_linked": bool(self._plan.database),
            },
        }
        amiss, leaders = [], []
        for kind, gauges in wanted.items():
            for process in self.all(kind):
                samples = await self.stack.metrics(process.name)
                for gauge, value in (gauges | {"reach_etcd_connected": 1, "reach_etcd_diverged": 0}).items():
                    if samples.get(gauge) != value:
                        amiss.append(f"{gauge} of {process.name} is {samples.get(gauge)}, not {value}")
                amiss += [
                    f"{process.name} has {series}"
                    for series, value in samples.items()
                    if value and series.startswith("reach_breaker_open")
                ]
                if samples.get("reach_governor_leading"):
                    leaders.append(samples["reach_governor_routers"])
        if leaders != [self._plan.routers]:
            amiss.append(f"the leading governors serve {leaders} routers")
        return amiss

    def _fronts(self, kind: str) -> str:
        return ",".join(self.network.front(process.name, process.address) for process in self.all(kind))

    def _route_through_relays(self) -> None:
        for kind in ("registry", "governor", "ledger", "router"):
            for process in self.all(kind):
                process.environment["REACH_ETCD"] = self._fronts("etcd")
                process.environment["REACH_ADVERTISE"] = self.network.front(process.name, process.address)
        for router in self.all("router"):
            router.environment["REACH_REGISTRY"] = self._fronts("registry")
        for node in self.all("etcd"):
            peer = next(flag for flag in node.command if flag.startswith("--listen-peer-urls")).partition("//")[2]
            front = self.network.front(node.name, peer)
            for other in self.all("etcd"):
                other.command = [
                    flag.replace(peer, front) if flag.startswith("--initial-") else flag for flag in other.command
                ]

    async def _create_token(self, name: str, tenant: str, **rights: Sequence[str]) -> str:
        token = await self.stack.create_token(name, tenant=tenant, **rights)
        self.history.secrets[f"the token of {name} in {tenant}"] = token
        return token

    async def _apply_first_policy(self, tenant: str) -> None:
        token = self._admins[tenant] = await self._create_token("operator", tenant, roles=["admin"])
        policy = {"capabilities": dict(self._plan.policy), "channels": {CHANNEL: self._desk.channel}}
        with Control(self.stack.registry, token=token, tls=self.stack.tls) as control:
            await _persist(lambda: asyncio.to_thread(control.apply, policy))

    async def _start_agent(self, agent: AgentPlan) -> None:
        capabilities = [*agent.reads, *agent.writes]
        token = await self._create_token(agent.name, agent.tenant, offer=capabilities, call=capabilities)
        for number, name in enumerate(agent.instances):
            port = free_port()
            address = f"127.0.0.1:{port}"
            self.drain_seconds[name] = agent.drain_seconds
            setup = self._setups[name] = Setup(
                name=agent.name,
                reads=[*agent.reads],
                writes=[*agent.writes],
                max_concurrency=agent.max_concurrency,
                drain_seconds=agent.drain_seconds,
                version=VERSIONS[number if agent.has_canary else 0],
                port=port,
                advertise=self.network.front(name, address),
                journal=str(self._journals / name),
            )
            process = self.stack.process(
                name,
                [sys.executable, "-m", f"tests.faults.agents.{agent.program}", json.dumps(asdict(setup))],
                PYTHONPATH=str(_ROOT),
                REACH_TOKEN=token,
                REACH_REGISTRY=self._fronts("registry"),
                REACH_ROUTERS=self._fronts("router"),
                ROUTER_URLS=",".join(self._urls),
                **_CRASH_REPORTS,
            )
            process.address = address
            self.instances.append(name)
            for capability in capabilities:
                self.history.offers[capability].add(name)
            await self.network.accept(name)
            await process.start()

    async def inspect(self) -> None:
        """Completes the history, which is for when no call is open."""
        history = self.history
        # A call that its caller gave up on leaves the router a moment later.
        for _ in range(50):
            metrics = {router.name: await self.stack.metrics(router.name) for router in self.all("router")}
            history.held = {f"{gauge} of {name}": metrics[name][gauge] for name in metrics for gauge in _HELD_GAUGES}
            if not any(history.held.values()):
                break
            await asyncio.sleep(0.1)
        history.executions = read_journals(self._journals)
        addresses = {name: process.address for name, process in self.processes.items()}
        history.doors = await doors.knock(addresses, self.stack.http)
        history.stored = {}
        for tenant in self._plan.tenants:
            await self._inspect_tenant(tenant)
        history.texts["the list of tokens"] = str(await asyncio.to_thread(self.stack.control.tokens))
        for name, process in self.processes.items():
            history.texts[f"the log of {name}"] = process.log.read_text(errors="replace")
            if process.metrics_url:
                history.texts[f"the metrics of {name}"] = str(await self.stack.metrics(name))

    async def _inspect_tenant(self, tenant: str) -> None:
        history, url, paths = self.history, self.stack.http[0], ["/v1/agents"]
        async with aiohttp.ClientSession(headers=dict(dial.bearer(self._admins[tenant]))) as session:
            if self._plan.database:
                paths += ["/v1/tasks", "/v1/approvals?closed=true"]
                accepted = [call for call in history.tasks() if call.order.tenant == tenant]
                history.stored |= await stored_tasks(session, url, accepted)
                async with self.stack.client(history.secrets[f"the token of load in {tenant}"]) as client:
                    history.secrets[f"the secret that signs callbacks in {tenant}"] = await client.signing_secret()
            for path in paths:
                listing = await session.get(url + path, raise_for_status=True)
                history.texts[f"the listing at {path} in {tenant}"] = await listing.text()

    async def _kill_all(self) -> None:
        await asyncio.gather(*(process.kill() for process in self.processes.values()))


async def _persist(request: Callable[[], Awaitable[Any]]) -> Any:
    """Sends it again while a fault is in its way."""
    give_up_at = monotonic() + 2 * _SETTLE_SECONDS
    while True:
        try:
            return await request()
        except (ReachError, OSError):
            if monotonic() > give_up_at:
                raise
        await asyncio.sleep(0.2)
