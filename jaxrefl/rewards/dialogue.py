"""Rewards for each turn of a dialogue."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Literal

import numpy as np
import scipy.special

from jaxrefl import prompts
from jaxrefl.acting import Actor, Role
from jaxrefl.acting.rewarding import Reward, Source
from jaxrefl.acting.roles import named
from jaxrefl.episodes import Episode, Rewarded, Task
from jaxrefl.errors import require
from jaxrefl.field_checks import NonNegative
from jaxrefl.judges import Rubric
from jaxrefl.messages import Chat
from jaxrefl.rewards import reading
from jaxrefl.rewards.basic import Outcome, values
from jaxrefl.rewards.reading import Step
from jaxrefl.rewards.steps import Scored, Stepwise, placed

_Question = tuple[Chat, tuple[str, ...]]


def by_turn(episode: Episode, scores: Sequence[float] | np.ndarray) -> Scored:
    """`scores` for the turns that the episode sampled itself."""
    own = enumerate(episode.turns[episode.pivot :], episode.pivot)
    return Scored([Step(i, len(turn.message.content)) for i, turn in own], np.array(scores, float))


def require_turns(reward: Reward, task: Task) -> None:
    require(
        task.env,
        f"{type(reward).__name__} rewards each of several turns, but task {task.id!r} has no "
        "environment. Try --task simulated-user.",
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Curiosity(Reward):
    """Each turn earns what the user's answer to it adds to a model's belief in the true traits.

    The belief in a trait is the user model's likelihood of each value as its answer, normalised
    over the values. A task has the true `traits` and all `trait_values` in its metadata. The metric
    `belief_change` is the mean size of a turn's change, and `belief` the last one in the truth.

    Attributes:
      of: the reward for the whole dialogue, which goes to the last token.
      model: the role that guesses. It should be frozen.
      question: asks for one {trait}, and may list its {values}.
      form: what should rise, as a mean over the traits: the probability of the true value, its
        logarithm, or minus the belief's entropy.
      weight: the weight of that rise.
    """

    of: Source = dataclasses.field(default_factory=Outcome)
    model: str = "judge"
    question: Annotated[str, prompts.only_fields("trait", "values")] = (
        "From what I have said, guess my {trait}. Reply with just one of: {values}."
    )
    form: Literal["accuracy", "log_accuracy", "entropy"] = "accuracy"
    weight: NonNegative[float] = 1.0

    def roles(self) -> Mapping[str, Role]:
        return named(self.model)

    def check(self, task: Task) -> None:
        require_turns(self, task)
        traits, options = task.metadata.get("traits"), task.metadata.get("trait_values")
        require(
            isinstance(traits, Mapping)
            and isinstance(options, Mapping)
            and traits
            and all(isinstance(options.get(name), list | tuple) for name in traits)
            and all(value in options[name] for name, value in traits.items()),
            f"Curiosity needs the user's hidden 'traits' in the metadata of task {task.id!r}, as a "
            "dict, and a list of each one's possible values in 'trait_values'.",
        )

    def __call__(self, actor: Actor, episodes: Sequence[Episode]) -> list[Rewarded]:
        asked = [[self._questions(e, turn) for turn in _moments(e)] for e in episodes]
        beliefs = self._beliefs(actor, [q for moments in asked for some in moments for q in some])
        finals, found = values(actor, episodes, self.of), []
        for episode, moments, final in zip(episodes, asked, finals, strict=True):
            gains = np.zeros(len(episode.turns) - episode.pivot)
            if truth := _true_indices(episode.task):
                held = [[*zip((beliefs[q] for q in some), truth, strict=True)] for some in moments]
                changes = np.diff([np.mean([self._potential(*x) for x in some]) for some in held])
                gains[: len(changes)] = np.nan_to_num(changes)
                last = np.array([np.exp(logp[true]) for logp, true in held[-1]])
                actor.log(belief_change=np.abs(gains), belief=last[~np.isnan(last)])
            found.append(placed(actor, episode, by_turn(episode, self.weight * gains), final))
        return found

    def _questions(self, episode: Episode, turn: int) -> list[_Question]:
        """One for each trait, after the messages before `turn`."""
        metadata, found = episode.task.metadata, []
        for trait in metadata.get("traits", ()):
            options = tuple(map(str, metadata["trait_values"][trait]))
            question = prompts.fill(self.question, trait=trait, values=", ".join(options))
            found.append((prompts.extend(episode.history(turn), question), options))
        return found

    def _beliefs(self, actor: Actor, asked: Sequence[_Question]) -> dict[_Question, np.ndarray]:
        """[V] log-probabilities of the values, for each distinct question."""
        distinct = list(dict.fromkeys(asked))
        rows = [reading.said(actor, self.model, c, x) for c, options in distinct for x in options]
        logp = (x.sum() for x in reading.read(actor, self.model, rows, "logp"))
        return {q: scipy.special.log_softmax([next(logp) for _ in q[1]]) for q in distinct}

    def _potential(self, logp: np.ndarray, true: int) -> float:
        if self.form == "entropy":
            return float(np.exp(logp) @ logp)
        return float(logp[true] if self.form == "log_accuracy" else np.exp(logp[true]))


def _moments(episode: Episode) -> range:
    """Before each of the episode's own turns, and after the last if the user answered it."""
    return range(episode.pivot, len(episode.turns) + bool(episode.turns[-1].observation))


