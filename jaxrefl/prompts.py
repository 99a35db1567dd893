"""Ways to show a model what happened before.

A `Show` builds the prompt of a retry or a reflection. It gets the episode that is being followed
up and the plain context, which is the task without guidance. It returns the context that the model
reads. Write your own in the same form.

A `Guide` rewrites a first attempt's prompt. It gets the context, and no episode.
"""

import dataclasses
import functools
import string
from collections.abc import Callable, Mapping
from typing import Annotated, TypeAlias

from jaxrefl.episodes import REACHED, Episode, Feedback
from jaxrefl.errors import UserError, unknown
from jaxrefl.field_checks import Rule
from jaxrefl.messages import Chat, Message, Prompt, chat
from jaxrefl.quoting import (
    Text,
    joined,
    question,
    quote,
    spared,
    with_pictures_of,
    without_pictures,
)

__all__ = [
    "Ask", "FollowUp", "Guide", "Hint", "Show", "as_example", "ask_reflection", "check", "extend",
    "fill", "hints", "note", "plain", "quote", "what_happened", "with_feedback", "with_reflection",
    "without_pictures",
]  # fmt: skip

Show: TypeAlias = Callable[[Episode, Chat], Prompt]
Guide: TypeAlias = Callable[[Chat], Prompt]

_FIELDS: dict[str, Callable[[Episode], Text]] = {
    "task": lambda e: question(e.attempt.opening),
    "reply": lambda e: e.attempt.reply,
    "replies": lambda e: e.attempt.replies,
    "transcript": lambda e: _transcript(e.attempt),
    "turns": lambda e: _numbered(e.attempt),
    "parts": lambda e: _checklist(e.attempt),
    "feedback": lambda e: _feedback(e.attempt),
    "verdict": lambda e: _verdict(e.attempt),
    "score": lambda e: "none" if e.attempt.score is None else f"{e.attempt.score:g}",
    "answer": lambda e: e.task.answer or "",
    "reflection": lambda e: "" if e.played else e.reply,
    "reflections": lambda e: "\n".join(x.reply for x in e.lineage if not x.played),
    "transcripts": lambda e: quote((_transcript(x) for x in e.lineage if x.played), "\n\n"),
}
_NEVER_SHORTENED = ("task", "state", "verdict", "score", "answer")


def guided(guide: Guide, context: Chat) -> Chat:
    """What `guide` makes of `context`, with its tools still on offer and its pictures shown."""
    return with_pictures_of(context, _with_tools_of(context, chat(guide(context))))


def plain(episode: Episode, context: Chat) -> Chat:
    """The task alone, exactly as a first attempt sees it."""
    return context


def as_example(episode: Episode, context: Chat) -> Chat:
    """The feedback's worked example, as earlier turns of the chat, without the failed attempt.

    Small models imitate earlier turns and ignore instructions. Feedback that has no example is
    shown as the next message instead.
    """
    example = episode.attempt.feedback.example
    if not example:
        return with_feedback(episode, context)
    system = int(context[0].role == "system")
    return (*context[:system], *example, *context[system:])


@dataclasses.dataclass(frozen=True)
class FollowUp:
    """Continues the chat of the attempt, with `template` as the next user message.

    After a reflection, it continues the chat in which the reflection was written. Besides the
    fields of `fill`, the template may use {state}. That is the task or, for a retry from a later
    turn, the observation before that turn.

    Attributes:
      keep: whether the guidance and the earlier tries that the attempt saw stay in the chat.
    """

    template: str
    keep: bool = dataclasses.field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        check(self.template, "state")

    def __call__(self, episode: Episode, context: Chat) -> Chat:
        if episode.turns and (self.keep or not episode.played):
            last = episode.turns[-1]
            earlier = (*last.prompt, last.message, *last.observation)
        else:
            earlier = episode.attempt.history()
        asked = fill(self.template, episode, state=_state(episode.attempt, context))
        return _with_tools_of(context, extend(earlier, asked))


@dataclasses.dataclass(frozen=True)
class Hint:
    """The plain context, with `template` added to its last user message."""

    template: str

    def __post_init__(self) -> None:
        check(self.template)

    def __call__(self, episode: Episode, context: Chat) -> Chat:
        return extend(context, fill(self.template, episode))


@dataclasses.dataclass(frozen=True)
class Ask:
    """`template` as the only message."""

    template: str

    def __post_init__(self) -> None:
        check(self.template)

    def __call__(self, episode: Episode, context: Chat) -> Chat:
        return (fill(self.template, episode),)


def hints(told: Mapping[Episode, Message]) -> Show:
    """Like `Hint`, with a message of its own for each episode. Others get the plain context."""
    return lambda episode, context: extend(context, told[episode]) if episode in told else context


def note(template: str, *, first: bool = False, **fields: Text) -> Guide:
    """Adds `template`, filled from `fields`, to the last user message, or puts it at its start."""
    message = fill(template, None, **fields)  # type: ignore[arg-type]
    return functools.partial(_precede if first else extend, message=message)


