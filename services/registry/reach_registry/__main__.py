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
from reach_registry.registration_quota import RegistrationQuota
from reach_registry.registry_servicer import RegistryServicer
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
    settings, store, etcd_cache, cluster = registry.settings, registry.etcd, registry.etcd_cache, registry.cluster
    durable = Durable(store, etcd_cache)
    tokens = Tokens(store, durable, cluster, settings.max_tokens, settings.max_total_tokens)
    quota = RegistrationQuota(etcd_cache, settings.max_instances, settings.max_total_instances)
    instances = Instances(store, etcd_cache, quota)
    checks = HealthChecks(durable, cluster, instances)
    drains = Drains(durable, etcd_cache, settings.max_instances)
    servicer = RegistryServicer(cluster, instances, checks, drains)
    add_RegistryServicer_to_server(servicer, registry.grpc)  # type: ignore[arg-type]
    admin = AdminServicer(store, durable, cluster, tokens, instances)
    add_AdminServicer_to_server(admin, registry.grpc)  # type: ignore[arg-type]
    registry.grpc_services += ["agentreach.v1.Registry", "agentreach.v1.Admin"]

    registry.spawn(checks.run())
    if first := settings.admin_token:
        registry.spawn(tokens.bootstrap(first.get_secret_value().strip()))
    if spare := settings.recovery_token:
        registry.spawn(tokens.recover(spare.get_secret_value().strip()))
    registry.readiness.append(lambda: None if etcd_cache.lineage else "a first token: set REACH_ADMIN_TOKEN")
    registry.metrics.append(instances.metrics)
    registry.drains.append(instances.release_heartbeats)


def main(argv: Sequence[str] | None = None) -> None:
    host.main("registry", Settings, service.Service, assemble, argv)


if __name__ == "__main__":
    main()
