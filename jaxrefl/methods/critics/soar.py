"""SOAR."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, NamedTuple

import numpy as np

from jaxrefl import (
    Actor,
    Learner,
    Prompt,
    Role,
    Row,
    Task,
    Term,
    advantages,
    parsers,
    prompts,
    verifiers,
)
from jaxrefl.episodes import Verifier
from jaxrefl.field_checks import AtLeastTwo, Positive
from jaxrefl.memory import topic
from jaxrefl.messages import chat
from jaxrefl.methods import needs
from jaxrefl.methods.credit import Advantage
from jaxrefl.methods.policy_gradient import PolicyGradient
from jaxrefl.quoting import with_pictures_of

Problem = tuple[Prompt, str]
"""A question and its answer."""

_BASELINE, _BEST = "baseline_student", "best_student"


def tagged_problem(reply: str, example: Task) -> Problem | None:
    """The question and the answer between their tags. It asks for the example's form of answer."""
    question, answer = parsers.text(reply, "question"), parsers.text(reply, "answer")
    if question is None or answer is None:
        return None
    return f"{question}\n\n{example.answer_format}".strip(), answer


class Lessons(NamedTuple):
    """The problem sets of the step under way, and the mean gains since the last promotion."""

    sets: tuple[tuple[Problem, ...], ...] = ()
    gains: tuple[float, ...] = ()


