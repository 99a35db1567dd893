"""Rewards that are read from a language model's probabilities."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from jaxrefl import prompts
from jaxrefl.acting import Actor, Role
from jaxrefl.acting.rewarding import Reward
from jaxrefl.acting.roles import named
from jaxrefl.episodes import Episode, Rewarded, Task
from jaxrefl.errors import require
from jaxrefl.messages import Chat, chat
from jaxrefl.rewards import reading
from jaxrefl.rewards.basic import spreads
from jaxrefl.rewards.teachable import Teachable
from jaxrefl.rows import Row

_ANSWER = re.compile(r"\\boxed\{([^\n]+)\}|(?:####|\banswer(?: is:?|:))\s*(\S[^\n]*)", re.I)
_ASK_FOR_THE_ANSWER = prompts.FollowUp("Now give the final answer, and nothing else.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Read(Reward):
    model: str = "policy"

    def roles(self) -> Mapping[str, Role]:
        return named(self.model)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Certainty(_Read):
    """Intuitor's reward: the mean KL(uniform || model) over a reply's tokens. It needs no label.

    Attributes:
      model: the role whose distribution is read, before any top-k or top-p filter.
    """

    def __call__(self, actor: Actor, episodes: Sequence[Episode]) -> list[float]:
        rows = actor.rows(episodes, model=self.model)
        found = [x.mean() for x in reading.read(actor, self.model, rows, "certainty")]
        actor.log(certainty_spread=spreads(episodes, found))
        return found


@dataclasses.dataclass(frozen=True, kw_only=True)
class Confidence(_Read):
    """RLSF's reward: over the final answer, each token's mean lead over the likeliest other.

    The lead is a difference of probabilities. It is negative unless the token was the likeliest.
    The answer is the last that is boxed or announced, and else the last line.

    Attributes:
      model: the role whose probabilities are read.
    """

    def __call__(self, actor: Actor, episodes: Sequence[Episode]) -> list[float]:
        rows = actor.rows([e.part(len(e.turns) - 1) for e in episodes], model=self.model)
        form, found = actor.models[self.model].chat, []
        for row, leads in zip(rows, reading.read(actor, self.model, rows, "lead"), strict=True):
            ids = row.spans[0].tokens
            own = leads[form.covering(ids, *_answer(form.read(ids)[0]))]
            found.append(own.mean() if len(own) else 0.0)
        actor.log(confidence_spread=spreads(episodes, found))
        return found


def _answer(text: str) -> tuple[int, int]:
    text = text.rstrip()
    marked = [match.span(match.lastindex or 0) for match in _ANSWER.finditer(text)]
    return marked[-1] if marked else (text.rfind("\n") + 1, len(text))


@dataclasses.dataclass(frozen=True, kw_only=True)
class AnswerLikelihood(_Read):
    """How likely the reference answer is after the reply. It needs no verifier.

    Attributes:
      model: the role whose probabilities are read.
      show: the context in which the answer is scored.
      form: the sum of its tokens' log-probabilities, their mean, or its probability.
    """

    show: prompts.Show = _ASK_FOR_THE_ANSWER
    form: Literal["sum", "mean", "probability"] = "sum"

    def check(self, task: Task) -> None:
        require(task.answer, f"AnswerLikelihood needs an answer, but task {task.id!r} has none.")

    def __call__(self, actor: Actor, episodes: Sequence[Episode]) -> list[float]:
        scored = reading.read(actor, self.model, self.rows(actor, episodes), "logp")
        totals = [x.mean() if self.form == "mean" else x.sum() for x in scored]
        actor.log(answer_likelihood_spread=spreads(episodes, totals))
        return np.exp(totals).tolist() if self.form == "probability" else totals

    def rows(self, actor: Actor, episodes: Sequence[Episode]) -> list[Row]:
        """The answer's row after each episode."""
        shown = ((chat(self.show(e, e.opening)), e.task.answer or "") for e in episodes)
        return [reading.said(actor, self.model, *pair) for pair in shown]


_APPROVING = {
    "right": ("That is exactly right.", "Yes, that is correct."),
    "clear": ("That makes sense to me.", "That was easy to follow."),
    "helpful": ("Thanks, that is just what I needed.", "That answers my question."),
}
_DISAPPROVING = {
    "right": ("That is completely wrong.", "No, that is incorrect."),
    "clear": ("That makes no sense to me.", "That was hard to follow."),
    "helpful": ("Sorry, that is not what I needed.", "That ignores my question."),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class FollowUps(_Read, Teachable):
    """FLR's reward: how much likelier a user is to approve of the reply than to disapprove.

    For each category, it takes the mean log-probability of the approving texts as the user's next
    message, less that of the others. The categories are the parts, and the score is their mean.

    Attributes:
      model: the role whose probabilities are read. It should not be the policy.
      approving: approving messages of the user, by category.
      disapproving: disapproving messages, in the same categories.
    """

    model: str = "judge"
    approving: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=_APPROVING.copy)
    disapproving: Mapping[str, Sequence[str]] = dataclasses.field(
        default_factory=_DISAPPROVING.copy
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        lists = [*self.approving.values(), *self.disapproving.values()]
        require(
            lists
            and self.approving.keys() == self.disapproving.keys()
            and all(texts and not isinstance(texts, str) for texts in lists),
            "FollowUps needs a list of approving and of disapproving texts for each category.",
        )

    def __call__(self, actor: Actor, episodes: Sequence[Episode]) -> list[Rewarded]:
        sides = (self.approving, self.disapproving)
        texts = sorted({text for side in sides for some in side.values() for text in some})
        chats = [*map(_up_to_the_last_reply, episodes)]
        rows = [reading.said(actor, self.model, c, x, "user") for c in chats for x in texts]
        logp = (x.sum() for x in reading.read(actor, self.model, rows, "logp"))
        found = []
        for _ in episodes:
            of = {text: next(logp) for text in texts}
            liked, disliked = ({c: np.mean([of[x] for x in s[c]]) for c in s} for s in sides)
            parts = {category: float(liked[category] - disliked[category]) for category in liked}
            found.append(Rewarded(sum(parts.values()) / len(parts), parts))
        actor.log(approval_spread=spreads(episodes, [one.score for one in found]))
        return found

    @property
    def student(self) -> str:
        return self.model

    def lessons(self, actor: Actor, episodes: Sequence[Episode]) -> list[Row]:
        """Each episode's feedback, as the user's next message."""
        told = [e for e in episodes if e.feedback.text or e.success is not None]
        texts = [prompts.fill("{feedback}", episode).content for episode in told]
        return [
            reading.said(actor, self.model, _up_to_the_last_reply(episode), text, "user")
            for episode, text in zip(told, texts, strict=True)
        ]


def _up_to_the_last_reply(episode: Episode) -> Chat:
    return (*episode.history(len(episode.turns) - 1), episode.turns[-1].message)
