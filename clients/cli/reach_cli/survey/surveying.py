"""Asks the registry and the observer for a survey. Without an observer it makes do with the registry."""

from dataclasses import replace

from agentreach import ReachError
from reach_cli.options.connection import Connection
from reach_cli.survey.model import Survey
from reach_common.policy.schema import Policy


def take(connection: Connection, seconds: float) -> Survey:
    control = connection.control
    listed = Survey(control.instances(), Policy.model_validate(control.policy()[1]), control.rollouts())
    try:
        traffic, in_flight = connection.events.traffic(seconds), connection.events.in_flight()
    except ReachError as error:
        # INVALID: the address of no router is known.
        if error.code not in ("UNAVAILABLE", "INVALID"):
            raise
        return replace(listed, unobserved=error.message)
    return replace(listed, flows=traffic.flows, seconds=seconds, open_calls=in_flight.calls, open_total=in_flight.total)
