"""What the methods for pictures share."""

import dataclasses
from collections.abc import Sequence
from typing import Annotated, Any

from jaxrefl import Actor, Chat, Episode, Row, Task, prompts
from jaxrefl.errors import require
from jaxrefl.messages import chat
from jaxrefl.methods import needs
from jaxrefl.methods.baselines import GRPO
from jaxrefl.quoting import pictures_in


def unseen(template: str, task: Task, **fields: str) -> Chat:
    """`template` with the task's {question}, for a reader that is not shown the pictures."""
    asked = prompts.fill(template, None, question=prompts.question(task.prompt), **fields)
    return prompts.without_pictures((asked,))


def require_questions_on_pictures(method: object, tasks: Sequence[Task]) -> None:
    """Refuses tasks that have several turns, no picture, or nothing to grade a reply."""
    needs.one_turn(method, tasks)
    for task in tasks:
        has_picture = bool(pictures_in(chat(task.prompt)))
        require(
            has_picture and task.verifier,
            f"{type(method).__name__} needs questions on pictures and a verifier, but task "
            f"{task.id!r} has no {'verifier' if has_picture else 'picture'}.",
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class InForm(GRPO):
    """GRPO on questions about pictures, each followed by a request for a form of reasoning.

    Attributes:
      form: that request. Evaluation makes it too.
    """

    form: Annotated[str, prompts.only_fields()]
    chooses_attempts = True

    def check(self, tasks: Sequence[Task]) -> None:
        require_questions_on_pictures(self, tasks)

    def collect(self, actor: Actor, tasks: Sequence[Task], state: Any) -> tuple[list[Row], Any]:
        return self.grpo_rows(actor, self.attempt(actor, tasks, self.group_size, state)), state

    def attempt(self, actor: Actor, tasks: Sequence[Task], n: int, state: Any) -> list[Episode]:
        return actor.attempt(tasks, n, guides=[prompts.note(self.form)] * len(tasks))
