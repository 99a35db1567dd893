"""MURPHY."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from jaxrefl import Actor, Episode, Row, Task, advantages, groups, prompts
from jaxrefl.field_checks import Positive
from jaxrefl.methods.credit import numbered, passed_up, relative
from jaxrefl.methods.policy_gradient import PolicyGradient
from jaxrefl.methods.retrying import RetriesWithShow

_MEND = prompts.FollowUp("{feedback}\nFind the cause, and mend it.\n\n{state}", keep=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Murphy(RetriesWithShow, PolicyGradient):
    """Grows a tree of retries from each failure's feedback, and passes rewards up to the root.

    An answer that failed is worth what its retries made of it. Every node is compared with its
    siblings, and trained in the context that it was sampled in.

    Follows the abstract and others' summaries, which give the maximum rule. The depth, the form of
    the mean rule and the pruning by spread are our reading.

    Attributes:
      group_size: first answers per task, and children per failure.
      depth: the levels of the tree.
      rule: a failure's value is the "max" of its score and its children's values, or its score
        plus `discount` times their "mean".
      discount: the discount of the "mean" rule.
      keep: the most groups of retries trained per task: those whose values vary most.
      show: the context of a retry.
    """

    depth: Positive[int] = 2
    rule: Literal["max", "mean"] = "max"
    discount: float = 0.9
    keep: Positive[int] | None = None
    show: prompts.Show = _MEND
    needs_success = True
    needs_groups = True
    needs_feedback = True
    informed_by = ("hint",)

    def collect(self, actor: Actor, tasks: Sequence[Task], state: Any) -> tuple[list[Row], Any]:
        # A solution would let every retry succeed, and so make all first answers worth the same.
        inform = functools.partial(actor.inform, using=self.informed_by)
        nodes = level = inform(actor.attempt(tasks, self.group_size))
        for _ in range(self.depth - 1):
            failures = [episode for episode in level if episode.failed]
            level = inform(actor.retry(failures, self.group_size, show=self.show))
            nodes = [*nodes, *level]
        values = passed_up(nodes, self._value)
        siblings = numbered((node.group, node.parent) for node in nodes)
        credit = relative(actor, values, siblings)
        kept = np.flatnonzero(~np.isin(siblings, self._pruned(nodes, values, siblings)))
        return self.rows(actor, [nodes[i] for i in kept], credit[kept]), state

    def _value(self, score: float, children: list[float]) -> float:
        mean = sum(children) / len(children)
        return max(score, *children) if self.rule == "max" else score + self.discount * mean

    def _pruned(self, nodes: list[Episode], values: np.ndarray, siblings: np.ndarray) -> list[int]:
        if self.keep is None:
            return []
        spread = np.bincount(siblings, np.square(advantages.center(values, siblings)))
        tree, is_retry = groups(nodes), np.array([node.parent is not None for node in nodes])
        per_task = (np.unique(siblings[is_retry & (tree == task)]) for task in np.unique(tree))
        return [i for ids in per_task for i in sorted(ids, key=lambda i: -spread[i])[self.keep :]]
