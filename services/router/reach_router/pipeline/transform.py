"""The stage that reshapes a payload by policy's `map_request`."""

from reach_router.payloads import mappings
from reach_router.pipeline.call import Call
from reach_router.pipeline.result import Proceed, Result
from reach_router.request import Mode
from reach_router.routing.target import Target


def applies(target: Target, mode: Mode) -> bool:
    return bool(target.rules.map_request)


async def run(call: Call, proceed: Proceed) -> Result:
    if not call.payload_is_final:
        expressions = call.routed.rules.map_request
        call.payload = mappings.apply("map_request", expressions, call.payload, call.request.content_type)
    return await proceed()
