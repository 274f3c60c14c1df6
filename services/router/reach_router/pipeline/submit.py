"""The stage that stores a submitted call as a task, and ends it with the task's id."""

from agentreach.errors import ReachError
from reach_common.net import guard
from reach_router.pipeline import approval, storing
from reach_router.pipeline.call import Call
from reach_router.pipeline.result import Proceed, Result
from reach_router.request import Mode
from reach_router.routing.target import Target


def applies(target: Target, mode: Mode) -> bool:
    return mode == "submission"


async def run(call: Call, proceed: Proceed) -> Result:
    _check_callback(call)
    # With a rate limit or checks to pass first, a task meets its approval rule at dispatch.
    asks_now = storing.pin_of(call) is not None and not (call.routed.approval_limits or call.routed.checks.before)
    request = approval.pending_request(call) if asks_now else None
    return await storing.submit(call, storing.submission(call, request))


async def unmatched(call: Call, why: ReachError) -> Result:
    """The task waits until its capability appears, or a person assigns it."""
    _check_callback(call)
    message = storing.submission(call)
    message.operations[0].submission.record.task.note = why.message
    return await storing.submit(call, message)


def _check_callback(call: Call) -> None:
    callback = call.request.callback
    if "://" in callback:
        guard.check("callback", callback, guard.Egress(call.caller.tenant))
    elif callback and not call.caller.may_call(callback):
        raise ReachError("FORBIDDEN", f"{call.caller.name} may not call {callback}, so it cannot be the callback")
