"""The trainable that the run loop drives."""

import dataclasses
import os
import time
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxrefl import hosts, optim
from jaxrefl.acting.roles import merged
from jaxrefl.diffusion import evaluation, exporting, rewards, sampler
from jaxrefl.diffusion.actor import DiffusionActor
from jaxrefl.diffusion.judges.asking import roles_of
from jaxrefl.diffusion.learner import DiffusionLearner
from jaxrefl.diffusion.models import loading
from jaxrefl.diffusion.policy import Policy
from jaxrefl.diffusion.schedules import DiffusionSampling
from jaxrefl.errors import require
from jaxrefl.inference import Inference, Settings, describe_roles
from jaxrefl.loop.trainable import Arrays, Json, Step
from jaxrefl.pictures import Picture
from jaxrefl.random_keys import random_key
from jaxrefl.training.resuming.codec import Codec

if TYPE_CHECKING:
    from jaxrefl.diffusion.experiment import DiffusionExperiment

_NOT_MADE = object()


class DiffusionTrainer:
    """A model that draws, with its method and its optimizer.

    Attributes:
      steps: how many it has taken.
    """

    def __init__(self, experiment: "DiffusionExperiment") -> None:
        hosts.connect()
        self.experiment = e = experiment
        self.prompts, pipeline = e.prompt_sets, loading.load(e.model)
        if pipeline.tokenize:
            require(e.prompts, f"{e.model} draws from prompts. Give a file of them with --task.")
        else:
            require(e.prompts is None, f"{e.model} reads no prompts. Leave them out.")
        for sampling in (e.sampling, self._deployed):
            sampler.schedule(pipeline, sampling)  # Refuses what the model cannot do.
        self.policy = Policy(
            pipeline,
            e.mesh.build(),
            micro_batch=e.micro_batch,
            dtype=e.dtype,
            trained=e.trained,
            lora_rank=e.lora_rank,
            seed=e.seed,
        )
        self.learner = DiffusionLearner(self.policy, e.method.terms(), e.optimizer, e.seed)
        self.steps, self._state = 0, _NOT_MADE
        self._codec = Codec((), [type(e.method).__module__])
        self._language = _language_models(e)
        e.method.check(self.actor("check"), self.prompts.train)

    @property
    def method_state(self) -> Any:
        """What the method carries between steps. It is made on first use, not on a resume."""
        if self._state is _NOT_MADE:
            self._state = self.experiment.method.init(self.actor("init"), self.prompts.train)
        return self._state

    def actor(self, purpose: str = "notebook", step: int = 0) -> DiffusionActor:
        """A new actor. Each `purpose` has random numbers of its own."""
        e = self.experiment
        return DiffusionActor(
            policy=self.policy,
            sampling=e.sampling if purpose in ("train", "check") else self._deployed,
            reward=e.reward,
            seed=e.seed,
            step=step,
            purpose=purpose,
            language=self._language and self._language.actor(purpose, step=step),
        )

    def step(self) -> Step:
        e, number, state = self.experiment, self.steps + 1, self.method_state
        actor, began = self.actor("train", number), time.perf_counter()
        rate = e.learning_rate(number) if callable(e.learning_rate) else e.learning_rate
        self.learner.begin(number, float(rate) * e.optimizer.factor(number, e.steps))
        rows, state = e.method.collect(actor, self._batch(number), state)
        collected = time.perf_counter()
        self._state = e.method.learn(actor, self.learner, rows, state)
        self.steps = number
        logged = {**(actor.language.logged if actor.language else {}), **actor.logged}
        metrics = {name: _mean(values) for name, values in (logged | self.learner.logged).items()}
        metrics |= {
            "learning_rate": self.learner.learning_rate,
            "seconds/collect": collected - began,
        }
        return Step(metrics, cost=actor.images, records=actor.kept)

    def evaluate(self) -> list[dict[str, Any]]:
        e, state, actor = self.experiment, self.method_state, self.actor("evaluate")
        prompts = self.prompts.held_out
        return [
            evaluation.evaluate(e.method, actor, state, prompts, e.evaluation, e.checks, e.watched)
        ]

    def sample(self, prompt: str | None = None, count: int = 1, seed: int = 0) -> list[Picture]:
        """`count` pictures, drawn as in an evaluation."""
        if self.policy.pipeline.tokenize:
            require(prompt and prompt.strip(), "This model draws from a prompt. Give one.")
        else:
            require(not prompt, "This model reads no prompt. Leave it out.")
        state, actor = self.method_state, self.actor("sample", seed)
        prompts, draw = [prompt or ""] * count, self.experiment.method.draw
        return [x for some in evaluation.chunks(prompts) for x in draw(actor, some, state).pictures]

    def export(self, folder: str | os.PathLike[str]) -> None:
        """Writes the model as a pipeline of the kind that it came from. Adapters are merged."""
        pipeline, weights = self.policy.pipeline, self.policy.whole_weights()
        hosts.on_first(lambda: exporting.write(pipeline, weights, self._deployed, folder), "export")

    def state(self) -> tuple[Arrays, Json]:
        data, arrays = self._codec.encode(self.method_state)
        trees = {"weights": self.policy.weights, "optimizer": self.learner.optimizer_state}
        json = {"state": data, "dtypes": sorted(arrays), "model": self.policy.pipeline.digest}
        return {**trees, "state": arrays}, json

    def release(self) -> Arrays:
        """Frees the arrays that `restore` replaces, and returns their shapes and places."""
        trees = {"weights": self.policy.weights, "optimizer": self.learner.optimizer_state}
        return optim.release(trees)

    def restore(self, arrays: Arrays, json: Json) -> None:
        require(
            json["model"] == self.policy.pipeline.digest,
            f"The weights of {self.experiment.model} are not those that this run started from.",
        )
        self.policy.weights, self.learner.optimizer_state = arrays["weights"], arrays["optimizer"]
        self.steps, self._state = json["step"], self._codec.decode(json["state"], arrays["state"])

    @property
    def _deployed(self) -> DiffusionSampling:
        e = self.experiment
        return dataclasses.replace(e.evaluation.sampling or e.sampling, last_noise=0.0)

    def _batch(self, step: int) -> list[str]:
        """The prompts of a step. Each pass over them all has a new order."""
        e, prompts = self.experiment, self.prompts.train
        places = range((step - 1) * e.batch_size, step * e.batch_size)
        orders = {
            epoch: np.random.default_rng(random_key(e.seed, "order", epoch)).permutation(
                len(prompts)
            )
            for epoch in {place // len(prompts) for place in places}
        }
        return [prompts[orders[place // len(prompts)][place % len(prompts)]] for place in places]


def _language_models(e: "DiffusionExperiment") -> Inference | None:
    """The roles that the method and the experiment name, loaded. They are not trained."""
    given = (e.reward, *e.checks.values(), *e.watched.values())
    asked = roles_of([rewards.resolve(reward) for reward in given if reward is not None])
    roles = merged(e.method.roles(), asked, e.roles)
    for name, role in roles.items():
        require(
            role.source, f"Name a model for the role {name!r}: --set roles.{name}.source=MODEL."
        )
    if not roles:
        return None
    settings = Settings(model=e.model, seed=e.seed, mesh=e.mesh, vision=e.vision)
    inference = Inference(settings)
    inference.load(roles, describe_roles(settings, roles))
    return inference


def _mean(values: list[float]) -> float | None:
    known = [value for value in values if not np.isnan(value)]
    return float(np.mean(known)) if known else None
