"""Loads the commands, runs one, and turns its failure into a line and an exit status."""

import importlib
import io
import pkgutil
import sys

from reach_cli import commands
from reach_cli.app import app
from reach_cli.render import output


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # A change that has been made must not fail in its report.
    for module in pkgutil.iter_modules(commands.__path__):
        importlib.import_module(f"{commands.__name__}.{module.name}")
    try:
        app(prog_name="reach")
    except Exception as error:
        from agentreach import ReachError

        if isinstance(error, ReachError):
            output.note(f"reach: {error}" + (f" (see `reach trace {error.trace_id}`)" if error.trace_id else ""))
        elif isinstance(error, OSError):
            output.note(f"reach: UNAVAILABLE: {str(error) or 'timed out'}")
        elif isinstance(error, UnicodeError):
            output.note(f"reach: INVALID: {error}")
        else:
            raise
        sys.exit(1)


if __name__ == "__main__":
    main()
