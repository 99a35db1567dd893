"""Keeps a run from deleting a checkpoint that another run reads at each of its starts."""

import logging
import os

from etils import epath

from jaxrefl.errors import TransientError, UserError
from jaxrefl.runs import checkpoints, storage
from jaxrefl.runs.run import Run


def pin(checkpoint: epath.Path, run: Run) -> None:
    """Leaves a note in `checkpoint` that `run` needs it."""
    note = checkpoint / f"{checkpoints.PIN}{run.config['fixed']['id']}.txt"
    where = run.path if storage.is_remote(run.path) else os.path.abspath(run.path)
    try:
        with storage.writing_to(checkpoint):
            note.write_text(f"The run in {where} needs this checkpoint.\n")
    except (UserError, TransientError):
        logging.getLogger("jaxrefl").warning(
            "This run needs %s, and cannot write a note there to keep it from being deleted.",
            checkpoint,
        )
