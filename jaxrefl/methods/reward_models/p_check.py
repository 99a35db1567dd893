"""P-Check."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated

import numpy as np

from jaxrefl import (
    Actor,
    Episode,
    Role,
    Row,
    Task,
    Term,
    judges,
    losses,
    memory,
    parsers,
    prompts,
    rewards,
)
from jaxrefl.acting.roles import named
from jaxrefl.errors import require
from jaxrefl.field_checks import NonNegative, Positive
from jaxrefl.judges import judging
from jaxrefl.messages import Chat
from jaxrefl.methods import needs
from jaxrefl.methods.reward_models.pairs import WritingFromPairs, one_pair_each
from jaxrefl.methods.reward_models.ratings import Ratings
from jaxrefl.rewards import reading
from jaxrefl.rewards.reward_models import Place

_WEIGHTS = (1.0, 0.7, 0.3)
_LEVEL_ENDS = (0.4, 0.9)
_JUDGE = judges.Rubric("It suits the user.", scale=10)


def profile(task: Task) -> str:
    return "\n".join(needs.texts(task, "profile"))


@dataclasses.dataclass(frozen=True)
class PersonalChecklist(rewards.Reward):
    """A judge's weighted grades, on a checklist that a generator writes for the user and the task.

    Attributes:
      source: a hub id, a folder or a run. By default, that of the role `generator`.
      generator: the role that writes checklists.
      judge: grades the criteria, which replace its own.
      ask: the generator's prompt. It names the `levels`.
      explain: the prompt for a draft of the criteria.
      levels: the tags of criteria that weigh 1, 0.7 and 0.3.
    """

    source: Place | None = None
    _: dataclasses.KW_ONLY
    generator: str = "generator"
    judge: judges.Rubric = _JUDGE
    ask: Annotated[str, prompts.only_fields("profile", "task")] = (
        "A user asks:\n{task}\n\nAbout this user:\n{profile}\n\nList what a reply must do to suit "
        "them. Put each criterion in the tags <essential>, <important> or <optional>, and close it."
    )
    explain: Annotated[str, prompts.only_fields("profile", "task", "chosen", "rejected")] = (
        "About a user:\n{profile}\n\nThey asked:\n{task}\n\nThey preferred this:\n{chosen}\n\n"
        "to this one:\n{rejected}\n\nList what they want of a reply, without mentioning these two. "
        "Put each criterion between <criterion> and </criterion>."
    )
    levels: tuple[str, ...] = ("essential", "important", "optional")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(len({*self.levels}) == len(self.levels) == 3, "A checklist has three levels.")

    def roles(self) -> Mapping[str, Role]:
        return {self.generator: Role(self.source)}

    def check(self, task: Task) -> None:
        needs.field(self, [task], "profile", "a description of the user, or their past choices,")

    def __call__(self, actor: Actor, episodes: Sequence[Episode]) -> list[float | None]:
        tasks = [*{e.task.id: e.task for e in episodes}.values()]
        sampling = judging.settings(self.judge, actor.sampling)
        said = actor.generate(
            [*map(self.prompt, tasks)], role="checklist", model=self.generator, sampling=sampling
        )
        lists = {task.id: self.read(e.reply) for task, e in zip(tasks, said, strict=True)}
        listed = [episode for episode in episodes if lists[episode.task.id]]
        found = {
            e: float(np.average(grades, weights=[*lists[e.task.id].values()]))
            for e, grades in zip(listed, self.grades(actor, listed, lists), strict=True)
        }
        return [found.get(episode) for episode in episodes]

    def prompt(self, task: Task) -> Chat:
        return (prompts.fill(self.ask, profile=profile(task), task=prompts.question(task.prompt)),)

    def read(self, text: str) -> dict[str, float]:
        """The criteria of a written checklist, with their weights."""
        both = zip(self.levels, _WEIGHTS, strict=True)
        return {x: weight for level, weight in both for x in parsers.every(text, level) if x}

    def draft(self, actor: Actor, pairs: Sequence[tuple[Episode, Episode]]) -> list[list[str]]:
        """The criteria that the judge's model finds behind each preference, for training."""
        asked = [
            [
                prompts.fill(
                    self.explain,
                    profile=profile(chosen.task),
                    task=prompts.question(chosen.task.prompt),
                    chosen=chosen.replies,
                    rejected=rejected.replies,
                )
            ]
            for chosen, rejected in pairs
        ]
        sampling = judging.settings(self.judge, actor.sampling)
        said = actor.generate(asked, role="draft", model=self.judge.model, sampling=sampling)
        return [[x for x in parsers.every(e.reply, "criterion") if x] for e in said]

    def grades(
        self, actor: Actor, episodes: Sequence[Episode], lists: Mapping[str, Mapping[str, float]]
    ) -> list[np.ndarray]:
        """[K] for each episode, from 0 to 1, on the list with its task's id. NaN if unreadable."""
        judge = dataclasses.replace(self.judge, criteria=lambda task: lists[task.id])
        both = zip(episodes, actor.judge(episodes, judge), strict=True)
        return [np.array([x.parts.get(c) for c in lists[e.task.id]], float) for e, x in both]


