"""B-STaR."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from jaxrefl import Actor, Episode, Row, Task, Term, losses, scores
from jaxrefl.errors import require
from jaxrefl.field_checks import NonNegative, Positive
from jaxrefl.methods import needs
from jaxrefl.methods.credit import grouped
from jaxrefl.methods.selftrain import step_values
from jaxrefl.methods.selftrain.filters import distinct, ranked
from jaxrefl.methods.selftrain.rounds import Rounds
from jaxrefl.methods.selftrain.search import TreeSearch, by_score

_THRESHOLDS = np.linspace(1, -1, 201).round(2)  # Descending, so a tie goes to the strictest.
_RIGHT_FROM_WRONG = 0.5


@dataclasses.dataclass(frozen=True, kw_only=True)
class BSTaR(Rounds):
    """Chooses each round's temperature and reward threshold, to keep many right replies, few wrong.

    A reply is worth 1 if it is right, plus a share of the lowest score, from -1 to 1, that a
    process reward model gives any of its steps. Distinct replies above the threshold are fine-tuned
    on. That model learns from labels like Math-Shepherd's: a step is good if any path from it ends
    right. If the method has a `reward`, that is the score, and no such model is trained.

    Follows the code of "B-STaR" (arXiv:2412.17256), hkust-nlp/B-STaR, without its reference
    solutions and its fixed size of data set. The authors train the process reward model beforehand.
    Here it learns in every round, from that round's samples. If no probe finds a right reply, the
    experiment's temperature is used.

    Attributes:
      temperatures: the temperatures to choose from.
      probe: how many of a round's tasks they are tried on. The samples at the chosen temperature
        are trained on too.
      enough: the number of right replies per task beyond which only their purity counts.
      score_weight: the weight of the score in what a reply is worth.
      process: the role of the process reward model. With None, the score is the task's own.
      search: says what a step is, and plays on from steps of the probed tasks to label them.
    """

    group_size: int = 16
    temperatures: tuple[float, ...] = (0.6, 0.8, 1.0, 1.2)
    probe: Positive[int] = 8
    enough: Positive[int] = 8
    score_weight: NonNegative[float] = 0.2
    process: str | None = "process"
    search: TreeSearch = dataclasses.field(default_factory=TreeSearch)
    needs_success = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require(min(self.temperatures, default=0) > 0, "BSTaR needs temperatures, all above 0.")

    def terms(self) -> list[Term]:
        if not self._process:
            return super().terms()
        return [*super().terms(), Term(losses.binary, name="value", model=self._process)]

    def check(self, tasks: Sequence[Task]) -> None:
        if self._process and self.search.expansions:
            needs.replay(self, tasks)

    def gather(self, actor: Actor, tasks: Sequence[Task]) -> list[Row]:
        probed, rest = tasks[: self.probe], tasks[self.probe :]
        probes = [self._sample(actor, probed, t, "probe") for t in self.temperatures]
        balance = np.array([self._balance(probe) / len(probed) for probe in probes])
        row, column = np.unravel_index(balance.round(9).argmax(), balance.shape)
        temperature, threshold = self.temperatures[row], _THRESHOLDS[column]
        if not balance.any():
            temperature, threshold = actor.sampling.temperature, _RIGHT_FROM_WRONG
        others = self._sample(actor, rest, temperature, "attempt")
        worth = {**probes[row], **others}
        actor.log(balance=balance.max(), temperature=temperature, threshold=threshold)
        untuned = balance[:, _THRESHOLDS == _RIGHT_FROM_WRONG]
        actor.log(balance_gain=(balance.max() - untuned).mean().round(9))
        actor.log(right_replies_dropped=[x <= threshold for e, x in worth.items() if e.solved])
        kept = self.imitate(actor, [e for e, x in worth.items() if x > threshold])
        unsearched = dataclasses.replace(self.search, expansions=0)
        labels = self._labels(actor, [*probes[row]], self.search)
        return kept + labels + self._labels(actor, [*others], unsearched)

    @property
    def _process(self) -> str | None:
        return None if self.reward else self.process

    def _sample(
        self, actor: Actor, tasks: Sequence[Task], temperature: float, role: str
    ) -> dict[Episode, float]:
        """The distinct samples, and what each is worth."""
        sampling = dataclasses.replace(actor.sampling, temperature=temperature)
        attempts = actor.attempt(tasks, self.group_size, role=role, sampling=sampling)
        samples = distinct(episode for episode in ranked(attempts) if episode.turns)
        both = zip(samples, self._scores(actor, samples), strict=True)
        return {e: round(e.solved + self.score_weight * float(x), 6) for e, x in both}

    def _scores(self, actor: Actor, samples: Sequence[Episode]) -> np.ndarray:
        if not (self._process and samples):
            return scores(samples)
        both = zip(samples, step_values.read(actor, samples, model=self._process), strict=True)
        logits = [values[np.subtract(self.search.ends(actor, e), 1)].min() for e, values in both]
        lowest = np.tanh(np.array(logits) / 2)  # Twice the probability, less 1.
        right = np.array([episode.solved for episode in samples])
        if right.any() and not right.all():
            actor.log(value_gap=lowest[right].mean() - lowest[~right].mean())
        return lowest

    def _balance(self, worth: Mapping[Episode, float]) -> np.ndarray:
        """For each threshold, the sum over tasks of quantity times purity."""
        total = np.zeros(len(_THRESHOLDS))
        for group in grouped(worth):
            kept = np.array([worth[episode] > _THRESHOLDS for episode in group])
            right = kept[[episode.solved for episode in group]].sum(axis=0)
            total += np.minimum(right / self.enough, 1) * right / np.maximum(kept.sum(axis=0), 1)
        return total

    def _labels(self, actor: Actor, samples: Sequence[Episode], search: TreeSearch) -> list[Row]:
        """Rows for the process reward model."""
        if not self._process:
            return []
        rows = []
        for root in search.grow_from(actor, samples, by_score):
            good = {node: float(any(path.solved for path in node.paths)) for node in root.walk()}
            rows += step_values.rows(actor, root, good, model=self._process)
        return rows
