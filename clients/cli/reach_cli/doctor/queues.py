"""Finds calls that pile up behind a limit while the agents could serve them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from agentreach.v1.observer_pb2 import OpenCall
from reach_cli.doctor.advice import Advice
from reach_cli.render.phrases import count, duration
from reach_cli.survey.model import Survey

_LEAST_CALLS = 5
_LEAST_WAIT_SECONDS = 1.0
_GROWTH = 1.5


def growing_while_idle(survey: Survey) -> Iterator[Advice]:
    running = Counter(call.instance_id for call in survey.open_calls if not call.waiting_for)
    queues: defaultdict[tuple[str, str], list[OpenCall]] = defaultdict(list)
    for call in survey.open_calls:
        if call.waiting_for:
            queues[call.capability, call.waiting_for].append(call)
    for (id, limit), queue in sorted(queues.items()):
        offers = survey.offers.get(id, [])
        # An instance that states no capacity is known to have room only if it runs nothing.
        idle = sum(2 * running[offer.instance_id] < (offer.agent.max_concurrency or 1) for offer in offers)
        flows = survey.traffic.get(id, [])
        usual = sum(flow.queued_seconds for flow in flows) / (sum(flow.calls for flow in flows) or 1)
        is_cut = survey.open_total > len(survey.open_calls)
        if idle and _grows([call.age_seconds for call in queue], usual, is_cut):
            oldest = max(call.age_seconds for call in queue)
            earlier = f", where earlier calls waited {duration(usual)} on average" if flows else ""
            yield Advice(
                [id],
                f"{'At least ' if is_cut else ''}{count(len(queue), 'call')} to {id} wait for {limit}, the oldest "
                f"for {duration(oldest)}{earlier}. Meanwhile {idle} of {count(len(offers), 'instance')} "
                f"{'is' if idle == 1 else 'are'} idle.",
                _fix(survey, id, queue[0]),
            )


def _grows(ages: Sequence[float], usual_wait: float, is_cut: bool) -> bool:
    """Waits are longer than they were, and calls still join: a burst that is draining has no young ones."""
    is_fed = is_cut or min(ages) < max(ages) / 2
    return len(ages) >= _LEAST_CALLS and max(ages) >= max(_LEAST_WAIT_SECONDS, _GROWTH * usual_wait) and is_fed


def _fix(survey: Survey, id: str, call: OpenCall) -> str:
    if call.instance_id:
        return (
            f"The calls are tied to busy instances of {call.agent}. Raise its max_concurrency, or spread them: "
            f"use more session ids, or change the split or hash_on of {id}."
        )
    for holder in (id, *survey.forwarders.get(id, ())):
        rules = survey.rules(holder)
        if holder in call.waiting_for.split():
            if (rate := rules.rate_limit) and "rate limit" in call.waiting_for:
                now = f"{rate.per_second:g} a second" if rate.per_second else f"{rate.per_minute:g} a minute"
                return f"Raise capabilities.{holder}.rate_limit from {now}, or have the callers send less."
            if rules.max_concurrency:
                return f"Raise capabilities.{holder}.max_concurrency from {rules.max_concurrency}."
    return "The routers are full. Add one, or raise REACH_MAX_IN_FLIGHT."
