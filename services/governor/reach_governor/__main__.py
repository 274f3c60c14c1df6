"""Assembles the governor."""

import secrets
from collections.abc import Sequence

from agentreach.v1.governor_pb2_grpc import add_GovernorServicer_to_server
from agentreach.v1.store_pb2 import ServiceRecord
from reach_common.runtime import host, service
from reach_common.runtime.settings import Address, ServiceSettings
from reach_common.store import keys, service_registration
from reach_common.store.durable import Durable
from reach_governor.rollouts import Rollouts
from reach_governor.servicer import GovernorServicer

_LEASE_SECONDS = 3


class Settings(ServiceSettings):
    listen: Address = "127.0.0.1:7402"
    """host:port for gRPC."""
    ops: Address = "127.0.0.1:7492"
    """host:port for /metrics, /healthz and /readyz, which need no token."""


async def assemble(governor: service.Service[Settings]) -> None:
    record = ServiceRecord(address=governor.address, secret=secrets.token_urlsafe(24))
    rollouts = Rollouts(governor.cluster, Durable(governor.etcd, governor.etcd_cache))
    servicer = GovernorServicer(governor.cluster, rollouts, record.secret)
    add_GovernorServicer_to_server(servicer, governor.grpc)  # type: ignore[arg-type]
    governor.grpc_services.append("agentreach.v1.Governor")
    governor.metrics += [servicer.metrics, rollouts.metrics]
    governor.spawn(servicer.run())
    governor.spawn(rollouts.run(servicer.is_leading))
    campaign = governor.spawn(
        service_registration.hold(
            governor.etcd,
            governor.etcd_cache,
            {keys.GOVERNOR: record.SerializeToString()},
            _LEASE_SECONDS,
            election=keys.GOVERNOR_ELECTION,
            on_change=servicer.lead,
        )
    )

    async def hand_over() -> None:
        await host.stop(campaign)
        await servicer.wait_for_routers_to_move()

    governor.drains.append(hand_over)


def main(argv: Sequence[str] | None = None) -> None:
    host.main("governor", Settings, service.Service, assemble, argv)


if __name__ == "__main__":
    main()
