"""`reach drain`."""

from typing import Annotated

from typer import Argument, Option

from reach_cli.app import AsJson, app
from reach_cli.options.connection import Connection, connected
from reach_cli.render import output


@app.command()
@connected
def drain(
    connection: Connection,
    target: Annotated[str, Argument(help="An instance id, or an agent's name for all its instances.")],
    undo: Annotated[bool, Option("--undo", help="Send it calls again.")] = False,
    as_json: AsJson = False,
) -> None:
    """Send an instance or an agent no new calls, until --undo or until its process ends."""
    from agentreach import ReachError
    from reach_cli.spelling import suggestion

    if undo:
        instance_ids = connection.control.undrain(target)
        if as_json:
            output.as_json({"undrained": instance_ids})
        elif instance_ids:
            output.lines("\n".join(f"Instance {id} is no longer drained." for id in instance_ids))
        else:
            output.note(f"{target} is not drained.")
        return
    instances = connection.control.instances()
    chosen = [each for each in instances if target in (each.instance_id, each.agent.name)]
    if not chosen:
        hint = suggestion(target, (each.agent.name for each in instances))
        raise ReachError("NOT_FOUND", f"there is no instance or agent {target!r}{hint}")
    for instance in chosen:
        connection.control.drain(instance.instance_id)
        if not as_json:
            output.line(f"Draining instance {instance.instance_id} of {instance.agent.name}.")
    if as_json:
        output.as_json({"draining": [instance.instance_id for instance in chosen]})
