"""The router's settings."""

from pathlib import Path

from pydantic import Field, SecretStr

from reach_common.runtime.settings import Address, Addresses, ServiceSettings


class Settings(ServiceSettings):
    listen: Address = "127.0.0.1:7400"
    """host:port for gRPC."""
    http: Address = "127.0.0.1:7480"
    """host:port for the HTTP API."""
    ops: Address = "127.0.0.1:7490"
    """host:port for /metrics, /healthz and /readyz, which need no token."""
    registry: Addresses = "127.0.0.1:7401"
    """Registry replicas, separated by commas."""
    max_in_flight: int = Field(4096, ge=1)
    """Calls at once, beyond which they queue."""
    max_in_flight_mib: int = Field(256, ge=16)
    """Their payloads together."""
    max_queued: int = Field(2048, ge=1)
    """Calls that may wait, for any limit, before some get OVERLOADED."""
    max_queued_mib: int = Field(128, ge=16)
    """Their payloads together."""
    max_tasks: int = Field(1024, ge=0)
    """Tasks that this router runs at once. One capability gets at most half."""
    max_stream_seconds: float = Field(0, ge=0)
    """Asks SDK callers to dial again within this time, so that a load balancer can move them. 0 never does."""
    public_url: str = Field("", pattern="^(https?://.+)?$")
    """Where people reach the HTTP API, for the links in approval requests."""
    secrets_dir: Path | None = None
    """Holds the secrets that policy names, each as the file TENANT/NAME."""
    max_hops: int = Field(16, ge=1)
    """The longest chain of agents calling agents."""
    embeddings_url: str = Field("", pattern="^(https?://.+)?$")
    """The base URL of an OpenAI-compatible API, such as http://127.0.0.1:7405/v1. Without it, only wording counts."""
    embeddings_model: str = ""
    embeddings_key: SecretStr = SecretStr("")
