"""`reach doctor`."""

from typing import Annotated

from typer import Exit, Option

from reach_cli.app import AsJson, app
from reach_cli.options.connection import Connection, connected
from reach_cli.options.durations import Since, window_seconds
from reach_cli.render import output


@app.command()
@connected
def doctor(
    connection: Connection,
    since: Since = "1h",
    strict: Annotated[bool, Option("--strict", help="Exit with 1 if there is a finding.")] = False,
    as_json: AsJson = False,
) -> None:
    """Find problems in the fleet, and say how to fix each."""
    import dataclasses

    from reach_cli.doctor import diagnose
    from reach_cli.render import layout
    from reach_cli.render.phrases import count, listed
    from reach_cli.survey import model

    survey = model.take(connection, window_seconds(since))
    diagnosis = diagnose(survey)
    if as_json:
        output.as_json(dataclasses.asdict(diagnosis) | {"unobserved": survey.unobserved or None})
    else:
        for finding in diagnosis.findings:
            output.line(f"{finding.check}: {listed(finding.capabilities)}", "bold yellow")
            layout.paragraph(finding.problem)
            layout.paragraph(f"Fix: {finding.fix}")
            output.line()
        total = count(len(diagnosis.findings), "finding") if diagnosis.findings else "No findings"
        agents = count(len({instance.agent.name for instance in survey.instances}), "agent")
        calls = (
            "" if survey.unobserved else f" and {count(sum(flow.calls for flow in survey.flows), 'call')} in {since}"
        )
        summary = f"{total} from {count(len(diagnosis.checked), 'check')} of {agents}{calls}."
        output.line(summary, "bold" if diagnosis.findings else "green")
    if diagnosis.left_out:
        output.note(f"Left out {listed(diagnosis.left_out)}, which need the observer: {survey.unobserved}")
    if strict and diagnosis.findings:
        raise Exit(1)
