"""Assembles the registry."""

from collections.abc import Sequence

from pydantic import Field, SecretStr

from agentreach.v1.admin_pb2_grpc import add_AdminServicer_to_server
from agentreach.v1.registry_pb2_grpc import add_RegistryServicer_to_server
from reach_common.runtime import host, service
from reach_common.runtime.settings import Address, ServiceSettings
from reach_common.store.durable import Durable
from reach_registry.admin_servicer import AdminServicer
from reach_registry.drains import Drains
from reach_registry.health_checks import HealthChecks
from reach_registry.instances import Instances
from reach_registry.policies import Policies
from reach_registry.registration_quota import RegistrationQuota
from reach_registry.registry_servicer import RegistryServicer
from reach_registry.rollouts import Rollouts
from reach_registry.tokens import Tokens


class Settings(ServiceSettings):
    listen: Address = "127.0.0.1:7401"
    """host:port for gRPC."""
    ops: Address = "127.0.0.1:7491"
    """host:port for /metrics, /healthz and /readyz, which need no token."""
    admin_token: SecretStr | None = Field(None, min_length=24)
    """Becomes the first admin token if etcd is new. Use at least 24 random characters."""
    recovery_token: SecretStr | None = Field(None, min_length=24)
    """For when every admin token is lost: becomes one for an hour. Each value serves once."""
    max_instances: int = Field(10_000, ge=2)
    """One tenant's instances, each counted once per 8 KiB of its description. One agent may have half of them."""
    max_tokens: int = Field(10_000, ge=2)
    """The tokens of one tenant."""
    max_total_instances: int = Field(50_000, ge=4)
    """The instances of all tenants, counted alike. A tenant may have three quarters of what the others leave."""
    max_total_tokens: int = Field(50_000, ge=4)
    """The tokens of all tenants, shared in the same way."""


async def assemble(registry: service.Service[Settings]) -> None:
    durable = Durable(registry.etcd, registry.etcd_cache)
    tokens = Tokens(
        registry.etcd, durable, registry.cluster, registry.settings.max_tokens, registry.settings.max_total_tokens
    )
    instances = Instances(
        registry.etcd,
        registry.etcd_cache,
        RegistrationQuota(registry.etcd_cache, registry.settings.max_instances, registry.settings.max_total_instances),
    )
    checks = HealthChecks(durable, registry.cluster, instances)
    drains = Drains(durable, registry.etcd_cache, registry.settings.max_instances)
    policies = Policies(registry.etcd, durable, registry.cluster)
    rollouts = Rollouts(durable, registry.cluster, instances)

    servicer = RegistryServicer(registry.cluster, instances, checks, drains)
    add_RegistryServicer_to_server(servicer, registry.grpc)  # type: ignore[arg-type]
    admin = AdminServicer(registry.etcd, registry.cluster, tokens, policies, rollouts, durable)
    add_AdminServicer_to_server(admin, registry.grpc)  # type: ignore[arg-type]
    registry.grpc_services += ["agentreach.v1.Registry", "agentreach.v1.Admin"]

    registry.spawn(checks.run())
    if first := registry.settings.admin_token:
        registry.spawn(tokens.bootstrap(first.get_secret_value().strip()))
    if spare := registry.settings.recovery_token:
        registry.spawn(tokens.recover(spare.get_secret_value().strip()))
    registry.readiness.append(lambda: None if registry.etcd_cache.lineage else "a first token: set REACH_ADMIN_TOKEN")
    registry.metrics.append(instances.metrics)
    registry.drains.append(instances.release_heartbeats)


def main(argv: Sequence[str] | None = None) -> None:
    host.main("registry", Settings, service.Service, assemble, argv)


if __name__ == "__main__":
    main()
