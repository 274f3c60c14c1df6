"""`reach rollout`."""

import time
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option

from reach_cli.app import AsJson, group
from reach_cli.options.connection import Connection, connected
from reach_cli.render import output

if TYPE_CHECKING:
    from agentreach.control import Control
    from agentreach.v1.rollout_pb2 import Rollout

rollout = group("rollout", "Release a version step by step; it reverts by itself if it does worse.")

Capability = Annotated[str, Argument(help="A capability's id or alias.")]

_POLL_SECONDS = 0.5


@rollout.command()
@connected
def start(
    connection: Connection,
    capability: Capability,
    version: Annotated[str, Option("--to", metavar="VERSION", help="The new version.")],
    steps: Annotated[
        str | None, Option(metavar="PERCENT,...", help="Its share of calls at each step. [default: 10,50,100]")
    ] = None,
    step_calls: Annotated[
        int | None, Option(metavar="N", min=0, max=10**9, help="Calls it must serve in a step. [default: 100]")
    ] = None,
    step_seconds: Annotated[
        float | None, Option(metavar="SECONDS", help="The least time that a step takes. [default: 30]")
    ] = None,
    wait: Annotated[bool, Option("--wait", help="Follow it to its end, and fail unless it is promoted.")] = False,
    as_json: AsJson = False,
) -> None:
    """Start a rollout."""
    from agentreach import ReachError

    try:
        shares = [] if steps is None else [float(step.strip().removesuffix("%")) for step in steps.split(",")]
    except ValueError:
        raise BadParameter("expected percentages, such as 10,50,100", param_hint="--steps") from None
    current = connection.control.start_rollout(
        capability, version, steps=shares, step_calls=step_calls, step_seconds=step_seconds
    )
    if not any(each.agent.version == version for each in connection.control.instances()):
        output.note(f"reach: no instance has version {version} yet; the other versions serve until one registers")
    while wait and _state(current) == "running":
        if not as_json:
            _print(current, as_json)
        current = _next_change(connection.control, current)
    _print(current, as_json)
    if wait and _state(current) != "promoted":
        raise ReachError("CANCELLED", f"{version} was not promoted: {current.reason}")


@rollout.command()
@connected
def status(
    connection: Connection,
    capability: Annotated[str | None, Argument(help="Show only this one's.")] = None,
    as_json: AsJson = False,
) -> None:
    """List rollouts, running and ended."""
    from agentreach import ReachError
    from reach_cli.spelling import suggestion
    from reach_common.policy.schema import Policy

    rollouts = connection.control.rollouts()
    if capability is not None:
        id = Policy.model_validate(connection.control.policy()[1]).canonical.get(capability, capability)
        hint = suggestion(id, (each.capability for each in rollouts))
        if not (rollouts := [each for each in rollouts if each.capability == id]):
            raise ReachError("NOT_FOUND", f"there is no rollout of {capability!r}{hint}")
    entries = [_entry(each) for each in rollouts]
    rows = (
        (
            each["capability"],
            each["version"],
            each["state"],
            f"{each['percentage']:g}%",
            ",".join(map(str, each["steps"])),
            output.moment(each["changed_at"]),
            each["reason"],
        )
        for each in entries
    )
    headings = "CAPABILITY", "TO", "STATE", "SHARE", "STEPS", "CHANGED", "WHY"
    output.listing("rollouts", entries, headings, rows, as_json, "There is no rollout.")


@rollout.command()
@connected
def abort(connection: Connection, capability: Capability, as_json: AsJson = False) -> None:
    """Send all calls back to the other versions, even after a promotion."""
    _print(connection.control.end_rollout(capability), as_json)


@rollout.command()
@connected
def clear(connection: Connection, capability: Capability, as_json: AsJson = False) -> None:
    """Remove a rollout, so that the policy's split applies again. Refused if a reverted version would serve."""
    cleared = connection.control.end_rollout(capability, clear=True)
    sentence = f"Cleared. {cleared.capability} follows the policy's split; without one, every version serves."
    output.result({"cleared": cleared.capability}, sentence, as_json)


def _next_change(control: "Control", known: "Rollout") -> "Rollout":
    from agentreach import ReachError

    while True:
        time.sleep(_POLL_SECONDS)
        try:
            current = next((each for each in control.rollouts() if each.id == known.id), None)
        except ReachError as error:
            # The rollout goes on while a registry restarts.
            if error.retryable:
                continue
            raise
        if current is None:
            raise ReachError("CANCELLED", "the rollout was cleared or replaced, or a new split overruled it")
        if current != known:
            return current


def _state(rollout: "Rollout") -> str:
    from agentreach.v1.rollout_pb2 import RolloutState

    return RolloutState.Name(rollout.state).removeprefix("ROLLOUT_STATE_").lower()


def _entry(rollout: "Rollout") -> dict[str, Any]:
    from agentreach.wire.listings import to_dict
    from reach_common.policy.rollouts import percentage

    fields = {key: value for key, value in to_dict(rollout).items() if key != "history"}
    return fields | {"state": _state(rollout), "percentage": percentage(rollout)}


def _print(rollout: "Rollout", as_json: bool) -> None:
    entry = _entry(rollout)
    sentence = "{capability}: {state}, with {version} at {percentage:g}% ({reason})".format_map(entry)
    output.result(entry, sentence, as_json)
