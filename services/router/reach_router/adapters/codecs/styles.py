"""Writes a value in one of OpenAPI's parameter styles. What a reader could not take apart again is a ValueError."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

from reach_common.policy.protocols.http import Styled
from reach_router.adapters.codecs.fields import as_json, as_text

Escape = Callable[[str], str]
Pairs = Iterator[tuple[str, str]]

_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|"}


def pairs(name: str, value: Any, how: Styled, escape: Escape = str, taken: Collection[str] = ()) -> Pairs:
    """For a query, cookies or a form. An object's keys may not pose as one of the other parameters, which are `taken`.

    They come one by one, since a long name with many items makes far more text than the payload has.
    """
    if how.style == "json":
        yield escape(name), escape(as_json(value))
    elif not isinstance(value, dict | list):
        yield escape(name), escape(as_text(value))
    elif how.style == "deepObject":
        yield from ((escape(place), escape(text)) for place, text in _leaves(name, value))
    elif not (how.style in (None, "form") if how.explode is None else how.explode):
        if value:
            delimiter = escape(_DELIMITERS[how.style]) if how.style in _DELIMITERS else ","
            yield escape(name), joined(name, value, escape, delimiter)
    elif isinstance(value, list):
        yield from ((escape(name), escape(scalar(name, each))) for each in value)
    else:
        for key, each in _present(value):
            if key != name and stem(key) in taken:
                raise ValueError(f"{name} may not have the key {key!r:.60}, which is another parameter")
            yield escape(key), escape(scalar(name, each))


def stem(name: str) -> str:
    """What lenient servers take a parameter's name for."""
    return name.partition("[")[0].strip().lower()


def joined(name: str, value: Any, escape: Escape = str, delimiter: str = ",", explode: bool = False) -> str:
    """As one text, which is the style `simple`."""
    if not isinstance(value, dict | list):
        return escape(as_text(value))
    items = value if isinstance(value, list) else [part for pair in _present(value) for part in pair]
    texts = [escape(scalar(name, each)) for each in items]
    if any(delimiter in each for each in texts):
        raise ValueError(f"an item of {name} holds {delimiter!r}, which separates the items")
    if explode and isinstance(value, dict):
        if any("=" in key for key in texts[::2]):
            raise ValueError(f"a key of {name} holds '=', which ends a key")
        texts = [f"{key}={text}" for key, text in zip(texts[::2], texts[1::2], strict=True)]
    return delimiter.join(texts)


def scalar(name: str, value: Any) -> str:
    if value is None or isinstance(value, dict | list):
        raise ValueError(f"{name:.60} can only hold text, numbers and booleans here")
    return as_text(value)


def _present(value: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    return ((key, each) for key, each in value.items() if each is not None)


def _leaves(place: str, value: Any) -> Pairs:
    """OpenAPI defines only one level. Deeper ones are written as PHP, Rails and Stripe read them."""
    if isinstance(value, list):
        for index, each in enumerate(value):
            yield from _leaves(f"{place}[{index}]", each)
    elif isinstance(value, dict):
        for key, each in _present(value):
            if "[" in key or "]" in key:
                raise ValueError(f"a key of {place:.60} holds a bracket, which encloses a key")
            yield from _leaves(f"{place}[{key}]", each)
    else:
        yield place, scalar(place, value)
