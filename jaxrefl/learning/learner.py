"""`Learner`: turns rows into gradients, and gradients into new weights.

An update is a line: `feeding` gives each term its masks and weights, `packing` cuts the rows into
micro-batches, `runner` passes the models over each one, `gradient_pass` differentiates the terms,
and `optim` takes the step.
"""

import collections
import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrefl import losses, mesh, optim
from jaxrefl.errors import require
from jaxrefl.learning import feeding, moe, row_checks, whole_batch
from jaxrefl.learning.minibatches import split
from jaxrefl.learning.runner import Runner
from jaxrefl.learning.terms import Term
from jaxrefl.learning.tracing import Trained
from jaxrefl.learning.update_log import UpdateLog
from jaxrefl.models import Model
from jaxrefl.models.layers import Tree
from jaxrefl.random_keys import random_key
from jaxrefl.rows import Row

_OF_A_MODEL = ("entropy", "sampler_gap", moe.LOSS, *moe.METRICS)


@dataclasses.dataclass(eq=False, kw_only=True)
class Learner:
    """Changes the models' weights. A method's `learn` is written with it.

    Attributes:
      terms: the method's. They are used wherever no others are given.
      step: the training step, from 1. In a method with stages, that of the stage.
      rates: for each role, its learning rate or a function of the step that gives it.
      steps: the length of the run, over which the rate decays.
      states: for each trained role, its optimizer's state.
      changed: the roles whose weights are no longer those that were loaded.
      version: rises whenever any weights change.
    """

    runner: Runner
    optimizer: optim.Optimizer
    seed: int
    terms: Sequence[Term] = ()
    step: int = 1
    rates: Mapping[str, float | Callable[[int], float]] = dataclasses.field(default_factory=dict)
    steps: int = 1
    reply_limit: int = 1
    states: dict[str, Any] = dataclasses.field(default_factory=dict)
    changed: set[str] = dataclasses.field(default_factory=set)
    version: int = 0
    log: UpdateLog = dataclasses.field(default_factory=UpdateLog)

    @property
    def models(self) -> dict[str, Model]:
        """By role. An update replaces the entry, and overwrites the old weights."""
        return self.runner.models

    @property
    def logged(self) -> dict[str, list[float]]:
        """By metric, a value from each update of this step."""
        return self.log.metrics

    def update(
        self,
        rows: Sequence[Row],
        terms: Sequence[Term] | None = None,
        *,
        epochs: int = 1,
        minibatches: int = 1,
        rate_factor: float = 1.0,
    ) -> None:
        """Passes over `rows` `epochs` times, with `minibatches` optimizer steps in each pass.

        These steps are taken at `rate_factor` times the learning rate.
        """
        if epochs * minibatches > 1:  # Later updates must see the values from before the first.
            rows = self.prepare(rows, terms)
        rng = np.random.default_rng(random_key(self.seed, "minibatches", self.step))
        version = self.version
        for _ in range(epochs):
            for some in split(rows, minibatches, rng):
                moved = self.version != version
                gradients = self.gradients([*map(_without_gap, some)] if moved else some, terms)
                self.apply(gradients, rate_factor)
                del gradients  # There may be no room for them beside the next.

    def prepare(
        self, rows: Sequence[Row], terms: Sequence[Term] | None = None, *, old: bool = True
    ) -> list[Row]:
        """`rows` with what the terms ask of the reference, the teacher and the present weights.

        Use it for rows that are trained on again after the weights have moved. A single update
        needs none of it. Without `old`, `old_logp` and `old_value` are left out.
        """
        terms = self.terms if terms is None else terms
        row_checks.check_rows(rows, terms)
        return self._scored(rows, terms, old)

    def score(
        self, rows: Sequence[Row], name: str, model: str, teacher: str = "teacher"
    ) -> list[np.ndarray]:
        """See `Actor.score`."""
        return self.runner.score(rows, name, model, teacher)

    @mesh.unset()
    def gradients(
        self, rows: Sequence[Row], terms: Sequence[Term] | None = None
    ) -> dict[str, Tree]:
        """By role, the gradient for each model whose terms are fed. It is NaN if the loss is."""
        terms = self.terms if terms is None else terms
        row_checks.check_rows(rows, terms)
        rows = self._scored(rows, [term for term in terms if losses.couples(term.loss)], old=True)
        self.runner.release_caches()
        feeds = feeding.feeds(rows, terms, self.reply_limit, self.step)
        if not any(mask.any() for feed in feeds for mask in feed.masks):
            self.log.note_idle(self.step)
        grads, total = {}, 0.0
        for role in dict.fromkeys(feed.term.model for feed in feeds):
            with self.runner.stopwatch.timing("gradient"):
                grads[role], sums = self._gradient(role, [f for f in feeds if f.term.model == role])
            loss = float(sums.pop("loss")[0])
            if not math.isfinite(loss):
                grads[role] = jax.tree.map(lambda g: g * jnp.nan, grads[role])
            total += loss
            for name, (summed, count) in sums.items():
                if count or name.startswith("loss/"):
                    owner = role if name in _OF_A_MODEL else "policy"
                    self.log.add(name, summed / max(count, 1), owner)
        self.log.add("loss", total)
        return grads

    @mesh.unset()
    def apply(self, gradients: Mapping[str, Tree], rate_factor: float = 1.0) -> bool:
        """One optimizer step for each model whose gradient is not zero.

        Without a gradient, momentum alone would go on moving the weights. If any gradient is not
        finite, no step is taken and the result is False.
        """
        self.runner.release_caches()
        sizes = {role: float(optim.norm(grads)) for role, grads in gradients.items()}
        for role, size in sizes.items():
            require(role in self.states, f"The model {role!r} has no optimizer: no term trains it.")
            self.log.add("grad_norm", size, role)
        if sizes and "policy" not in self.states:
            self.log.add("grad_norm", math.hypot(*sizes.values()))
        if not all(map(math.isfinite, sizes.values())):
            self.log.note_failure(self.step)
            return False
        self.log.failures = 0
        for role, grads in gradients.items():
            rate = self.learning_rate(role, self.step)
            self.log.add("learning_rate", rate, role)
            if sizes[role] > 0:
                with self.runner.stopwatch.timing("optimizer"):
                    self._optimizer_step(role, grads, sizes[role], rate * rate_factor)
        return True

    def learning_rate(self, role: str, step: int) -> float:
        """The rate of a role at `step`, with warm-up and decay."""
        rate = self.rates[role]
        rate = float(rate(step) if callable(rate) else rate)
        require(
            math.isfinite(rate) and rate >= 0,
            f"The learning rate of step {step} is {rate}. It must be finite, and not negative.",
        )
        return rate * self.optimizer.factor(step, self.steps)

    @mesh.unset()
    def blend(self, target: str, source: str = "policy", rate: float = 1.0) -> None:
        """Moves `target` towards `source`: to (1 - rate) target + rate source. 1 makes a copy.

        A scalar head moves only if both have one of that size.
        """
        self.runner.release_caches()
        old, new = self.runner.model(target), self.runner.model(source)
        shared = [name for name in old.params if name != "score" or old.heads == new.heads]
        ours, theirs = ({name: m.params.get(name) for name in shared} for m in (old, new))
        shapes = [jax.tree.map(jnp.shape, params) for params in (ours, theirs)]
        require(shapes[0] == shapes[1], f"{target!r} and {source!r} are not of one architecture.")
        if target != source:
            params = {**old.params, **optim.blend(ours, theirs, rate)}
            self.models[target] = dataclasses.replace(old, params=params)
            self.changed.add(target)
            self.version += 1

    @mesh.unset()
    def set_head(self, role: str, weights: np.ndarray) -> None:
        """Replaces the [K, D] weights of a model's scalar head."""
        model = self.runner.model(role)
        shape = (model.heads, model.config.width)
        require(weights.shape == shape, f"The head of {role!r} is {shape}, not {weights.shape}.")
        old = model.params["score"]
        new = np.asarray(weights, old.dtype).reshape(old.shape)
        head = jax.make_array_from_callback(old.shape, old.sharding, new.__getitem__)
        self.models[role] = dataclasses.replace(model, params={**model.params, "score": head})
        self.changed.add(role)
        self.version += 1

    @mesh.unset()
    def restart(self, role: str) -> None:
        """Makes a model's optimizer forget the gradients that it has seen."""
        model = self.runner.model(role)
        self.states.pop(role, None)  # First, since there may be no room for both.
        self.states[role] = optim.initial_state(self.optimizer, model.params, model.mesh)
        self.version += 1

    def _optimizer_step(self, role: str, grads: Tree, norm: float, rate: float) -> None:
        self.version += 1
        model = self.models[role]
        params, self.states[role] = optim.apply(
            self.optimizer, model.params, self.states[role], grads, norm, rate
        )
        self.models[role] = dataclasses.replace(model, params=jax.block_until_ready(params))

    def _gradient(self, role: str, feeds: Sequence[feeding.Feed]) -> tuple[Tree, dict[str, Any]]:
        coupling = [feed for feed in feeds if losses.couples(feed.term.loss)]
        linear = {feed: whole_batch.linearise(self.runner, feed) for feed in coupling}
        plain = [linear[feed].feed if feed in linear else feed for feed in feeds]
        grads, sums, seen = self.runner.gradient(role, plain)
        for _, more, head in linear.values():
            sums |= {name: sums.get(name, 0) + x for name, x in more.items()}
            if head is not None:
                grads["score"] = grads["score"] + head.reshape(grads["score"].shape)
        for i, row in enumerate(feeds[0].rows):
            if names := [feed.term.name for feed in feeds if row.feeds(feed.term.name)]:
                mask = np.max([feed.masks[i] for feed in feeds], axis=0)
                arrays = {**row.arrays, **seen[i], "mask": mask}
                self.log.trained.append(Trained(role, row, names, arrays))
        return grads, sums

    def _scored(self, rows: Sequence[Row], terms: Sequence[Term], old: bool) -> list[Row]:
        """The rows of each trained model are packed once, for all the passes that they need."""
        row_checks.check_agreement(rows)
        rows = list(rows)
        for role in dict.fromkeys(term.model for term in terms):
            passes, lacking = {}, collections.defaultdict(set)
            for term in (term for term in terms if term.model == role):
                for name, each in feeding.passes_for(term).items():
                    is_wanted = old or losses.couples(term.loss) or not name.startswith("old_")
                    if is_wanted and (some := feeding.lacking(rows, name, term)):
                        passes[key := feeding.stored_as(name, term)] = each
                        lacking[key].update(some)
            if indices := sorted(set().union(*lacking.values())):
                results = self.runner.score_all(
                    role, [rows[i] for i in indices], [*passes.values()]
                )
                for i, *arrays in zip(indices, *results, strict=True):
                    named = zip(passes, arrays, strict=True)
                    rows[i] = rows[i].with_arrays(**{k: x for k, x in named if i in lacking[k]})
        return rows


def _without_gap(row: Row) -> Row:
    """Once the weights have moved, only `old_logp` can tell how far off the sampler was."""
    if any(name.startswith("old_logp") for name in row.arrays):
        return row
    arrays = {name: x for name, x in row.arrays.items() if name != "sampler_logp"}
    return dataclasses.replace(row, arrays=arrays)
