"""RAG-Reward."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from jaxrefl import Actor, Episode, Method, Role, Row, Sampling, Task, judges, prompts, rewards
from jaxrefl.acting.rewarding import Source
from jaxrefl.acting.roles import merged, named
from jaxrefl.errors import require
from jaxrefl.messages import chat
from jaxrefl.methods import needs
from jaxrefl.methods.baselines.ppo import PPO
from jaxrefl.methods.reward_models.pairs import JudgedPairs, ranked
from jaxrefl.methods.reward_models.ratings import Ratings
from jaxrefl.methods.reward_models.rlhf import RLHF

_FIELDS = ("documents", "passages", "contexts", "context", "evidence")
_GROUNDED = judges.Rubric(
    {
        "It claims nothing that the documents do not support.": 8,
        "It has all that the documents say on the question.": 4,
        "It says where in the documents its claims come from.": 2,
        "It has no words to spare.": 1,
    }
)


def documents(task: Task) -> list[str]:
    return next(filter(None, (needs.texts(task, name) for name in _FIELDS)), [])


def with_documents(task: Task) -> Task:
    """`task`, with those of its documents that its prompt lacks put before the question."""
    messages = chat(task.prompt)
    missing = [x for x in documents(task) if not any(x.strip() in m.content for m in messages)]
    show = prompts.note(
        "Answer from these documents.\n\n{all}", first=True, all="\n\n".join(missing)
    )
    return dataclasses.replace(task, prompt=show(messages)) if missing else task


@dataclasses.dataclass(frozen=True, kw_only=True)
class GroundedPairs(JudgedPairs):
    """Fits a reward model to answers from documents, which several models write and a judge rates.

    Attributes:
      judge: by default it asks about hallucination, coverage, reliability and efficiency. Each
        outweighs all that follow it.
      group_size: answers from each model.
      rivals: the roles that answer beside the writer. Give them other models as their sources.
    """

    judge: judges.Judge = _GROUNDED
    group_size: int = 1
    rivals: tuple[str, ...] = ("writer",)

    def roles(self) -> Mapping[str, Role]:
        return merged(named(*self.rivals), super().roles())

    def check(self, tasks: Sequence[Task]) -> None:
        super().check(tasks)
        needs.one_turn(self, tasks)
        require(self.rivals or self.group_size > 1, "One answer to each task gives no pair.")
        for task in tasks:
            require(
                documents(task),
                f"RAG-Reward judges answers from documents, but task {task.id!r} has none. Put "
                f"them in one of these fields: {', '.join(_FIELDS)}.",
            )

    def rate(
        self, actor: Actor, tasks: Sequence[Task], n: int, sampling: Sampling | None = None
    ) -> list[Ratings]:
        return super().rate(actor, [*map(with_documents, tasks)], self.group_size, sampling)

    def sample(
        self, actor: Actor, tasks: Sequence[Task], n: int, sampling: Sampling | None
    ) -> list[Ratings]:
        models = (self.writer or "", *self.rivals)
        each = [actor.attempt(tasks, n, model=model, sampling=sampling) for model in models]
        groups = [[e for x in each for e in x[i * n : (i + 1) * n]] for i in range(len(tasks))]
        marks = rewards.values(actor, [e for group in groups for e in group], self.judge)
        found = [*map(ranked, groups, marks.reshape(len(tasks), -1).tolist())]
        actor.log(grounded_pairs=[len(some.pairs()) for some in found])
        return [some for some in found if some.pairs()]


@dataclasses.dataclass(frozen=True, kw_only=True)
class GroundedPPO(PPO):
    """PPO on prompts that show their tasks' documents."""

    reward: Source | None = dataclasses.field(default_factory=rewards.Model)

    def collect(self, actor: Actor, tasks: Sequence[Task], state: float) -> tuple[list[Row], float]:
        return super().collect(actor, [*map(with_documents, tasks)], state)

    def attempt(self, actor: Actor, tasks: Sequence[Task], n: int, state: Any) -> list[Episode]:
        return actor.attempt([*map(with_documents, tasks)], n)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RAGReward(RLHF):
    """A reward model for answers from retrieved documents, and then PPO against it.

    Follows the abstract of arXiv:2501.13264. The tasks bring their documents: nothing is retrieved.
    """

    first: Method = dataclasses.field(default_factory=GroundedPairs)
    steps: int = 50
    then: Method = dataclasses.field(default_factory=GroundedPPO)
