"""Reshapes a JSON payload by policy's `map_request` or `map_reply`."""

from collections.abc import Sequence

from jmespath.exceptions import JMESPathTypeError

from agentreach.errors import ReachError
from agentreach.wire import payloads
from reach_router.payloads import exact_json
from reach_router.payloads.expressions import search

# What an expression may raise on a value that it was not written for.
MISFITS = (ValueError, TypeError, ArithmeticError, RecursionError)


def apply(key: str, expressions: Sequence[str], payload: bytes, content_type: str) -> bytes:
    """`key` is the policy's name for the expressions. Raises ReachError, which never quotes the payload."""
    if not payloads.is_json(content_type):
        raise ReachError("INVALID", f"{key} needs JSON, not {payloads.media_type(content_type):.60}")
    try:
        value = exact_json.loads(payload)
        for expression in expressions:
            value = search(expression, value)
        mapped = exact_json.dumps(value).encode()
    except JMESPathTypeError as error:
        raise ReachError("INVALID", f"{key} failed: {error.function_name}() got a value of the wrong type") from None
    except MISFITS as error:
        raise ReachError("INVALID", f"{key} failed: {error!s:.100}") from None
    if len(mapped) > payloads.MAX_PAYLOAD:
        raise payloads.too_large(f"the result of {key}")
    return mapped
