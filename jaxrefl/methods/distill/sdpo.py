"""SDPO."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Annotated, Any

import jax
import jax.numpy as jnp

from jaxrefl import Actor, Divergence, Episode, Message, Row, Task, Term, losses, prompts
from jaxrefl.errors import NothingToLearn
from jaxrefl.methods import needs
from jaxrefl.methods.credit import grouped
from jaxrefl.methods.policy_gradient import mismatch_metrics
from jaxrefl.methods.teachers import Taught, Teacher
from jaxrefl.tasks import guidance

_TOP_100_JSD = Divergence(alpha=0.5, top_k=100)
_AVERAGED = Teacher(rate=0.05)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SDPO(Taught):
    """Distils the policy, once it has read feedback or a solution, into the policy that has not.

    A teacher scores the sampled tokens again with more in its prompt: another reply of the group
    that was right, or else the reply's own feedback. In place of a bare verdict it reads the task's
    hint or worked solution, and with none of these the reply is left out. Nothing is resampled. The
    teacher is a moving average of the policy.

    Follows the authors' code, lasgroup/SDPO, with its defaults for scalar rewards. For rich
    feedback it has `Divergence(alpha=1, top_k=20)` and `Teacher(rate=0.01)`. The token mean is over
    the whole update, where that code takes it per micro-batch.

    Attributes:
      group_size: samples per task.
      divergence: between teacher and student. The default hardly raises a token that the student
        finds very unlikely. If the feedback names such tokens, use `Divergence(alpha=0)`.
      sampled: whether to replace `divergence` by reverse KL, estimated from the sampled tokens.
      teacher: how the teacher's weights follow the policy's.
      success: the score from which a sibling counts as a solution, if nothing says whether it is
        solved. Otherwise only solved siblings count. None shows no sibling at all.
      cap: the largest importance weight on a token, once the policy has moved within a step.
      mismatch: weighs the loss by the gap between sampler and trainer, or None.
      with_solution: added to the teacher's prompt; a template with {solution}. With {feedback} in
        it the teacher reads both.
      with_feedback: added to the teacher's prompt when there is no solution.
    """

    group_size: int = 8
    divergence: Divergence = _TOP_100_JSD
    sampled: bool = False
    teacher: Teacher = _AVERAGED
    success: float | None = 0.5
    cap: float = 2.0
    mismatch: losses.Loss | None = losses.mismatch_weight
    with_solution: Annotated[str, prompts.with_fields("solution")] = (
        "A correct solution:\n{solution}\n\nNow solve the task correctly."
    )
    with_feedback: prompts.Template = (
        "Feedback on an earlier attempt:\n{feedback}\n\nNow solve it correctly."
    )
    needs_success = True

    def terms(self) -> list[Term]:
        loss: losses.Loss = losses.distill
        if self.sampled:
            loss = functools.partial(_sampled, cap=self.cap)
        elif self.epochs * self.minibatches > 1:  # Else the importance weight is 1.
            loss = functools.partial(_weighted, cap=self.cap)
        return [self.distill_term(loss)]

    def distill_term(self, loss: losses.Loss) -> Term:
        """The term named "distill", with this method's teacher."""
        return Term(
            loss,
            name="distill",
            weight=self.mismatch,
            metrics=mismatch_metrics(self.mismatch),
            divergence=self.divergence,
            teacher=self.teacher.source,
        )

    def check(self, tasks: Sequence[Task]) -> None:
        if (self.group_size == 1 or self.success is None) and needs.only_verdicts(tasks):
            raise NothingToLearn(
                f"{type(self).__name__}'s teacher would have nothing to read: it is shown no right "
                f"sibling, and the feedback is a bare verdict. {needs.more_than_a_verdict()}"
            )
        needs.feedback(self, tasks)

    def collect(self, actor: Actor, tasks: Sequence[Task], state: Any) -> tuple[list[Row], Any]:
        told = self.hindsight(actor, actor.attempt(tasks, self.group_size))
        return actor.rows(list(told), teacher=prompts.hints(told), terms="distill"), state

    def hindsight(self, actor: Actor, attempts: Sequence[Episode]) -> dict[Episode, Message]:
        """What the teacher is told about each attempt. Those with nothing to tell are left out."""
        told, attempts = {}, actor.inform(attempts, using=("hint", "solution"))
        for group in grouped(attempts):
            for episode in group:
                solutions = [e.replies for e in group if e is not episode and self._succeeded(e)]
                feedback = episode.feedback
                if solutions:
                    told[episode] = prompts.fill(self.with_solution, episode, solution=solutions[0])
                elif (feedback.text or feedback.images) and not guidance.is_bare_verdict(feedback):
                    told[episode] = prompts.fill(self.with_feedback, episode)
        actor.log(replies_with_a_teacher=[episode in told for episode in attempts])
        return told

    def _succeeded(self, episode: Episode) -> bool:
        if self.success is None or episode.score is None:
            return False
        if episode.success is None and episode.outcome is None:  # Only a reward has scored it.
            return episode.score >= self.success
        return episode.solved


def _weighted(
    divergence: jax.Array, logp: jax.Array, old_logp: jax.Array, *, cap: float
) -> jax.Array:
    ratio = jnp.exp(jnp.clip(logp - old_logp, -20, 20))
    return divergence * jax.lax.stop_gradient(jnp.minimum(ratio, cap))


def _sampled(
    teacher_logp: jax.Array, logp: jax.Array, old_logp: jax.Array, *, cap: float
) -> jax.Array:
    return _weighted(losses.reinforce(logp, teacher_logp - logp), logp, old_logp, cap=cap)
