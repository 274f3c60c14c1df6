"""Shows what a command did, or would do, to the policy."""

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from reach_cli.render import output, yaml_text

if TYPE_CHECKING:
    from agentreach.v1.admin_pb2 import ApplyPolicyResponse, DeletePolicyResponse, UndoPolicyResponse

DryRun = Annotated[bool, Option("--dry-run", help="Show the changes without making them.")]

_COLORS = {"-": "red", "+": "green"}
_LONG, _CONTEXT = 150, 3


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
        for text in difference(**change):
            output.line(text, _COLORS.get(text[0], ""))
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


def difference(entry: str, before: Any, after: Any) -> Iterator[str]:
    """The entry as YAML, with `-` and `+` before the lines that differ. None is an absent entry.

    Of a long system, a capability that comes or goes is one line, and one that changes is the lines near the change.
    """
    old, new = (None if value is None else {entry: value} for value in (before, after))
    is_long = any(next(itertools.islice(yaml_text.lines(each), _LONG, None), None) for each in (old, new))
    if not (is_long and entry.startswith("systems.")):
        yield from _marked(old, new)
        return
    old_ones, new_ones = (
        {each["id"]: each for each in (value or {}).get("capabilities", ())} for value in (before, after)
    )
    heads = (value and {key: each for key, each in value.items() if key != "capabilities"} for value in (before, after))
    old, new = (head and {entry: head} for head in heads)
    yield from _marked(old, new)
    yield "    capabilities:"
    for id in old_ones | new_ones:
        if id not in old_ones or id not in new_ones:
            sign, one = ("+", new_ones[id]) if id in new_ones else ("-", old_ones[id])
            route = " ".join(str(one["options"][key]) for key in ("method", "path") if key in one.get("options", ()))
            yield f"{sign}     - id: {id}" + (f"  # {route}" if route else "")
        elif old_ones[id] != new_ones[id]:
            marked = list(_marked([old_ones[id]], [new_ones[id]], "    "))
            near = {0}.union(
                *(range(n - _CONTEXT, n + _CONTEXT + 1) for n, text in enumerate(marked) if text[0] != " ")
            )
            yield from (text if n in near else "        …" for n, text in enumerate(marked) if {n, n - 1} & near)


def _marked(before: Any, after: Any, margin: str = "") -> Iterator[str]:
    import difflib

    old, new = ([] if value is None else list(yaml_text.lines(value, margin)) for value in (before, after))
    for kind, old_start, old_end, new_start, new_end in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if kind != "equal":
            yield from (f"- {text}" for text in old[old_start:old_end])
        yield from (f"{' ' if kind == 'equal' else '+'} {text}" for text in new[new_start:new_end])
