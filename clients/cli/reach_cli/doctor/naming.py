"""Finds capabilities that callers cannot tell apart, or cannot find. Each is looked up by key, never pair by pair."""

from collections import defaultdict
from collections.abc import Iterator

from reach_cli.doctor import wording
from reach_cli.doctor.advice import Advice
from reach_cli.render.phrases import listed
from reach_cli.survey.model import Offer, Survey
from reach_common.names import label_set

# In a shorter description, one more word makes another job.
_LEAST_SHARED_WORDS = 4
_MAX_QUOTED = 80


def overlapping_labels(survey: Survey) -> Iterator[Advice]:
    """A set within another is fine, since an exact match comes first."""
    holders: defaultdict[frozenset[str], set[str]] = defaultdict(set)
    for id, offers in survey.offers.items():
        for offer in offers:
            holders[label_set(offer.capability.labels or offer.agent.labels)].add(id)
    for labels, ids in holders.items():
        if labels and len(ids) > 1:
            yield Advice(
                sorted(ids),
                f"{listed(ids)} have the same labels: {', '.join(sorted(labels))}. A call by labels alone fails "
                "with AMBIGUOUS.",
                "Give each capability a label that the others lack. One without labels of its own has its agent's.",
            )


def near_duplicates(survey: Survey) -> Iterator[Advice]:
    by_id = defaultdict(set)
    for id in survey.offers:
        by_id[wording.id_key(id)].add(id)
    groups = {frozenset(ids): "descriptions" for ids in _described_alike(survey)}
    groups |= {frozenset(ids): "ids" for ids in by_id.values()}
    for ids, what in groups.items():
        if len(ids) > 1:
            kept = min(ids, key=lambda id: (-sum(flow.calls for flow in survey.traffic.get(id, ())), id))
            others = sorted(ids - {kept})
            aliases = f"[{', '.join(others)}]" if len(others) <= 5 else "the other ids"
            yield Advice(
                sorted(ids),
                f"{listed(ids)} have nearly the same {what}, but share no instances, limits or breaker, and "
                "callers may pick the wrong one.",
                f"If they do one job, set capabilities.{kept}.aliases to {aliases}. If not, say in their {what} "
                "how they differ.",
            )


def _described_alike(survey: Survey) -> Iterator[set[str]]:
    """Groups whose descriptions have the same terms, in any order, or one word more."""
    gists = [
        (id, gist)
        for id, offers in survey.offers.items()
        for text in sorted({_description(survey, id, offer) for offer in offers})
        if not wording.says_nothing(text) and (gist := wording.gist(text))
    ]
    # A sum of hashes stands for a set of terms, and leaving some out is a subtraction.
    keys = [sum(map(hash, gist)) for _, gist in gists]
    groups: dict[int, set[str]] = {key: set() for key in keys}
    for (id, gist), key in zip(gists, keys, strict=True):
        spare = min(1, wording.length(gist) - _LEAST_SHARED_WORDS)
        runs = (gist[start : start + size] for size in (1, 2) for start in range(len(gist)))
        shorter = (key - sum(map(hash, run)) for run in runs if wording.length(run) <= spare)
        for each in (key, *shorter):
            if each in groups:
                groups[each].add(id)
    return iter(groups.values())


def vague_descriptions(survey: Survey) -> Iterator[Advice]:
    lacking: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for id, offers in survey.offers.items():
        texts = {_description(survey, id, offer): offer for offer in offers}
        # Routers match on every instance's wording, so one good description is enough.
        if all(map(wording.says_nothing, texts)):
            text = max(texts, key=len)
            lacking[texts[text].agent.name, text].add(id)
    for (agent, text), ids in lacking.items():
        quoted = text if len(text) <= _MAX_QUOTED else text[:_MAX_QUOTED] + "…"
        flaw = (
            f'only the description "{quoted}", which says nothing of the job' if text else "no description of its own"
        )
        key = min(ids) if len(ids) == 1 else "ID"
        yield Advice(
            sorted(ids),
            f"{'' if len(ids) == 1 else 'Each of '}{listed(ids)} of {agent} has {flaw}. Routers and models choose "
            "a capability by its description.",
            f'Say what it does and to what, as in "Gives the stock level of one SKU": in {agent}, or in '
            f"capabilities.{key}.description.",
        )


def _description(survey: Survey, id: str, offer: Offer) -> str:
    """An agent's description does not say which of its several capabilities does what."""
    inherited = offer.agent.description if len(offer.agent.capabilities) == 1 else ""
    return (survey.rules(id).description or offer.capability.description or inherited).strip()
