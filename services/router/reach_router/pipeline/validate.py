"""The stage that refuses a payload which does not fit its capability's `input_schema`, before any agent sees it."""

from functools import lru_cache

from jsonschema_rs import JsonTextValidator, ValidationError

from agentreach.errors import ReachError
from agentreach.wire import payloads
from reach_router.pipeline.call import Call
from reach_router.pipeline.result import Proceed, Result
from reach_router.request import Mode
from reach_router.routing.target import Target


def applies(target: Target, mode: Mode) -> bool:
    return bool(target.schemas)


async def run(call: Call, proceed: Proceed) -> Result:
    try:
        require_fit(call)
    except ReachError:
        if call.payload not in (b"", b"null"):
            raise
        # A caller with no fields to give need not write {}.
        call.payload = b"{}"
        require_fit(call)
    return await proceed()


def require_fit(call: Call) -> None:
    capability, content_type = call.routed.route.capability, call.request.content_type
    if call.routed.schemas and not payloads.is_json(content_type):
        raise ReachError("INVALID", f"{capability} takes JSON, not {payloads.media_type(content_type):.60}")
    # The instance is not picked yet, so the payload must fit each that could get it.
    for schema in call.routed.schemas:
        if isinstance(validator := _validator(schema), str):
            raise ReachError("UNAVAILABLE", f"the input_schema of {capability} cannot be used: {validator:.300}")
        try:
            validator.validate(call.payload or b"null")
        except ValidationError as misfit:
            field = ".".join(map(str, misfit.instance_path)) or "payload"
            raise ReachError("INVALID", f"the payload does not fit: {field:.200}: {misfit.message:.500}") from None
        except ValueError as error:
            raise ReachError("INVALID", f"the payload is not valid JSON: {error}") from None


@lru_cache(maxsize=4096)
def _validator(schema: str) -> JsonTextValidator | str:
    """Or why there can be none. Offline, a `$ref` reaches neither the network nor a file."""
    try:
        return JsonTextValidator(schema, offline=True, mask="the value")
    except ValueError as error:
        return str(error).partition("\n")[0]
