"""One instance's credentials, read from the tenant's secrets as they are now."""

import base64
import re
import ssl
from collections.abc import Awaitable, Callable
from typing import AnyStr, NamedTuple, TypeVar
from urllib.parse import quote_plus

from agentreach.errors import ReachError
from agentreach.transport.tls import Pem
from reach_common import dial, names
from reach_common.identity.secrets import Secrets
from reach_common.net.guard import Egress
from reach_common.policy.auth import Auth, Identity, OAuth2
from reach_router.adapters.auth.oauth2 import AccessToken
from reach_router.failures import Failed, Failure, Fault

T = TypeVar("T")

_ENTITIES = {"&": "amp", "<": "lt", ">": "gt", '"': "quot", "'": "apos"}


class Proof(NamedTuple):
    """The credentials of one request."""

    headers: dict[str, str]
    password: str = ""

    def without_secrets(self, words: AnyStr) -> AnyStr:
        """Servers like to quote the key that they refuse."""
        for secret in filter(None, (*(value.rpartition(" ")[2] for value in self.headers.values()), self.password)):
            pattern = "".join(map(_spellings, secret))
            if isinstance(words, str):
                words = re.sub(pattern, "[secret]", words)
            else:
                words = re.sub(pattern.encode(), b"[secret]", words)
        return words


def _spellings(character: str) -> str:
    """A pattern for it, also as JSON, XML or a URL may escape it. Keys in base64 have `/`, `+` and `=`."""
    if character.isascii() and character.isalnum():
        return character
    number, plain = ord(character), re.escape(character)
    escaped = rf"\\u{number:04x}|&#0*{number};|&#x0*{number:x};|{re.escape(quote_plus(character))}"
    entity = f"&{_ENTITIES[character]};|" if character in _ENTITIES else ""
    return rf"(?:{entity}(?i:{escaped})|\\{plain}|{plain})"


class Credentials:
    """`ref` is a call's `auth_token_ref`. Every method may raise Failed, which says that the call did not run."""

    def __init__(self, auth: Auth, tenant: str, secrets: Secrets, sessions: dial.HttpSessions) -> None:
        self._auth = auth
        self._tenant = tenant
        self._secrets = secrets
        self._sessions = sessions
        self._tokens: dict[str, AccessToken] = {}
        self._ssl: tuple[Pem, ssl.SSLContext] | None = None

    async def present(self, ref: str, send: Callable[[Proof], Awaitable[T]]) -> T:
        """Calls `send`. If that fails with the status 401, and an access token can be renewed, it does so again."""
        proof = await self._proof(ref)
        try:
            return await send(proof)
        except Failed as failed:
            token = self._tokens.get(ref)
            if not (failed.failure.status == 401 and token and token.discard(proof.headers["Authorization"])):
                raise
        try:
            return await send(await self._proof(ref))
        except Failed as failed:
            if failed.failure.status == 401:
                token.renewal_was_futile()
            raise

    async def _proof(self, ref: str) -> Proof:
        login = self.login(ref)
        return Proof(await self.headers(ref), login[1] if login else "")

    async def headers(self, ref: str = "") -> dict[str, str]:
        identity, headers = self._identity(ref), {}
        # An agent must be able to trust the tenant's header.
        if identity.api_key and identity.api_key.header.title() != dial.TENANT_HEADER:
            headers[identity.api_key.header] = self._header_secret(identity.api_key.secret_ref)
        if identity.bearer:
            headers["Authorization"] = f"Bearer {self._header_secret(identity.bearer.secret_ref)}"
        elif login := self.login(ref):
            headers["Authorization"] = _basic(*login)
        elif identity.oauth2:
            headers["Authorization"] = await self._access_token(ref, identity.oauth2)
        return headers

    def login(self, ref: str = "") -> tuple[str, str] | None:
        """The user and password, for protocols that do not send them as a header."""
        basic = self._identity(ref).basic
        return (basic.user, self._secret(basic.password_ref)) if basic else None

    def tls(self) -> Pem | None:
        if (refs := self._auth.tls) is None:
            return None
        names = (refs.ca_ref, refs.certificate_ref, refs.key_ref)
        return Pem(*(f"{self._secret(name)}\n".encode() if name else None for name in names))

    def ssl_context(self) -> ssl.SSLContext | None:
        """The same object until one of its secrets changes."""
        if (tls := self.tls()) is None:
            return None
        if self._ssl is None or self._ssl[0] != tls:
            try:
                self._ssl = tls, dial.ssl_context(tls)
            except (OSError, ValueError):
                raise _lacking("its TLS secrets must be PEM, with an unencrypted key that fits") from None
        return self._ssl[1]

    def _identity(self, ref: str) -> Identity:
        if ref and ref not in self._auth.named:
            raise Failed.invalid(f"auth_token_ref {ref!r:.60} names none of the target's credentials")
        return self._auth.named[ref] if ref else self._auth

    async def _access_token(self, ref: str, client: OAuth2) -> str:
        secret = self._secret(client.client_secret_ref)
        form = {"grant_type": "client_credentials", "scope": " ".join(client.scopes), "audience": client.audience}
        headers = {"Accept": "application/json"}
        if client.client_auth == "basic":
            headers["Authorization"] = _basic(quote_plus(client.client_id), quote_plus(secret))
        else:
            form |= {"client_id": client.client_id, "client_secret": secret}
        form = {name: value for name, value in form.items() if value}
        tls = self.ssl_context() or True
        if (token := self._tokens.get(ref)) is None or token.client_secret != secret:
            token = self._tokens[ref] = AccessToken(secret)
        # Policy names the token's URL, so it does not matter where the agent registered from.
        session = self._sessions.of(Egress(self._tenant))
        try:
            return await token.get(
                lambda: session.post(
                    names.as_written(client.token_url), data=form, headers=headers, ssl=tls, allow_redirects=False
                )
            )
        except ReachError as error:
            raise _lacking(error.message) from None

    def _header_secret(self, name: str) -> str:
        secret = self._secret(name)
        if not (secret and secret.isascii() and secret.isprintable()):
            raise _lacking(f"the secret {name} must be one line of ASCII")
        return secret

    def _secret(self, name: str) -> str:
        try:
            return self._secrets.get(self._tenant, name)
        except ReachError as error:
            raise _lacking(error.message) from None


def _basic(user: str, password: str) -> str:
    return f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"


def _lacking(cause: str) -> Failed:
    return Failed(Failure(Fault.DECLINED, f"was not called, for lack of credentials: {cause}"))
