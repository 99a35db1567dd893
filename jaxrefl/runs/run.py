"""A run folder, for reading. It may be read while the run is going."""

import itertools
import os
from collections.abc import Mapping
from typing import Any

from etils import epath

from jaxrefl.errors import require
from jaxrefl.runs import checkpoints, files, storage

FORMAT_VERSION = 1


class Run:
    """What `train` wrote to a folder.

    Attributes:
      path: the folder.
      config: the content of config.json.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = storage.locate(path)
        require(
            is_run(self.path), f"{self.path} is not a run folder: it has no config.json of a run."
        )
        self.config = files.read_record(self.path / "config.json")
        version = self.config["format_version"]
        require(
            isinstance(version, int) and version <= FORMAT_VERSION,
            f"{self.path} has format version {version!r}, and this jaxrefl reads up to "
            f"{FORMAT_VERSION}. Upgrade jaxrefl.",
        )

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """One record for each step."""
        return files.read_lines(self.path / "metrics.jsonl")

    @property
    def spent(self) -> list[int]:
        """The tokens charged to a budget by the end of each step, from step 0."""
        return [0, *itertools.accumulate(map(cost, self.metrics))]

    @property
    def evaluations(self) -> list[dict[str, Any]]:
        """One record for each evaluation of each held-out set."""
        return files.read_lines(self.path / "eval.jsonl")

    @property
    def checkpoints(self) -> list[int]:
        """The steps that have a checkpoint."""
        return checkpoints.steps(self.path / "checkpoints")

    def episodes(self, step: int) -> list[dict[str, Any]]:
        """One record for each episode of a training step."""
        return files.read_lines(episode_file(self.path, step))

    def __repr__(self) -> str:
        return f"Run({os.fspath(self.path)!r})"


def cost(metrics: Mapping[str, Any]) -> int:
    """What a step takes from a token budget. It is never 0, so that every such run ends."""
    return metrics["sampled_tokens"] or metrics["trained_tokens"] or 1


def is_run(path: epath.Path) -> bool:
    """Whether `path` is a run folder. A model's folder has a config.json too."""
    config = path / "config.json"
    return config.exists() and "format_version" in files.read_record(config)


def episode_file(folder: epath.Path, step: int) -> epath.Path:
    return folder / "episodes" / f"{step:06}.jsonl"
