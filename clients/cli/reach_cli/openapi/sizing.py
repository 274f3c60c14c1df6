"""Gives each capability its schemas, in as much detail as lets all of them fit in a policy.

Each schema must stand alone, so what hundreds of operations share is repeated hundreds of times.
"""

from jsonschema_rs import JsonTextValidator

from agentreach import ReachError
from reach_cli.openapi.capabilities import Draft
from reach_cli.openapi.documents import Node, Unusable
from reach_cli.openapi.schemas import Bundle, Schemas
from reach_common.wire import capability_json

KIB = 1024
ADVICE = "choose the operations that you need, as in --only 'tickets*'"

# The bytes for one schema's definitions, whether it has descriptions, and the bytes for all capabilities together.
_LEVELS = (
    *((room * KIB, True, 3 * KIB * KIB) for room in (64, 32, 16, 8, 4, 2, 1)),
    (KIB, False, 4 * KIB * KIB),
    (0, False, 6 * KIB * KIB),
)
_OUTPUT_BYTES = 4 * KIB
_ALL_OUTPUTS_BYTES = 512 * KIB


def capabilities(drafts: list[Draft], inputs: Schemas, outputs: Schemas, notes: list[str]) -> list[Node]:
    problems: dict[str, str] = {}
    for room, prose, limit in _LEVELS:
        if (bundles := _bundles(drafts, inputs, room, prose, limit, problems)) is not None:
            break
    else:
        raise ReachError("TOO_LARGE", f"its {len(drafts)} operations do not fit in a policy: {ADVICE}")
    replies, written = _outputs(drafts, outputs), []
    for operation, description, options, *_ in drafts:
        if problem := problems.get(operation.id) or _flaw(bundles[operation.id].schema):
            notes.append(f"Left out {operation}: {problem}.")
            continue
        capability = {"id": operation.id, "description": description, "idempotent": operation.method in ("GET", "HEAD")}
        capability |= {"options": options, "input_schema": bundles[operation.id].schema}
        written.append({key: value for key, value in capability.items() if value} | replies.get(operation.id, {}))
    if cut := sum(not each.is_whole for each in bundles.values()):
        notes.append(
            f"The input schemas of {cut} operations are too large to keep whole, so their deepest parts go unchecked."
        )
    if (cut or not prose) and room < _LEVELS[0][0]:
        notes.append(f"To keep more of each schema and its descriptions, {ADVICE}.")
    return written


def _bundles(
    drafts: list[Draft], inputs: Schemas, room: int, prose: bool, limit: int, problems: dict[str, str]
) -> dict[str, Bundle] | None:
    bundles = {}
    for draft in drafts:
        if (id := draft.operation.id) not in problems:
            try:
                bundles[id] = inputs.bundle(draft.input, room, prose=prose)
            except (Unusable, RecursionError, ValueError) as error:
                problems[id] = str(error) if isinstance(error, Unusable) else "its schema cannot be written as JSON"
                continue
            limit -= bundles[id].size + len(ascii(draft.description)) + len(str(draft.options)) + 2 * len(id) + 100
            if limit < 0:
                return None
    return bundles


def _flaw(schema: Node) -> str:
    """What the registry or a router would have against it."""
    try:
        JsonTextValidator(capability_json.as_text(schema), offline=True)
    except ValueError as error:
        return f"its schema cannot be used: {str(error).partition(chr(10))[0]:.200}"
    return ""


def _outputs(drafts: list[Draft], outputs: Schemas) -> dict[str, Node]:
    """They only inform, so the small ones will do."""
    found = {}
    for draft in drafts:
        try:
            bundle = outputs.bundle(draft.output, _OUTPUT_BYTES, prose=False) if draft.output else None
        except (Unusable, RecursionError, ValueError):
            continue
        if bundle and bundle.schema and bundle.is_whole and bundle.size <= _OUTPUT_BYTES:
            found[draft.operation.id] = bundle
    kept, room = {}, _ALL_OUTPUTS_BYTES
    for id, bundle in sorted(found.items(), key=lambda each: each[1].size):
        if (room := room - bundle.size) >= 0 and not _flaw(bundle.schema):
            kept[id] = {"output_schema": bundle.schema}
    return kept
