"""Shows what a command did, or would do, to the policy."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from reach_cli.render import output

if TYPE_CHECKING:
    from agentreach.v1.admin_pb2 import ApplyPolicyResponse, DeletePolicyResponse, UndoPolicyResponse

DryRun = Annotated[bool, Option("--dry-run", help="Show the changes without making them.")]


def report(
    response: "ApplyPolicyResponse | DeletePolicyResponse | UndoPolicyResponse", dry_run: bool, as_json: bool
) -> None:
    changes = [
        {"entry": each.entry, "before": _value(each.before), "after": _value(each.after)} for each in response.changes
    ]
    if as_json:
        output.as_json({"revision": response.revision, "dry_run": dry_run, "changes": changes})
        return
    for change in changes:
        _print_change(**change)
    count = "1 entry" if len(changes) == 1 else f"{len(changes)} entries"
    if not changes:
        output.line(f"No changes. Revision {response.revision} is live.")
    elif dry_run:
        output.line(f"Dry run: {count} would change. Revision {response.revision} is still live.")
    else:
        output.line(f"Changed {count}. Revision {response.revision} is live.")


def _value(entry: str) -> Any:
    from agentreach.wire import exact_json

    return exact_json.loads(entry or "null", as_written=True)


def _print_change(entry: str, before: Any, after: Any) -> None:
    """The whole entry as YAML, with `-` and `+` before the lines that differ. None is an absent entry."""
    import difflib

    old, new = ([] if value is None else output.as_yaml({entry: value}).split("\n")[:-1] for value in (before, after))
    for kind, old_start, old_end, new_start, new_end in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if kind != "equal":
            for text in old[old_start:old_end]:
                output.line(f"- {text}", "red")
        for text in new[new_start:new_end]:
            output.line(*((f"  {text}", "") if kind == "equal" else (f"+ {text}", "green")))
