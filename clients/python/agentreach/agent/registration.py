"""Keeps an instance registered. It runs in a thread, so that a blocked event loop costs no lease."""

import contextlib
import functools
import logging
import random
import threading
from collections.abc import Callable
from time import monotonic

from agentreach.control import Control
from agentreach.errors import ReachError
from agentreach.transport.tls import Tls
from agentreach.transport.tokens import Given
from agentreach.v1.agent_pb2 import AgentDesc

log = logging.getLogger("agentreach")

_RPC_SECONDS = 3.0
_SHUTDOWN_TIMEOUT_SECONDS = 1.0
_MAX_PAUSE_SECONDS = 1.0


class Registration:
    def __init__(self, addresses: list[str], token: Given, agent: AgentDesc, secret: str, tls: Tls) -> None:
        """`addresses` may be changed in place later."""
        self._addresses, self._token, self._tls = addresses, token, tls
        self._control = self._connect()
        self._agent = agent
        self._secret = secret
        self._heartbeat_seconds = 0.0
        self._draining = False
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep, name="agentreach-heartbeat", daemon=True)
        self.instance_id = ""

    def start(self, max_wait: float) -> None:
        """Registers, waiting up to `max_wait` seconds for a registry, and starts the heartbeats."""
        give_up_at = monotonic() + max_wait
        warned = False
        while True:
            try:
                self._register()
                break
            except ReachError as error:
                if not error.retryable or monotonic() > give_up_at or self._stopping.wait(0.25):
                    raise
                if not warned:
                    log.warning("%s is waiting for a registry: %s", self._agent.name, error.message)
                    warned = True
        self._thread.start()

    def update(self, agent: AgentDesc) -> None:
        """Registers this description in place of the earlier one."""
        self._control.register(agent, self._secret, _RPC_SECONDS)
        self._agent = agent

    def _connect(self) -> Control:
        return Control(list(self._addresses), token=self._token, tls=self._tls)

    def _register(self) -> None:
        response = self._control.register(self._agent, self._secret, _RPC_SECONDS)
        self.instance_id, self._heartbeat_seconds = response.instance_id, response.heartbeat_seconds

    def _keep(self) -> None:
        failing = False
        while not self._stopping.is_set():
            try:
                self._renew()
                failing = False
            except ReachError as error:
                if not failing and not self._stopping.is_set():
                    log.warning("%s cannot renew its registration: %s", self._agent.name, error)
                failing = True
                self._stopping.wait(random.uniform(0.2, 1) * min(_MAX_PAUSE_SECONDS, self._heartbeat_seconds / 2))

    def _renew(self) -> None:
        self._control.replicas.addresses = list(self._addresses)
        # The registry holds the answer back until the next beat is due, or tells at once of a lost lease.
        timeout = self._heartbeat_seconds + min(_RPC_SECONDS, self._heartbeat_seconds)
        try:
            self._control.heartbeat(self.instance_id, wait=True, timeout=timeout)
        except ReachError as error:
            if error.code != "NOT_FOUND":
                raise
            if self._draining:  # A new record would bring new calls.
                self._stopping.set()
            elif not self._stopping.is_set():
                self._register()

    def announce_drain(self) -> None:
        self._draining = True
        self._tell(functools.partial(Control.drain, shutdown=True))

    def stop(self) -> None:
        self._stopping.set()
        self._control.close()
        if self._thread.is_alive():
            self._thread.join()
        self._tell(Control.deregister)

    def _tell(self, method: Callable[[Control, str, float], None]) -> None:
        # Routers also hear a go-away, and the lease runs out, so leaving needs no registry.
        if self.instance_id:
            with contextlib.suppress(ReachError), self._connect() as control:
                method(control, self.instance_id, _SHUTDOWN_TIMEOUT_SECONDS)
