"""The default method."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from jaxrefl import Actor, Chat, Episode, Learner, Row, Task, Term, groups, losses, prompts, scores
from jaxrefl.acting.group_grading import grades_groups
from jaxrefl.errors import require
from jaxrefl.field_checks import NonNegative, Positive
from jaxrefl.methods import lessons
from jaxrefl.methods.credit import grouped, relative
from jaxrefl.methods.lessons import Habit
from jaxrefl.methods.policy_gradient import PolicyGradient
from jaxrefl.tasks import guidance


@dataclasses.dataclass(frozen=True, kw_only=True)
class Coached(PolicyGradient):
    """Spends samples only on tasks that the model fails, and learns from the cheapest right reply.

    Each task gets one attempt. If that fails, it goes down this list until something is right:

    1. A retry that has read the feedback or the task's hint. A worked example is tried first.
    2. The rest of a group of attempts, which GRPO compares.
    3. The task's worked solution.
    4. A retry that is told the answer, and must then work it out (STaR, arXiv:2203.14465). Here a
       model that writes reasoning blocks reads the solution too.
    5. The answer itself, unless the model works its answers out, which it would then stop doing.

    All but the second give a lesson: a reply that the task's grader accepts, trained by likelihood
    under the plain prompt. That raises an unlikely token at least as hard as a likely one, so it
    learns where no attempt succeeds. With only scores there are no lessons, and GRPO is left.

    Evaluation shows the model no hint, solution or answer. The recipe is ours.

    Attributes:
      group_size: the most attempts per task, not counting retries.
      first: how many of them every task gets. With a `reward` or TRL's reward functions, which may
        compare the replies of a group, it gets all.
      temperature: of retries. They are there to be right, and need not explore.
      lesson_rate: lessons have an update of their own, at the learning rate times this, times the
        share of tasks that gave one. Fine-tuning bears a rate at which a policy gradient collapses.
        The two updates share Adam's momentum, so each gets some of the other's rate.
      with_feedback: added to the prompt of a retry, if the feedback is more than a verdict.
      with_answer: added to that prompt too, in step 4.
    """

    group_size: int = 4
    first: Positive[int] = 1
    temperature: NonNegative[float] = 0.3
    lesson_rate: Positive[float] = 4.0
    with_feedback: prompts.Template = "Feedback on an earlier attempt:\n{feedback}"
    with_answer: prompts.Template = (
        "The final answer is {answer}. Reach it yourself, as if you had not been told."
    )
    arrays: ClassVar[tuple[str, ...]] = ("share",)
    needs_success = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.first <= self.group_size, "Coached.first cannot be above group_size.")

    def terms(self) -> list[Term]:
        imitate = Term(losses.likelihood, name="imitate", aggregate=self.aggregate)
        return [self.policy_term(), imitate, *self.regularizers()]

    def init(self) -> Habit:
        return Habit()

    def collect(self, actor: Actor, tasks: Sequence[Task], state: Habit) -> tuple[list[Row], Habit]:
        is_graded_together = self.reward is not None or any(map(grades_groups, tasks))
        n = self.group_size if is_graded_together else self.first
        first = actor.attempt(tasks, n)
        mended = self._right_retries(actor, actor.inform(_stuck(first), using=["hint"]), state)
        settled = _as_good_as_any(first)
        attempts = _with_more(actor, _apart_from(first, [*mended, *settled]), self.group_size - n)
        compared = self._compared_rows(actor, attempts)

        habit = state.after([e for e in (*settled, *mended, *attempts) if e.solved])
        solutions = lessons.from_solutions(actor, _stuck(attempts))
        left = actor.inform(_apart_from(_stuck(attempts), solutions), using=["solution"])
        explained = self._told_the_answer(actor, left, habit)
        habit = habit.after([retry for retry in explained if lessons.shows_working(retry)])
        answers = lessons.from_answers(actor, _apart_from(left, explained), habit)

        retries, given = [*mended, *explained], [*solutions, *answers]
        for name, some in (("retry", retries), ("solution", solutions), ("answer", answers)):
            actor.log(**{f"taught/{name}": len(some) / len(tasks)})
        return [*compared, *self._lesson_rows(actor, retries, given, len(tasks))], habit

    def learn(self, actor: Actor, learner: Learner, rows: Sequence[Row], state: Any) -> Any:
        taught = [row for row in rows if row.feeds("imitate")]
        compared = [row for row in rows if row.feeds("policy")]
        if compared or not taught:
            super().learn(actor, learner, compared, state)
        if taught:  # Adam would take a full step for a single lesson, and overshoot.
            share = float(max(row.arrays["share"].max(initial=0) for row in taught))
            rate = self.lesson_rate * share
            learner.update(
                taught, epochs=self.epochs, minibatches=self.minibatches, rate_factor=rate
            )
        return state

    @property
    def trains_retries(self) -> bool:
        return False

    def retry(self, actor: Actor, failures: Sequence[Episode]) -> list[Episode]:
        return actor.retry(failures, show=prompts.as_example)

    def _compared_rows(self, actor: Actor, attempts: Sequence[Episode]) -> list[Row]:
        credit = relative(actor, scores(attempts), groups(attempts))
        credited = [episode for episode, own in zip(attempts, credit, strict=True) if own]
        return self.rows(actor, credited, credit[credit != 0], terms=self.fed("policy"))

    def _lesson_rows(
        self, actor: Actor, retries: Sequence[Episode], given: Sequence[Episode], tasks: int
    ) -> list[Row]:
        """Each row carries the share of the step's `tasks` that gave a lesson, for `learn`."""
        written = actor.write([e.task for e in given], [e.reply for e in given])
        share = (len(retries) + len(given)) / tasks
        rows = functools.partial(
            actor.rows, terms=self.fed("imitate"), temperature=1.0, share=share
        )
        return [*rows(written), *rows(retries, context=prompts.plain)]

    def _told_the_answer(
        self, actor: Actor, failures: Sequence[Episode], habit: Habit
    ) -> list[Episode]:
        suited = [e for e in failures if guidance.worked_solution(e.task) or _must_work(e, habit)]
        return self._right_retries(actor, suited, habit, tell_answer=True)

    def _right_retries(
        self, actor: Actor, failures: Sequence[Episode], habit: Habit, tell_answer: bool = False
    ) -> list[Episode]:
        """Retries the failures about which there is something to say. Returns the right ones."""
        must_work = {e for e in failures if _must_work(e, habit)}
        told_more = {e for e in failures if not guidance.is_bare_verdict(e.feedback)}
        told_answer = must_work if tell_answer else set()
        notes = ((self.with_feedback, told_more), (self.with_answer, told_answer))

        def in_words(failure: Episode, context: Chat) -> Chat:
            template = "\n".join(note for note, readers in notes if failure in readers)
            return prompts.Hint(template)(failure, context)

        def right(some: Sequence[Episode], show: prompts.Show) -> list[Episode]:
            cool = dataclasses.replace(actor.sampling, temperature=self.temperature)
            retries = actor.retry(some, show=show, sampling=cool)
            whole = (retry for retry in retries if retry.solved and not retry.truncated)
            return [e for e in whole if e.parent not in must_work or lessons.shows_working(e)]

        # Some models copy an example and others follow words. The two at once confuse both kinds.
        with_example = [e for e in failures if e.feedback.example and not tell_answer]
        copied = right(with_example, prompts.as_example) if with_example else []
        told = [e for e in _apart_from(failures, copied) if e in told_more or e in told_answer]
        return [*copied, *right(told, in_words)]


