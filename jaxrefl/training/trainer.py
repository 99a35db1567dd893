"""The training state in memory, and the step that advances it."""

import collections
import functools
import math
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import grain
import jax
import numpy as np

from jaxrefl import hosts
from jaxrefl.acting import Actor
from jaxrefl.acting.endpoints import Client
from jaxrefl.acting.failures import Failures
from jaxrefl.acting.workers import Pool
from jaxrefl.cache import cache_folder
from jaxrefl.episodes import Episode, Task, scores
from jaxrefl.evaluation.held_out import measure
from jaxrefl.models import mesh
from jaxrefl.sampling.sampler import Sampler
from jaxrefl.tasks._levels import copied_answer
from jaxrefl.training import optimizer
from jaxrefl.training.blueprint import Blueprint
from jaxrefl.training.compute import check_kernels, keep_compiled_programs
from jaxrefl.training.experiment import Experiment
from jaxrefl.training.learner import Learner
from jaxrefl.training.runner import Runner
from jaxrefl.training.shapes import Padded, Shapes


class Trainer:
    """Runs an experiment one step at a time, and writes nothing. `train` adds the run folder.

    Attributes:
      experiment: what it runs.
      steps: how many steps it has taken.
      state: the method's.
      learner: holds the models.
      episodes: those of the latest step.
    """

    @mesh.unset()
    def __init__(
        self, experiment: Experiment | Blueprint, *, _poll: Callable[[], None] = lambda: None
    ) -> None:
        hosts.connect()
        keep_compiled_programs()
        blueprint = experiment if isinstance(experiment, Blueprint) else Blueprint.of(experiment)
        self.experiment = e = blueprint.experiment
        self.steps = 0
        self.position = 0
        self.state = e.method.init()
        self.episodes: list[Episode] = []
        self._failures = Failures()
        self._order = grain.MapDataset.source(e.task_set.train).shuffle(e.seed).repeat()
        self._samplers: dict[str, Sampler] = collections.defaultdict(
            functools.partial(Sampler, e.compute.implementation, _poll)
        )
        self._endpoints = {
            role: Client(endpoint, cache_folder() / "replies", _poll)
            for role, endpoint in blueprint.endpoints.items()
        }
        devices = e.mesh.build()
        check_kernels(devices.local_devices[0], e.compute.implementation)
        models = blueprint.load(devices)
        states = {
            role: optimizer.initial_state(e.optimizer, models[role].params, devices)
            for role in blueprint.trained
        }
        resident = mesh.device_bytes([states, [(m.params, m.frozen) for m in models.values()]])
        self.learner = Learner(
            models=models,
            terms=blueprint.terms,
            runner=Runner(models, e.compute, Padded() if e.compute.pad else Shapes(), resident),
            optimizer=e.optimizer,
            states=states,
            learning_rate=functools.partial(_learning_rate, blueprint),
            reply_limit=e.sampling.max_new_tokens,
            seed=e.seed,
            make_room=functools.partial(_release, self._samplers),
        )

    @mesh.unset()
    def step(self) -> dict[str, Any]:
        """Collects and updates once. Returns a line of metrics.jsonl."""
        start, e, learner = time.perf_counter(), self.experiment, self.learner
        actor = self.actor()
        learner.step = actor.step
        learner.logged.clear()
        learner.runner.counts.clear()
        try:
            with jax.profiler.StepTraceAnnotation("step", step_num=actor.step):
                self.state = e.method.step(actor, learner, actor.draw(e.batch_size), self.state)
        finally:
            learner.make_room()
        self.steps, self.episodes = actor.step, actor.episodes
        logged = {**learner.logged, **actor.logged}
        return {
            "step": self.steps,
            "loss": 0.0,
            "grad_norm": 0.0,
            **{name: _mean(values) for name, values in logged.items()},
            **_summary(actor.episodes, self._endpoints),
            **actor.counts,
            "shortened_contexts": actor.shortened,
            "trained_tokens": learner.runner.counts["tokens"],
            "seconds": time.perf_counter() - start,
        }

    def evaluate(self) -> list[dict[str, Any]]:
        """Tries each held-out set. Returns a line of eval.jsonl for each."""
        e, results = self.experiment, []
        attempt = functools.partial(e.method.attempt, state=self.state)
        for name, tasks in e.evaluation.task_sets(e.task_set.held_out).items():
            actor = self.actor(f"evaluate {name}")
            actor.step, actor.sampling = self.steps, e.evaluation.settings(e.sampling)
            try:
                result = measure(actor, tasks, e.evaluation, e.method.retry, attempt)
            finally:  # So that no later step depends on whether there was an evaluation.
                self.learner.make_room()
            results.append({"step": self.steps, "set": name, **result, **actor.counts})
        return results

    def actor(self, purpose: str = "train") -> Actor:
        """An actor for the next step. Each `purpose` has random streams of its own."""
        e = self.experiment
        return Actor(
            models=self.learner.models,
            sampling=e.sampling,
            samplers=self._samplers,
            endpoints=self._endpoints,
            reward=e.reward,
            seed=e.seed,
            step=self.steps + 1,
            purpose=purpose,
            pool=Pool(e.compute.threads, e.compute.timeout, e.compute.overlap),
            failures=self._failures,
            scorer=self.learner.score,
            task_stream=self._stream() if purpose == "train" else iter(()),
        )

    def _stream(self) -> Iterator[Task]:
        while True:
            self.position += 1
            yield self._order[self.position - 1]


def _release(samplers: dict[str, Sampler]) -> None:
    for sampler in samplers.values():
        sampler.release()


def _learning_rate(blueprint: Blueprint, role: str, step: int) -> float:
    e, own = blueprint.experiment, blueprint.roles[role].learning_rate
    rate = e.learning_rate if own is None else own
    return float(rate(step) if callable(rate) else rate) * e.optimizer.factor(step, e.steps)


def _summary(episodes: Sequence[Episode], endpoints: Collection[str]) -> dict[str, Any]:
    """Rewards and token counts, in all and by role. Given replies count as no sampled tokens."""
    by_role = collections.defaultdict(list)
    for episode in episodes:
        unknown = any(np.isnan(turn.logp).any() for turn in episode.turns)
        if episode.played or episode.model in endpoints or not unknown:
            by_role[episode.role].append(episode)
    sampled = [episode for some in by_role.values() for episode in some]
    played = [episode for episode in sampled if episode.played]
    summary: dict[str, Any] = {"reward": None}
    for role, some in by_role.items():
        rewards = scores(some)
        if some[0].played:
            name = "reward" if role == "attempt" else f"reward/{role}"
            summary[name] = _mean(rewards[~np.isnan(rewards)].tolist())
        summary[f"sampled_tokens/{role}"] = sum(episode.length for episode in some)
    if copied := [found for found in map(copied_answer, played) if found is not None]:
        summary["copied_answer"] = _mean(copied)
    return {
        **summary,
        "sampled_tokens": sum(episode.length for episode in sampled),
        "truncated": _mean([episode.truncated for episode in sampled]) or 0.0,
        "unscored": sum(episode.score is None for episode in played),
        "errors": sum(episode.end == "error" for episode in played),
    }


def _mean(values: Sequence[float]) -> float | None:
    """None in place of NaN, which JSON cannot hold."""
    mean = sum(map(float, values)) / len(values) if values else math.nan
    return mean if math.isfinite(mean) else None
