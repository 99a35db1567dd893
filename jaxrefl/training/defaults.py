"""Values for the settings that the user left unset.

A run's first start chooses them from the model, the data and the devices. Every later start reads
them from the run, so that other devices, or a later version of these rules, change nothing.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxrefl import mesh
from jaxrefl.chat.chat_format import ChatFormat
from jaxrefl.chat.reasoning import REASONING_TAGS
from jaxrefl.episodes import Task
from jaxrefl.messages import Message, chat
from jaxrefl.models import DecoderConfig, ModelInfo
from jaxrefl.quoting import pictures_in
from jaxrefl.tasks import guidance
from jaxrefl.training.experiment import Experiment
from jaxrefl.unset import is_unset

FIELDS = (
    "sampling.max_new_tokens",
    "learning_rate",
    "optimizer.warmup_steps",
    "batch_size",
    "steps",
    "evaluation.every",
)
"""The settings that `choose` fills in."""

_SHORTEST_REPLY_LIMIT = 256
_TASKS_READ = 200
_WARMUP_STEPS = 10
_FEWEST_STEPS_BETWEEN_EVALUATIONS = 4


def choose(experiment: Experiment, model: ModelInfo, devices: jax.sharding.Mesh) -> Experiment:
    """`experiment` with a value for each of `FIELDS` that is unset. It reads no weights."""
    on_cpu = mesh.platform(devices) == "cpu"
    # In this order, since each rule may read what those before it chose.
    rules: dict[str, Callable[[Experiment], Any]] = {
        "sampling.max_new_tokens": functools.partial(_reply_limit, model=model, on_cpu=on_cpu),
        "learning_rate": functools.partial(_learning_rate, config=model.config),
        "batch_size": functools.partial(_batch_size, devices=devices),
        "steps": functools.partial(_steps, on_cpu=on_cpu),
        "optimizer.warmup_steps": _warmup_steps,
        "evaluation.every": _evaluation_interval,
    }
    for field, rule in rules.items():
        if is_unset(value_of(experiment, field)):
            experiment = with_value(experiment, field, rule(experiment))
    return experiment


def as_stored(
    experiment: Experiment, config: Mapping[str, Any] | None, also: Collection[str] = ()
) -> Experiment:
    """`experiment` with each unset field as it is in a run's `config`, if there is a run.

    The fields named in `also` are taken from the run although they are set.
    """
    for field in FIELDS if config else ():
        stored: Any = config["experiment"]  # type: ignore[index]
        for name in field.split("."):
            stored = stored[name]
        is_wanted = field in also or is_unset(value_of(experiment, field))
        # A schedule is code, of which the run has only a description.
        if is_wanted and not isinstance(stored, dict):
            experiment = with_value(experiment, field, stored)
    if config and experiment.evaluation.retry_only_at_end is None:
        stored = config["experiment"]["evaluation"]["retry_only_at_end"]
        experiment = with_value(experiment, "evaluation.retry_only_at_end", stored)
    return experiment


def value_of(experiment: Experiment, field: str) -> Any:
    """The setting at a dotted path, such as "optimizer.warmup_steps"."""
    return functools.reduce(getattr, field.split("."), experiment)


def thinks(form: ChatFormat) -> bool:
    """Whether a model with this chat format writes a reasoning block before it answers."""
    opening, closing = REASONING_TAGS
    question = Message("user", "Why?")
    before, _, start_of_reply = form.decode(form.render([question])).rpartition(question.content)
    if "<|think|>" in before:  # Gemma 4's switch.
        return True
    if opening in start_of_reply:  # A template turns reasoning off by closing an empty block.
        return closing not in start_of_reply
    earlier = Message("assistant", f"{opening}Pondering.{closing}Because.")
    drops_reasoning = "Pondering" not in form.decode(form.render([question, earlier, question]))
    return drops_reasoning or len(form.encode(opening)) == 1


def _reply_limit(e: Experiment, model: ModelInfo, on_cpu: bool) -> int:
    """Room for the kind of reply that the tasks ask for, and for twice a written one."""
    tasks = _some(e.task_set.train)
    limit = _SHORTEST_REPLY_LIMIT if on_cpu else 1024
    if any(guidance.asks_for_working(chat(task.prompt)) for task in tasks):
        limit *= 2
    written = [guidance.worked_solution(task) or task.answer or "" for task in tasks]
    longest = np.quantile([len(model.chat.encode(text)) for text in written], 0.9)
    limit = max(limit, 2 ** math.ceil(math.log2(max(2 * longest, 1))))
    if thinks(model.chat):
        limit = max(limit, 4096 if on_cpu else 8192)
    limit = min(limit, model.config.context_length // 2)
    return max(limit, _SHORTEST_REPLY_LIMIT, e.sampling.min_new_tokens)


def _learning_rate(e: Experiment, config: DecoderConfig) -> float:
    """A power law from 3e-5 at 135M weights, the best of a search, to the usual 1e-6 at 7B."""
    attention = 2 * (config.heads + config.kv_heads) * config.head_dim
    experts = config.experts.count * config.experts.width if config.experts else 0
    per_layer = config.width * (attention + 3 * (config.mlp_width + experts))
    weights = config.layers * per_layer + config.vocab_size * config.width
    rate = 3e-5 * (135e6 / weights) ** 0.85
    if any(pictures_in(chat(task.prompt)) for task in e.task_set.train[:1]):
        rate /= 3  # At the full rate, SmolVLM collapsed to a single answer.
    rate = max(rate, 1e-6) * (10 if e.lora else 1)
    return float(f"{min(rate, 1e-3):.0e}")


def _batch_size(e: Experiment, devices: jax.sharding.Mesh) -> int:
    """Enough tasks for their groups to fill the sampler, and no more than there are."""
    replies = 32
    if mesh.platform(devices) != "cpu":
        replies = min(max(64 * mesh.batch_shards(devices), 256), 4096)
    return min(max(replies // _group_size(e), 4), len(e.task_set.train))


def _steps(e: Experiment, on_cpu: bool) -> int:
    """One pass over the data. A small set gets up to twenty, and a large one part of one."""
    one_pass = math.ceil(len(e.task_set.train) / e.batch_size)
    return min(max(one_pass, 100), 20 * one_pass, 200 if on_cpu else 1000)


def _warmup_steps(e: Experiment) -> int:
    """Adam's first updates are full-sized however small the gradient, and can wipe out a skill.

    A schedule or an optimizer of the user's own is used as it is.
    """
    if callable(e.learning_rate) or e.optimizer.transform:
        return 0
    return min(_WARMUP_STEPS, e.steps // 2)


def _evaluation_interval(e: Experiment) -> int | None:
    """Ten evaluations in a run, or as few as four if they would sample more than training does."""
    evaluation = e.evaluation
    if evaluation.every_tokens or evaluation.at_tokens:
        return None
    attempts = evaluation.attempts if evaluation.retries_early(1, e.method.trains_retries) else 1
    replies = attempts * evaluation.samples * len(e.task_set.held_out[: evaluation.limit])
    affordable = replies / (e.batch_size * _group_size(e))
    interval = min(max(affordable, e.steps / 10), e.steps / 4)
    return max(math.ceil(interval), _FEWEST_STEPS_BETWEEN_EVALUATIONS)


def _group_size(e: Experiment) -> int:
    return getattr(e.method.stages()[-1], "group_size", 1)


def _some(tasks: Sequence[Task]) -> Sequence[Task]:
    """Tasks from all over a set, which may be sorted by length or by source."""
    return tasks[:: math.ceil(len(tasks) / _TASKS_READ)]


def with_value(settings: Any, field: str, value: Any) -> Any:
    """A copy of `settings` with `value` at a dotted path."""
    name, _, within = field.partition(".")
    if within:
        value = with_value(getattr(settings, name), within, value)
    return dataclasses.replace(settings, **{name: value})