def _must_work(failure: Episode, habit: Habit) -> bool:
    """Whether a retry that only states the answer, as it may have read it, teaches guessing."""
    return bool(failure.task.answer) and lessons.calls_for_working(failure, habit)


def _with_more(actor: Actor, attempts: Sequence[Episode], n: int) -> list[Episode]:
    """`attempts`, and `n` more in each of their groups."""
    leaders = [group[0] for group in grouped(attempts)]
    return [*attempts, *actor.resample(leaders, n)]


def _as_good_as_any(attempts: Sequence[Episode]) -> list[Episode]:
    """The groups whose attempts are all right, with the best score of the batch."""
    best = max((e.score for e in attempts if e.score is not None), default=None)
    return _apart_from(attempts, [e for e in attempts if not (e.solved and e.score == best)])


def _stuck(attempts: Sequence[Episode]) -> list[Episode]:
    """A failure from each group in which no attempt is right."""
    failures = _apart_from([e for e in attempts if e.failed], [e for e in attempts if e.solved])
    return [group[0] for group in grouped(failures)]


def _apart_from(episodes: Sequence[Episode], others: Iterable[Episode]) -> list[Episode]:
    """The `episodes` that share a group with none of the `others`."""
    taken = {other.group for other in others}
    return [episode for episode in episodes if episode.group not in taken]
