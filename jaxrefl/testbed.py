"""Experiments on the model "testbed", which show in a minute whether an idea learns.

    run = jaxrefl.train(testbed.experiment(MyMethod()))

The model skips the words that it does not know, so most prompts work as they are. It answers the
task's question, or a last request that says "reflect" or lists tags to fill in.
"""

import dataclasses
import re
from typing import Any, TypeVar

from jaxrefl import methods, tasks
from jaxrefl.acting import judges, prompts
from jaxrefl.acting.memory import Retrieval
from jaxrefl.episodes import Episode
from jaxrefl.evaluation import Evaluation
from jaxrefl.models.testbed.language import ANIMALS
from jaxrefl.sampling import Sampling
from jaxrefl.training.compute import Compute
from jaxrefl.training.experiment import Experiment
from jaxrefl.training.method import Method
from jaxrefl.training.optimizer import Optimizer

__all__ = ["adapt", "by_animal", "experiment"]

M = TypeVar("M", bound=Method)

_SAMPLING = Sampling(max_new_tokens=6, max_reflection_tokens=20, slots=64, cache_tokens=4080)
_JUDGING = Sampling(max_new_tokens=20, temperature=0.0)
_IN_TURNS = (methods.R3L, methods.LaMer, methods.MRSearch, methods.SERL, methods.RetroAgent)
_WORDY = (
    *(methods.R3L, methods.LaMer, methods.RetroAgent, methods.RubricEM),
    *(methods.UFO, methods.Murphy, methods.SRPO, methods.ReflectR1),
    methods.ExperientialLearning,
)


def experiment(method: Method | None = None, **changes: Any) -> Experiment:
    """The testbed's experiment for `method`, by default GRPO, with `changes` to its fields.

    The task is `tasks.interview` for the methods that are about turns, and else `tasks.describe`.
    Evaluation samples, as greedy replies would hide how often the model heeds its feedback.
    """
    method = adapt(method or methods.GRPO())
    usual = Experiment(
        model="testbed",
        tasks=tasks.interview() if isinstance(method, _IN_TURNS) else tasks.describe(),
        method=method,
        sampling=_SAMPLING,
        learning_rate=4e-4,
        batch_size=_batch_size(method),
        steps=40,
        optimizer=Optimizer(warmup_steps=8),  # Or Adam's first steps can wipe out a skill.
        evaluation=Evaluation(samples=4),
        compute=Compute(micro_batch_tokens=256, pad=True, threads=0),
    )
    return dataclasses.replace(usual, **changes)


def adapt(method: M) -> M:
    """`method` with the testbed's prompts, in the fields that still have their defaults."""
    for kind in type(method).__mro__:
        if changes := _PROMPTS.get(kind):
            default = kind()
            untouched = [x for x in changes if getattr(method, x) == getattr(default, x)]
            return dataclasses.replace(method, **{name: changes[name] for name in untouched})
    return method


def by_animal(text: str) -> list[float]:
    """An embedding under which two of the testbed's tasks are alike if their animal is."""
    words = re.findall(r"\w+", text)
    return [float(animal in words) for animal in ANIMALS]


def _batch_size(method: Method) -> int:
    if isinstance(method, methods.FCP):
        return 72  # It imitates all its samples, and with few of them drifts to a single reply.
    if getattr(method, "group_size", None) == 1:
        return 48
    return 4 if isinstance(method, _WORDY) else 12


def _rejection(episode: Episode) -> str:
    return "" if episode.solved else "Rejected."


# The model knows nothing of the task, so a critic must be told the feedback or the answer.
_PROMPTS: dict[type, dict[str, Any]] = {
    methods.ERL: {"ask": "{memory}\n{transcript}\n{feedback}\n<prompt></prompt>"},
    methods.SERL: {"hindsight": "outcome"},
    methods.SRPO: {"warm_steps": 0},  # It knows the form, and a warm start would teach the answers.
    # Under clues, learning the wrong replies unlearns how to read. Under "Accepted" the model has
    # favourite replies, which it would teach itself. So here praise is silence.
    methods.FCP: {"praise": "", "condition": "{feedback}", "received": _rejection, "epochs": 2},
    methods.ReflectR1: {"passages": 2},
    methods.LANPO: {
        "retrieval": Retrieval(own=False, embed=by_animal),
        "ask": prompts.Ask("{transcript}\n{feedback}\n<advice></advice>"),
    },
    methods.RetroAgent: {
        "retrieval": dataclasses.replace(methods.RetroAgent.retrieval, embed=by_animal),
        "ask": "{contrast}{transcript}\n{feedback}\n<done></done><missed></missed>"
        "<verdict>solved or failed</verdict><advice></advice>",
    },
    methods.RubricEM: {
        "retrieval": Retrieval(embed=by_animal),
        "judge": judges.Rubric("It is true.", notes="Correct: {answer}", sampling=_JUDGING),
        "plan": "Reflect.",
        "review": prompts.FollowUp("Reflect.", keep=True),
    },
    methods.Text2Grad: {"judge": judges.Spans(notes="{feedback}", sampling=_JUDGING)},
    methods.DenseCriticReward: {
        "judge": judges.Spans(notes="{score} {feedback}", sampling=_JUDGING)
    },
}
