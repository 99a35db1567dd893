"""Adds what is known of a task to feedback that is only a verdict."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Literal, TypeAlias

from jaxrefl.episodes import Episode, Task
from jaxrefl.tasks import guidance

Information: TypeAlias = Literal["hint", "solution", "sibling"]
INFORMATION: tuple[Information, ...] = ("hint", "solution", "sibling")
IN_TASKS: dict[Information, Callable[[Task], str]] = {
    "hint": guidance.hint,
    "solution": guidance.worked_solution,
}
"""The information that a task itself may hold, and how each is read."""
_LABELS = {"hint": "Hint: ", "solution": "A worked solution:\n", "sibling": "A correct reply:\n"}


def informed(episodes: Sequence[Episode], using: Collection[Information]) -> list[Episode]:
    """See `Actor.inform`."""
    right = {e.group: e.replies for e in reversed(episodes) if e.solved}
    return [_informed(episode, right.get(episode.group, ""), using) for episode in episodes]


def _informed(episode: Episode, sibling: str, using: Collection[Information]) -> Episode:
    feedback = episode.feedback
    # A level is the user's own choice of how much the model may be told.
    if not (episode.failed and episode.turns) or feedback.level is not None:
        return episode
    if not guidance.is_bare_verdict(feedback):
        return episode
    known = {kind: read(episode.task) for kind, read in IN_TASKS.items()}
    known["sibling"] = sibling
    for kind, text in known.items():
        if text and kind in using:
            told = f"{feedback.text}\n{_LABELS[kind]}{text}".strip()
            feedback = dataclasses.replace(feedback, text=told, reveals_answer=kind != "hint")
            last = dataclasses.replace(episode.turns[-1], feedback=feedback)
            return dataclasses.replace(episode, turns=(*episode.turns[:-1], last))
    return episode
