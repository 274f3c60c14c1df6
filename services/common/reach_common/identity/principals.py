"""Who a token stands for, and what it may do."""

import hashlib

from agentreach.errors import ReachError
from agentreach.v1.admin_pb2 import Token
from reach_common import names
from reach_common.identity.revocable import Revocable

ROLES = ("viewer", "approver", "admin")


def digest(token: str) -> str:
    """Tokens are long and random, so a plain hash protects them."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


class Principal(Revocable):
    """`digest` is the hash of the token's first secret, which names the token through all its rotations."""

    __slots__ = ("_on_policy", "digest", "is_policy", "may_call", "may_offer", "name", "roles", "tenant", "token")

    def __init__(self, token: Token, token_digest: str) -> None:
        super().__init__()
        self.token = token
        self.digest = token_digest
        self.tenant = token.principal.tenant
        self.name = token.principal.name
        self.roles = frozenset(token.principal.roles)
        self.may_call = names.matcher(token.principal.call)
        self.may_offer = names.matcher(token.principal.offer)
        self.is_policy = False
        self._on_policy: Principal | None = None

    def on_policy(self) -> "Principal":
        """The same caller, for the calls that policy makes on its behalf. Those need no right of its own."""
        if self._on_policy is None:
            token = Token(principal={"tenant": self.tenant, "name": self.name, "call": ["*"]})  # type: ignore[arg-type]
            self._on_policy = Principal(token, self.digest)
            self._on_policy.is_policy = True
        return self._on_policy

    def has(self, role: str) -> bool:
        return role in self.roles or "admin" in self.roles

    def require(self, role: str) -> None:
        if not self.has(role):
            raise ReachError("FORBIDDEN", f"this needs the {role} role, which the token of {self.name} lacks")

    def governs(self, tenant: str) -> bool:
        """The default tenant's admins run the installation, and so manage every tenant's tokens."""
        return "admin" in self.roles and self.tenant in (tenant, names.DEFAULT_TENANT)