def fill(
    template: str, episode: Episode | None = None, *, role: str = "user", **more: Text
) -> Message:
    """A message from `template`, whose {fields} come from `episode` and from `more`.

    An episode supplies task, reply (the last), replies, transcript, turns (the transcript, numbered
    from 1), feedback, parts (met or not), verdict, score, answer and reflection. Its whole lineage
    supplies reflections and transcripts. Braces inside a value are not read as fields. If a context
    is too long, the values are shortened and the template's own text is kept. Pictures come
    along with the task, a transcript and feedback, and with a value that is a `Message`.
    """
    check(template, *more, episode=episode is not None)
    pieces: list[Text] = []
    for literal, name, _, _ in string.Formatter().parse(template):
        pieces.append(literal)
        if name is not None:
            value = more[name] if name in more or not episode else _FIELDS[name](episode)
            value = value if isinstance(value, Message) else str(value)
            pieces.append(spared(value, name not in _NEVER_SHORTENED))
    return joined(pieces, role=role)


def extend(context: Chat, message: Message) -> Chat:
    """`context` and then `message`, merged if both have one role, which many templates demand."""
    if message.role == "prefill" and message.images:  # The turn before a reply shows them.
        context = extend(context, Message("user", "", images=message.images))
        (message,) = without_pictures((message,))
    if context and context[-1].role == "prefill" != message.role:
        return (*extend(context[:-1], message), context[-1])
    if not context or context[-1].role != message.role:
        return (*context, message)
    last = context[-1]
    merged = dataclasses.replace(
        joined([last, message], "\n\n", last.role),
        vocabulary=last.vocabulary,
        name=last.name,
        tools=(*last.tools, *message.tools),
        calls=last.calls,
    )
    return (*context[:-1], merged)


def check(template: str, *more: str, episode: bool = True) -> None:
    """Refuses a template with an unknown field. `episode` says whether `fill` will get one."""
    known = [*_FIELDS, *more] if episode else more
    try:
        names = [name for _, name, _, _ in string.Formatter().parse(template) if name is not None]
    except ValueError as error:
        raise UserError(f"In {template!r}: {error}. Write {{{{ or }}}} for a brace.") from None
    for name in names:
        if name not in known:
            raise unknown("template field", name, known)


Template: TypeAlias = Annotated[str, check]
"""The annotation of a setting that is a template with the fields of an episode."""


def with_fields(*more: str) -> Rule:
    """For `Annotated`: the setting is a template with these fields, and those of an episode."""
    return lambda template: check(template, *more)


def only_fields(*names: str) -> Rule:
    """For `Annotated`: the setting is a template with these fields, and no others."""
    return lambda template: check(template, *names, episode=False)


def checklist(feedback: Feedback) -> dict[str, float]:
    """The parts that are tests or rubric items: all but "malformed", "environment" and goals."""
    return {
        name: score
        for name, score in feedback.parts.items()
        if name not in ("malformed", "environment") and not name.startswith(REACHED)
    }


def _precede(context: Chat, message: Message) -> Chat:
    if context[-1].role != message.role:
        return (*context, message)
    return (*context[:-1], *extend((message,), context[-1]))


def _verdict(attempt: Episode) -> str:
    if attempt.score is None:
        return "That was not graded."
    if attempt.success is None:
        return f"That scored {attempt.score:g}."
    return "That is right." if attempt.solved else "That is not right."


def _feedback(attempt: Episode) -> Message:
    feedback = attempt.feedback
    return Message("user", feedback.text or _verdict(attempt), images=feedback.images)


def _with_role(message: Message) -> Text:
    return quote([f"{message.role}: ", message], "")


def _transcript(attempt: Episode) -> Text:
    return quote(map(_with_role, attempt.history()))


def _numbered(attempt: Episode) -> Text:
    lines = [*map(_with_role, attempt.opening)]
    for number, turn in enumerate(attempt.turns, 1):
        lines.append(f"assistant, turn {number}: {turn.reply}")
        lines += map(_with_role, turn.observation)
    return quote(lines)


def _checklist(attempt: Episode) -> str:
    parts = () if attempt.feedback.level == "score" else checklist(attempt.feedback).items()
    return "\n".join(f"{'Met' if score >= 1 else 'Not met'}: {name}" for name, score in parts)


def _state(attempt: Episode, context: Chat) -> Text:
    replies = [
        i for i, m in enumerate(context) if m.role == "assistant" and i >= len(attempt.opening)
    ]
    if not replies:
        return context[-1]
    seen = quote(context[replies[-1] + 1 :])
    return quote([f"Your replies up to turn {len(replies)} stand, and led to this:", seen])


def _with_tools_of(context: Chat, shown: Chat) -> Chat:
    tools = tuple(tool for message in context for tool in message.tools)
    if not (tools and shown) or any(message.tools for message in shown):
        return shown
    return (*shown[:-1], dataclasses.replace(shown[-1], tools=tools))


_AGAIN = FollowUp("{feedback}\nTry again.")
_AGAIN_FROM = FollowUp("{feedback}\nTry again from here.\n\n{state}")


def with_feedback(episode: Episode, context: Chat) -> Chat:
    """The attempt, and its feedback as the next user message.

    If the environment had moved on, the message also says where the retry starts.
    """
    moved_on = any(turn.observation for turn in episode.attempt.turns)
    return (_AGAIN_FROM if moved_on else _AGAIN)(episode, context)


ask_reflection = FollowUp("{feedback}\nBriefly say what went wrong and what to do differently.")
"""The attempt and its feedback, with a request to reflect."""

with_reflection = FollowUp("Now do the task again, and reply with the answer only.\n\n{state}")
"""The chat up to and including the reflection, and the task once more."""


def what_happened(episode: Episode, context: Chat) -> Chat:
    """`with_feedback` after an attempt, and `with_reflection` after a reflection."""
    return (with_feedback if episode.played else with_reflection)(episode, context)
