"""A process's certificate files, which are read again for each new connection, and when it may do without them."""

import functools
import ipaddress
import logging
import os
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agentreach.errors import ReachError

log = logging.getLogger("agentreach")

File = str | os.PathLike[str]
_FILES, _SWITCHES = ("ca", "cert", "key"), ("mutual", "plaintext")
_VARIABLES = {name: f"REACH_TLS_{name.upper()}" for name in (*_FILES, "name", "mutual")}
_VARIABLES["plaintext"] = "REACH_PLAINTEXT"
_YES, _NO = ("1", "true", "t", "yes", "y", "on"), ("0", "false", "f", "no", "n", "off")


@dataclass(frozen=True)
class Pem:
    ca: bytes | None
    certificate: bytes | None
    key: bytes | None = field(repr=False)

    def load_into(self, context: ssl.SSLContext) -> ssl.SSLContext:
        """Raises OSError or ValueError for parts that are not PEM, or do not fit together."""
        if self.ca is not None:
            context.load_verify_locations(cadata=self.ca.decode("ascii", "ignore"))
        if self.certificate is not None and self.key is not None:
            import tempfile  # It is slow to import, and few callers have a certificate.

            # The ssl module reads a key only from a file. This one is private, and gone at once.
            with tempfile.TemporaryDirectory() as folder:
                (pair := Path(folder, "pair.pem")).write_bytes(self.certificate + b"\n" + self.key)
                # Without a password, OpenSSL would ask the terminal for one.
                context.load_cert_chain(pair, password="")
        return context


class Tls:
    """With `ca`, every connection uses TLS and trusts those authorities alone. `Tls()` is no TLS.

    `cert` and `key` are shown both as a server and as a client. `name` is looked for in a service's certificate in
    place of the host dialled. With `mutual`, this process's ports refuse clients that have no certificate from `ca`.
    `plaintext` lets it open a port that it has no certificate for.
    """

    def __init__(
        self,
        ca: File | None = None,
        cert: File | None = None,
        key: File | None = None,
        *,
        name: str = "",
        mutual: bool = False,
        plaintext: bool = False,
    ) -> None:
        if bool(cert) != bool(key):
            raise ReachError("INVALID", "a TLS certificate and its key must be given together")
        if (cert or name) and not ca:
            raise ReachError("INVALID", "TLS needs a CA file, by which to check the other end")
        if mutual and not cert:
            raise ReachError("INVALID", "mutual TLS needs a CA file, a certificate and its key")
        self.ca, self.cert, self.key = (
            Path(file).expanduser().absolute() if file else None for file in (ca, cert, key)
        )
        self.name, self.mutual, self.plaintext = name, mutual, plaintext
        self._problem = ""
        self._pem = Pem(None, None, None)
        self._reload()

    def pem(self) -> Pem:
        """The files as they are now, or as they last were while they are half-written or do not fit together."""
        try:
            self._reload()
            self._problem = ""
        except ReachError as error:
            if error.message != self._problem:
                log.warning("keeping the earlier certificates: %s", error.message)
            self._problem = error.message
        return self._pem

    def check_listener(self, address: str, how: str) -> None:
        """`how` is the caller's way to allow plaintext."""
        if not (self.cert or self.plaintext or (is_loopback(address) and not self.ca)):
            raise ReachError(
                "INVALID",
                f"refusing to listen on {address} without TLS: set REACH_TLS_CA, REACH_TLS_CERT and REACH_TLS_KEY, "
                f"or allow unencrypted traffic with {how}",
            )

    def _reload(self) -> None:
        pem = Pem(_read("CA", self.ca), _read("certificate", self.cert), _read("key", self.key))
        if pem != self._pem:
            _check(Pem(pem.ca, None, None), f"the TLS CA file {self.ca} does not hold PEM certificates")
            _check(
                Pem(None, pem.certificate, pem.key),
                f"{self.cert} and {self.key} are not a PEM certificate and its unencrypted key",
            )
            self._pem = pem


def _read(what: str, file: Path | None) -> bytes | None:
    try:
        return file.read_bytes() if file else None
    except OSError as error:
        raise ReachError("INVALID", f"cannot read the TLS {what} file {file}: {error.strerror}") from None


def _check(pem: Pem, problem: str) -> None:
    try:
        pem.load_into(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    except (OSError, ValueError):
        raise ReachError("INVALID", problem) from None


def is_loopback(address: str) -> bool:
    """For a host:port. Of names, only `localhost` is known to stay on this host."""
    host = address.rpartition(":")[0].strip("[]")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


_process: Tls | None = None


def use(tls: Tls) -> None:
    """Makes it the default of every connection and port of this process."""
    global _process
    _process = tls


def default(stored: Mapping[str, Any] | None = None) -> Tls:
    """What `use` was given, else the REACH_TLS_* variables, with `stored` for those that are not set."""
    if _process is not None:
        return _process
    found = {name: value for name, variable in _VARIABLES.items() if (value := os.environ.get(variable))}
    for name in found.keys() & _SWITCHES:
        if found[name].lower() not in (*_YES, *_NO):
            raise ReachError("INVALID", f"{_VARIABLES[name]} must be true or false")
    switches = {name: found[name].lower() in _YES for name in found.keys() & _SWITCHES}
    return _shared(**{**(stored or {}), **found, **switches})


# One object for the same files, so that all its users get through a moment in which they are half-written.
_shared = functools.lru_cache(maxsize=32)(Tls)
