"""`reach agents add` for an OpenAPI document."""

import re
import sys
from functools import partial
from pathlib import Path

from agentreach import ReachError
from reach_cli import inputs
from reach_cli.openapi import sizing
from reach_cli.openapi.documents import Documents, Unusable
from reach_cli.openapi.system import Choices, imported
from reach_cli.options.connection import Connection
from reach_cli.options.tenant import Tenant
from reach_cli.render import changes, output
from reach_common import names
from reach_common.identity.secrets import Secrets

__all__ = ["Choices", "NoDocument", "names_a_file", "run"]


class NoDocument(ReachError):
    def __init__(self, source: str, problem: str) -> None:
        super().__init__("INVALID", f"{inputs.name_of(source).partition('?')[0]} {problem}")
        self.problem = problem


def names_a_file(source: str) -> bool:
    """Rather than a service, which could speak another protocol."""
    return "://" not in source or bool(re.match(r"(?!.*/\.well-known/agent)[^?]*\.(json|ya?ml)(\?|$)", source))


def run(connection: Connection, source: str, choices: Choices, secrets: Path, *, dry_run: bool, as_json: bool) -> None:
    with names.as_invalid():
        for url in filter(None, (source if "://" in source else None, choices.endpoint)):
            names.check_url(url)
        for name in filter(None, (choices.name, choices.prefix, choices.bearer_ref, choices.api_key_ref)):
            names.check_name(name)
    bearer = partial(Secrets(secrets.parent).get, secrets.name, choices.bearer_ref) if choices.bearer_ref else None
    try:
        documents = Documents(source, bearer)
    except Unusable as error:
        raise NoDocument(source, str(error)) from None
    notes: list[str] = []
    tenant = _tenant(connection, notes, is_needed=not dry_run)
    try:
        system = imported(documents, choices, tenant, notes)
    except Unusable as error:
        raise ReachError("INVALID", f"cannot import the document: {error}") from None
    finally:
        for note in notes:
            output.note(note)
    if dry_run:
        output.policy({"systems": [system]}, as_json)
        if live := tenant.systems.get(system["name"]):
            lines = changes.difference(f"systems.{system['name']}", live, system) if live != system else ["No changes."]
            print(*map(output.printable, lines), sep="\n", file=sys.stderr)
        return
    try:
        changes.report(connection.control.apply({"systems": [system]}), dry_run, as_json)
    except ReachError as error:
        raise (
            ReachError(error.code, f"{error.message}: {sizing.ADVICE}") if error.code == "TOO_LARGE" else error
        ) from None


def _tenant(connection: Connection, notes: list[str], *, is_needed: bool) -> Tenant:
    try:
        return Tenant.of(connection.control)
    except ReachError as error:
        if is_needed:
            raise
        notes.append(f"Not compared with a live policy: {error.message}")
        return Tenant({}, [])
