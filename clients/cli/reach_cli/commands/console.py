"""`reach console`."""

from typing import Annotated

from typer import Option

from reach_cli.app import app
from reach_cli.render import output


@app.command()
def console(
    context: Annotated[
        str | None, Option(metavar="PATH", help="A context.json or its folder. [REACH_CONTEXT, else ~/.reach]")
    ] = None,
    print_token: Annotated[bool, Option("--print-token", help="Print only the token to sign in with.")] = False,
    no_open: Annotated[bool, Option("--no-open", help="Start no browser.")] = False,
) -> None:
    """Print the web console's address, and open it in a browser."""
    import webbrowser

    from agentreach.transport.context import ClientConfig

    found = ClientConfig(context)
    if print_token:
        output.line(found.token())
        return
    address = found.addresses("console")[0]
    output.line(address)
    output.note("Sign in with a token. `reach console --print-token` prints the one that `reach` uses.")
    if not no_open:
        webbrowser.open(address)
