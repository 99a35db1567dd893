"""HeRL."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxrefl import Actor, Episode, Row, Task, groups, losses, prompts, scores
from jaxrefl.field_checks import NonNegative, Positive
from jaxrefl.methods.credit import grouped, relative
from jaxrefl.methods.injection import Injection
from jaxrefl.methods.retrying import RetriesWithShow

_REWRITE = prompts.FollowUp(
    "{parts}\n{feedback}\nRewrite your answer: keep what it met, and mend the rest.\n\n{state}"
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class HeRL(RetriesWithShow, Injection):
    """Rewrites a group's best failures given the items they missed, and injects the best rewrite.

    An answer that was rewritten gains a share of what its rewrite gained. The best rewrite, or if
    it is worse a copy of the best answer, takes a random place in the group.

    Follows the authors' code, sikelifei/HeRL, with its settings for instruction following: the
    rewrite keeps its guidance, and the ratio is shaped. That code's two options are, here,
    `context=prompts.plain` and `injected_loss=losses.shaped`. The checklist is the feedback's
    parts.

    A rewrite that keeps its guidance raises nothing under the plain prompt, where it makes the
    failures' advantages negative. If they are nearly right, the model unlearns their right tokens.

    Attributes:
      show: the context of a rewrite.
      temperature: the temperature at which rewrites are sampled.
      rewrites: the most answers of one group that are rewritten.
      bonus: the share of a rewrite's gain, or loss, that its original gets.
    """

    minibatches: int = 2
    injected_loss: losses.Loss = losses.shaped_ratio
    shaping: float = 1.0
    context: prompts.Show | None = None
    show: prompts.Show = _REWRITE
    temperature: NonNegative[float] = 0.3
    rewrites: Positive[int] = 16
    bonus: float = 0.05
    informed_by = ("hint",)

    def collect(self, actor: Actor, tasks: Sequence[Task], state: Any) -> tuple[list[Row], Any]:
        n = self.group_size
        answers = actor.inform(actor.attempt(tasks, n), using=self.informed_by)
        best = [e for group in grouped(answers) for e in _best_failures(group)[: self.rewrites]]
        cooler = dataclasses.replace(actor.sampling, temperature=self.temperature)
        rewrites = actor.retry(best, show=self.show, sampling=cooler)
        gain = dict(zip(best, np.nan_to_num(scores(rewrites) - scores(best)), strict=True))

        for originals, rewritten in zip(grouped(best), grouped(rewrites), strict=True):
            winner = int(np.argmax([gain[e] for e in originals]))
            better = rewritten[winner].score is not None and gain[originals[winner]] >= 0
            slot = answers.index(originals[0]) // n * n + actor.rng.integers(n)
            answers[slot] = rewritten[winner] if better else originals[winner]
        injected = set(rewrites).intersection(answers)
        actor.log(groups_with_injection=len(injected) / len(tasks))

        rewards = scores(answers) + self.bonus * np.array([gain.get(e, 0.0) for e in answers])
        credit = relative(actor, rewards, groups(answers))
        return self.mixed_rows(actor, answers, credit, injected), state


def _best_failures(group: Sequence[Episode]) -> list[Episode]:
    top = max((e.score for e in group if e.score is not None), default=None)
    return [e for e in group if e.failed and e.score == top]
