"""Chooses among the candidates of one tier, never by a guess, and says why each won or lost."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

from agentreach.errors import ReachError
from agentreach.v1.envelope_pb2 import Candidate
from reach_common.identity.principals import Principal
from reach_router.request import Request
from reach_router.routing import access
from reach_router.routing.route import Route
from reach_router.routing.similarity import Ranking, Similarity
from reach_router.routing.target import Scope

_HIT_SCORE = 3
_MAX_LISTED = 12
_SINGLE_MATCHES = {
    "name": "it is named",
    "exact": "only it has exactly these labels",
    "superset": "only it has all of these labels",
}


@dataclass(frozen=True, slots=True)
class Shortlist:
    caller: Principal
    request: Request
    scope: Scope
    tier: str
    routes: list[Route]

    def hits(self, route: Route) -> int:
        endpoints = access.usable_endpoints(self.caller, route, self.scope) if self.request.labels else ()
        return max((len(endpoint.labels & self.request.labels) for endpoint in endpoints), default=0)

    def candidates(self, route: Route, reason: str, similarity: float = 0, confidence: float = 0) -> list[Candidate]:
        """One for each agent that would serve it."""
        endpoints = access.usable_endpoints(self.caller, route, self.scope)
        hits = self.hits(route)
        return [
            Candidate(
                agent=agent,
                capability=route.capability,
                score=round(_HIT_SCORE * hits + similarity, 4),
                label_hits=hits,
                similarity=round(similarity, 4),
                confidence=round(confidence, 4),
                tier=self.tier,
                reason=reason,
            )
            for agent in sorted({endpoint.instance.name for endpoint in endpoints})[:_MAX_LISTED]
        ]


def single_match(shortlist: Shortlist) -> list[Candidate]:
    return shortlist.candidates(shortlist.routes[0], _SINGLE_MATCHES[shortlist.tier], float(shortlist.tier == "name"))


def outranked(shortlist: Shortlist, routes: Iterable[Route]) -> list[Candidate]:
    reason = "it has further labels, and an exact match comes first"
    losers = [each for route in itertools.islice(routes, _MAX_LISTED) for each in shortlist.candidates(route, reason)]
    for loser in losers:
        loser.tier = "superset"
    return losers


async def choose(
    shortlist: Shortlist, similarity: Similarity, threshold: float | None
) -> tuple[Route, list[Candidate]]:
    """The winner and the candidates, best first. Raises AMBIGUOUS or UNMATCHED."""
    text, routes = shortlist.request.description, shortlist.routes
    ranking = Ranking("ambiguous", routes, 0, 0, {})
    if text and routes:
        # A label hit outweighs any similarity, but only among candidates that are close at all.
        for group in _by_hits(shortlist):
            ranking = await similarity.rank(shortlist.caller, text, group, threshold)
            if ranking.outcome != "unmatched":
                break
        if ranking.outcome == "unmatched" and shortlist.tier != "semantic":
            ranking = Ranking("ambiguous", routes, ranking.confidence, ranking.threshold, ranking.similarities)
    candidates = _explain(shortlist, ranking)
    if ranking.outcome == "winner":
        return ranking.contenders[0], candidates
    if ranking.outcome == "unmatched" or not routes:
        raise ReachError("UNMATCHED", "no capability is close enough to the description", candidates=candidates)
    tied = sorted(ranking.contenders, key=lambda route: route.capability)
    more = f" and {len(tied) - _MAX_LISTED} more" if len(tied) > _MAX_LISTED else ""
    listed = ", ".join(route.capability for route in tied[:_MAX_LISTED])
    raise ReachError("AMBIGUOUS", f"several capabilities fit; name one of: {listed}{more}", candidates=candidates)


def _by_hits(shortlist: Shortlist) -> list[list[Route]]:
    """The routes with the most label hits, and then, if that is not all of them, all."""
    if shortlist.tier != "semantic" or not shortlist.request.labels:
        return [shortlist.routes]
    hits = {route: shortlist.hits(route) for route in shortlist.routes}
    most = max(hits.values())
    leaders = [route for route, count in hits.items() if count == most]
    return [leaders, shortlist.routes] if len(leaders) < len(hits) else [leaders]


def _explain(shortlist: Shortlist, ranking: Ranking) -> list[Candidate]:
    ranked = list(dict.fromkeys([*ranking.similarities, *sorted(ranking.contenders, key=lambda each: each.capability)]))
    measured = f"confidence {ranking.confidence:.2f} against a threshold of {ranking.threshold:g}"
    candidates = []
    for rank, route in enumerate(ranked[:_MAX_LISTED]):
        if ranking.outcome == "ambiguous" and route in ranking.contenders:
            reason = "no clear margin over the others"
        elif rank:
            reason = f"less similar than {ranked[0].capability}"
        else:
            reason = f"the most similar, {'with' if ranking.outcome == 'winner' else 'but with'} {measured}"
        similarity = ranking.similarities.get(route, 0)
        candidates += shortlist.candidates(route, reason, similarity, 0 if rank else ranking.confidence)
    return candidates