def saliency(chosen: np.ndarray, others: np.ndarray) -> np.ndarray:
    """[K] how much nearer the [N, K] others come to the chosen reply without each criterion."""
    rest = others.mean(axis=0)
    without = (rest.sum() - rest) / (chosen.sum() - chosen + 1e-2)
    return np.maximum(without - rest.sum() / (chosen.sum() + 1e-2), 0)


def levels(saliency: np.ndarray) -> dict[int, int]:
    """Each criterion's level, by the share of all saliency that those before it hold."""
    order = np.argsort(-saliency, kind="stable")
    before = (np.cumsum(saliency[order]) - saliency[order]) / max(saliency.sum(), 1e-9)
    return dict(zip(order.tolist(), np.digitize(before, _LEVEL_ENDS).tolist(), strict=True))


@dataclasses.dataclass(frozen=True, kw_only=True)
class PCheck(WritingFromPairs):
    """Trains a generator of checklists for each user, from pairs and the users' "profile".

    A teacher drafts criteria from a pair. A draft is kept if the chosen reply wins on it. Each
    criterion is weighed by how well it sets that reply apart from the rejected one, and from
    replies that were written for the batch's least similar users.

    Follows a summary of arXiv:2601.02986. Profiles are used as they are and not summarised, and
    users are compared without clusters.

    Attributes:
      checklists: the reward that this trains the generator of. Its judge is the teacher.
      most_criteria: a longer draft is cut off.
      contrasts: how many other users' replies are compared with the chosen one.
      embed: from a profile to a vector. By default users are alike if their words are.
    """

    checklists: PersonalChecklist = dataclasses.field(default_factory=PersonalChecklist)
    most_criteria: Positive[int] = 8
    contrasts: NonNegative[int] = 3
    embed: Callable[[str], Sequence[float] | np.ndarray] = memory.bag_of_words

    def terms(self) -> list[Term]:
        return [self.term("checklist", losses.likelihood, self.model)]

    def roles(self) -> Mapping[str, Role]:
        return named(self.writer, self.model, self.checklists.judge.model)

    def check(self, tasks: Sequence[Task]) -> None:
        super().check(tasks)
        require(self.writer or not self.contrasts, "Replies for other users need a `writer`.")
        for task in tasks:
            self.checklists.check(task)

    def scorer(self, head: int = 0) -> PersonalChecklist:  # type: ignore[override]
        return dataclasses.replace(self.checklists, generator=self.model)

    def rows(self, actor: Actor, role: str, every: Sequence[Ratings]) -> list[Row]:
        pairs = [*{pair[0].task.id: pair for pair in one_pair_each(actor, every)}.values()]
        drafts = zip(pairs, self.checklists.draft(actor, pairs), strict=True)
        drafted = {pair: criteria for pair, criteria in drafts if criteria}
        lists = {
            p[0].task.id: dict.fromkeys(x[: self.most_criteria], 1.0) for p, x in drafted.items()
        }
        tasks = [chosen.task for chosen, _ in drafted]
        others = self._for_other_users(actor, tasks, [chosen.task for chosen, _ in pairs])
        cases = [[*pair, *(e for e in others if e.task is pair[0].task)] for pair in drafted]
        graded = iter(self.checklists.grades(actor, [e for x in cases for e in x], lists))
        rows = []
        for task, case in zip(tasks, cases, strict=True):
            grades = np.array([next(graded) for _ in case])
            if grades[0].sum() > grades[1].sum():
                worth = saliency(grades[0], grades[1:][~np.isnan(grades[1:]).any(axis=1)])
                criteria, tags = [*lists[task.id]], self.checklists.levels
                text = "\n".join(
                    f"<{tags[x]}>{criteria[i]}</{tags[x]}>" for i, x in levels(worth).items()
                )
                row = reading.said(actor, role, self.checklists.prompt(task), text)
                rows += self.feeding(actor, role, "checklist", row)
        actor.log(checklists_kept=len(rows) / max(len(pairs), 1))
        return rows

    def _for_other_users(
        self, actor: Actor, tasks: Sequence[Task], batch: Sequence[Task]
    ) -> list[Episode]:
        """Replies to each of `tasks`, written for the users of `batch` least like its own."""
        users = {x: np.asarray(self.embed(x), float) for x in map(profile, batch)}
        users = {x: vector / max(np.linalg.norm(vector), 1e-9) for x, vector in users.items()}
        asked, guides = [], []
        for task in tasks:
            own = profile(task)
            likeness = {x: round(vector @ users[own], 6) for x, vector in users.items() if x != own}
            for other in sorted(likeness, key=likeness.__getitem__)[: self.contrasts]:
                asked.append(task)
                guides.append(prompts.note("Write for this user:\n{profile}", profile=other))
        if not asked:
            return []
        return actor.attempt(asked, guides=guides, role="contrast", model=self.writer or "")
