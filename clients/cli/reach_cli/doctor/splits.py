"""Finds shares of a split that no instance can take, and versions that a finished rollout keeps idle."""

from collections.abc import Iterator

from agentreach.v1.rollout_pb2 import ROLLOUT_STATE_RUNNING
from reach_cli.doctor.advice import Advice
from reach_cli.render.phrases import listed, words
from reach_cli.survey.model import Survey
from reach_common.policy import rollouts

# Below this is the trace of weight that a rollout's last step leaves the old versions.
_LEAST_WEIGHT = 1e-6


def without_instance(survey: Survey) -> Iterator[Advice]:
    rolling = {each.capability: rollouts.split(each, _versions(survey, each.capability)) for each in survey.rollouts}
    splits = {id: rules.split for id, rules in survey.policy.capabilities.items()} | rolling
    for id, split in sorted(splits.items()):
        running = {(offer.agent.name, offer.agent.version) for offer in survey.offers.get(id, ())}
        named = {(share.agent, share.version) for share in split}
        # As in routers, a share that names the agent takes its instances from one that does not.
        served = {each if each in named else (None, each[1]) for each in running}
        others_serve = any(share.weight and (share.agent, share.version) in served for share in split)
        for share in split:
            if share.weight < _LEAST_WEIGHT or (share.agent, share.version) in served:
                continue
            part = share.weight / sum(each.weight for each in split)
            version = words(share.agent or "", _named(share.version))
            effect = "The other versions take those calls." if others_serve else "Every call fails with NO_INSTANCE."
            present = f" Running now: {listed({_named(each) for _, each in running})}." if running else ""
            removal = (
                f"run `reach rollout clear {id}`, so that the policy's split applies"
                if id in rolling
                else f"take it out of capabilities.{id}.split"
            )
            yield Advice(
                [id],
                f"The {'rollout' if id in rolling else 'split'} of {id} gives {100 * part:.3g}% of its calls to "
                f"{version}, which has no instance. {effect}{present}",
                f"Start an instance of {version}, or {removal}.",
            )


def held_back(survey: Survey) -> Iterator[Advice]:
    for rollout in survey.rollouts:
        id, running = rollout.capability, _versions(survey, rollout.capability)
        if rollout.state == ROLLOUT_STATE_RUNNING or not (split := rollouts.split(rollout, running)):
            continue
        for version in sorted(running - rollouts.known(rollout) - {share.version for share in split}):
            serving = listed({_named(share.version) for share in split if share.weight and share.version in running})
            yield Advice(
                [id],
                f"{_named(version)} gets no calls to {id}: the finished rollout of {rollout.version} holds for as long "
                f"as {serving} has an instance.",
                f"Run `reach rollout start {id} --to {version}`, or stop {serving}, or run `reach rollout clear {id}`.",
            )


def _versions(survey: Survey, capability: str) -> set[str]:
    return {offer.agent.version for offer in survey.offers.get(capability, ())}


def _named(version: str) -> str:
    return version or 'version ""'
