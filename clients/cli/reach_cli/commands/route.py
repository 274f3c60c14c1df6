"""`reach route`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from reach_cli.app import AsJson, Description, Labels, app
from reach_cli.options.connection import Connection, connected
from reach_cli.render import output

if TYPE_CHECKING:
    from agentreach.v1.envelope_pb2 import Candidate


@app.command()
@connected
def route(
    connection: Connection,
    capability: Annotated[str | None, Argument(help="A capability's id or alias.")] = None,
    agent: Annotated[str | None, Option(metavar="NAME", help="Consider only this agent.")] = None,
    labels: Labels = None,
    description: Description = None,
    labelled: Annotated[
        str | None,
        Option("--eval", metavar="FILE", help="Score labelled requests (JSON Lines or CSV), and suggest a threshold."),
    ] = None,
    max_misroute: Annotated[
        float, Option(metavar="PERCENT", min=0, max=100, help="The most that a suggested threshold may misroute.")
    ] = 5,
    as_json: AsJson = False,
) -> None:
    """Explain where a call would go, without making it."""
    from agentreach import ReachError
    from agentreach.wire.listings import to_dict

    if (labelled is not None) == bool(capability or agent or labels or description):
        raise BadParameter("give a CAPABILITY, --agent, --label or --description; or else --eval alone")
    if labelled is not None:
        from reach_cli.evaluation import cases, report

        requests = cases.load(labelled)
        report.evaluate(connection.client, requests, max_misroute / 100, as_json)
        return
    try:
        decision = connection.client.route(capability, agent=agent, labels=labels, description=description)
    except ReachError as error:
        if as_json:
            candidates = [to_dict(each) for each in error.candidates]
            output.as_json({"error": {"code": error.code, "message": error.message, "candidates": candidates}})
        elif error.candidates:
            _print_candidates(error.candidates)
        raise
    if as_json:
        output.as_json(to_dict(decision))
    else:
        output.line(f"{decision.capability} on {decision.agent}, by the {decision.tier} tier", "bold")
        _print_candidates(decision.candidates)


def _print_candidates(candidates: Sequence["Candidate"]) -> None:
    rows = (
        (each.capability, each.agent, each.tier, str(each.label_hits), f"{each.score:.3f}", each.reason)
        for each in candidates
    )
    output.table(("CAPABILITY", "AGENT", "TIER", "LABEL HITS", "SCORE", "WHY"), rows)
