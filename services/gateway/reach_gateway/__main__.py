"""Assembles the gateway."""

import importlib.util
import sys
from collections.abc import Sequence

from reach_common.runtime import host
from reach_gateway.settings import Settings


async def assemble(gateway: host.Host[Settings]) -> None:
    from reach_gateway.server import serve

    await serve(gateway)


def main(argv: Sequence[str] | None = None) -> None:
    if not all(map(importlib.util.find_spec, ("a2a", "mcp"))):
        sys.exit("The gateway needs the gateway extra. In a clone of the project: pip install '.[gateway]'")
    # The A2A SDK loads SQLAlchemy wherever it finds it, for task stores that the gateway does not use.
    sys.modules.setdefault("sqlalchemy", None)  # type: ignore[arg-type]
    host.main("gateway", Settings, host.Host, assemble, argv)


if __name__ == "__main__":
    main()
