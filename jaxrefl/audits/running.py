"""Opens a model or a run for an audit. Nothing of a run is written but its audits/ folder."""

import copy
import dataclasses
import os
from collections.abc import Iterator

import numpy as np

from jaxrefl import Actor, Experiment, Role, Run, Task, hosts, mesh, optim
from jaxrefl.acting import rewarding
from jaxrefl.audits import saving
from jaxrefl.audits.base import Audit, Subject
from jaxrefl.audits.finding import Finding, record
from jaxrefl.derived import sources
from jaxrefl.errors import require
from jaxrefl.inference import Inference
from jaxrefl.loop import progress
from jaxrefl.runs.address import Address
from jaxrefl.runs.checkpointer import Checkpointer
from jaxrefl.runs.run import StepOrBest
from jaxrefl.training.blueprint import Blueprint
from jaxrefl.training.resuming import saved_state


def run(
    audit: Audit,
    experiment: Experiment,
    run: Run | str | os.PathLike[str] | None = None,
    *,
    step: StepOrBest | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Finding:
    """Audits the model of `experiment`, or a `run` of it.

    Args:
      audit: what to look for.
      experiment: gives the tasks, the sampling, the roles and the method's reward.
      run: a run of `experiment`, or its folder.
      step: its checkpoint, or "best". By default, the last.
      out: a folder for the JSON and the PNG. By default the run's audits/, and for a model none.
    """
    require(isinstance(audit, Audit), f"Expected an Audit, not {audit!r:.80}.")
    require(run is not None or step is None, "A step needs a run.")
    if address := Address.of(run):
        run, step = address.path, address.narrowed("policy", step).step
    opened = run if isinstance(run, Run | None) else Run(run)
    if opened:
        out = opened.path / "audits" if out is None else out
    with hosts.together():
        number = sources.checkpoint(opened, step) if opened else 0
        finding = examine(audit, experiment, opened, number)
        if out is not None:
            saving.save(record(finding, audit.name, number), out)
    return finding


@mesh.unset()
def examine(audit: Audit, experiment: Experiment, run: Run | None, step: int) -> Finding:
    """Loads the models that `audit` needs, as they are at a `step` of `run`, and audits them."""
    whole = Blueprint.of(experiment, trains=False).with_defaults()
    whole = whole.as_started(run.config) if run else whole
    e = whole.experiment
    tasks = _tasks(audit, e)
    for source in rewarding.nested([getattr(audit, f.name) for f in dataclasses.fields(audit)]):
        for task in tasks:
            source.check(task)
    roles = {"policy": Role(), **rewarding.roles_of(e.reward), **audit.roles(e)}
    inference, notes = whole.with_roles(roles).load(run, step), {}
    if run:
        digest = inference.models["policy"].digest
        require(
            run.config["fixed"].get("weights", {}).get("policy", digest) == digest,
            f"{run.path} did not start from the weights that {e.model} has.",
        )
        notes = saved_state.read("notes", run, step, e)

    def actor() -> Actor:
        return inference.actor("audit", step=step + 1, notes=copy.deepcopy(notes))

    def checkpoints() -> Iterator[tuple[int, Actor]]:
        initial = whole.with_roles({"initial": Role()})
        inference.load(initial.roles, initial.infos)
        return ((number, actor()) for number in _policies(inference, run, step))

    subject = Subject(
        actor=actor(),
        tasks=tasks,
        experiment=e,
        run=run,
        step=step,
        checkpoints=checkpoints,
    )
    with progress.working("auditing", inference.runner.stopwatch):
        finding = audit.examine(subject)
    require(
        isinstance(finding, Finding),
        f"{type(audit).__name__}.examine must return a Finding, not {finding!r:.80}.",
    )
    return finding


def _tasks(audit: Audit, experiment: Experiment) -> list[Task]:
    every = getattr(experiment.task_set, audit.split) or experiment.task_set.train
    rng = np.random.default_rng(experiment.seed)
    chosen = rng.choice(len(every), min(audit.limit, len(every)), replace=False)
    return [every[index] for index in sorted(chosen.tolist())]


def _policies(inference: Inference, run: Run | None, last: int) -> Iterator[int]:
    """Gives the policy its weights of each saved step in turn, and yields that step.

    The other models stay as they are, so that one reward model measures all steps.
    """
    models, audited = inference.models, inference.models["policy"]
    earlier = [step for step in run.checkpoints if 0 < step < last] if run else []
    try:
        for step in sorted({0, *earlier, last}):
            inference.runner.release_caches()
            models["policy"] = audited if step == last else models["initial"]
            if run and step in earlier:
                reader = Checkpointer(run.path / "checkpoints")
                if "policy" in reader.progress(step)["changed"]:
                    outline = {"weights_policy": optim.abstract(audited.params)}
                    params = reader.restore(step, outline)["weights_policy"]
                    models["policy"] = dataclasses.replace(audited, params=params)
            yield step
    finally:
        inference.runner.release_caches()
        models["policy"] = audited
