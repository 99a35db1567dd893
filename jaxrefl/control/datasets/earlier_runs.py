"""Reads the buffer in an earlier run's checkpoint."""

import re
from collections.abc import Iterator

import numpy as np

from jaxrefl.control.datasets.columns import Columns, plain
from jaxrefl.control.part import Host
from jaxrefl.errors import require
from jaxrefl.runs import Run
from jaxrefl.runs.address import Address
from jaxrefl.runs.saved_arrays import Item

_BUFFER = "replay-buffer-"
_STEPS = _BUFFER + "steps-"


def read(address: Address, host: Host) -> Iterator[Columns]:
    """The steps of each seed: one stream after another, each from the start of an episode."""
    run = Run(address.path)
    folder = run.path / "checkpoints" / str(run.step(address.step)) / "control"
    item = Item(folder) if folder.exists() else None
    require(
        item and _BUFFER + "written" in item.names,
        f"{address} has no buffer. Only an agent with an off-policy learner keeps one.",
    )
    assert item
    host.needed.add(folder.parent)
    names = [x for x in item.names if x.startswith(_STEPS) and not x.startswith(_STEPS + "info")]
    for seed, written in enumerate(item.read(_BUFFER + "written")):
        ring = {_name(x): item.read(x, (slice(seed, seed + 1),))[0] for x in names}
        rows = np.arange(max(written - len(ring["time"]), 0), written) % len(ring["time"])
        streams = {name: x[rows].swapaxes(0, 1) for name, x in ring.items()}
        streams["truncated"][:, -1:] = True
        is_whole = np.cumsum(streams["time"] == 0, axis=1) > 0
        if is_whole.any():
            arrays = {name: x[is_whole] for name, x in streams.items()}
            yield Columns(f"{address}, seed {seed}", arrays, is_unit=True)


def _name(path: str) -> str:
    """What an agent on pictures or a history had "hidden" is the environment's own observation."""
    return plain(re.sub(r"(-hidden)+", "", path.removeprefix(_STEPS)))
