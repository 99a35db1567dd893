"""Writer-R1."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from jaxrefl import Actor, Episode, Method, Row, Task, Term, losses, prompts, rewards
from jaxrefl.acting.rewarding import Source
from jaxrefl.field_checks import Positive
from jaxrefl.messages import Chat
from jaxrefl.methods.baselines import GSPO
from jaxrefl.methods.staged import Staged


@dataclasses.dataclass(frozen=True, kw_only=True)
class SelfRevision(Method):
    """Rewrites each reply by its grades until it is good enough, and learns the best version.

    The metric `revision_gain` is the best version's score less the first's.

    Attributes:
      revisions: the most rewrites of one reply.
      enough: the score at which rewriting stops, unless the task's verifier finds the reply wrong.
      revise: follows the reply. Its {review} lists the criteria that are not fully met, and its
        {comments} are the reasons that the judge gave for grades below full marks.
    """

    reward: Source | None = dataclasses.field(default_factory=rewards.InducedRubrics)
    revisions: Positive[int] = 4
    enough: float = 0.9
    revise: Annotated[str, prompts.with_fields("review", "comments")] = (
        "A reviewer found your reply short of these criteria:\n{review}\n\n{comments}\n\nWrite it "
        "anew, so that it meets them. Give only the new version."
    )

    def terms(self) -> list[Term]:
        return [Term(losses.likelihood, name="supervised")]

    def collect(self, actor: Actor, tasks: Sequence[Task], state: Any) -> tuple[list[Row], Any]:
        versions = [[episode] for episode in actor.attempt(tasks) if episode.score is not None]
        for _ in range(self.revisions):
            graded = [own for own in versions if own[-1].score is not None]
            weak = [own for own in graded if not self._is_enough(own[-1])]
            show = functools.partial(self._show, _comments(actor))
            rewritten = actor.retry([own[-1] for own in weak], show=show, role="revision")
            for own, episode in zip(weak, rewritten, strict=True):
                own.append(episode)
        best = [max(own, key=_score) for own in versions]
        actor.log(revision_gain=[_score(e) - _score(e.lineage[0]) for e in best])
        worth_learning = [e for e in best if e.parent or self._is_enough(e)]
        return actor.rows(worth_learning, context=prompts.plain), state

    def _is_enough(self, episode: Episode) -> bool:
        return _score(episode) >= self.enough and episode.feedback.success is not False

    def _show(self, comments: Mapping[str, list[str]], episode: Episode, context: Chat) -> Chat:
        review = "\n".join(f"- {name} ({x:.0%})" for name, x in episode.parts.items() if x < 1)
        reasons = "\n".join(comments.get(episode.id, ()))
        request = prompts.fill(self.revise, episode, review=review, comments=reasons)
        return prompts.extend(episode.history(), request)


def _comments(actor: Actor) -> dict[str, list[str]]:
    """For each judged episode's id, the judge's reasons for its grades below full marks."""
    found: dict[str, list[str]] = {}
    for said in actor.episodes:
        if said.role == "judgement" and said.parent and said.failed and said.feedback.text:
            found.setdefault(said.parent.id, []).append(said.feedback.text)
    return found


def _score(episode: Episode) -> float:
    return -math.inf if episode.score is None else episode.score


_BY_THE_CRITERIA = GSPO(reward=rewards.InducedRubrics())


@dataclasses.dataclass(frozen=True, kw_only=True)
class WriterR1(Staged):
    """Induces criteria for each request, learns from rewrites that they guide, and then by RL.

    Writer-R1, arXiv:2603.15061. Follows the authors' code for the criteria and the rewriting.
    Criteria are proposed, merged and given levels once, and serve both stages. Here the judge
    grades one criterion at a time, and the supervised stage learns the policy's own rewrites as
    they are made. Evaluation is of first drafts.
    """

    first: Method = dataclasses.field(default_factory=SelfRevision)
    steps: int = 20
    then: Method = _BY_THE_CRITERIA
