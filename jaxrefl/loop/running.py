"""`train`: checks an experiment against its run folder, and hands it to the loop."""

import dataclasses
import os
import sys
from collections.abc import Mapping
from typing import Any

from jaxrefl import hosts, mesh, redaction
from jaxrefl.loop import config as configs, forking, rehearsal
from jaxrefl.loop.experiment import AnyExperiment, require_experiment
from jaxrefl.loop.history import History
from jaxrefl.loop.progress import Progress
from jaxrefl.loop.schedule import Checkpoints
from jaxrefl.loop.stepping import Loop
from jaxrefl.runs import Run, best, storage
from jaxrefl.runs.writer import Writer, require_room


def train(
    experiment: AnyExperiment,
    out: str | os.PathLike[str] | None = None,
    *,
    quiet: bool = False,
    fork: Run | str | os.PathLike[str] | None = None,
    new_data: bool = False,
) -> Run:
    """Trains, or resumes the run that is in `out`, and returns it.

    However it was stopped, a run goes on from its last checkpoint to the same result as an unbroken
    one. It is saved before SIGTERM, Ctrl-C or an error stops it. A resume may change the rate,
    its schedule, the reply limit, the batch and the curriculum, and `Run.changes` records that.

    Args:
      experiment: what to run: an `Experiment`, or a `BaseExperiment` of your own.
      out: a local or gs:// folder. By default, one in runs/ named for the method, tasks and seed.
      quiet: shows no progress.
      fork: a run, or RUN@STEP. `out` starts as a copy of it at that step, optimizer included.
      new_data: allows a resume or a fork to go on with other tasks.
    """
    if fork is not None:
        require_experiment(experiment)
        forking.fork(fork, out)
    run = run_experiment(experiment, out, quiet=quiet, new_data=new_data)
    if not quiet and hosts.index() == 0:
        for line in best_checkpoint(run, experiment):
            print(line, file=sys.stderr)
    return run


def run_experiment(
    experiment: AnyExperiment,
    out: str | os.PathLike[str] | None,
    *,
    quiet: bool = False,
    origin: Mapping[str, Any] | None = None,
    new_data: bool = False,
) -> Run:
    """`train`, with a note of how the command line can build the experiment again."""
    with hosts.together(), mesh.unset(), redaction.cleaning_errors():
        require_experiment(experiment)
        path = storage.locate(default_folder(experiment) if out is None else out)
        hosts.require_lasting(path)
        stored = configs.read_config(path, experiment)
        prepared = _keeping_as_many(experiment, stored).prepare(stored, new_data)
        prepared.experiment.logging.check()
        fresh, schedule = prepared.config(origin), prepared.experiment.schedule
        configs.require_agreement(fresh)
        # Before the lock too, so that a refusal leaves the folder untouched.
        History.of(path, fresh, prepared.resumed)
        require_room(path, fresh)
        rehearsal.end_here(prepared.rehearse)
        writer, progress = Writer(path), Progress(schedule.steps, quiet, schedule.budget)
        with writer.locked(), progress.shown():
            history = History.of(path, fresh, prepared.resumed)
            if history.is_complete(schedule):
                progress.say(f"The run in {path} has already taken its {history.logged} steps.")
            else:
                require_room(path, fresh)
                Loop(prepared, history, writer, progress).run()
        return Run(path)


def _keeping_as_many(experiment: Any, stored: Mapping[str, Any] | None) -> Any:
    """A resume that leaves `checkpoints.keep` out must not delete what the run was told to keep."""
    given = experiment.checkpoints
    before = stored["experiment"]["checkpoints"]["keep"] if stored else 0
    if given.keep != Checkpoints().keep or before <= given.keep:
        return experiment
    return dataclasses.replace(experiment, checkpoints=dataclasses.replace(given, keep=before))


def default_folder(experiment: AnyExperiment) -> str:
    return f"runs/{experiment.folder_name}"


def best_checkpoint(run: Run, experiment: AnyExperiment) -> list[str]:
    """The lines with which a run names its best checkpoint. There are none if it has none."""
    if (step := run.best) is None:
        return []
    results = [result for result in run.evaluations if not result.get("trained")]
    own, first = next(result for result in results if result["step"] == step), results[0]
    lines = [f"The best checkpoint is {run.path}@best, at step {step}: {experiment.summary(own)}"]
    is_baseline = first["step"] == 0 < step and best.on_same_tasks(first, own)
    if is_baseline and best.merit(own, run.measures) <= best.merit(first, run.measures):
        lines.append("It does no better on those tasks than the model did before training.")
    return lines
