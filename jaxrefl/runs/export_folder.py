"""The folder that an export writes, for every kind of policy. It appears whole or not at all."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import safetensors

from jaxrefl import hosts
from jaxrefl.errors import UserError, require
from jaxrefl.runs import erasing, storage
from jaxrefl.runs.run import is_readable_run


def require_free(folder: str | os.PathLike[str]) -> None:
    """Refuses all but a local folder that is new or empty, and that no run might delete."""
    require(not storage.is_remote(folder), f"{folder}: export to a local folder, and copy that.")
    given = Path(folder).expanduser()
    hosts.require_lasting(given)
    with _as_user_error(folder):
        _require_apart_from_runs(given)
        target = given.resolve()
        require(not target.is_file(), f"{folder} is a file. An export needs a new or empty folder.")
        if target.exists():
            require(not any(target.iterdir()), f"{folder} is not empty. Export to another folder.")
            require(
                target != Path.cwd() and not os.path.ismount(target),
                f"{folder} is in use, and cannot be replaced. Name a new folder inside it.",
            )


@contextlib.contextmanager
def drafting(folder: str | os.PathLike[str]) -> Iterator[Path]:
    """A folder beside `folder`, which takes its place once it is complete and on the disk."""
    require_free(folder)
    with _as_user_error(folder):
        target = Path(folder).expanduser().resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(".partial", f".{target.name}.", target.parent) as scratch:
            draft = Path(scratch, "export")  # Unlike `scratch`, it has the usual permissions.
            draft.mkdir()
            yield draft
            for path in filter(Path.is_file, draft.rglob("*")):
                path.chmod(draft.stat().st_mode & 0o666)  # safetensors makes private files.
                with path.open("rb") as file:
                    os.fsync(file.fileno())
            draft.rename(target)


def _require_apart_from_runs(target: Path) -> None:
    for path in (Path(os.path.abspath(target)), Path(os.path.realpath(target))):
        for inner in (path, *path.parents):
            is_reserved = inner.name.lower() in (*erasing.RESERVED, "lock", "lease")
            require(
                not (is_reserved and is_readable_run(storage.locate(inner.parent))),
                f"{target} is among the files of the run in {inner.parent}. Export to a folder "
                "outside it.",
            )


@contextlib.contextmanager
def _as_user_error(folder: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except (OSError, safetensors.SafetensorError) as error:
        raise UserError(f"Could not export to {folder}: {error}") from error
