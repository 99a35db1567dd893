"""GAN-RM."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from jaxrefl import Actor, Episode, Message, Method, Picture, Row, Task, rewards
from jaxrefl.errors import require
from jaxrefl.field_checks import NonNegative, Share
from jaxrefl.messages import Chat, chat
from jaxrefl.methods import needs
from jaxrefl.methods.baselines.dpo import DPO
from jaxrefl.methods.reward_models.base import RewardModel
from jaxrefl.methods.staged import Staged
from jaxrefl.quoting import pictures_in, with_pictures_of

_NO_TASK = (Message("user", "Write something."),)
_MOST_EXEMPLARS, _MOST_WITH_PICTURES = 4096, 512

Exemplar: TypeAlias = str | tuple[str, tuple[Picture, ...]]
"""A reply, with the pictures that it is about if there are any."""


@dataclasses.dataclass(frozen=True)
class ReplyAlone(rewards.Model):
    """A reward model that is shown a prompt's pictures but not its text, which exemplars lack."""

    def each(self, actor: Actor, episodes: Sequence[Episode]) -> np.ndarray:
        return super().each(actor, [*map(_alone, episodes)])


@dataclasses.dataclass(frozen=True, kw_only=True)
class Discriminator(RewardModel):
    """Learns to tell a few exemplars from the writer's samples, by their text and their pictures.

    An exemplar is a task's "response", or else its answer. Most tasks need none. The state is the
    exemplars so far, from which each step draws as many as it has samples.

    Attributes:
      bootstrap_after: the steps after which the samples that it scores highest count as exemplars.
      promoted: the share of the samples that do.
    """

    model: str = "reward"
    writer: str | None = "policy"
    group_size: int = 2
    bootstrap_after: NonNegative[int] = 25
    promoted: Share = 0.05

    def init(self) -> tuple[Exemplar, ...]:
        return ()

    def check(self, tasks: Sequence[Task]) -> None:
        needs.one_turn(self, tasks)
        require(
            self.writer and any(map(_exemplar, tasks)),
            "GAN-RM needs a `writer`, and exemplars: a 'response' or an answer on some tasks.",
        )

    def collect(self, actor: Actor, tasks: Sequence[Task], state: Any) -> tuple[list[Row], Any]:
        state = tuple(dict.fromkeys([*state, *filter(None, map(_exemplar, tasks))]))
        has_pictures = not all(isinstance(exemplar, str) for exemplar in state)
        state = state[: _MOST_WITH_PICTURES if has_pictures else _MOST_EXEMPLARS]
        attempts = actor.attempt(tasks, self.group_size, model=self.writer or "")
        samples = [episode for episode in attempts if episode.turns]
        if not (state and samples):
            return [], state
        drawn = [state[i] for i in actor.rng.integers(len(state), size=len(samples))]
        asked, texts = zip(*map(_as_exchange, drawn), strict=True)
        exemplars = actor.write(asked, texts, role="exemplar", model=self.model)
        labels = np.repeat([0.0, 1.0], len(samples))
        if actor.step > self.bootstrap_after:
            best_first = np.argsort(-rewards.values(actor, samples, self.scorer()), kind="stable")
            labels[best_first[: round(self.promoted * len(samples))]] = 1
        actor.log(exemplars=len(state), promoted=labels[: len(samples)])
        both = list(zip(map(_alone, [*samples, *exemplars]), labels, strict=True))
        each = (self.read(actor, r, "labels", [e], target=x) for r in self.trained for e, x in both)
        return [row for rows in each for row in rows], state

    def scorer(self, head: int = 0) -> rewards.Model:
        return ReplyAlone(role=self.model, members=self.members)


def _exemplar(task: Task) -> Exemplar:
    """It is empty if the task has none."""
    text = task.metadata.get("response") or task.answer
    if not (isinstance(text, str) and text):
        return ""
    pictures = pictures_in(chat(task.prompt))
    return (text, pictures) if pictures else text


def _as_exchange(exemplar: Exemplar) -> tuple[Chat, str]:
    text, pictures = (exemplar, ()) if isinstance(exemplar, str) else exemplar
    return (dataclasses.replace(_NO_TASK[0], images=pictures),), text


def _alone(episode: Episode) -> Episode:
    return dataclasses.replace(episode, opening=with_pictures_of(episode.opening, _NO_TASK))


_ON_ITS_PAIRS = DPO(reward=ReplyAlone())


@dataclasses.dataclass(frozen=True, kw_only=True)
class GANRM(Staged):
    """A discriminator as the reward model, and then DPO on the samples that it ranks.

    The text form of arXiv:2506.13846, which is for images, by its abstract and a review. As there,
    the reward does not read the prompt. So it can teach a style, and cannot check an answer. It
    does see a task's pictures, so it can teach what to say of a picture.
    """

    first: Method = dataclasses.field(default_factory=Discriminator)
    steps: int = 50
    then: Method = _ON_ITS_PAIRS
