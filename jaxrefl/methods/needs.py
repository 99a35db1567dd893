"""What a method may need of its tasks. `Method.check` calls these at start-up."""

import contextlib
import logging
from collections.abc import Sequence

from jaxrefl import hosts
from jaxrefl.acting.dictation import dictate
from jaxrefl.acting.environments import kind_of
from jaxrefl.acting.play import Play
from jaxrefl.acting.workers import Pool
from jaxrefl.episodes import Task
from jaxrefl.errors import require

_log = logging.getLogger("jaxrefl")
_TURNS_TRIED = 32


def feedback(method: object, tasks: Sequence[Task], observations: bool = False) -> None:
    """Warns if wrong replies to the first task end with no words, nor any `observations` if asked.

    It is no error, since other replies may get some, or a judge may write them.
    """
    play = Play(task=tasks[0], group=0, seed=0)
    dictate([play], ["?"], Pool(), turns=_TURNS_TRIED)
    told = any(turn.feedback.text or turn.feedback.example for turn in play.turns[-1:])
    told = told or (observations and any(turn.observation for turn in play.turns))
    if play.end == "done" and not told and hosts.index() == 0:
        _log.warning(
            "%s learns from feedback in words, but task %r gave a wrong reply none. Have the "
            "verifier return Feedback(score, text), or make a judge the experiment's reward.",
            *(_name(method), tasks[0].id),
        )


def replay(method: object, tasks: Sequence[Task]) -> None:
    """Refuses environments that cannot be brought back to the middle of an episode."""
    kinds = {kind_of(task): task for task in tasks if task.env}
    for task in kinds.values():
        with contextlib.closing(task.open()) as env:
            require(
                env.replayable,
                f"{_name(method)} retries from the middle of an episode, but the "
                f"{type(env).__name__} of task {task.id!r} is not replayable.",
            )


def one_turn(method: object, tasks: Sequence[Task]) -> None:
    """Refuses tasks that are played in an environment."""
    for task in tasks:
        require(
            task.env is None,
            f"{_name(method)} needs one-turn tasks with a verifier, but task {task.id!r} has an "
            "environment.",
        )


def answer(method: object, tasks: Sequence[Task], purpose: str) -> None:
    """Refuses tasks without an answer."""
    for task in tasks:
        require(
            task.answer is not None,
            f"{_name(method)} needs an answer {purpose}, but task {task.id!r} has none.",
        )


def field(method: object, tasks: Sequence[Task], name: str, content: str) -> None:
    """Refuses tasks whose metadata has no text, or list of texts, under `name`."""
    for task in tasks:
        given = task.metadata.get(name)
        texts = given if isinstance(given, list | tuple) else [given]
        require(
            given and all(isinstance(text, str) for text in texts),
            f"{_name(method)} needs {content} in the field {name!r}, but task {task.id!r} has "
            "no text there.",
        )


def texts(task: Task, name: str) -> list[str]:
    """The text or texts in a field, or none."""
    given = task.metadata.get(name) or ()
    return list(map(str, given if isinstance(given, list | tuple) else [given]))


def _name(method: object) -> str:
    return type(method).__name__
