"""The settings with which each built-in method, strategy and audit runs on the testbed."""

import dataclasses
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from jaxrefl import Compute, Evaluation, Experiment, Method, Optimizer, Task, methods, tasks
from jaxrefl.audits import Audit
from jaxrefl.messages import chat
from jaxrefl.methods import vision
from jaxrefl.quoting import pictures_in
from jaxrefl.strategies import GameVerse, Strategy
from jaxrefl.testbed.presets import (
    audits,
    critics,
    distill,
    evaluators,
    objectives,
    retry,
    reward_models,
    rewarded,
    selftrain,
    strategies,
)
from jaxrefl.testbed.presets.preset import LONGER_REPLIES, SAMPLING, Preset

M = TypeVar("M", bound=Method | Strategy | Audit)
Presets: TypeAlias = Mapping[type, Preset]

_log = logging.getLogger("jaxrefl")
_PRESETS = {
    **audits.PRESETS,
    **critics.PRESETS,
    **distill.PRESETS,
    **evaluators.PRESETS,
    **objectives.PRESETS,
    **retry.PRESETS,
    **reward_models.PRESETS,
    **rewarded.PRESETS,
    **selftrain.PRESETS,
    **strategies.PRESETS,
}


def experiment(method: Method | None = None, **changes: Any) -> Experiment:
    """The testbed's experiment for `method`, by default GRPO, with `changes` to its fields.

    The task is `tasks.interview` for the methods that are about turns, and else `tasks.describe`.
    Evaluation samples, as greedy replies would hide how often the model heeds its feedback.
    For a vision method, and for tasks with pictures, it is the vision testbed's experiment.
    """
    if needs_sight(method, changes.get("tasks", ())):
        from jaxrefl.testbed.vision import presets as for_pictures

        return for_pictures.experiment(method, **changes)
    usual = {"model": "testbed", "tasks": tasks.describe, "sampling": SAMPLING}
    return fitted(method, usual, changes, _PRESETS)


def needs_sight(system: Method | Strategy | None, given: Sequence[Task] = ()) -> bool:
    """Whether a method or a strategy, or the tasks that it is `given`, are about pictures."""
    kinds: Any = (GameVerse, *(listing.make for listing in vision.ENTRIES.values()))
    shown = any(pictures_in(chat(task.prompt)) for task in given[:1])
    return isinstance(system, kinds) or shown or getattr(given, "name", "") == "arcade"


def fitted(
    method: Method | None, own: Mapping[str, Any], changes: Mapping[str, Any], presets: Presets
) -> Experiment:
    """The experiment with a testbed's `own` fields, the method's preset, and then `changes`."""
    method = adapt(method or methods.GRPO(), presets=presets)
    last = method.stages()[-1]
    usual: dict[str, Any] = {
        "learning_rate": 4e-4,
        "batch_size": 48 if getattr(last, "group_size", None) == 1 else 12,
        "steps": 40,
        "optimizer": Optimizer(warmup_steps=8),  # Or Adam's first steps can wipe out a skill.
        "evaluation": Evaluation(every=0, samples=4),
        "compute": Compute(micro_batch_tokens=256, pad=True, threads=0),
        **own,
    }
    for _, preset in reversed([*_presets(method, presets), *_presets(last, presets)]):
        usual |= preset.experiment
    usual["tasks"] = changes["tasks"] if "tasks" in changes else usual["tasks"]()
    if limit := LONGER_REPLIES.get(getattr(usual["tasks"], "name", "")):
        usual["sampling"] = dataclasses.replace(usual["sampling"], max_new_tokens=limit)
    return Experiment(**{"method": method, **usual, **changes})


def adapt(method: M, *, numbers: bool = True, presets: Presets = _PRESETS) -> M:
    """A method, strategy or audit with the testbed's prompts, where it has its defaults.

    Without `numbers` it keeps its own sizes and rates, which the testbed would fit to its budget.
    A first stage still gets its length, as the default may expect its result to be given.
    """
    changes: dict[str, Any] = {}
    for kind, preset in _presets(method, presets):
        untouched = [x for x in preset.method if getattr(method, x) == getattr(kind(), x)]
        changes = {name: preset.method[name] for name in untouched} | changes
    if not numbers:
        changes = {k: x for k, x in changes.items() if k == "steps" or type(x) not in (int, float)}
    if isinstance(method, methods.Staged):
        for stage in ("first", "then"):
            part = changes.get(stage, getattr(method, stage))
            changes[stage] = adapt(part, numbers=numbers, presets=presets)
    return dataclasses.replace(method, **changes) if changes else method


def own_tasks(
    chosen: Mapping[str, Strategy], presets: Presets = _PRESETS
) -> dict[str, tasks.TaskSet]:
    """By name, the tasks of those strategies that `tasks.describe` does not suit."""
    found = {}
    for name, strategy in chosen.items():
        fields = (preset.experiment for _, preset in _presets(strategy, presets))
        if make := next((each["tasks"] for each in fields if "tasks" in each), None):
            found[name] = make()
    return found


def swaps(method: Method | Strategy | Audit, presets: Presets = _PRESETS) -> list[str]:
    """What of its mechanism is replaced on the testbed, a sentence each. It has been adapted."""
    found = [
        preset.swapped
        for kind, preset in _presets(method, presets)
        if preset.swapped and _is_in_use(preset, method)
    ]
    if isinstance(method, methods.Staged):
        found += swaps(method.first, presets) + swaps(method.then, presets)
    return list(dict.fromkeys(found))


def say_swaps(method: Method | Strategy | Audit, presets: Presets = _PRESETS) -> None:
    """Names the stand-ins, so that nobody takes their results for the method's."""
    for sentence in swaps(method, presets):
        _log.warning("On the testbed, %s is changed. %s", type(method).__name__, sentence)


def _is_in_use(preset: Preset, method: Method | Strategy | Audit) -> bool:
    """False once a user or a subclass has replaced all that the preset sets."""
    if preset.is_swapped and not preset.is_swapped(method):
        return False
    parts = {name: x for name, x in preset.method.items() if type(x) not in (int, float)}
    if not parts or parts.keys() & {"first", "then"}:
        return True
    return any(getattr(method, name) == value for name, value in parts.items())


def _presets(method: Method | Strategy | Audit, presets: Presets) -> Iterator[tuple[type, Preset]]:
    """The presets of the method's class and its base classes, the most specific first."""
    return ((kind, presets[kind]) for kind in type(method).__mro__ if kind in presets)
