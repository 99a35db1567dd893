"""Right replies that are put together from a task's own solution or answer.

Each function takes failed attempts. What it returns for them has been accepted by their graders.
"""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from jaxrefl import Actor, Episode, Task
from jaxrefl.methods.credit import grouped
from jaxrefl.tasks import guidance

_WORDS_OF_WORKING = 15  # A reply that names the answer sooner has not worked it out.


class Habit(NamedTuple):
    """How many of the model's right replies worked their answer out, and how many just gave it."""

    worked: int = 0
    direct: int = 0

    @property
    def works_answers_out(self) -> bool:
        return self.worked > self.direct

    def after(self, right: Sequence[Episode]) -> "Habit":
        worked = sum(map(shows_working, right))
        return Habit(self.worked + worked, self.direct + len(right) - worked)


def from_solutions(actor: Actor, failures: Sequence[Episode]) -> list[Episode]:
    """The worked solution, with the answer after it if the grader needs that."""

    def candidates(failure: Episode) -> list[str]:
        solution = guidance.worked_solution(failure.task)
        endings = [f"\n\nThe answer is {answer}" for answer in _answers(failure)]
        return [solution + ending for ending in ("", *endings)] if solution else []

    return _first_accepted(actor, failures, candidates)


def from_answers(actor: Actor, failures: Sequence[Episode], habit: Habit) -> list[Episode]:
    """The answer alone, unless the model works its answers out, which it would then stop doing."""
    return _first_accepted(actor, [] if habit.works_answers_out else failures, _answers)


def calls_for_working(failure: Episode, habit: Habit) -> bool:
    asked = guidance.asks_for_working(failure.opening)
    return asked or habit.works_answers_out or _has_reasoning_block(failure)


def shows_working(episode: Episode) -> bool:
    """Whether a good many words come before the first mention of the answer."""
    text, answers = episode.turns[-1].message.content, _spellings(episode.task)
    mention = answers and re.search(rf"(?<!\w){re.escape(answers[0])}(?!\w)", text)
    return len(text[: mention.start() if mention else None].split()) >= _WORDS_OF_WORKING


def _first_accepted(
    actor: Actor, failures: Sequence[Episode], candidates: Callable[[Episode], list[str]]
) -> list[Episode]:
    """For each failure, the first of its candidate replies that is graded right, if one is.

    A candidate is one turn with no reasoning block, so failures in an environment or with a
    reasoning block get none.
    """
    suited = [e for e in failures if e.task.env is None and not _has_reasoning_block(e)]
    pairs = [(failure, text) for failure in suited for text in candidates(failure)]
    graded = actor.grade([failure for failure, _ in pairs], [text for _, text in pairs])
    return [group[0] for group in grouped(episode for episode in graded if episode.solved)]


def _answers(failure: Episode) -> list[str]:
    """The answer as the prompt asks for it, and as a grader of the user's own may want it."""
    asked = failure.opening[-1].content
    return [reply for answer in _spellings(failure.task) for reply in _as_asked(answer, asked)]


def _spellings(task: Task) -> list[str]:
    """The answer, and before it the whole number that a file has stored as 14.0."""
    whole = re.fullmatch(r"(-?\d+)\.0", task.answer or "")
    return [answer for answer in (whole and whole[1], task.answer) if answer]


def _as_asked(answer: str, asked: str) -> list[str]:
    if "\\boxed" in asked:
        return [f"\\boxed{{{answer}}}"]
    if "####" in asked:
        return [f"#### {answer}", answer]
    return [f"<answer>{answer}</answer>", answer] if "<answer>" in asked else [answer]


def _has_reasoning_block(episode: Episode) -> bool:
    return any(turn.message.content != turn.reply for turn in episode.turns)
