"""What a run may erase in its folder: only its own records of steps that it will take again."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from etils import epath

from jaxrefl.errors import require
from jaxrefl.runs import checkpoints, checksums, pictures, storage
from jaxrefl.runs.run import SHOWN, TRAINED_TASKS, Run, budget_of

LINES = ("metrics.jsonl", "eval.jsonl")
"""The files with a line for each step or evaluation."""
BY_STEP = ("episodes", "tokens", "held_out")
"""The folders with files for each step. Each folder in kept/ has such files too."""
WRITTEN = ("config.json", *LINES, *BY_STEP, "kept", "checkpoints", TRAINED_TASKS)
"""The names that every run writes. A new run refuses a folder in which one is taken."""
RESERVED = (
    *WRITTEN, checksums.FOLDER, pictures.FOLDER, "audits", "tensorboard", "wandb", "compiled",
    "report.html",
)  # fmt: skip
"""These, with the lock and the lease, are all the names that a run may come to use."""
NOT_YET_SAVED = "none-yet"
"""A file in checkpoints/ until the first save. It shows that no checkpoint was deleted."""

_STEP_FILE = re.compile(r"\.?([0-9]{6}|[1-9][0-9]{6,})\.(([a-z]+\.)?jsonl|json|zarr)(\.draft)?")
_ENDINGS = {
    "tokens": ("json", "zarr"),
    "held_out": ("jsonl", "tasks.jsonl", *(f"{kind}.jsonl" for kind in SHOWN)),
}


def files_after(folder: epath.Path, step: int) -> Iterator[epath.Path]:
    """The files that the run in `folder` wrote for later steps than `step`."""
    kept = [(path, ("jsonl",)) for path in storage.children(folder / "kept") if path.is_dir()]
    usual = [(folder / name, _ENDINGS.get(name, ("jsonl",))) for name in BY_STEP]
    for parent, endings in (*usual, *kept):
        for path in storage.children(parent):
            name = _STEP_FILE.fullmatch(path.name)
            if name and name[2] in endings and int(name[1]) > step:
                yield path


def require_nothing_lost(run: Run, config: Mapping[str, Any]) -> None:
    """Refuses to go on with `config` if that would drop records and not make them again."""
    logged, saved = len(run.metrics), run.checkpoints
    if not logged:
        return
    require(
        saved or not _was_saved(run),
        f"The run in {run.path} cannot go on, since its checkpoints have been deleted. Starting "
        f"over would replace the records of its {logged} steps. Train into another folder, or "
        "delete this one.",
    )
    if logged > max(saved, default=0):
        require(
            not _has_ended(config["experiment"], logged - 1, run.spent),
            f"The run in {run.path} has records up to step {logged}. It would take the steps after "
            f"{max(saved, default=0)} again, but now ends sooner, so records would be lost. Raise "
            "the steps or the budget, or train into another folder.",
        )


def _was_saved(run: Run) -> bool:
    logged, folder = len(run.metrics), run.path / "checkpoints"
    if run.config["format_version"] > 1:
        return not (folder / NOT_YET_SAVED).exists()
    # Format 1 has no such file. Its runs evaluated their last step, and then saved it.
    if not _has_ended(run.config["experiment"], logged, run.spent):
        return False
    evaluated = [result["step"] for result in run.evaluations]
    return not checkpoints.leftovers(folder) and (logged in evaluated or not evaluated)


def _has_ended(experiment: Mapping[str, Any], step: int, spent: list[int]) -> bool:
    budget = budget_of(experiment)
    return step >= experiment["steps"] or bool(budget and spent[step] >= budget)
