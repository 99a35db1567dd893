"""What every method with a per-token policy loss has in common."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, ClassVar

from jaxrefl import Actor, Episode, Method, Task, Term, advantages, groups, losses, scores
from jaxrefl.acting.informing import INFORMATION, Information
from jaxrefl.acting.rewarding import Effect
from jaxrefl.errors import require
from jaxrefl.methods import needs
from jaxrefl.methods.credit import relative
from jaxrefl.methods.unlike_clip import unlike_clip

_BLIND_TO: dict[Any, tuple[Effect, ...]] = {
    advantages.center: ("shift", "redistribution"),
    advantages.leave_one_out: ("shift", "redistribution"),
    advantages.zscore: ("shift", "scale", "redistribution"),
    advantages.rank: ("shift", "scale", "monotone", "redistribution"),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class PolicyGradient(Method):
    """A policy loss, with an optional KL penalty and entropy bonus. Subclasses define `collect`.

    Attributes:
      group_size: samples per task.
      loss: the policy loss.
      aggregate: how token losses add up.
      kl: the coefficient of the KL term. At 0 no reference model is loaded.
      kl_loss: the estimator of the KL divergence.
      entropy: the coefficient of the entropy bonus.
      mismatch: weighs the policy loss by the gap between sampler and trainer, or None.
      drop_truncated: whether replies that were cut off are left out of the loss. They still count
        in their group's baseline.
      needs_groups: whether the method compares samples, so that a group of one is refused.
      needs_feedback: whether it learns from feedback in words. Start-up warns if there is none.
      informed_by: what such a method adds to a bare verdict, with `actor.inform`.
      credit_is_relative: whether a reply's credit only compares its score with others. If not,
        shifting or scaling the reward changes what is learned.
    """

    group_size: int = 8
    loss: losses.Loss = losses.clipped
    aggregate: losses.Aggregation = losses.token_mean
    kl: float = 0.0
    kl_loss: losses.Loss = losses.k3
    entropy: float = 0.0
    mismatch: losses.Loss | None = losses.mismatch_weight
    drop_truncated: bool = False

    needs_groups: ClassVar[bool] = False
    needs_feedback: ClassVar[bool] = False
    informed_by: ClassVar[tuple[Information, ...]] = INFORMATION
    credit_is_relative: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.needs_groups:
            self.require_groups()

    def check(self, tasks: Sequence[Task]) -> None:
        if self.needs_feedback:
            needs.feedback(self, tasks, using=self.informed_by)

    def terms(self) -> list[Term]:
        return [self.policy_term(), *self.regularizers()]

    def blind_to(self) -> tuple[Effect, ...]:
        if not self.credit_is_relative:
            return ("redistribution",)
        advantage = getattr(self, "advantage", advantages.center)
        return _BLIND_TO.get(getattr(advantage, "func", advantage), ("redistribution",))

    def policy_term(self, **changes: Any) -> Term:
        """The term named "policy". `changes` replace its fields, to make a similar term."""
        loss = changes.pop("loss", self.loss)
        watched = {
            "clip_fraction": _metric_for(loss, losses.clipped, losses.clip_fraction),
            "unlike_clip": unlike_clip(loss),
        }
        metrics = {name: function for name, function in watched.items() if function}
        usual = {"name": "policy", "aggregate": self.aggregate, "weight": self.mismatch}
        metrics |= mismatch_metrics(self.mismatch)
        return Term(loss, **{**usual, "metrics": metrics, **changes})

    def regularizers(self) -> list[Term]:
        """The terms named "kl" and "entropy", where their coefficients are not 0."""
        both = (("kl", self.kl_loss, self.kl), ("entropy", losses.negative_entropy, self.entropy))
        return [
            Term(loss, name=name, coefficient=coefficient, aggregate=self.aggregate)
            for name, loss, coefficient in both
            if coefficient
        ]

    def fed(self, *names: str) -> list[str]:
        """The `terms=` of a row that trains only the terms `names`, and the regularizers."""
        return [*names, *(term.name for term in self.regularizers())]

    def rows(
        self, actor: Actor, episodes: Sequence[Episode], advantage: Any, **options: Any
    ) -> list:
        """`actor.rows`, with truncated replies masked if they are to be dropped."""
        if self.drop_truncated:
            options["mask"] = [not episode.truncated for episode in episodes]
        return actor.rows(episodes, advantage, **options)

    def grpo_rows(self, actor: Actor, episodes: Sequence[Episode], **options: Any) -> list:
        """`rows` whose advantages compare the scores within each group.

        The comparison is the method's field `advantage` if it has one, and else the z-score.
        """
        advantage = getattr(self, "advantage", advantages.zscore)
        credit = relative(actor, scores(episodes), groups(episodes), advantage)
        return self.rows(actor, episodes, credit, **options)

    def require_groups(self) -> None:
        """Refuses a group of one. For a method that only some settings make compare samples."""
        require(
            self.group_size > 1,
            f"{type(self).__name__} compares the samples of a group, so group_size must be at "
            "least 2.",
        )


def mismatch_metrics(weight: losses.Loss | None) -> dict[str, losses.Loss]:
    """For a term with this importance weight: the share of the weights that were cut."""
    capped = _metric_for(weight, losses.mismatch_weight, losses.mismatch_capped)
    return {"mismatch_capped": capped} if capped else {}


def _metric_for(
    function: losses.Loss | None, known: losses.Loss, metric: losses.Loss
) -> losses.Loss | None:
    """`metric` with the options of `function`, if that is `known` or a partial of it."""
    if getattr(function, "func", function) is not known:
        return None
    options = getattr(function, "keywords", {})
    return functools.partial(metric, **{k: v for k, v in options.items() if k != "mode"})
