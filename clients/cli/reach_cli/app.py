"""The root command, to which each module under `commands` adds its own."""

import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

# Plain help: rich would double the time that it takes, and read brackets as markup.
app = typer.Typer(
    help="Run Agent-Reach, call agents through it, and govern their calls.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Command = Callable[..., None]

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
Labels = Annotated[
    list[str] | None, typer.Option("--label", "-l", metavar="LABEL", help="A label to match; may be repeated.")
]
Description = Annotated[
    str | None, typer.Option("--description", "--text", "-d", metavar="TEXT", help="What is needed, in words.")
]
Limit = Annotated[int, typer.Option(metavar="N", min=1, max=1000, help="List at most this many.")]
Before = Annotated[float, typer.Option(metavar="UNIX_TIME", help="List those created earlier.", show_default=False)]


def group(name: str, help: str) -> typer.Typer:
    """A command that has subcommands."""
    commands = typer.Typer(help=help, no_args_is_help=True)
    app.add_typer(commands, name=name)
    return commands


def listing_group(name: str, help: str, listing: Command) -> typer.Typer:
    """A group whose `list` subcommand also runs when none is named."""
    commands = typer.Typer(help=help)
    app.add_typer(commands, name=name)
    commands.command("list")(listing)
    flags = inspect.signature(listing).parameters

    def by_default(invocation: typer.Context, **arguments: Any) -> None:
        if invocation.invoked_subcommand is None:
            listing(**arguments)
        elif any(value != flags[flag].default for flag, value in arguments.items()):
            # Ignoring a --token here would act as somebody else.
            raise typer.BadParameter(f"flags go after `{invocation.invoked_subcommand}`")

    _declare(by_default, [inspect.signature(by_default).parameters["invocation"], *flags.values()])
    commands.callback(invoke_without_command=True)(by_default)
    return commands


def with_flags(holder: type) -> Callable[[Command], Command]:
    """Gives a command the flags of `holder`'s constructor, and passes it a `holder` as its first argument."""
    flags = inspect.signature(holder).parameters

    def decorate(command: Command) -> Command:
        _, *own = inspect.signature(command).parameters.values()

        @functools.wraps(command)
        def run(*holders: object, **arguments: Any) -> None:
            made = holder(**{name: arguments.pop(name) for name in flags})
            with made if isinstance(made, contextlib.ExitStack) else contextlib.nullcontext():
                command(made, *holders, **arguments)

        _declare(run, [*own, *flags.values()])
        return run

    return decorate


def _declare(command: Command, parameters: list[inspect.Parameter]) -> None:
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
