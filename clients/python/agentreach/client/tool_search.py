"""Two tools that stand for any number of capabilities: one finds them, and the other calls them."""

import asyncio
import itertools
import math
import re
from collections import Counter
from typing import Any

from agentreach.client.catalog import Capability
from agentreach.client.tool_calls import Toolbox
from agentreach.client.tool_schemas import RESUME, RESUME_SCHEMA, Arguments
from agentreach.errors import ReachError
from agentreach.wire import exact_json

SEARCH = (
    "reach_search",
    "Finds the tools that can do a job, among many agents and systems. Search before you decide that you cannot do "
    "something. Then use reach_call.",
    {
        "type": "object",
        "properties": {"query": {"type": "string", "description": "The job in plain words, or a tool's name."}},
        "required": ["query"],
    },
)
CALL = (
    "reach_call",
    "Calls a tool that reach_search has found.",
    {
        "type": "object",
        "properties": {
            "name": {"type": "string"},
            "arguments": {"type": "object", "additionalProperties": True, "description": "As in its input_schema."},
            RESUME: RESUME_SCHEMA,
        },
        "required": ["name", "arguments"],
    },
)

_MAX_FOUND = 8
# Scripts without spaces are left to the router.
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W_A-Z]+")


def description_of(capability: Capability) -> str:
    return (capability.description or capability.id) + "".join(f"\nExample: {each}" for each in capability.examples)


async def search(box: Toolbox, arguments: dict[str, Any], call_id: str | None) -> str:
    try:
        if not isinstance(query := arguments.get("query"), str) or not query.strip():
            raise ReachError("INVALID", "give the job in plain words as `query`")
        offered, by_meaning = await asyncio.gather(box.capabilities(), _by_meaning(box, query))
    except ReachError as error:
        return box.failure(error, "")
    by_id = {each.id: each for each in offered}
    # The router ranks all that the token may call, and lists only the best few. It reads no names.
    rankings = [each for each in by_meaning if each in by_id], _by_words(query, offered)
    ranked = dict.fromkeys([query, *itertools.chain(*itertools.zip_longest(*rankings))])
    lines: list[str] = []
    for capability in itertools.islice((by_id[each] for each in ranked if each in by_id), _MAX_FOUND):
        line = _listed(capability)
        if not lines or sum(map(len, lines)) + len(line) <= box.max_characters:
            lines.append(line)
    return "\n".join(lines) or f"None of the {len(offered)} tools fits. Try other words."


async def call(box: Toolbox, arguments: dict[str, Any], call_id: str | None) -> str:
    name, given = arguments.get("name"), arguments.get("arguments") or {}
    try:
        if not isinstance(given, dict) or arguments.keys() - {"name", "arguments", RESUME}:
            raise ReachError("INVALID", "put the tool's own arguments in the object `arguments`")
        is_offered = isinstance(name, str) and box.offers(name)
        found = [each for each in await box.client.capabilities(str(name)) if each.id == name] if is_offered else []
        if not found:
            raise ReachError("INVALID", f"no tool named {name!r:.130} is on offer now; find one with {SEARCH[0]}")
    except ReachError as error:
        return box.failure(error, "")
    resume = arguments.get(RESUME) or given.get(RESUME)
    return await box.call(found[0], Arguments(found[0].input_schema), given | {RESUME: resume}, call_id)


def _listed(capability: Capability) -> str:
    schema = Arguments(capability.input_schema).schema
    del schema["properties"][RESUME]
    listed = {"name": capability.id, "description": description_of(capability), "input_schema": schema}
    return exact_json.dumps(listed).decode()


async def _by_meaning(box: Toolbox, query: str) -> list[str]:
    try:
        candidates = list((await box.client.route(description=query[:2000])).candidates)
    except ReachError as error:
        candidates = error.candidates  # Without a clear winner, it still names the closest.
    return list(dict.fromkeys(each.capability for each in candidates if each.similarity > 0))


def _by_words(query: str, capabilities: list[Capability]) -> list[str]:
    """Those that share words with the query, best first. A rare word counts for more."""
    wanted = _words(query)
    shared = {
        each.id: wanted & _words(" ".join([each.id, description_of(each), *each.labels])) for each in capabilities
    }
    uses = Counter(word for words in shared.values() for word in words)
    scores = {
        id: sum(math.log(1 + len(shared) / uses[word]) for word in words) for id, words in shared.items() if words
    }
    return sorted(scores, key=lambda id: (-scores[id], len(id)))[:_MAX_FOUND]


def _words(text: str) -> set[str]:
    return {word.casefold().removesuffix("s") for word in _WORD.findall(text)}
