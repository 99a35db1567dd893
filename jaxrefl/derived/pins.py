"""Keeps a run from deleting a checkpoint that another run has started from.

The later run loads those weights again whenever it is resumed or exported.
"""

from jaxrefl.derived import sources
from jaxrefl.runs import Run, storage
from jaxrefl.runs.address import Address
from jaxrefl.runs.pins import pin


def pin_sources(run: Run) -> None:
    """Leaves a note in each checkpoint that one of the models of `run` started from."""
    for role in (role for role, digest in run.config["fixed"]["weights"].items() if "@" in digest):
        address = Address.of(sources.started_from(run, role))
        if address is not None and address.step is not None:
            pin(storage.locate(address.path) / "checkpoints" / str(address.step), run)
