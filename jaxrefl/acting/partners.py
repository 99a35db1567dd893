"""Has a model say what the user says, in the episodes whose environment is `Partnered`."""

import dataclasses
from collections.abc import Callable, Sequence

from jaxrefl import prompts
from jaxrefl.acting.play import Play
from jaxrefl.episodes import Episode, Task
from jaxrefl.messages import Chat, Message
from jaxrefl.tasks.environments.partner import Partnered

Speak = Callable[[str, Sequence[Chat], Sequence[Task]], Sequence[Episode]]
"""From a role, its prompts and their tasks, to its replies."""

_CUE = Message("user", "Hello.")  # Many chat templates want a user's message first.


def has_partner(play: Play) -> bool:
    return isinstance(play.task.env, Partnered)


def answer(plays: Sequence[Play], speak: Speak) -> None:
    """Rewrites the last observation of each partnered play. One that gets no answer fails."""
    by_role: dict[str, list[Play]] = {}
    for play in plays:
        if not (isinstance(play.task.env, Partnered) and play.turns):
            continue
        if len(play.turns) == play.pivot:
            _restore(play)
        else:
            by_role.setdefault(play.task.env.model, []).append(play)
    for role, waiting in by_role.items():
        said = speak(role, [*map(_as_the_user_sees_it, waiting)], [play.task for play in waiting])
        for play, episode in zip(waiting, said, strict=True):
            if episode.turns:
                _hear(play, Message("user", episode.reply.strip() or "..."))
            else:
                reason = episode.error or "The dialogue does not fit into its context."
                play.end, play.error = "error", f"The role {role!r} gave no answer. {reason}"


def _as_the_user_sees_it(play: Play) -> Chat:
    """The persona, and the dialogue with its sides swapped. Reasoning and guidance stay private."""
    dialogue = [message for message in play.opening if message.role in ("user", "assistant")]
    for turn in play.turns[:-1]:
        dialogue += [Message("assistant", turn.reply), *turn.observation]
    dialogue.append(Message("assistant", play.turns[-1].reply))
    seen: Chat = (Message("system", play.task.metadata["persona"]), _CUE)
    for message in dialogue:
        role = "user" if message.role == "assistant" else "assistant"
        seen = prompts.extend(seen, Message(role, message.content))
    return seen


def _hear(play: Play, message: Message) -> None:
    scripted = play.turns[-1].observation
    play.context = (*play.context[: len(play.context) - len(scripted)], message)
    play.turns[-1] = dataclasses.replace(play.turns[-1], observation=(message,))


def _restore(play: Play) -> None:
    """A retry from the middle reads what the user said the first time."""
    assert play.parent
    earlier = play.parent.attempt
    play.turns = [
        dataclasses.replace(turn, observation=first.observation)
        for turn, first in zip(play.turns, earlier.turns, strict=False)
    ]
    play.context = earlier.history(play.pivot)
