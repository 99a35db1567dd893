"""`jaxrefl eval`."""

import dataclasses
import itertools
import json
import logging
import os
import re
import sys
from typing import Any

from jaxrefl import Experiment, Run, hosts, tasks
from jaxrefl.acting.records import episode_record
from jaxrefl.cli import domains, overrides, rebuilding, targets
from jaxrefl.cli.recipe import Recipe
from jaxrefl.errors import require
from jaxrefl.evaluation.measures import summary
from jaxrefl.loop import progress
from jaxrefl.loop.changes import as_at
from jaxrefl.runs.run import StepOrBest
from jaxrefl.training import evaluating, saved_evaluation
from jaxrefl.training.blueprint import Blueprint
from jaxrefl.training.method import evaluation_hooks
from jaxrefl.training.resuming import saved_state, trained_tasks

_GENERATED = ("gymnasium-text:", "reasoning-gym:", "textarena:")


@hosts.together()
def run(
    target: str,
    file: str | None,
    task: str | None,
    changes: tuple[str, ...],
    step: StepOrBest | None,
    as_json: bool,
    out: str | None = None,
) -> None:
    recipe = Recipe(file=file, task=task, set=changes)
    if checkpoint := domains.Checkpoint.at(target, step):
        require(out is None, f"--out is for replies, and {target} has no language model.")
        checkpoint.evaluate(recipe, as_json)
        return
    saved_evaluation.require_free(new_folder(target) if out is None else out)
    e, trained, number = targets.find(target, recipe, step)
    if trained:
        _require_own_method(trained, e, recipe)
        seen = trained_tasks.of_run(trained, number, e.task_set)
    else:
        seen = trained_tasks.of_source(e.model, e.task_set)
    blueprint = (
        Blueprint.of(for_named_tasks(e, recipe), trains=False).for_sampling().with_defaults()
    )
    e, state = blueprint.experiment, _state(trained, number, e)
    parts = evaluating.parts_of(e, seen, whole=bool(task))
    require(parts, "There are no held-out tasks. Name some with --task.")
    inference = blueprint.load(trained, number)
    with progress.working("evaluating", inference.runner.stopwatch):
        every = evaluating.evaluate(inference, e, parts, state, step=number)
    results = [one.result for one in every]
    lines = (f"{result['set']}: {summary(result)}" for result in results)
    hosts.say(json.dumps(results, indent=2) if as_json else "\n".join(lines))
    folder = new_folder(target) if out is None else out
    saved_evaluation.save(
        folder,
        results,
        ({"set": one.result["set"], **episode_record(x)} for one in every for x in one.episodes),
        ({"set": one.result["set"], **record} for one in every for record in one.task_results),
    )
    say_where(folder)


def for_named_tasks(e: Experiment, recipe: Recipe) -> Experiment:
    """`e`, set to measure all that `--task` names, and nothing else.

    Data has no held-out part of its own unless the user gives one, or it is published with a test
    split. The limit and the further sets that a run was evaluated with do not apply to it.
    """
    if not recipe.task:
        return e
    given, task_set = overrides.parse(recipe.set), e.task_set
    is_generated = recipe.task in tasks.BUILT_IN or recipe.task.startswith(_GENERATED)
    options = given.get("tasks", {})
    has_a_split = "held_out" in options or options.get("split") == "tests"
    if not os.path.isfile(os.path.expanduser(recipe.task)):
        has_a_split |= any(task.id.startswith("held-out/") for task in task_set.held_out[:1])
    if not task_set.held_out or not (is_generated or has_a_split):
        task_set = tasks.TaskSet(task_set, task_set, task_set.name)
    limit = e.evaluation.limit if "limit" in given.get("evaluation", {}) else None
    evaluation = dataclasses.replace(e.evaluation, limit=limit, sets={})
    return dataclasses.replace(e, tasks=task_set, evaluation=evaluation)


def _require_own_method(run: Run, e: Experiment, recipe: Recipe) -> None:
    """Refuses to measure a run in another way than its own method did, unless a file says how."""
    if shortfalls := "".join(f"\n  {text}" for text in rebuilding.shortfalls(run, e, recipe)):
        require(
            recipe.file,
            f"{run.path} cannot be measured as it was in training, since its experiment cannot be "
            f"built again:{shortfalls}\nName the file that defines it with --experiment "
            "FILE.py:NAME. To measure the weights alone, add --strategy plain.",
        )
        logging.getLogger("jaxrefl").warning(
            "%s is measured as %s says, not as the run was:%s", run.path, recipe.file, shortfalls
        )


def _state(run: Run | None, step: int, e: Experiment) -> Any:
    """The method's state at a checkpoint, if its evaluation may read it. Otherwise a fresh one."""
    is_own = run and type(e.method).__name__ == run.config["experiment"]["method"]["class"]
    if not (run and is_own and {"attempt", "evaluate"} & {*evaluation_hooks(e.method)}):
        return e.method.init()

    def own_tasks() -> tasks.TaskSet:
        digest = as_at(run.config, step)["experiment"]["tasks"]["content"]
        own = e if e.task_set.digest() == digest else rebuilding.experiment_of(run, Recipe())
        require(
            own.task_set.digest() == digest,
            f"The method's state at step {step} holds tasks of the data that {run.path} had then. "
            "Name an experiment that has that data with --experiment FILE.py:NAME.",
        )
        return own.task_set

    return saved_state.read("state", run, step, e, own_tasks)


def new_folder(target: str, parent: str = "runs/evals") -> str:
    """`parent`/NAME-N, with the lowest N that is not taken."""
    name = re.sub(r"[^\w.@-]+", "-", os.path.basename(target.rstrip("/")))

    def find() -> str:
        folders = (f"{parent}/{name}-{number}" for number in itertools.count(1))
        return next(folder for folder in folders if not os.path.lexists(folder))

    return hosts.on_first(find, "choose a folder")


def say_where(folder: str) -> None:
    hosts.say(f"The replies and each task's result are in {folder}", file=sys.stderr)
