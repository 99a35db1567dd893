"""Opens a file or a folder of files, and picks the reader for each file."""

import contextlib
import dataclasses
import gzip
import pickle
import re
import tempfile
import weakref
import zlib
from collections.abc import Iterator
from typing import IO, Any

from etils import epath

from jaxrefl.errors import UserError, require
from jaxrefl.runs.run import is_readable_run
from jaxrefl.tasks.files import json_files, tables, text_files, typed_rows
from jaxrefl.tasks.files.column_names import Columns
from jaxrefl.tasks.files.row_records import Part, Rows

PARQUET = b"PAR1"
"""The first bytes of a Parquet file."""

_JSON = (".json", ".jsonl", ".ndjson")
_TABLES = (".csv", ".tsv")
_OTHER_FORMATS = {
    b"PK\x03\x04": "an Excel workbook or a zip archive. Save the sheet as CSV, or unpack it",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save the sheet as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it",
    b"\xfd7zXZ": "compressed with xz. Unpack it",
    b"version https://git-lfs": "a Git LFS pointer. Fetch the data with git lfs pull",
}
_HELD_OUT_NAMES = ("test", "val", "valid", "validation", "eval", "dev")


@dataclasses.dataclass(frozen=True)
class Reader:
    """The options of `load` that say how files are read."""

    columns: Columns
    encoding: str | None = None
    decimal: str | None = None

    def parts(self, path: epath.Path) -> Iterator[Part]:
        """A part for each file. Its rows must be read before the next part is asked for."""
        with _read_errors(path):
            files = _files(path) if path.is_dir() else [path]
        for file in files:
            with opened(file) as stream:
                part = self._part(stream, file)
                rows = _with_read_errors(part.rows, file)
                yield dataclasses.replace(part, rows=rows, folder=_folder_of(file))

    def _part(self, file: IO[bytes], path: epath.Path) -> Part:
        name = str(path)
        if starts_with(file, PARQUET):
            rows = typed_rows.parquet_rows(file, name, name_classes=not self.columns.format_1)
            return Part(name, rows, "row")
        for start, what in _OTHER_FORMATS.items():
            require(not starts_with(file, start), f"{name} is {what}.")
        suffix = _suffix(path)
        require(suffix != ".parquet", f"{name} is not a Parquet file.")
        text = text_files.as_text(file, name, self.encoding)
        looks_like_json = text.read(1000).lstrip().startswith(("{", "["))
        text.seek(0)
        if suffix in _JSON or (looks_like_json and suffix not in _TABLES):
            return json_files.read(text, name, self.columns)
        return tables.read(text, name, self.columns, self.decimal)


class Recorded:
    """The rows of an iterator. They are copied to disk as they pass, to be read again later."""

    def __init__(self, rows: Iterator[Any]) -> None:
        self._rows, self._count = rows, 0
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def __iter__(self) -> Iterator[Any]:
        self._file.seek(0)
        for _ in range(self._count):
            yield pickle.load(self._file)
        for row in self._rows:
            yield row  # Before pickling, so that the reader is the one to refuse a bad row.
            pickle.dump(dict(row), self._file)
            self._count += 1


@contextlib.contextmanager
def opened(path: epath.Path) -> Iterator[IO[bytes]]:
    """The bytes of a file, unpacked if it is gzipped. A failure to read becomes a `UserError`."""
    with _read_errors(path), path.open("rb") as file:
        yield gzip.GzipFile(fileobj=file) if starts_with(file, b"\x1f\x8b") else file  # type: ignore[arg-type, misc]


def starts_with(file: IO[bytes], start: bytes) -> bool:
    """Whether a file that has not been read yet begins with `start`. It stays unread."""
    head = file.read(len(start))
    file.seek(0)
    return head == start


def _files(folder: epath.Path) -> list[epath.Path]:
    files = list(_walk(folder))
    kinds = sorted({*map(_suffix, files)})
    require(files, f"{folder} is a directory with no JSON, CSV, TSV or Parquet file in it.")
    require(len(kinds) == 1, f"{folder} has files of several kinds ({', '.join(kinds)}). Name one.")
    names = {part.lower() for file in files for part in file.parts[len(folder.parts) :]}
    require(
        not (any("train" in name for name in names) and any(map(_names_held_out_data, names))),
        f"{folder} has both training and test data. Name the first, and give the second as "
        "held_out.",
    )
    return files


def _names_held_out_data(name: str) -> bool:
    """Beside "train" only a whole word counts, since train-latest.csv is no test."""
    marks = "|".join(_HELD_OUT_NAMES)
    word = rf"((?<![a-z])|train(ing)?)({marks})(s|ing|uation|sets?|data|dataset|split)?(?![a-z])"
    return bool(re.search(word if "train" in name else marks, name))


def _walk(folder: epath.Path) -> Iterator[epath.Path]:
    for path in sorted(path for path in folder.iterdir() if not path.name.startswith(".")):
        if _suffix(path) in (*_JSON, *_TABLES, ".parquet"):
            yield path
        elif path.is_dir():
            yield from _walk(path)


def _folder_of(file: epath.Path) -> str:
    """Where the paths in `file` start. In the data that a run has kept, that is the run."""
    kept = file.parent.parent
    is_kept = kept.name == "kept" and is_readable_run(kept.parent)
    return str(kept.parent if is_kept else file.parent)


def _suffix(path: epath.Path) -> str:
    return "." + path.name.lower().removesuffix(".gz").rpartition(".")[2]


def _with_read_errors(rows: Rows, path: epath.Path) -> Rows:
    with _read_errors(path):
        yield from rows


@contextlib.contextmanager
def _read_errors(path: epath.Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise UserError(f"The data file {path} does not exist.") from None
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot read the data file {path}: {cause}.") from None
