"""`reach demo`."""

import typer

from reach_cli.app import app
from reach_cli.render import output


@app.command()
def demo() -> None:
    """Watch example agents call each other.

    It runs the real services in a temporary folder, on free ports, and leaves nothing behind.
    """
    from reach_cli.demo.shop import NotShown
    from reach_cli.demo.steps import tour
    from reach_cli.dev.signals import run_until_signal

    try:
        signal = run_until_signal(tour())
    except NotShown as failure:
        output.note(f"reach: the demo failed: expected {failure}")
        raise typer.Exit(1) from None
    if signal:
        output.note("Interrupted. Everything has stopped.")
        raise typer.Exit(128 + signal)
