"""Rewards for aspects of a reply other than being right: its likeness, its form and its length."""

import dataclasses
import re
from collections.abc import Mapping, Sequence

import numpy as np

from jaxrefl.acting import Actor, Role
from jaxrefl.acting.rewarding import Reward
from jaxrefl.acting.roles import named
from jaxrefl.episodes import Episode, Task, groups
from jaxrefl.errors import UserError, require
from jaxrefl.field_checks import NonNegative
from jaxrefl.messages import chat
from jaxrefl.quoting import with_pictures_of
from jaxrefl.rewards import reading
from jaxrefl.rewards.basic import Transform

_ANY_REQUEST = chat("Say something.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Resemblance(Reward):
    """The cosine similarity of the reply and a reference, by a model's mean hidden state in each.

    The reference is the task's field "response", or else its answer. A task that has a grader may
    lack both, and its episodes are then not scored. Both texts are read after the task's pictures.

    Attributes:
      model: the role that reads. It should be frozen.
    """

    model: str = "judge"

    def roles(self) -> Mapping[str, Role]:
        return named(self.model)

    def check(self, task: Task) -> None:
        require(
            _reference(task) or task.verifier or task.env,
            f"Resemblance needs a text to compare with, but task {task.id!r} has neither a field "
            "'response' nor an answer.",
        )

    def __call__(self, actor: Actor, episodes: Sequence[Episode]) -> list[float | None]:
        pairs = {
            e: [(with_pictures_of(e.opening, _ANY_REQUEST), text) for text in (e.reply, wanted)]
            for e in episodes
            if (wanted := _reference(e.task))
        }
        texts = list(dict.fromkeys(text for pair in pairs.values() for text in pair))
        features = reading.mean_features(actor, self.model, texts)
        unit = {x: v / (np.linalg.norm(v) + 1e-12) for x, v in zip(texts, features, strict=True)}
        found = {e: float(unit[reply] @ unit[wanted]) for e, (reply, wanted) in pairs.items()}
        return [found.get(episode) for episode in episodes]


def _reference(task: Task) -> str:
    return str(task.metadata.get("response") or task.answer or "")


@dataclasses.dataclass(frozen=True)
class Form(Reward):
    """1 if every reply is finished, is not empty, and has the form that was asked for. Else 0.

    Attributes:
      pattern: a regular expression that each message must match as a whole, with its reasoning. A
        dot matches a line break too. A task's field "pattern" replaces it.
    """

    pattern: str = ".*"

    def check(self, task: Task) -> None:
        self._compiled(task)

    def __call__(self, actor: Actor, episodes: Sequence[Episode]) -> list[float]:
        found = []
        for episode in episodes:
            form, own = self._compiled(episode.task), episode.turns[episode.pivot :]
            kept = (not t.malformed and form.fullmatch(t.message.content.strip()) for t in own)
            found.append(float(all(kept)))
        return found

    def _compiled(self, task: Task) -> re.Pattern[str]:
        pattern = task.metadata.get("pattern") or self.pattern
        try:
            return re.compile(pattern, re.DOTALL)
        except (re.error, TypeError) as error:
            raise UserError(
                f"The pattern {pattern!r:.80} for task {task.id!r} is no regular expression: "
                f"{error}."
            ) from None


@dataclasses.dataclass(frozen=True)
class ShortFailures(Transform):
    """The score, less a penalty for a wrong reply shorter than every right one of its group.

    So giving up early does not pay. The penalty is the share of the shortest right reply's tokens
    that it lacks. The metric `short_failures` is the share of episodes that get one.

    Attributes:
      most: the largest penalty.
      right_from: if the task does not say whether a reply is right, the score from which it is.
    """

    _: dataclasses.KW_ONLY
    most: NonNegative[float] = 0.5
    right_from: float = 0.95

    def change(self, actor: Actor, episodes: Sequence[Episode], raw: np.ndarray) -> np.ndarray:
        both = zip(episodes, raw >= self.right_from, strict=True)
        right = np.array([high if e.success is None else e.success for e, high in both], bool)
        lengths, ids = np.array([episode.length for episode in episodes]), groups(episodes)
        penalty = np.zeros(len(episodes))
        for group in np.unique(ids[right]):
            shortest, wrong = lengths[right & (ids == group)].min(), ~right & (ids == group)
            lacking = (shortest - lengths[wrong]) / max(shortest, 1)
            penalty[wrong] = np.clip(lacking, 0, self.most)
        actor.log(short_failures=penalty[~np.isnan(raw)] > 0)
        return raw - penalty
