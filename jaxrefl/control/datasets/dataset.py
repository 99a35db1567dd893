"""Steps from the user's files."""

import dataclasses
import glob
import os
import pathlib
import zipfile
import zlib
from collections.abc import Collection, Iterator
from typing import Literal, TypeAlias

import jax
import numpy as np

from jaxrefl.control.datasets import arrays, earlier_runs, playback, tables
from jaxrefl.control.datasets.columns import MOST_BYTES, Columns
from jaxrefl.control.datasets.fitting import Fitter
from jaxrefl.control.part import Host
from jaxrefl.control.sources import Source
from jaxrefl.control.transitions import Transition
from jaxrefl.errors import UserError, require
from jaxrefl.field_checks import Positive
from jaxrefl.runs.address import Address


@dataclasses.dataclass(frozen=True)
class Dataset(Source):
    """Demonstrations or offline data, as the environment itself observes and acts.

    For an agent on `pixels` or a `history`, those are made from the observations.

    Attributes:
      path: a .npz, .hdf5, .csv or .tsv file, a Minari data set's folder, an earlier run as RUN or
        RUN@STEP, or a pattern such as "demos/*.npz".
      episodes: the most to use, from the first.
      actions: whether continuous ones are in the environment's own range, or from -1 to 1.
      encoding, decimal: of a table, if they are not recognised.
    """

    path: str | os.PathLike
    _: dataclasses.KW_ONLY
    episodes: Positive[int] | None = None
    actions: Literal["own", "unit"] = "own"
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None

    def steps(self, host: Host) -> Transition:
        return self._read(host, ("action", "reward"))

    def demonstrations(self, host: Host) -> Transition:
        return self._read(host, ("action",))

    def states(self, host: Host) -> Transition:
        return self._read(host, ())

    def _read(self, host: Host, needs: Collection[str]) -> Transition:
        env = playback.unviewed(host.env)
        running = jax.block_until_ready(env.start(jax.random.key(0), env.players))
        env.finish(running)
        example = jax.tree.map(lambda x: np.asarray(x)[0], running.observation)
        fitter = Fitter(env, example, needs, self.actions == "unit")
        parts, size, episodes = [], 0, 0
        try:
            for columns in self._columns(env.name, host):
                parts.append(fitter(columns))
                size += sum(x.nbytes for x in jax.tree.leaves(parts[-1]))
                require(size <= MOST_BYTES, f"{self.path} is above the limit of 16 GiB.")
                episodes += int(parts[-1].done.sum())
                if self.episodes and episodes >= self.episodes:
                    break
        except (OSError, zipfile.BadZipFile, zlib.error) as error:
            raise UserError(f"{self.path} cannot be read: {error}.") from None
        require(parts, f"{self.path} has no steps.")
        steps = jax.tree.map(lambda *x: np.concatenate(x), *parts)
        last = np.flatnonzero(steps.done)[: self.episodes][-1]
        return playback.viewed(host.env, steps[: last + 1])

    def _columns(self, env_name: str, host: Host) -> Iterator[Columns]:
        text = os.path.expanduser(self.path)
        is_one = os.path.exists(text) or Address.of_any_run(text)
        names = [text] if is_one else sorted(glob.glob(text))
        require(names, f"{self.path} does not exist.")
        for name in names:
            path = pathlib.Path(name)
            suffix = path.suffix.lower()
            if address := Address.of_any_run(name):
                yield from earlier_runs.read(address, host)
            elif path.is_dir():
                yield from arrays.minari(path, env_name)
            elif suffix == ".npz":
                yield from arrays.npz(path)
            elif suffix in (".hdf5", ".h5", ".hdf"):
                yield from arrays.hdf5(path)
            elif suffix in (".csv", ".tsv", ".txt"):
                require(path.stat().st_size <= 2**30, f"{path} is above 1 GiB. Save it as .npz.")
                yield tables.read(path, self.encoding, self.decimal)
            else:
                raise UserError(f"{path} is not a .npz, .hdf5, .csv or .tsv file.")


Given: TypeAlias = Dataset | Source | str | os.PathLike
"""What a part's field for data takes. `Dataset` is first, so that `--set FIELD.path=` makes one."""


def source(given: Given) -> Source:
    return given if isinstance(given, Source) else Dataset(given)
