"""RubricEM."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Annotated

import numpy as np

from jaxrefl import Actor, Episode, Role, Row, Task, groups, judges, parents, prompts, scores
from jaxrefl.memory import Memory, Retrieval
from jaxrefl.messages import chat
from jaxrefl.methods.credit import discounted, grouped, relative
from jaxrefl.methods.policy_gradient import PolicyGradient

_PLAN = "Before you start, write a short rubric: what must a good answer get right?"
_DRAFT = prompts.Hint("Work to this rubric:\n{reflection}")
_REVIEW = prompts.FollowUp("Review your answer against the rubric: what is missing?", keep=True)
_LESSON = prompts.Ask(
    "{transcript}\n\nThe judgement: {feedback}\n\nReflect, and write guidance for similar tasks."
)
_USEFUL = judges.Rubric("What the assistant wrote is specific, true and of use for the task.")
_SIMILAR = Retrieval()


@dataclasses.dataclass(frozen=True, kw_only=True)
class RubricEM(PolicyGradient):
    """Plans by its own rubric, drafts, reviews and writes, with credit by stage and a memory.

    A stage's return is its score plus the discounted scores of the later ones, standardised within
    that stage of the group. Several reflections on one finished rollout per task are judged and
    trained too. The best is stored, and read by later plans. The state is that memory.

    Follows the abstract alone, and the recipe is ours. The draft and the final answer are episodes
    of the task, with any tools, and get the task's scores. The judge scores the rest, and a verdict
    that cannot be read counts as 0 for a stage, and as no score for a reflection.

    Attributes:
      discount: the discount on the scores of later stages.
      judge: scores rubrics, reviews and reflections.
      retrieval: how stored reflections are found.
      hint: added to the task before planning; a template with {lessons}.
      plan: the request for a rubric.
      draft: the context of the draft.
      review: the request for a review.
      write: the context of the final answer.
      ask: the request for a reflection.
    """

    group_size: int = 4
    discount: float = 0.5
    judge: judges.Judge = _USEFUL
    retrieval: Retrieval = _SIMILAR
    hint: Annotated[str, prompts.only_fields("lessons")] = "Guidance from earlier work:\n{lessons}"
    plan: Annotated[str, prompts.only_fields()] = _PLAN
    draft: prompts.Show = _DRAFT
    review: prompts.Show = _REVIEW
    write: prompts.Show = prompts.with_reflection
    ask: prompts.Show = _LESSON

    needs_groups = True

    def roles(self) -> Mapping[str, Role]:
        return {} if self.judge.model == "policy" else {self.judge.model: Role()}

    def init(self) -> Memory:
        return Memory()

    def collect(
        self, actor: Actor, tasks: Sequence[Task], state: Memory
    ) -> tuple[list[Row], Memory]:
        n = self.group_size
        finals = actor.inform(self.attempt(actor, tasks, n, state), using=["hint"])
        stages = list(zip(*(final.lineage for final in finals), strict=True))
        own = [scores(s) if s[0].played else np.nan_to_num(self._judged(actor, s)) for s in stages]
        returns = np.transpose([discounted(r, self.discount) for r in np.transpose(own)])
        rows = []
        for stage, values in zip(stages, returns, strict=True):
            rows += self.rows(actor, stage, relative(actor, values, groups(stage)))

        reflections = actor.reflect(finals[actor.rng.integers(n) :: n], n, show=self.ask)
        merit = self._judged(actor, reflections)
        rows += self.rows(actor, reflections, relative(actor, merit, parents(reflections)))
        actor.log(unparsed_reflections=np.isnan(merit))
        worth = dict(zip(reflections, np.nan_to_num(merit), strict=True))
        best = [max(group, key=worth.__getitem__) for group in grouped(reflections)]
        return rows, state.add((r.task, r.reply) for r in best if worth[r] > 0)

    def attempt(self, actor: Actor, tasks: Sequence[Task], n: int, state: Memory) -> list[Episode]:
        guides = state.guides(self.retrieval(state, tasks), self.hint)
        actor.log(memory_reads=[guide is not None for guide in guides])
        told = (g(chat(t.prompt)) if g else t.prompt for t, g in zip(tasks, guides, strict=True))
        asked = [prompts.note(self.plan)(chat(prompt)) for prompt in told]
        rubrics = actor.generate(asked, n, about=tasks, role="rubric")
        drafts = actor.retry(rubrics, show=self.draft, role="draft")
        reviews = actor.reflect(drafts, show=self.review, role="review")
        return actor.retry(reviews, show=self.write, role="attempt")

    def _judged(self, actor: Actor, episodes: Sequence[Episode]) -> np.ndarray:
        return scores(actor.judge(episodes, self.judge))
