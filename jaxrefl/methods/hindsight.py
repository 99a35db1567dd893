"""Goals in hindsight: an episode that missed its own goal may have reached another.

A task states its goal in its prompt, and repeats it in the field "goal". Its environment gives a
turn's feedback a part "reached/GOAL" for each goal that the turn reached.
"""

import dataclasses
from collections.abc import Sequence

from jaxrefl import Episode, Task
from jaxrefl.episodes import REACHED
from jaxrefl.errors import UserError, require
from jaxrefl.messages import Chat, chat


def check(tasks: Sequence[Task]) -> None:
    """Refuses tasks whose goal cannot be changed."""
    for task in tasks:
        goal = task.metadata.get("goal")
        require(
            goal and isinstance(goal, str) and any(goal in m.content for m in chat(task.prompt)),
            f"Hindsight changes the goal in a prompt, but task {task.id!r} has no field 'goal' "
            "that its prompt states. Add one, or --set method.hindsight=false.",
        )


def other_goals(episode: Episode) -> dict[str, int]:
    """The goals reached besides the task's own, each with the number of turns that it took."""
    found: dict[str, int] = {}
    for count, turn in enumerate(episode.turns, 1):
        for name, score in turn.feedback.parts.items():
            if name.startswith(REACHED) and score > 0:
                found.setdefault(name.removeprefix(REACHED), count)
    found.pop(episode.task.metadata["goal"], None)
    return found


def with_goal(goal: str, episode: Episode, context: Chat) -> Chat:
    """`context` with `goal` where it first states the task's own."""
    own = episode.task.metadata["goal"]
    for index, message in enumerate(context):
        if own in message.content:
            changed = dataclasses.replace(message, content=message.content.replace(own, goal, 1))
            return (*context[:index], changed, *context[index + 1 :])
    raise UserError(f"The opening of task {episode.task.id!r} does not state its goal {own!r}.")
