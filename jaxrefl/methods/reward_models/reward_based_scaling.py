"""Reward-based scaling."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import jax

from jaxrefl import Actor, Row, Sampling, Task, losses, memory
from jaxrefl.errors import require
from jaxrefl.field_checks import BelowOne, Positive, PositiveShare
from jaxrefl.losses.arrays import float32, row_mean, split_pairs
from jaxrefl.messages import chat
from jaxrefl.methods.reward_models import ratings
from jaxrefl.methods.reward_models.pairs import FromPairs, ranked
from jaxrefl.methods.reward_models.ratings import Ratings
from jaxrefl.quoting import with_pictures_of


def centred(value: jax.Array, mask: jax.Array, *, centring: float = 0.01) -> jax.Array:
    """[B / 2] `bradley_terry`, plus `centring` times the squares of both rewards."""
    chosen, rejected = split_pairs(row_mean(float32(value), mask))
    return losses.bradley_terry(value, mask) + centring * (chosen**2 + rejected**2)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RewardBasedScaling(FromPairs):
    """Learns from plain documents: a text's true continuation is preferred to those of others.

    A document is a task's "text", or the prompt of a task with no answer. Held-out tasks may also
    be pairs or graded tasks, to measure what transfers. Follows summaries of arXiv:2603.02225.

    Attributes:
      prefix: the share of a document's words that are the prompt.
      words: a longer document is cut off after this many.
      negatives: the most continuations that each prompt gets from other documents of the batch.
    """

    loss: losses.Loss = centred
    prefix: BelowOne[PositiveShare] = 1 / 3
    words: Positive[int] = 768
    negatives: Positive[int] = 7

    def check(self, tasks: Sequence[Task]) -> None:
        for task in tasks:
            require(
                self._halves(task),
                f"RewardBasedScaling needs documents, but task {task.id!r} has no 'text' of two or "
                "more words.",
            )

    def collect(self, actor: Actor, tasks: Sequence[Task], state: Any) -> tuple[list[Row], Any]:
        second = actor.draw(1) if len(tasks) == 1 else []  # One document has nothing to mismatch.
        return super().collect(actor, [*tasks, *second], state)

    def rate(
        self, actor: Actor, tasks: Sequence[Task], n: int, sampling: Sampling | None = None
    ) -> list[Ratings]:
        documents = [(task, halves) for task in tasks if (halves := self._halves(task))]
        endings = list(dict.fromkeys(end for _, (_, end) in documents))
        found = super().rate(actor, [t for t in tasks if not self._halves(t)], n, sampling)
        for task, (start, end) in documents:
            shuffled = (endings[i] for i in actor.rng.permutation(len(endings)))
            others = [other for other in shuffled if other != end][: self.negatives]
            actor.log(mismatches=len(others))
            if others:
                prompt = with_pictures_of(chat(task.prompt), chat(start))
                begun = [dataclasses.replace(task, prompt=prompt)] * (1 + len(others))
                written = actor.write(begun, [end, *others], model=self.model)
                found.append(ranked(written, [1] + [0] * len(others)))
        return found

    def _halves(self, task: Task) -> tuple[str, str] | None:
        is_bare = task.answer is None and task.env is None and ratings.given(task) is None
        text = task.metadata.get("text") or (memory.topic(task) if is_bare else "")
        words = re.findall(r"\S+\s*", text if isinstance(text, str) else "")[: self.words]
        if len(words) < 2:
            return None
        cut = min(max(round(self.prefix * len(words)), 1), len(words) - 1)
        return "".join(words[:cut]).strip(), "".join(words[cut:]).strip()
