"""The tasks with short replies. Unless a run says so, a method cannot read their answers."""

import dataclasses
import functools
import random

import jaxrefl
from jaxrefl import tasks
from study import sql

HELD_OUT = 100
_HINT = "Use {selected} and {second} {operator} the number."
ORDERS = sql.Table(
    "orders",
    {column: column for column in ("price", "weight", "tax", "postage", "tip", "delay")},
    sql.Wording(
        asked={
            "Give the largest": "MAX({})",
            "Give the smallest": "MIN({})",
            "Give the mean": "AVG({})",
            "Add up the": "SUM({})",
        },
        tests={"exceeds": ">", "is under": "<", "equals": "=", "is not": "!="},
        hint=_HINT,
    ),
)
HOMES = sql.Table(
    "homes",
    {column: column for column in ("floor", "noise", "heat", "rain", "year", "garden")},
    sql.Wording(
        asked={
            "Find the peak": "MAX({})",
            "Find the least": "MIN({})",
            "Find the typical": "AVG({})",
            "Find the combined": "SUM({})",
        },
        tests={"tops": ">", "falls short of": "<", "matches": "=", "differs from": "!="},
        hint=_HINT,
    ),
)


@functools.cache
def with_answers(name):
    """Results are reported on "sql" and "api". The recipe was developed on "development"."""
    if name == "api":
        return tasks.function_calling(level=2, held_out=HELD_OUT, feedback="hint")
    return {"sql": ORDERS, "development": HOMES}[name].task_set(held_out=HELD_OUT)


def with_feedback(name):
    return _regraded(with_answers(name), lambda task: _Graded(task, task))


def with_verdicts(name, answers=False):
    return _regraded(with_answers(name), lambda task: _Graded(task, None), answers)


def with_foreign_feedback(name):
    """Training replies keep their scores, and are told what another task says of its own failure.

    The other task has no function or comparison in common, or its hint would often be right.
    """
    given, rng = with_answers(name), random.Random(0)

    def foreign(task):
        other = rng.choice(given.train)
        return foreign(task) if _subject(other) & _subject(task) else _Graded(task, other)

    return dataclasses.replace(with_feedback(name), train=_regraded(given, foreign).train)


def _subject(task):
    return set(task.metadata.get("subject") or [task.metadata["hint"]])


def _regraded(given, verifier_for, answers=False):
    """Tasks that hold only their prompts, and perhaps `answers`. All else is in their verifiers."""

    def bare(task):
        answer = task.answer if answers else None
        return jaxrefl.Task(task.id, task.prompt, answer, verifier=verifier_for(task))

    return tasks.TaskSet([*map(bare, given.train)], [*map(bare, given.held_out)], given.name)


@dataclasses.dataclass(frozen=True)
class _Graded:
    """The score of the task `own`, and the feedback of `speaker`, or else a bare verdict."""

    own: jaxrefl.Task
    speaker: jaxrefl.Task | None

    def __call__(self, reply, task):
        feedback = self.own.verifier(reply, self.own)
        if feedback.success:
            return feedback
        if self.speaker is None:
            return jaxrefl.Feedback(feedback.score, "The result is wrong.")
        return dataclasses.replace(self.speaker.verifier(reply, self.speaker), score=feedback.score)
