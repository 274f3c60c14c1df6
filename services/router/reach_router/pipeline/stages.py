"""The stages of a call, outermost first. To add one, write a module that fits `Stage` and list it here.

After the last stage come admission.py (limits, and the pick of an instance) and attempts.py (sending, timeouts and
retries). Those two run on callbacks, so a call to which no stage applies needs no asyncio task.
"""

from typing import Protocol

from reach_router.pipeline import approval, checks, idempotency, person, submit, transform, validate
from reach_router.pipeline.call import Call
from reach_router.pipeline.result import Proceed, Result
from reach_router.request import Mode
from reach_router.routing.target import Target


class Stage(Protocol):
    def applies(self, target: Target, mode: Mode) -> bool:
        """Asked once for each target and mode, not for each call."""

    async def run(self, call: Call, proceed: Proceed) -> Result:
        """Returns what `proceed` gives, or a result of its own, or raises ReachError.

        It is cancelled if the call ends, or starts again because its policy has changed.
        """


STAGES: tuple[Stage, ...] = (
    # First, so that every rule and person judges the payload that will be delivered.
    transform,
    # Before any agent sees the payload, and checks are agents.
    validate,
    # Before approval, so that a person sees what will be sent. Outside idempotency, so that a replay is checked too.
    checks,
    # A task is only stored now. It meets all stages again when it is dispatched.
    submit,
    # Before everything that could run the call.
    approval,
    # Ends the path where a person is the agent.
    person,
    # Last, since it claims the key between admission and the first attempt.
    idempotency,
)
