"""What a method may need of its tasks. `Method.check` calls these at start-up."""

import contextlib
import logging
import math
from collections.abc import Collection, Sequence

from jaxrefl import Env, Task, hosts, judges, prompts
from jaxrefl.acting.environments import kind_of
from jaxrefl.acting.given_replies import play_given
from jaxrefl.acting.informing import IN_TASKS, INFORMATION, Information
from jaxrefl.acting.play import Play
from jaxrefl.calls.workers import Pool
from jaxrefl.errors import require
from jaxrefl.tasks import guidance

_log = logging.getLogger("jaxrefl")
_TASKS_TRIED = 8
_TURNS_TRIED = 32
_WRONG_PROGRAM = "```python\nprint(0)\n```"
_WRONG_REPLIES = ("?", "-987654321")


def feedback(
    method: object,
    tasks: Sequence[Task],
    observations: bool = False,
    using: Collection[Information] = INFORMATION,
) -> None:
    """Warns if the tasks give `only_verdicts`. The method then does what its paper does."""
    if only_verdicts(tasks, observations, using) and hosts.index() == 0:
        _log.warning(
            "%s learns from feedback in words, but task %r told a wrong reply only that it is "
            "wrong. So it can learn only where some reply is right. %s",
            *(_name(method), tasks[0].id, more_than_a_verdict(using)),
        )


def more_than_a_verdict(using: Collection[Information] = INFORMATION) -> str:
    """What a user can do for a method that adds the information in `using` to a verdict."""
    fields = " or ".join(repr(name) for name in IN_TASKS if name in using)
    first = f"Give the tasks a field {fields}, have" if fields else "Have"
    return (
        f"{first} the verifier say what is wrong, or leave out --method: the default method also "
        "learns from answers alone."
    )


def only_verdicts(
    tasks: Sequence[Task], observations: bool = False, using: Collection[Information] = INFORMATION
) -> bool:
    """Whether wrong replies get a bare verdict, and no task has anything of `using` to add to it.

    A few wrong replies are tried on the first task. With `observations`, anything that its
    environment sends back counts as more than a verdict.
    """
    plays = [Play(task=tasks[0], group=0, seed=0) for _ in _WRONG_REPLIES]
    play_given(plays, _WRONG_REPLIES, Pool(), turns=_TURNS_TRIED)
    if any(play.end != "done" for play in plays):
        return False
    told = [play.turns[-1].feedback for play in plays]
    if observations and any(turn.observation for play in plays for turn in play.turns):
        return False
    if not all(map(guidance.is_bare_verdict, told)):
        return False
    is_added = told[0].level is None  # See `Actor.inform`.
    readers = [read for name, read in IN_TASKS.items() if name in using]
    return not (is_added and any(read(task) for task in tasks for read in readers))


def may_have_parts(tasks: Sequence[Task]) -> bool:
    """Whether the feedback has several parts, such as tests, for any of a few of the tasks."""
    return any(map(_may_have_parts, tasks[:: math.ceil(len(tasks) / _TASKS_TRIED) or 1]))


def _may_have_parts(task: Task) -> bool:
    """Tries a wrong program and the task's answer. If neither can be graded, it may have some."""
    replies = [_WRONG_PROGRAM, *filter(None, [task.answer])]
    plays = [Play(task=task, group=0, seed=0) for _ in replies]
    play_given(plays, replies, Pool(), turns=_TURNS_TRIED)
    told = [play.turns[-1].feedback for play in plays if play.end == "done"]
    if any(len(prompts.checklist(feedback)) > 1 for feedback in told):
        return True
    return all(feedback.score is None or feedback.parts.get("malformed") for feedback in told)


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


def expert(method: object, tasks: Sequence[Task]) -> None:
    """Refuses environments that have no scripted expert."""
    for task in {kind_of(task): task for task in tasks if task.env}.values():
        with contextlib.closing(task.open()) as env:
            require(
                type(env).expert is not Env.expert,
                f"{_name(method)} compares actions with an expert's, but the {type(env).__name__} "
                f"of task {task.id!r} defines no `expert`.",
            )


def one_turn(method: object, tasks: Sequence[Task]) -> None:
    """Refuses tasks that are played in an environment."""
    for task in tasks:
        require(
            task.env is None,
            f"{_name(method)} needs one-turn tasks, but task {task.id!r} has an environment.",
        )


def answer(method: object, tasks: Sequence[Task], purpose: str) -> None:
    """Refuses tasks without an answer."""
    for task in tasks:
        require(
            task.answer is not None,
            f"{_name(method)} needs an answer {purpose}, but task {task.id!r} has none.",
        )


def judge(judge: judges.Judge, tasks: Sequence[Task]) -> None:
    """Refuses tasks that lack what `judge` reads."""
    for task in tasks:
        judge.check(task)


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
    """The texts in the metadata field `name`, as a list. It is empty if there are none."""
    given = task.metadata.get(name) or ()
    return list(map(str, given if isinstance(given, list | tuple) else [given]))


def _name(method: object) -> str:
    return type(method).__name__
