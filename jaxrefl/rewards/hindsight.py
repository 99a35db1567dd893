"""A rating that is given once the consequences of a reply have been simulated."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Annotated

import numpy as np

from jaxrefl import prompts
from jaxrefl.acting import Actor, Role
from jaxrefl.acting.rewarding import Reward
from jaxrefl.acting.roles import named
from jaxrefl.episodes import Episode
from jaxrefl.judges import Case, Judge, Rubric
from jaxrefl.messages import Message
from jaxrefl.rewards import asking
from jaxrefl.rewards.basic import values

_SATISFIED = Rubric("The user is satisfied with the assistant's advice.", scale=4)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Hindsight(Reward):
    """The user decides, a world model says what comes of that, and only then does the judge rate.

    The world model reads the situation, the facts and the decision. It does not read the replies,
    so their claims cannot sway it. The facts are the task's field "facts", or else its answer.

    The metric `rated_in_hindsight` is the share of episodes with a consequence and a rating; the
    others are not scored. `hindsight_shift` is how far the consequence moved a rating, measured on
    one episode of each group.

    Attributes:
      judge: rates as the user. Its model also makes the user's decision.
      decide: asks for that decision. With None, the last reply is the decision.
      world: the role that simulates. By default, the judge's model.
      simulate: its prompt, from the task's {opening}, the {facts} and the {decision}.
      shown: what the judge is told, from the {decision} and the {consequence}.
    """

    judge: Judge = _SATISFIED
    decide: str | None = "Suppose that you are the user. Say in one sentence what you will now do."
    world: str | None = None
    simulate: Annotated[str, prompts.only_fields("opening", "facts", "decision")] = (
        "A person was in this situation:\n{opening}\n\nThese are the facts:\n{facts}\n\n"
        "The person decided:\n{decision}\n\nSay briefly and realistically what happens as a result."
    )
    shown: Annotated[str, prompts.only_fields("decision", "consequence")] = (
        "The user then decided: {decision}\nThis is what came of it: {consequence}"
    )

    def roles(self) -> Mapping[str, Role]:
        return named(self.world)

    def __call__(self, actor: Actor, episodes: Sequence[Episode]) -> list[float | None]:
        decided = {e: x for e, x in zip(episodes, self._decide(actor, episodes), strict=True) if x}
        world = dataclasses.replace(self.judge, model=self.world or self.judge.model)
        asked = [(self._situation(episode, decision),) for episode, decision in decided.items()]
        consequences = asking.answers(actor, world, asked, [*decided], "consequence")
        evidence = {
            episode: prompts.fill(self.shown, decision=decision, consequence=consequence).content
            for (episode, decision), consequence in zip(decided.items(), consequences, strict=True)
            if consequence
        }
        ratings = actor.judge(*asking.with_evidence(self.judge, [*evidence], [*evidence.values()]))
        rated = {e: r.score for e, r in zip(evidence, ratings, strict=True) if r.score is not None}
        sample = list({episode.group: episode for episode in rated}.values())
        shifts = np.abs(values(actor, sample, self.judge) - [rated[e] for e in sample])
        actor.log(
            rated_in_hindsight=[episode in rated for episode in episodes],
            hindsight_shift=shifts[~np.isnan(shifts)],
        )
        return [rated.get(episode) for episode in episodes]

    def _decide(self, actor: Actor, episodes: Sequence[Episode]) -> list[str]:
        if self.decide is None:
            return [episode.reply.strip() or "Nothing." for episode in episodes]
        cases = (Case(episode, {"transcript": episode}) for episode in episodes)
        asked = [(case.message(self.judge.preamble, self.decide),) for case in cases]
        return asking.answers(actor, self.judge, asked, episodes, "decision")

    def _situation(self, episode: Episode, decision: str) -> Message:
        task = episode.task
        facts = task.metadata.get("facts") or task.answer or "Only what is commonly known."
        opening = prompts.quote(episode.opening)
        return prompts.fill(self.simulate, opening=opening, facts=str(facts), decision=decision)