@dataclasses.dataclass(frozen=True, kw_only=True)
class SOAR(PolicyGradient):
    """Rewards a teacher for practice problems by how much they help the policy on the real tasks.

    In each step the teacher writes several sets of problems, with answers that nobody checks. The
    policy is trained on each set by RLOO, measured greedily on real tasks, and put back as it was.
    A set's reward is the gain in accuracy, and the teacher learns from it by RLOO. Once the recent
    gains pass `threshold`, the best of the step's students becomes the policy, and its problems go
    to the run's kept/promoted/. The policy is never trained on a real task. The state has the
    recent gains.

    Follows others' summaries of arXiv:2601.18778. The number of sets and of students is our choice.
    By default the teacher is shown a real task, without its answer, since nothing else names the
    subject. A problem that cannot be read is left out, and not drawn again. Two more copies of the
    policy hold the weights from before the practice, and the best ones after it.

    Attributes:
      group_size: a student's replies to each practice problem.
      teacher: the role that writes the problems.
      sets: problem sets in each step.
      problems: the teacher's replies for each set.
      students: how many times each set is trained on. Their gains are averaged.
      practice_steps: a student's updates.
      practice_batch: the problems in each of them.
      probes: the real tasks on which a gain is measured. They are drawn anew in each step.
      threshold: the mean gain above which a student is promoted.
      window: the most steps that this mean is over.
      ask: the teacher's request; a template with the {task} and {answer} of a task of the batch.
      read: from the teacher's reply and that task to a question and its answer, or None.
      verifier: grades the replies to practice problems.
    """

    group_size: int = 4
    advantage: Advantage = advantages.leave_one_out
    teacher: str = "setter"
    sets: AtLeastTwo = 4
    problems: Positive[int] = 64
    students: Positive[int] = 1
    practice_steps: Positive[int] = 10
    practice_batch: Positive[int] = 8
    probes: Positive[int] = 64
    threshold: float = 0.01
    window: Positive[int] = 3
    ask: Annotated[str, prompts.only_fields("task", "answer")] = (
        "A student cannot yet solve problems like this one:\n{task}\n\nWrite one new problem that "
        "would be good practice, and its short final answer, in these tags:\n"
        "<question></question><answer></answer>"
    )
    read: Callable[[str, Task], Problem | None] = tagged_problem
    verifier: Verifier = verifiers.answer

    needs_success = True
    needs_groups = True
    chooses_attempts = True

    def terms(self) -> list[Term]:
        return [*super().terms(), self.policy_term(name="teacher", model=self.teacher, metrics={})]

    def roles(self) -> Mapping[str, Role]:
        return dict.fromkeys((self.teacher, _BASELINE, _BEST), Role())

    def check(self, tasks: Sequence[Task]) -> None:
        needs.one_turn(self, tasks)
        needs.answer(self, tasks, "since it practises on questions that have one")

    def init(self) -> Lessons:
        return Lessons()

    def collect(
        self, actor: Actor, tasks: Sequence[Task], state: Lessons
    ) -> tuple[list[Row], Lessons]:
        """The teacher's rows, set after set. `learn` finds their advantages.

        Every set is written from the same requests, so that only the teacher's replies differ.
        """
        examples = [tasks[i % len(tasks)] for i in range(self.problems)] * self.sets
        asked = [[prompts.fill(self.ask, task=topic(t), answer=t.answer or "")] for t in examples]
        written = actor.generate(asked, about=examples, role="problem", model=self.teacher)
        found = [None if e.truncated else self.read(e.reply, e.task) for e in written]
        actor.log(unparsed_problems=[problem is None for problem in found])
        found = [x and _about(task, x) for task, x in zip(examples, found, strict=True)]
        starts = range(0, len(found), self.problems)
        sets = tuple(tuple(filter(None, found[i : i + self.problems])) for i in starts)
        rows = self.rows(actor, written, 0.0, terms="teacher", model=self.teacher)
        return rows, state._replace(sets=sets)

    def learn(self, actor: Actor, learner: Learner, rows: Sequence[Row], state: Lessons) -> Lessons:
        gains, best = self._try_sets(actor, learner, state.sets)
        recent = (*state.gains, float(gains.mean()))[-self.window :]
        is_promoted = np.mean(recent) > self.threshold and best is not None
        learner.blend("policy", _BEST if is_promoted else _BASELINE)
        if is_promoted:
            actor.keep("promoted", ({"prompt": q, "answer": a} for q, a in best or ()))
        actor.log(student_gain=gains, gain_spread=np.ptp(gains), promotions=is_promoted)
        credit = np.repeat(advantages.leave_one_out(gains, np.zeros(self.sets, int)), self.problems)
        credited = [row.with_arrays(advantage=x) for row, x in zip(rows, credit, strict=True)]
        learner.update(credited, epochs=self.epochs, minibatches=self.minibatches)
        return Lessons(gains=() if is_promoted else recent)

    def _try_sets(
        self, actor: Actor, learner: Learner, sets: Sequence[Sequence[Problem]]
    ) -> tuple[np.ndarray, Sequence[Problem] | None]:
        """Each set's gain, and the set of the best student that gained, whose weights are held."""
        probes = actor.draw(self.probes)
        before = _accuracy(actor, probes, "attempt")
        learner.blend(_BASELINE, "policy")
        gains, best = np.zeros((len(sets), self.students)), None
        for number, student in np.ndindex(gains.shape):
            if sets[number]:
                learner.blend("policy", _BASELINE)
                learner.restart("policy")
                self._practise(actor, learner, sets[number])
                gain = _accuracy(actor, probes, "probe") - before
                if gain > max(gains.max(), 0):
                    learner.blend(_BEST, "policy")
                    best = sets[number]
                gains[number, student] = gain
        return gains.mean(axis=1), best

    def _practise(self, actor: Actor, learner: Learner, problems: Sequence[Problem]) -> None:
        tasks = [Task(f"practice/{i}", *x, verifier=self.verifier) for i, x in enumerate(problems)]
        for _ in range(self.practice_steps):
            batch = [tasks[i] for i in actor.rng.permutation(len(tasks))[: self.practice_batch]]
            attempts = actor.attempt(batch, self.group_size, role="practice")
            learner.update(self.grpo_rows(actor, attempts, terms=self.fed("policy")))


def _accuracy(actor: Actor, tasks: Sequence[Task], role: str) -> float:
    greedy = dataclasses.replace(actor.sampling, temperature=0.0)
    return float(np.mean([e.solved for e in actor.attempt(tasks, role=role, sampling=greedy)]))


def _about(example: Task, problem: Problem) -> Problem:
    """A problem that was written from a task with pictures is about those pictures."""
    asked = chat(problem[0])
    seen = with_pictures_of(chat(example.prompt), asked)
    return problem if seen == asked else (seen, problem[1])
