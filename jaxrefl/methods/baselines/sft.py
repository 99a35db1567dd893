"""Supervised fine-tuning."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from jaxrefl import Actor, Message, Method, Row, Task, Term, losses
from jaxrefl.errors import require
from jaxrefl.messages import chat


@dataclasses.dataclass(frozen=True, kw_only=True)
class SFT(Method):
    """Supervised fine-tuning on each task's written reply.

    Of a chat that `tasks.load` read, it also learns the assistant's earlier turns, each under the
    context that the model would have had then. `metadata["trained_turns"]` says which.

    Attributes:
      loss: by default the negative log-likelihood.
      aggregate: how token losses add up.
      reply: the metadata field that holds the reply. A task without it is taught its answer.
    """

    loss: losses.Loss = losses.likelihood
    aggregate: losses.Aggregation = losses.token_mean
    reply: str = "response"

    def terms(self) -> list[Term]:
        return [Term(self.loss, name="supervised", aggregate=self.aggregate)]

    def check(self, tasks: Sequence[Task]) -> None:
        for task in tasks:
            require(
                self.has_reply(task),
                f"SFT needs a reply to learn, but task {task.id!r} has neither an answer nor a "
                f"text in the field {self.reply!r}.",
            )

    def collect(self, actor: Actor, tasks: Sequence[Task], state: Any) -> tuple[list[Row], Any]:
        lessons = [lesson for task in tasks for lesson in self.lessons(task)]
        written = actor.write([task for task, _ in lessons], [reply for _, reply in lessons])
        return actor.rows(written), state

    def lessons(self, task: Task) -> list[tuple[Task, Message | str]]:
        """Each reply that `task` teaches, with the task whose prompt is the chat before it."""
        return [*_earlier_turns(task), (task, self._text(task))]

    def has_reply(self, task: Task) -> bool:
        return isinstance(self._text(task), str)

    def _text(self, task: Task) -> Any:
        return task.metadata.get(self.reply, task.answer)


def _earlier_turns(task: Task) -> list[tuple[Task, Message]]:
    """The earlier replies to learn from the prompt, each with the task cut off before it."""
    messages = chat(task.prompt)
    tools = tuple(tool for message in messages for tool in message.tools)
    replies = [index for index, message in enumerate(messages) if message.role == "assistant"]
    lessons = []
    for turn, index in enumerate(replies):
        if index and turn in task.metadata.get("trained_turns", ()):
            before = (*messages[: index - 1], dataclasses.replace(messages[index - 1], tools=tools))
            lessons.append((dataclasses.replace(task, prompt=before), messages[index]))
    return lessons
