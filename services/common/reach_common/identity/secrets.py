"""A tenant's secrets, which are files: DIRECTORY/TENANT/NAME."""

from pathlib import Path
from time import monotonic

from agentreach.errors import ReachError

_FRESH_SECONDS = 1.0


class Secrets:
    """A changed file takes effect within a second."""

    def __init__(self, directory: Path | None) -> None:
        self._directory = directory
        self._read: dict[tuple[str, str], tuple[str, float]] = {}

    def get(self, tenant: str, name: str) -> str:
        """Both names have passed `check_name`, so neither can lead out of the directory."""
        value, read_at = self._read.get((tenant, name), ("", -_FRESH_SECONDS))
        if monotonic() - read_at >= _FRESH_SECONDS:
            if self._directory is None:
                raise ReachError("UNAVAILABLE", f"the secret {name} is needed, but REACH_SECRETS_DIR is not set")
            try:
                value = (self._directory / tenant / name).read_text("utf-8-sig").strip()
            except (OSError, UnicodeError) as error:
                raise ReachError("UNAVAILABLE", f"the secret {name} cannot be read: {type(error).__name__}") from None
            self._read[tenant, name] = value, monotonic()
        return value
