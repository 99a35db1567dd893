"""FCP."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from jaxrefl import Actor, Episode, Method, Row, Task, Term, losses, prompts
from jaxrefl.messages import Chat, Prompt, chat
from jaxrefl.methods import needs


def whole_feedback(episode: Episode) -> prompts.Text:
    """The verdict, if there is a score, and the feedback's text and pictures."""
    verdict = "" if episode.score is None else prompts.fill("{verdict}", episode).content
    text = f"{verdict} {episode.feedback.text}".strip()
    return prompts.quote([dataclasses.replace(episode.feedback.message, content=text)])


@dataclasses.dataclass(frozen=True, kw_only=True)
class FCP(Method):
    """Learns which replies earn which feedback, and is then asked for those that earn praise.

    Replies are sampled under praise, and trained by likelihood under the feedback that they really
    got, good and bad alike. There is no reward. A task with the fields "response" and "feedback" is
    an offline example, and is learned as it is. Evaluation asks under praise.

    Follows the authors' code, sail-sg/feedback-conditional-policy. The paper's offline stage is a
    run on such examples. Feedback starts with the verdict, so a right reply's feedback starts with
    the default praise.

    Attributes:
      group_size: samples per task.
      praise: the feedback that replies are sampled under, where a task has no field "praise".
      received: picks the feedback that a reply is trained under.
      condition: put before the task; a template with {feedback}.
    """

    group_size: int = 4
    praise: str = "That is right."
    received: Callable[[Episode], prompts.Text] = whole_feedback
    condition: Annotated[str, prompts.only_fields("feedback")] = "<feedback>{feedback}</feedback>"
    needs_success = True

    def terms(self) -> list[Term]:
        return [Term(losses.likelihood)]

    def check(self, tasks: Sequence[Task]) -> None:
        for name in ("response", "feedback"):
            needs.field(self, [task for task in tasks if _is_offline(task)], name, "its example")
        if online := [task for task in tasks if not _is_offline(task)]:
            needs.feedback(self, online, using=())

    def collect(self, actor: Actor, tasks: Sequence[Task], state: Any) -> tuple[list[Row], Any]:
        given = [task for task in tasks if _is_offline(task)]
        asked = [self._under(task.metadata["feedback"])(chat(task.prompt)) for task in given]
        written = actor.write(asked, [task.metadata["response"] for task in given])
        online = [task for task in tasks if not _is_offline(task)]
        sampled = self.attempt(actor, online, self.group_size, state)
        told = [e for e in sampled if e.feedback.text or e.score is not None]
        actor.log(relabelled=[self._as_received(e, e.opening) != e.turns[0].prompt for e in told])
        return actor.rows(written) + actor.rows(told, context=self._as_received), state

    def attempt(self, actor: Actor, tasks: Sequence[Task], n: int, state: Any) -> list[Episode]:
        return actor.attempt(tasks, n, guides=[self._praised(task) for task in tasks])

    def retry(self, actor: Actor, failures: Sequence[Episode]) -> list[Episode]:
        return actor.retry(failures, show=lambda e, context: self._praised(e.task)(context))

    def _as_received(self, episode: Episode, context: Chat) -> Prompt:
        return self._under(self.received(episode))(context)

    def _praised(self, task: Task) -> prompts.Guide:
        return self._under(task.metadata.get("praise") or self.praise)

    def _under(self, feedback: prompts.Text) -> prompts.Guide:
        return prompts.note(self.condition, first=True, feedback=feedback)


def _is_offline(task: Task) -> bool:
    return "response" in task.metadata and "feedback" in task.metadata
