"""Self-judged RL."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Annotated, Any

from jaxrefl import Actor, Chat, Message, Row, Task, parsers, prompts, rewards
from jaxrefl.acting.rewarding import Source
from jaxrefl.field_checks import Share
from jaxrefl.messages import chat
from jaxrefl.methods import needs
from jaxrefl.methods.baselines import GRPO


@dataclasses.dataclass(frozen=True, kw_only=True)
class SelfJudgedRL(GRPO):
    """GRPO on the model's own verdicts, without references, and if wished on its own problems.

    RLSR, arXiv:2505.08827. Follows the abstract. It learns only where the model checks answers
    better than it finds them. If the tasks have a verifier, watch `judge_agreement`.

    Attributes:
      written: the share of each batch that is replaced by problems that the policy writes.
      write: asks for a problem like {task}, in the tag `problem`. If none comes, the task stays.
    """

    reward: Source | None = dataclasses.field(default_factory=rewards.SelfJudged)
    written: Share = 0.0
    write: Annotated[str, prompts.only_fields("task")] = (
        "Here is a problem:\n{task}\n\nWrite a new one of the same kind, which can be solved "
        "and is no easier. Do not solve it. Put it between <problem> and </problem>."
    )

    @property
    def chooses_attempts(self) -> bool:  # type: ignore[override]
        return self.written > 0

    def check(self, tasks: Sequence[Task]) -> None:
        if self.written:
            needs.one_turn(self, tasks)

    def collect(self, actor: Actor, tasks: Sequence[Task], state: Any) -> tuple[list[Row], Any]:
        count = math.ceil(self.written * len(tasks))
        own = self._problems_like(actor, tasks[:count]) if count else []
        return super().collect(actor, [*own, *tasks[count:]], state)

    def _problems_like(self, actor: Actor, tasks: Sequence[Task]) -> list[Task]:
        asked = [(prompts.fill(self.write, task=chat(t.prompt)[-1].content),) for t in tasks]
        replies = actor.generate(asked, about=tasks, role="problem", sampling=actor.sampling)
        problems = [parsers.text(reply.reply, "problem") for reply in replies]
        actor.log(problems_written=[problem is not None for problem in problems])
        return [
            Task(f"{task.id}/written", _asking(problem, chat(task.prompt))) if problem else task
            for task, problem in zip(tasks, problems, strict=True)
        ]


def _asking(problem: str, example: Chat) -> Chat:
    """`example` with `problem` as its question, about the same pictures."""
    return (*example[:-1], Message("user", problem, images=example[-1].images))
