"""The folder of an evaluation that was made outside a run, by `jaxrefl eval`."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from jaxrefl import hosts
from jaxrefl.errors import require
from jaxrefl.runs import files, storage
from jaxrefl.runs.pictures import PictureStore

Records = Iterable[Mapping[str, Any]]

_NAMES = ("episodes.jsonl", "tasks.jsonl", "eval.jsonl")  # The summary is written last.


def require_free(folder: str | os.PathLike[str]) -> None:
    """Refuses a folder in which saving would overwrite a file, or that would not last."""
    path = storage.locate(folder)
    hosts.require_lasting(path)

    def check() -> None:
        with storage.reading(path):
            require(path.is_dir() or not path.exists(), f"{path} is a file, and not a folder.")
            for name in _NAMES:
                require(not (path / name).exists(), f"{path} has a {name}. Name another folder.")

    hosts.on_first(check, "look at the evaluation's folder")


def save(
    folder: str | os.PathLike[str], results: Records, episodes: Records, tasks: Records
) -> None:
    """Writes a line for each set, one for each episode, and one for each task."""
    path = storage.locate(folder)
    require_free(path)

    def write() -> None:
        with storage.writing_to(path):
            storage.make_folder(path)
            store = PictureStore(path)
            for name, records in zip(_NAMES, (episodes, tasks, results), strict=True):
                files.replace(path / name, store.as_lines(records))

    hosts.on_first(write, "save the evaluation")
