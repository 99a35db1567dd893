"""`compare`: trains the runs that are not finished, and gathers them."""

import dataclasses
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath

from jaxrefl import hosts
from jaxrefl.comparison import grid as grids
from jaxrefl.comparison.results import Comparison, curve
from jaxrefl.errors import UserError, require
from jaxrefl.runs import Run, storage
from jaxrefl.runs.description import differences
from jaxrefl.training import config as configs
from jaxrefl.training.blueprint import Blueprint
from jaxrefl.training.experiment import Experiment
from jaxrefl.training.history import History
from jaxrefl.training.loop import run_experiment
from jaxrefl.training.progress import Progress, summary

_POINTS = 4


def compare(
    experiments: Experiment | Sequence[Experiment] | Mapping[str, Experiment],
    out: str | os.PathLike[str] = "runs/compare",
    *,
    seeds: int | Sequence[int] = 3,
    grid: Mapping[str, Sequence[Any]] | None = None,
    budget: int | None = None,
    quiet: bool = False,
) -> Comparison:
    """Trains each experiment on each seed until it has sampled `budget` tokens.

    Finished runs are skipped and stopped ones resume, so experiments, seeds and budget can be added
    later. `out` gets a folder for each run, comparison.md and comparison.png.

    Args:
      experiments: by name, or in a list if their methods differ.
      out: a local or gs:// folder.
      seeds: how many, or which. They replace the experiments' own.
      grid: values to try for any fields, such as `{"method.group_size": [4, 8]}`.
      budget: it replaces `steps`. By default the first experiment's `token_budget`, or else what
        that experiment samples in its `steps` on the first seed.
      quiet: shows no progress.
    """
    variants = grids.expand(grids.named(experiments), grid or {})
    return run_all(variants, out, seeds, budget, quiet, origins={})


@hosts.together()
def run_all(
    variants: Mapping[str, Experiment],
    out: str | os.PathLike[str],
    seeds: int | Sequence[int],
    budget: int | None,
    quiet: bool,
    origins: Mapping[str, Mapping[str, Any]],
) -> Comparison:
    """`compare`, with notes of how the command line can build each experiment again."""
    chosen = list(range(seeds) if isinstance(seeds, int) else seeds)
    require(chosen and len(set(chosen)) == len(chosen), "Give at least one seed, and none twice.")
    require(budget is None or budget > 0, f"The budget must be above 0, not {budget}.")
    folder, say = storage.locate(out), Progress(0, quiet).say

    def place(name: str, seed: int) -> epath.Path:
        return folder / grids.folder_name(name) / f"seed-{seed}"

    def train(name: str, experiment: Experiment, seed: int) -> Run:
        seeded = dataclasses.replace(experiment, seed=seed)
        return run_experiment(seeded, place(name, seed), quiet=True, origin=origins.get(name))

    for name, e in variants.items():  # So that no mistake waits until hours of runs are done.
        _check(name, e, {seed: place(name, seed) for seed in chosen})

    name, first = next(iter(variants.items()))
    budget = budget or first.token_budget
    if not budget:
        require(first.steps, "A comparison needs a budget, or steps for its first experiment.")
        say(f"{name}, seed {chosen[0]}: its {first.steps} steps set the budget.")
        known = _spent(place(name, chosen[0]), first.steps)
        budget = known or train(name, _with_points(first), chosen[0]).spent[-1]

    runs: dict[str, list[Run]] = {name: [] for name in variants}
    for seed in chosen:  # Seeds outermost, so that a first table needs no second seed.
        for name, experiment in variants.items():
            runs[name].append(train(name, _with_budget(experiment, budget), seed))
            say(f"{name}, seed {seed}: {summary(curve(runs[name][-1], budget)[-1])}")
    comparison = Comparison(runs, budget)
    hosts.on_first(lambda: comparison.save(folder), "write the comparison")
    return comparison


def _check(name: str, e: Experiment, paths: Mapping[int, epath.Path]) -> None:
    blueprint = Blueprint.of(e)
    sets = e.evaluation.task_sets(e.task_set.held_out)
    require(sets, f"{name} has no held-out tasks to measure.")
    require(
        e.optimizer.decay == "constant" or e.optimizer.decay_steps,
        f"{name} has a decaying learning rate, but a budget leaves its number of steps open. Set "
        "optimizer.decay_steps.",
    )
    for seed, path in paths.items():
        endless = dataclasses.replace(e, seed=seed, steps=sys.maxsize)
        config = configs.make(dataclasses.replace(blueprint, experiment=endless), None)
        if History.of(path, config).held_out:
            stored = hosts.on_first(lambda path=path: Run(path).config, "read a run")  # type: ignore[misc]
            old, new = (c["experiment"]["evaluation"] for c in (stored, config))
            for change in differences(old, new, ("every", "every_tokens", "at_tokens")):
                raise UserError(
                    f"{path} was measured in another way, in evaluation.{change}. Undo the change, "
                    "or compare in another folder."
                )


def _spent(path: epath.Path, steps: int) -> int:
    """What an earlier comparison's first run had spent after `steps`, or 0."""

    def read() -> int:
        return (Run(path).spent[steps:] or [0])[0] if (path / "config.json").exists() else 0

    return hosts.on_first(read, "read the first run")


def _with_points(e: Experiment) -> Experiment:
    """`e` with evaluations for the plot."""
    evaluation = e.evaluation
    if not (evaluation.every or evaluation.every_tokens or evaluation.at_tokens):
        every = "every_tokens" if e.token_budget else "every"
        pace: dict[str, Any] = {every: -(-(e.token_budget or e.steps) // _POINTS)}
        evaluation = dataclasses.replace(evaluation, **pace)
    return dataclasses.replace(e, evaluation=evaluation)


def _with_budget(e: Experiment, budget: int) -> Experiment:
    """Every step costs a token or more, so that many steps are never too few."""
    limited = _with_points(dataclasses.replace(e, token_budget=budget))
    return dataclasses.replace(limited, steps=budget)
