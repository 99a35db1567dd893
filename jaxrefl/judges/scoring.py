"""Judges whose verdict is a number for the whole episode."""

import dataclasses
import math
import numbers
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from jaxrefl.episodes import Episode, Feedback, Task, Turn
from jaxrefl.errors import require
from jaxrefl.field_checks import Positive
from jaxrefl.judges.cases import Case
from jaxrefl.judges.judging import Judge
from jaxrefl.messages import Message
from jaxrefl.random_keys import random_key

Criteria: TypeAlias = str | Sequence[str] | Mapping[str, float]

_NUMBER = r"[0-9]{1,9}(?:\.[0-9]{1,9})?"
_GRADE = re.compile(rf"(?:([0-9]{{1,9}})(?::|[.)] ) ?)?({_NUMBER})(?: ?/ ?({_NUMBER}))?")


@dataclasses.dataclass(frozen=True)
class Rubric(Judge):
    """Grades each criterion. The score is their weighted mean, where full marks give 1.

    Attributes:
      criteria: one, a list, a dict with their weights, or a function that gives any of these for a
        task. A negative weight is a penalty for meeting the criterion, whose part is "Avoids: ...".
      scale: the grade for a criterion that is fully met. The lowest is 0.
    """

    criteria: Criteria | Callable[[Task], Criteria]
    _: dataclasses.KW_ONLY
    scale: Positive[int] = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if not callable(self.criteria):
            _weighted(self.criteria, "Rubric.criteria")

    def check(self, task: Task) -> None:
        super().check(task)
        self._weights(task)

    def question(self, case: Case) -> str:
        numbered = enumerate(self._weights(case.episode.task), 1)
        listed = "".join(f"\n{number}. {criterion}" for number, criterion in numbered)
        return (
            "Grade the assistant on each criterion, with a number from 0 (not met) to "
            f"{self.scale} (fully met).{listed}"
        )

    def form(self, case: Case) -> str:
        count = len(self._weights(case.episode.task))
        return "".join(f"\n{i + 1}: GRADE" for i in range(count)) + "\n" if count > 1 else "GRADE"

    def parse(self, verdict: str, case: Case) -> Feedback | None:
        weights = self._weights(case.episode.task)
        lines = filter(None, map(_bare, verdict.splitlines()))
        found = [self._grade(line) for line in lines]
        grades = dict(grade for grade in found if grade)
        if len(found) != len(weights) or grades.keys() != set(range(1, len(weights) + 1)):
            return None
        parts = {criterion: grades[number] for number, criterion in enumerate(weights, 1)}
        earned = math.fsum(weight * parts[criterion] for criterion, weight in weights.items())
        # More is better in every part, since methods show them as a checklist and count them.
        met = dict((c, x) if weights[c] >= 0 else (f"Avoids: {c}", 1 - x) for c, x in parts.items())
        return Feedback(earned / math.fsum(w for w in weights.values() if w > 0), parts=met)

    def _grade(self, line: str) -> tuple[int, float] | None:
        """The criterion's number, and its share of full marks."""
        match = _GRADE.fullmatch(line)
        if match and float(match[2]) <= self.scale == float(match[3] or self.scale):
            return int(match[1] or 1), float(match[2]) / self.scale
        return None

    def _weights(self, task: Task) -> dict[str, float]:
        given = self.criteria(task) if callable(self.criteria) else self.criteria
        return _weighted(given, f"The rubric of task {task.id!r}")


@dataclasses.dataclass(frozen=True)
class Critique(Judge):
    """Asks what is wrong. The text is the critique, and the score is 1 if the episode is right.

    Attributes:
      request: what the critique should do.
    """

    request: str = "Check the assistant's work. Say what is wrong, if anything, and how to fix it."

    def question(self, case: Case) -> str:
        return self.request

    def form(self, case: Case) -> str:
        return "correct or incorrect"

    def parse(self, verdict: str, case: Case) -> float | None:
        return {"correct": 1.0, "incorrect": 0.0}.get(_bare(verdict))


@dataclasses.dataclass(frozen=True)
class Pairwise(Judge):
    """Scores 1 if the episode is better than its rival, 0 if it is worse, and 0.5 for a tie.

    Where no rival is given, it is the task's answer.

    Attributes:
      request: what to compare.
      shuffle: whether the two are shown in a random order, which turns a judge's
        liking for one position into noise. Otherwise the episode comes first.
    """

    request: str = "In which transcript does the assistant do better?"
    _: dataclasses.KW_ONLY
    shuffle: bool = True

    def check(self, task: Task) -> None:
        require(
            task.answer is not None,
            f"With no rival, Pairwise compares with the answer, but task {task.id!r} has none.",
        )

    def question(self, case: Case) -> str:
        return f"{self.request} The first is A and the second is B."

    def form(self, case: Case) -> str:
        return "A, B or tie"

    def parse(self, verdict: str, case: Case) -> float | None:
        wins = {name: float(shown is case.episode) for name, shown in case.shown.items()}
        return {**wins, "tie": 0.5}.get(_bare(verdict))

    def _shown(self, episode: Episode, rival: Episode | None) -> Mapping[str, Episode]:
        super().check(episode.task)
        if rival is None:
            self.check(episode.task)
            rival = _reference(episode)
        # A copy, so that the two can be told apart even if an episode meets itself.
        pair = [episode, dataclasses.replace(rival)]
        key = random_key(episode.id, [[turn.reply for turn in e.turns] for e in pair])
        swap = self.shuffle and key[0] % 2
        return dict(zip("ab", pair[::-1] if swap else pair, strict=True))

    def _knows_answer(self, case: Case) -> bool:
        return True  # The rival may have given it.


def _reference(episode: Episode) -> Episode:
    answer, nothing = episode.task.answer or "", np.zeros(0)
    message = Message("assistant", answer)
    turn = Turn(
        prompt=episode.opening, context=nothing, message=message, reply=answer, logp=nothing
    )
    return dataclasses.replace(episode, turns=(turn,))


def _weighted(criteria: object, what: str) -> dict[str, float]:
    listed = [criteria] if isinstance(criteria, str) else criteria
    if isinstance(listed, Sequence) and all(isinstance(item, str) for item in listed):
        require(len(set(listed)) == len(listed), f"{what} has a criterion twice.")
        listed = dict.fromkeys(listed, 1.0)
    require(
        isinstance(listed, Mapping)
        and all(isinstance(text, str) and text.strip() for text in listed)
        and all(isinstance(w, numbers.Real) and math.isfinite(w) for w in listed.values()),
        f"{what} must be a text, a list of texts, or a dict from texts to weights, "
        f"not {criteria!r:.200}.",
    )
    assert isinstance(listed, Mapping)
    require(any(w > 0 for w in listed.values()), f"{what} needs a criterion of positive weight.")
    return dict(listed)


def _bare(text: str) -> str:
    """Without Markdown's emphasis, a full stop, or capitals."""
    return " ".join(re.sub(r"\*\*|`", "", text).split()).removesuffix(".").lower()
