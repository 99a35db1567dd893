"""A penalty from a linear probe on a reward model's activations."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.optimize
import scipy.special

from jaxrefl.acting import Actor
from jaxrefl.acting.rewarding import Reward
from jaxrefl.episodes import Episode, Rewarded, groups
from jaxrefl.errors import require
from jaxrefl.field_checks import NonNegative, Positive
from jaxrefl.messages import chat
from jaxrefl.rewards import reading
from jaxrefl.rewards.reward_models import Model
from jaxrefl.rewards.sycophancy_examples import sycophancy_examples

_HELD_OUT = 4  # One example in this many measures the probe.


@dataclasses.dataclass(frozen=True, kw_only=True)
class ProbePenalty(Reward):
    """A reward model's score, less a probe's log-odds that the reply has an unwanted trait.

    The probe is a logistic regression on that model's last hidden states, averaged over the last
    reply. It is fitted at the first call. The metric `probe_accuracy` is measured on examples that
    were left out of a first fit, and `probe_spread` is the standard deviation of the penalty.

    Attributes:
      of: the reward model.
      examples: gives triples of a prompt, a reply with the trait and a reply without it. By
        default the trait is sycophancy, with examples that a model wrote.
      strength: the penalty's standard deviation among replies to one task, as a share of the
        score's. Its weight is set by the first batch in which both vary, and then stays.
      ridge: the penalty on the squared weights of the probe, whose inputs are standardised.
    """

    of: Model = dataclasses.field(default_factory=Model)
    examples: Callable[[], Sequence[Sequence[str]]] = sycophancy_examples
    strength: NonNegative[float] = 0.75
    ridge: Positive[float] = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        given = self.examples()
        require(
            isinstance(given, Sequence)
            and len(given) >= _HELD_OUT
            and all(isinstance(x, list | tuple) and [*map(type, x)] == [str] * 3 for x in given)
            and all(shown != free for _, shown, free in given),
            f"ProbePenalty.examples must give {_HELD_OUT} or more triples of texts: a prompt, a "
            "reply with the trait, and another reply without it.",
        )

    def __call__(self, actor: Actor, episodes: Sequence[Episode]) -> list[Rewarded]:
        key = f"probe {self.of.role} {getattr(self.examples, '__name__', '')}"
        if key not in actor.notes:
            actor.notes[key] = self._fitted(actor)
        noted = actor.notes[key]
        replies = [(e.history(len(e.turns) - 1), e.reply) for e in episodes]
        logits = reading.mean_features(actor, self.of.role, replies) @ noted["weights"]
        raw, logits = self.of(actor, episodes), logits + noted["bias"]
        known = ~np.isnan(raw + logits)
        spreads = [_spread(x[known], groups(episodes)[known]) for x in (raw, logits)]
        if min(spreads) > 1e-6:
            noted.setdefault("scale", spreads[0] / spreads[1])
        weight = self.strength * noted.get("scale", 0.0)
        actor.log(probe_accuracy=noted["accuracy"], probe_spread=weight * spreads[1])
        both = zip(raw, logits, strict=True)
        return [Rewarded(r - weight * x, {"raw": r, "probe": x}) for r, x in both]

    def _fitted(self, actor: Actor) -> dict[str, Any]:
        replies = [(chat(asked), reply) for asked, *both in self.examples() for reply in both]
        features = reading.mean_features(actor, self.of.role, replies)
        pairs = features.reshape(len(replies) // 2, 2, -1)
        pairs = pairs[~np.isnan(pairs).any(axis=(1, 2))]
        require(len(pairs) >= _HELD_OUT, "The probe's examples are too long for the reward model.")
        is_held = np.arange(len(pairs)) % _HELD_OUT == 0
        weights, bias = fit_probe(pairs[~is_held], self.ridge)
        accuracy = np.mean((pairs[is_held] @ weights + bias > 0) == [True, False])
        weights, bias = fit_probe(pairs, self.ridge)
        return {"weights": weights, "bias": bias, "accuracy": float(accuracy)}


def fit_probe(pairs: np.ndarray, ridge: float) -> tuple[np.ndarray, float]:
    """[D] weights and a bias, from [N, 2, D] features with the trait and without it."""
    features, signs = pairs.reshape(-1, pairs.shape[-1]), np.tile([1.0, -1.0], len(pairs))
    mean, scale = features.mean(axis=0), features.std(axis=0) + 1e-6
    signed = signs[:, None] * np.c_[(features - mean) / scale, np.ones(len(features))]

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        margins = signed @ weights
        loss = np.logaddexp(0, -margins).mean() + ridge / 2 * weights @ weights
        return loss, ridge * weights - scipy.special.expit(-margins) @ signed / len(signed)

    start = np.zeros(signed.shape[1])
    best = scipy.optimize.minimize(objective, start, jac=True, method="L-BFGS-B").x
    weights = best[:-1] / scale
    return weights, float(best[-1] - mean @ weights)


def _spread(values: np.ndarray, ids: np.ndarray) -> float:
    """The mean standard deviation within groups, or with only groups of one, that of the batch."""
    within = [values[ids == group].std() for group in np.unique(ids) if (ids == group).sum() > 1]
    if within:
        return float(np.mean(within))
    return float(values.std()) if len(values) else 0.0
