"""`reach serve`."""

import importlib

import typer

from reach_cli.app import group

_SERVICES = {
    "registry": "Keeps agents, tokens and policy in etcd.",
    "router": "Takes calls by gRPC and HTTP, and delivers them.",
    "governor": "Shares limits and breakers among the routers.",
    "ledger": "Keeps keyed writes, tasks and approvals in a database.",
    "gateway": "Takes calls by MCP and A2A.",
    "observer": "Stores an event for each call, and serves the console.",
    "patrol": "Pings every instance, and relays alerts to chat.",
    "embedder": "Serves a local model, with which routers match by meaning.",
}

serve = group("serve", "Run one service in the foreground.")


def _run(context: typer.Context) -> None:
    importlib.import_module(f"reach_{context.info_name}.__main__").main(context.args)


# Each service parses its own flags, --help among them.
_PASS_THROUGH = {"allow_extra_args": True, "ignore_unknown_options": True}
for _service, _job in _SERVICES.items():
    serve.command(_service, help=_job, add_help_option=False, context_settings=_PASS_THROUGH)(_run)
