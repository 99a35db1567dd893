"""Takes a control experiment's steps. Each is one compiled loop over many rounds."""

import dataclasses
import hashlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrefl.control import results
from jaxrefl.control.part import Context, Host, State
from jaxrefl.control.side_by_side import Seeds
from jaxrefl.control.transitions import Metrics, Observation
from jaxrefl.errors import require
from jaxrefl.loop.trainable import Arrays, Json, Step

if TYPE_CHECKING:
    from jaxrefl.control.experiment import ControlExperiment

_SUMMED = ("episodes", "total_return", "teacher_queries")
# Parts of a state that hold environments or their steps, and that no evaluation reads.
_EXPERIENCE = {"running", "buffer", "recent", "clips"}
# What a seed's key is folded with, before the number of the round.
_INIT, _ROUND, _ASK, _HEAR, _EVALUATE, _ACT = range(6)


class ControlTrainer:
    """The `Trainable` of a `ControlExperiment`.

    Attributes:
      states: the method's state, with a first axis of seeds.
      needed: the checkpoints of other runs that its data come from.
    """

    def __init__(self, experiment: "ControlExperiment") -> None:
        self.experiment = e = experiment
        self.method, self.env = e.method, e.environment
        self._round_size = self.method.round_size(self.env)
        self._rounds = -(-e.step_size // self._round_size)
        self._steps, self._queries = 0, 0.0
        self._memories: list[dict[str, Any]] = [{} for _ in range(e.seeds)]
        self._loaded: dict[Any, Any] = {}
        self._seeds = seeds = Seeds(e.seeds, jax.devices()[: e.devices])
        entropy = [np.random.SeedSequence([e.seed, i]).generate_state(2) for i in range(e.seeds)]
        self._keys = np.stack(entropy)
        self._host_data = None
        loading = dataclasses.replace(self._host(0), memory={})
        self._host_data, self.needed = self.method.load(loading), loading.needed
        self._data = jax.device_put(self._host_data, seeds.shared)
        self._digest = _digest(self._host_data)

        method = self.method
        init = self._compiled(_INIT, lambda context, _, key: method.init(context, key))
        self._step = self._compiled(_ROUND, self._many_rounds, changes_state=True)
        self._ask = self._compiled(_ASK, method.ask)
        self._hear = self._compiled(  # The answers are donated with the state, so they come back.
            _HEAR,
            lambda c, both, key: (*method.hear(c, both[0], both[1], key), both[1]),
            changes_state=True,
        )
        self._evaluate = self._compiled(
            _EVALUATE, lambda c, state, key: method.evaluate(c, state, key, e.episodes)
        )
        self._act = self._compiled(_ACT, lambda c, both, key: method.act(c, both[0], both[1], key))
        self.states: State = init(None)

    def step(self) -> Step:
        self.states, metrics = self._step(self.states)
        self._steps += 1
        hosts = [self._host(seed) for seed in range(self.experiment.seeds)]
        metrics = jax.device_get(metrics)
        for name, values in self._consult(hosts).items():
            metrics[name] = values + metrics.get(name, 0) if name in _SUMMED else values
        require(
            not _has_nan(self.states),
            f"Training has diverged: step {self._steps} gave NaN. Lower the learning rate, or look "
            "for NaN in the rewards and the loss.",
        )
        line = results.over_seeds(metrics)
        queries = line.get("teacher_queries", 0.0)
        self._queries += queries
        if self.experiment.counts == "queries" and line.get("teacher_stopped") and not queries:
            require(
                not self.experiment.budget,
                f"The teacher has stopped after {self._queries:,.0f} queries, so the run cannot "
                "reach its budget. Give it a budget of that many.",
            )
        line["environment_steps"] = self._rounds * self._round_size
        records: dict[str, list[Any]] = {}
        for host in hosts:
            for name, some in host.records.items():
                records.setdefault(name, []).extend(some)
        cost = round(queries) if self.experiment.counts == "queries" else line["environment_steps"]
        return Step(line, cost, records)

    def evaluate(self) -> list[dict[str, Any]]:
        outcomes = jax.device_get(self._evaluate(self.states))
        rates = {measure.name for measure in self.experiment.measures if measure.is_rate}
        return [
            {"set": name, **results.of(self.env, outcomes[name], rates), "queries": self._queries}
            for name in sorted(outcomes, key=lambda name: name != "held_out")
        ]

    def act(self, observation: Observation, seed: int = 0) -> np.ndarray:
        """One seed's best actions for a batch of observations. Continuous ones are in [-1, 1]."""
        count = self.experiment.seeds
        for_each = jax.tree.map(lambda x: np.broadcast_to(x, (count, *np.shape(x))), observation)
        actions = np.asarray(self._act((self.states, for_each))[seed])
        return actions if self.env.actions.is_discrete else np.clip(actions, -1, 1)

    def state(self) -> tuple[Arrays, Json]:
        arrays = {name: x for name, x in _by_path(self.states).items() if x.size}
        json = {"queries": self._queries, "memories": self._memories, "data": self._digest}
        return {"control": arrays}, json

    def restore(self, arrays: Arrays, json: Json) -> None:
        require(
            json["data"] == self._digest,
            "The demonstrations or other data that this run loads have changed since it began.",
        )
        leaves = (_by_path(self.states) | arrays["control"]).values()
        self.states = jax.tree.unflatten(jax.tree.structure(self.states), leaves)
        self._steps, self._queries, self._memories = json["step"], json["queries"], json["memories"]

    def adopt(self, other: "ControlTrainer") -> None:
        """Takes the state of `other`, except for its environments and the steps that it keeps."""
        arrays, json = other.state()
        own, learnt = (
            {name: x for name, x in each["control"].items() if not _EXPERIENCE & {*name.split("-")}}
            for each in (self.state()[0], arrays)
        )
        for name in sorted(own.keys() | learnt.keys()):
            old, new = (list(x[name].shape) if name in x else "none" for x in (learnt, own))
            require(
                old == new,
                f"The agent that was trained in {other.env.name} does not fit {self.env.name} with "
                f"these settings: the shape of its {name} is {old}, and would have to be {new}. "
                "Observations, actions, networks and the number of seeds must stay as they were.",
            )
        moved = jax.device_put(learnt, self._seeds.each)
        self.restore({"control": moved}, {**json, "step": other._steps, "data": self._digest})

    def _compiled(
        self, purpose: int, function: Callable[..., Any], changes_state: bool = False
    ) -> Callable[[Any], Any]:
        """From `function(context, own, key)` for one seed to a function of all seeds' `own`."""

        def for_one(own: Any, seed: jax.Array, shared: Any) -> Any:
            round, data = shared
            key = jax.random.fold_in(jax.random.wrap_key_data(seed, impl="threefry2x32"), purpose)
            if purpose in (_ASK, _HEAR):  # Evaluations keep their key, to be on the same episodes.
                key = jax.random.fold_in(key, round)
            return function(self._context(round, data), own, key)

        compiled = self._seeds.compiled(for_one, donates=changes_state)
        return lambda own: compiled(
            own, self._keys, (np.int32(self._steps * self._rounds), self._data)
        )

    def _context(self, round: jax.Array, data: Any) -> Context:
        return Context(self.env, round, round * jnp.float32(self._round_size), data)

    def _many_rounds(self, first: Context, state: State, key: jax.Array) -> tuple[State, Metrics]:
        def one(state: State, round: jax.Array) -> tuple[State, Metrics]:
            context = self._context(round, first.data)
            return self.method.round(context, state, jax.random.fold_in(key, round))

        state, metrics = jax.lax.scan(one, state, first.round + jnp.arange(self._rounds))
        return state, {
            name: x.sum() if name in _SUMMED else jnp.nanmean(x.astype(float))
            for name, x in metrics.items()
        }

    def _consult(self, hosts: list[Host]) -> dict[str, np.ndarray]:
        """Lets the method ask its questions outside the compiled loop. Returns metrics by seed."""
        if (questions := jax.device_get(self._ask(self.states))) is None:
            return {}
        answers = [
            self.method.answer(h, jax.tree.map(lambda x, h=h: x[h.seed], questions)) for h in hosts
        ]
        stacked = jax.tree.map(lambda *x: np.stack(x), *answers)
        self.states, heard, _ = self._hear((self.states, stacked))
        names = sorted({name for host in hosts for name in host.metrics})
        counted = {name: np.array([h.metrics.get(name, 0) for h in hosts]) for name in names}
        return {**jax.device_get(heard), **counted}

    def _host(self, seed: int) -> Host:
        e = self.experiment
        rng = np.random.default_rng([e.seed, seed, self._steps, 1])
        data, memory = self._host_data, self._memories[seed]
        return Host(self.env, e.model, self._steps, seed, rng, data, memory, self._loaded)


def _has_nan(states: State) -> bool:
    """It skips large arrays, such as a buffer. NaN in a network reaches its biases too."""
    small = [x for x in jax.tree.leaves(states) if x.size <= 65_536 * len(x)]
    return any(np.isnan(x).any() for x in jax.device_get(small))


def _by_path(tree: Any) -> dict[str, jax.Array]:
    paths, _ = jax.tree.flatten_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="-"): x for path, x in paths}


def _digest(data: Any) -> str:
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(data):
        digest.update(np.asarray(leaf).tobytes())
    return digest.hexdigest()[:16]