def _true_indices(task: Task) -> list[int]:
    traits = task.metadata.get("traits", {}).items()
    return [list(task.metadata["trait_values"][name]).index(value) for name, value in traits]


_DIMENSIONS = {
    "goal": "the assistant reaches its goal",
    "knowledge": "the assistant learns something new that matters",
    "rapport": "the assistant keeps or improves its relationship with the other person",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Attributed(Stepwise):
    """Shares a dialogue's final scores among its turns, as a judge attributes them in hindsight.

    In each dimension a turn earns its share, from 0 to 1, times the dialogue's score. Its reward is
    the mean over the dimensions. A dialogue with an unreadable grade is not scored. The metric
    `attribution_spread` is the gap between a dialogue's best and worst turn.

    Attributes:
      dimensions: what each dimension means, by its name. The dialogue's score in one is the part of
        that name in the task's feedback, and else the judge's grade.
      judge: reads the whole dialogue, and grades on its own scale. Its criteria are not used.
      attribute: in place of the judge, gives the shares of all turns of an episode in a dimension.
    """

    dimensions: Mapping[str, str] = dataclasses.field(default_factory=_DIMENSIONS.copy)
    judge: Rubric = dataclasses.field(default_factory=lambda: Rubric("Unused.", scale=3))
    attribute: Callable[[Episode, str], Sequence[float]] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.dimensions, "Attributed needs at least one dimension.")

    def check(self, task: Task) -> None:
        require_turns(self, task)

    def score(self, actor: Actor, episodes: Sequence[Episode]) -> list[Scored]:
        earned = [np.zeros(len(episode.turns)) for episode in episodes]
        for name in self.dimensions:
            totals, shares = (
                self._totals(actor, episodes, name),
                self._shares(actor, episodes, name),
            )
            for episode, own in zip(episodes, earned, strict=True):
                own += shares[episode] * totals[episode] / len(self.dimensions)
        actor.log(attribution_spread=[np.ptp(x) for x in earned if not np.isnan(x).any()])
        return [by_turn(e, x[e.pivot :]) for e, x in zip(episodes, earned, strict=True)]

    def _totals(self, actor: Actor, episodes: Sequence[Episode], name: str) -> dict[Episode, float]:
        known = {e: e.feedback.parts[name] for e in episodes if name in e.feedback.parts}
        others = [episode for episode in episodes if episode not in known]
        judge = dataclasses.replace(self.judge, criteria=f"By the end, {self.dimensions[name]}.")
        return known | dict(zip(others, values(actor, others, judge), strict=True))

    def _shares(
        self, actor: Actor, episodes: Sequence[Episode], name: str
    ) -> dict[Episode, np.ndarray]:
        """[turns] for each episode, with NaN if the judge's grades cannot be read."""
        if self.attribute:
            given = {e: np.array(self.attribute(e, name), float) for e in episodes}
            fits = all(shares.shape == (len(e.turns),) for e, shares in given.items())
            require(fits, "Attributed.attribute must give one share for each turn.")
            return given
        found = {}
        for count in sorted({len(episode.turns) for episode in episodes}):
            alike = [episode for episode in episodes if len(episode.turns) == count]
            criteria = [
                f"It is thanks to its reply number {turn + 1} that {self.dimensions[name]}."
                for turn in range(count)
            ]
            graded = actor.judge(alike, dataclasses.replace(self.judge, criteria=criteria))
            for episode, reply in zip(alike, graded, strict=True):
                found[episode] = np.array([reply.parts.get(x, np.nan) for x in criteria])
        return found
