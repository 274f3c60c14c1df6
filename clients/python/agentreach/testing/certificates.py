"""Throwaway certificate authorities, and folders of certificates that change as a mounted Kubernetes Secret does."""

import ssl
import tempfile
from pathlib import Path
from typing import Any

from agentreach.transport.tls import Tls

_FILES = ("ca.crt", "tls.crt", "tls.key")


class Authority:
    """It needs the trustme package. `trusted` is what goes into each ca.crt, and its last entry signs."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._holders: dict[str, tuple[str, ...]] = {}
        self.trusted = [_new_ca()]

    def issue(self, holder: str, *names: str, **validity: Any) -> None:
        """Writes or replaces the holder's folder. `validity` takes `not_before` and `not_after`."""
        self._holders[holder] = names
        self._write(holder, self.trusted[-1], **validity)

    def files(self, holder: str) -> list[Path]:
        return [self._directory / holder / name for name in _FILES]

    def tls(self, holder: str, **options: Any) -> Tls:
        return Tls(*self.files(holder), **options)

    def ssl_context(self, holder: str) -> ssl.SSLContext:
        """For an HTTP client, with the files as they are now."""
        return self.tls(holder).pem().load_into(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))

    def renew(self) -> None:
        for holder, names in self._holders.items():
            self.issue(holder, *names)

    def trust_next(self) -> None:
        """The first step of replacing a CA. The second is `renew`, and the third `drop_earlier`."""
        self.trusted.append(_new_ca())
        for holder in self._holders:
            self._write(holder, self.trusted[-2])

    def drop_earlier(self) -> None:
        del self.trusted[:-1]
        self.renew()

    def _write(self, holder: str, signer: Any, **validity: Any) -> None:
        folder, leaf = self._directory / holder, signer.issue_cert(*self._holders[holder], **validity)
        folder.mkdir(parents=True, exist_ok=True)
        version = Path(tempfile.mkdtemp(prefix="..", dir=folder))
        contents = [ca.cert_pem for ca in self.trusted], leaf.cert_chain_pems, [leaf.private_key_pem]
        for name, parts in zip(_FILES, contents, strict=True):
            (version / name).write_bytes(b"".join(part.bytes() for part in parts))
            if not (folder / name).is_symlink():
                (folder / name).symlink_to(f"..data/{name}")
        (folder / "..next").symlink_to(version.name)
        (folder / "..next").replace(folder / "..data")


def _new_ca() -> Any:
    import trustme

    return trustme.CA()


def _variables(link: str, files: list[Path]) -> dict[str, str]:
    return {f"REACH_{link}_{part}": str(file) for part, file in zip(("CA", "CERT", "KEY"), files, strict=True)}


class Certificates:
    """What a stack needs for mutual TLS on every link. etcd has an authority of its own."""

    # Neither certificate has an IP address, just as a pod's has none.
    SERVICE_NAME = "services.reach.test"
    CLIENT_NAME = "client.reach.test"

    def __init__(self, directory: Path) -> None:
        self.main, self.etcd = Authority(directory), Authority(directory)
        self.main.issue("service", self.SERVICE_NAME, "localhost")
        self.main.issue("client", self.CLIENT_NAME)
        self.etcd.issue("etcd", "127.0.0.1")
        self.etcd.issue("etcd-client", self.SERVICE_NAME)

    def for_services(self) -> dict[str, str]:
        files = _variables("TLS", self.main.files("service"))
        return files | {"REACH_TLS_NAME": self.SERVICE_NAME, "REACH_TLS_MUTUAL": "true"}

    def for_etcd_clients(self) -> dict[str, str]:
        return _variables("ETCD", self.etcd.files("etcd-client"))

    def for_clients(self) -> dict[str, Any]:
        """The `tls` of a context file, and the arguments of a Tls."""
        files = zip(("ca", "cert", "key"), map(str, self.main.files("client")), strict=True)
        return {**dict(files), "name": self.SERVICE_NAME, "mutual": True}

    def for_etcd(self) -> dict[str, object]:
        flags = dict(zip(("trusted-ca-file", "cert-file", "key-file"), self.etcd.files("etcd"), strict=True))
        both = {**flags, "client-cert-auth": "true"}
        return {f"{link}{flag}": value for link in ("", "peer-") for flag, value in both.items()}
