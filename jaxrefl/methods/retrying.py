"""What the methods that retry or reflect share."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

from jaxrefl import Actor, Chat, Episode, Sampling, Task, prompts
from jaxrefl.acting import informing
from jaxrefl.messages import chat
from jaxrefl.methods.credit import chains


class RetriesWithShow:
    """A mixin for a method whose field `show` makes the context of every retry.

    List it first among the base classes. It is no dataclass, so it adds no field of its own.
    """

    show: prompts.Show

    def retry(self, actor: Actor, failures: Sequence[Episode]) -> list[Episode]:
        return actor.retry(failures, show=self.show)


def informed_chains(
    actor: Actor,
    first: Sequence[Episode],
    retry: Callable[[Actor, Sequence[Episode]], Sequence[Episode]],
    length: int,
    using: tuple[informing.Information, ...] = ("hint",),
) -> list[list[Episode]]:
    """`credit.chains` in which a failure that got a bare verdict is told more before its retry.

    By default that is the task's hint alone. After a solution nearly every retry would succeed,
    and then the retries could not be told apart.
    """
    inform = functools.partial(actor.inform, using=using)
    return chains(inform(first), lambda failures: inform(retry(actor, failures)), length)


def log_changes(actor: Actor, before: Sequence[bool | None], after: Sequence[Episode]) -> None:
    """Logs what `actor.retry` does, for new tries that were sampled in another way.

    `before` says of each whether the try that it follows was right, or None if there is no telling.
    """
    pairs = list(zip(before, after, strict=True))
    if helped := [new.solved for was_right, new in pairs if was_right is False]:
        actor.log(retries_that_helped=helped)
    if hurt := [new.failed for was_right, new in pairs if was_right]:
        actor.log(retries_that_hurt=hurt)


def with_room_to_reflect(sampling: Sampling) -> Sampling:
    """`sampling` with a reply limit that also fits a reflection, for a reply that holds one."""
    limit = max(sampling.max_new_tokens, sampling.max_reflection_tokens or 0)
    return dataclasses.replace(sampling, max_new_tokens=limit)


def with_form(task: Task, form: str) -> Chat:
    """The task's prompt, and after it the `form` that a reply should have."""
    return chat(prompts.note(form)(chat(task.prompt)))


def reflective_completions(
    actor: Actor, tasks: Sequence[Task], n: int, form: str, final: Callable[[str], str]
) -> tuple[list[Episode], list[Episode]]:
    """Replies that may hold a reflection, and for each what its task says of its `final` part."""
    asked, sampling = [with_form(t, form) for t in tasks], with_room_to_reflect(actor.sampling)
    completions = actor.generate(asked, n, about=tasks, role="completion", sampling=sampling)
    finals = actor.grade(completions, [final(e.reply) for e in completions], role="attempt")
    # A prompt that left no room for a completion is unscored, and not a wrong answer.
    pairs = zip(completions, finals, strict=True)
    return completions, [graded if whole.turns else whole for whole, graded in pairs]
