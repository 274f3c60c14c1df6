"""Finds the deployment to talk to: arguments first, then REACH_* variables, then the context file."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from agentreach.errors import ReachError
from agentreach.transport import tls
from agentreach.transport.tls import Tls
from agentreach.transport.tokens import Given, Token

DEFAULT_DIR = Path("~/.reach")
Addresses = str | Sequence[str]
# `reach dev` writes these addresses only if it has the extra.
_EXTRAS = {"console": "observer", "gateway": "gateway"}


class ClientConfig:
    """`path` is a context.json or its folder. It is read only if a setting is needed from it."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self._explicit = path is not None
        self._in_use = self._explicit or bool(os.environ.get("REACH_CONTEXT"))
        found = Path(path or os.environ.get("REACH_CONTEXT") or os.environ.get("REACH_DIR") or DEFAULT_DIR).expanduser()
        self.path = found / "context.json" if found.is_dir() or not found.suffix else found

    def token(self, given: Given | None = None) -> str:
        """As it is now."""
        return self.token_source(given)()

    def token_source(self, given: Given | None = None) -> Token:
        if given is not None:
            return Token(given)
        if not (self._explicit or os.environ.get("REACH_TOKEN")) and (file := os.environ.get("REACH_TOKEN_FILE")):
            return Token(Path(file))
        return Token(str(self._setting("token", None)))

    def addresses(self, name: str, given: Addresses | None = None) -> list[str]:
        value = self._setting(name, given)
        return split_addresses(value) if isinstance(value, str) else list(value)

    def tls(self, given: Tls | None = None) -> Tls:
        """Ask for it last: the file in the default folder counts only if it has given a token or an address."""
        if given is not None:
            return given
        try:
            stored = json.loads(self.path.read_bytes()).get("tls", {}) if self._in_use and self.path.exists() else {}
            files = {name: self.path.parent / stored[name] for name in ("ca", "cert", "key") if stored.get(name)}
            return tls.default(stored | files)
        except (OSError, ValueError, TypeError, AttributeError) as error:
            raise ReachError("INVALID", f"cannot read {self.path}: {error}") from None

    def _setting(self, name: str, given: Addresses | None) -> Any:
        if given is not None:
            return given
        variable = f"REACH_{name.upper()}"
        if not self._explicit and (value := os.environ.get(variable)):
            return value
        self._in_use = True
        try:
            return json.loads(self.path.read_bytes())[name]
        except FileNotFoundError:
            hint = f"start `reach dev` and wait until it is ready, or set {variable} or REACH_CONTEXT"
            raise ReachError("INVALID", f"found no deployment, as there is no {self.path}: {hint}") from None
        except KeyError:
            extra = f", or run `reach dev` with the {_EXTRAS[name]} extra" if name in _EXTRAS else ""
            raise ReachError("INVALID", f"{self.path} has no {name}: set {variable}{extra}") from None
        except (OSError, ValueError, TypeError) as error:
            raise ReachError("INVALID", f"cannot read {self.path}: {error}") from None


def split_addresses(text: str) -> list[str]:
    return text.replace(",", " ").split()
