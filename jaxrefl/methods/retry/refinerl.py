"""RefineRL."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from jaxrefl import Actor, Row, Task, parents, prompts, scores
from jaxrefl.field_checks import Positive
from jaxrefl.methods.credit import relative
from jaxrefl.methods.policy_gradient import PolicyGradient
from jaxrefl.methods.retrying import RetriesWithShow

_DOUBT = prompts.FollowUp(
    "What the checks said: {feedback}\nThey do not cover everything, so distrust the answer even "
    "if it passed. Go through it again, and give a final one.\n\n{state}"
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RefineRL(RetriesWithShow, PolicyGradient):
    """Asks for a revision after the public tests, even if they pass, and trains that by GRPO.

    An answer and its feedback are a new task. First answers are not trained.

    Follows the abstract alone, and the recipe is ours. The policy is shown the task's feedback and
    rewarded by its score. A code task's feedback quotes public tests only, but it does count the
    hidden ones that failed.

    Attributes:
      group_size: revisions of each answer.
      rounds: the number of rounds of revising. A random revision is the next round's answer.
      skeptical: whether answers that passed are revised too.
      show: the context of a revision.
    """

    rounds: Positive[int] = 1
    skeptical: bool = True
    show: prompts.Show = _DOUBT
    needs_success = True
    needs_groups = True
    needs_feedback = True
    informed_by = ("hint",)

    def collect(self, actor: Actor, tasks: Sequence[Task], state: Any) -> tuple[list[Row], Any]:
        n, answers, rows = self.group_size, actor.attempt(tasks), []
        for _ in range(self.rounds):
            answers = actor.inform(answers, using=self.informed_by)
            doubted = [e for e in answers if e.failed or (e.solved and self.skeptical)]
            revisions = actor.retry(doubted, n, show=self.show)
            credit = relative(actor, scores(revisions), parents(revisions))
            rows += self.rows(actor, revisions, credit)
            answers = revisions[actor.rng.integers(n) :: n]
        return rows, state
