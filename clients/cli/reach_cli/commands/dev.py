"""`reach dev`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from reach_cli.app import app


@app.command()
def dev(
    directory: Annotated[
        Path, Option("--dir", metavar="DIR", envvar="REACH_DIR", help="Where state and logs are kept.")
    ] = Path("~/.reach"),
    routers: Annotated[int, Option(metavar="N", min=1, max=16, help="How many routers to run.")] = 1,
    random_ports: Annotated[
        bool, Option("--random-ports", envvar="REACH_RANDOM_PORTS", help="Use free ports, not 7400, 7480, ...")
    ] = False,
    no_embedder: Annotated[
        bool, Option("--no-embedder", envvar="REACH_NO_EMBEDDER", help="Leave out the local model.")
    ] = False,
) -> None:
    """Run etcd and the services on this machine.

    A process that dies is restarted, and all stop with this command. Set REACH_ETCD to use an etcd of your own.
    With the semantic extra it also runs the embedder, unless REACH_EMBEDDINGS_URL names another.
    """
    from reach_cli.dev import dev_stack
    from reach_cli.dev.signals import run_until_signal

    run_until_signal(dev_stack.run(directory.expanduser().resolve(), routers, random_ports, not no_embedder))
