"""Tasks divided into two sides: those to train on, and those held out to measure on."""

from __future__ import annotations

import dataclasses
import hashlib
import numbers
import operator
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, overload

import numpy as np

from jaxrefl.episodes import Task
from jaxrefl.errors import require
from jaxrefl.messages import IMAGE, chat
from jaxrefl.tasks import digests
from jaxrefl.tasks.lazy import LazyTasks, Origin, TaskTable, chain, graders

_DEFAULT_SHARE = 0.1
_FEWEST_TO_SPLIT = 20
_MOST_BY_DEFAULT = 100  # Every evaluation samples all of them.
_AS_SPACES = bytes.maketrans(b"\t\n\r\v\f", b"     ")


@dataclasses.dataclass(frozen=True, repr=False)
class TaskSet(Sequence[Task]):
    """Training and held-out tasks.

    As a sequence it has them all: in their original order if it came from `split` or `load`, and
    otherwise with the training tasks first.

    Attributes:
      train: the tasks to train on.
      held_out: the tasks to evaluate on.
      name: names the set in run files.
    """

    train: Sequence[Task]
    held_out: Sequence[Task] = ()
    name: str = "tasks"

    def __post_init__(self) -> None:
        object.__setattr__(self, "train", _tasks(self.train))
        object.__setattr__(self, "held_out", _tasks(self.held_out))
        # These two are not fields, so `dataclasses.replace` computes them anew.
        self._all: Sequence[Task]
        object.__setattr__(self, "_all", _joined(self.train, self.held_out))
        self._origin: Origin | None
        object.__setattr__(self, "_origin", None)
        require(self._all, f"The task set {self.name!r} has no tasks.")

    @classmethod
    def split(
        cls, tasks: Iterable[Task], held_out: float | None = None, *, name: str = "tasks"
    ) -> TaskSet:
        """Holds out some of `tasks`, chosen by a hash of the prompt and not by their order.

        Tasks with the same prompt stay on one side, even if fewer are then held out.

        Args:
          tasks: all the tasks.
          held_out: a count, or a share below 1. By default a tenth but at most 100, or none of a
            set with under 20 distinct prompts.
          name: names the set in run files.
        """
        given = _tasks(tasks)
        require(given, f"The task set {name!r} has no tasks.")
        chosen = _choose(keys_of(given), held_out)
        split = cls(selected(given, ~chosen), selected(given, chosen), name)
        object.__setattr__(split, "_all", given)
        return with_origin(
            split, Origin(lambda tasks: cls.split(tasks, held_out, name=name), (given,))
        )

    def overlap(self) -> Sequence[Task]:
        """The held-out tasks whose prompt is also that of a training task, white space aside."""
        return selected(self.held_out, np.isin(keys_of(self.held_out), keys_of(self.train)))

    def digest(self) -> str:
        """A hash of each side's ids, prompts, answers and metadata. It covers no code."""
        sides = f"{digests.digest(self.train)} {digests.digest(self.held_out)}"
        return hashlib.sha256(sides.encode()).hexdigest()

    @overload
    def __getitem__(self, index: int) -> Task: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Task]: ...
    def __getitem__(self, index: int | slice) -> Task | Sequence[Task]:
        return self._all[index]

    def __iter__(self) -> Iterator[Task]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)

    def __repr__(self) -> str:
        return f"TaskSet({self.name!r}, {len(self.train)} to train, {len(self.held_out)} held out)"


def with_origin(new: TaskSet, origin: Origin) -> TaskSet:
    """`new`, after recording in it and in each of its sides how it was made."""
    object.__setattr__(new, "_origin", origin)
    for name in ("train", "held_out", "_all"):
        if isinstance(side := getattr(new, name), LazyTasks):
            own = Origin(operator.attrgetter(name), (origin,))
            object.__setattr__(new, name, dataclasses.replace(side, origin=own))
    return new


def identity(task: Task) -> int:
    """A hash that is equal for tasks that ask the same, white space and answer format aside."""
    asked = spelled_out(_without_answer_format(task))
    # The tasks of an environment may all have the same prompt, so their ids tell them apart.
    return key_of((f"{asked}\0{task.id}" if task.env else asked).encode(errors="replace"))


def spelled_out(messages: Sequence[Sequence[Any]]) -> str:
    """The roles and contents of a chat as one text. A lone user message gives its content."""
    if len(messages) == 1 and messages[0][0] == "user":
        return messages[0][1]
    return " ".join([f"\0{role} {content}" for role, content, *_ in messages])


def with_digests(
    messages: Sequence[Sequence[Any]], digests: Iterable[Sequence[str]]
) -> list[tuple[str, str]]:
    """Each role and content, with the `digests` of its pictures in front and no marks for them."""
    return [
        (role, f"\0{' '.join(own)} {content.replace(IMAGE, ' ')}" if own else content)
        for (role, content, *_), own in zip(messages, digests, strict=True)
    ]


def key_of(asked: bytes) -> int:
    """The `identity` of a task without an environment, from its prompt `spelled_out`."""
    if not asked.isascii():  # An accent has two spellings, and a space has many.
        asked = " ".join(unicodedata.normalize("NFC", asked.decode()).split()).encode()
    asked = asked.translate(_AS_SPACES).strip()
    while b"  " in asked:  # Far quicker than splitting into words, and it runs for every row.
        asked = asked.replace(b"  ", b" ")
    return int.from_bytes(hashlib.blake2b(asked, digest_size=8).digest())


def as_lazy(tasks: Sequence[Task]) -> LazyTasks:
    """`tasks` as `LazyTasks`, so that they can be chained with those of a file."""
    if isinstance(tasks, LazyTasks):
        return tasks
    shapes = [(t.answer is None, *t.metadata, *map(type, t.metadata.values())) for t in tasks]
    sizes = [len(spelled_out(_messages(task)).encode(errors="replace")) for task in tasks]
    source = TaskTable(
        make=tasks.__getitem__,
        keys=keys_of(tasks),
        sizes=np.array(sizes, np.int64),
        shapes=np.array([*map(hash, shapes)], np.int64),
        graders=graders(tasks),
        content=digests.digest(tasks),
    )
    return LazyTasks.all_of(source)


def _tasks(items: Iterable[Task]) -> Sequence[Task]:
    if isinstance(items, TaskSet):
        return items._all
    if isinstance(items, LazyTasks):
        return items
    tasks = tuple(items)
    for task in tasks:
        require(isinstance(task, Task), f"A task set holds Tasks, not a {type(task).__name__}.")
    return tasks


def _joined(first: Sequence[Task], second: Sequence[Task]) -> Sequence[Task]:
    if not (isinstance(first, LazyTasks) or isinstance(second, LazyTasks)):
        return (*first, *second)
    a, b = as_lazy(first), as_lazy(second)
    origin = Origin(_joined, (first, second))
    if a.source is b.source:
        return LazyTasks(a.source, np.concatenate([a.rows, b.rows]), origin)
    return dataclasses.replace(chain([a, b]) if b else a, origin=origin)


def selected(tasks: Sequence[Task], mask: np.ndarray) -> Sequence[Task]:
    if isinstance(tasks, LazyTasks):
        return tasks.take(mask)
    return tuple(task for task, kept in zip(tasks, mask, strict=True) if kept)


def keys_of(tasks: Sequence[Task]) -> np.ndarray:
    if isinstance(tasks, LazyTasks):
        return tasks.keys
    return np.array([*map(identity, tasks)], np.uint64)


def _messages(task: Task) -> list[tuple[str, str]]:
    messages = chat(task.prompt)
    digests = ([picture.digest for picture in message.images] for message in messages)
    return with_digests([(message.role, message.content) for message in messages], digests)


def _without_answer_format(task: Task) -> list[tuple[str, str]]:
    added = task.answer_format and f"\n\n{task.answer_format}"
    return [(role, content.replace(added, "")) for role, content in _messages(task)]


def _choose(keys: np.ndarray, held_out: float | None) -> np.ndarray:
    """[N] whether each task is held out: those with the lowest keys, up to the count wanted."""
    distinct, copies = np.unique(keys, return_counts=True)
    total = len(keys)
    if held_out is None:
        enough = len(distinct) >= _FEWEST_TO_SPLIT
        wanted = min(_count(_DEFAULT_SHARE, total), _MOST_BY_DEFAULT) if enough else 0
    else:
        wanted = _count(held_out, total)
    require(wanted < total, f"held_out={held_out} leaves none of the {total} tasks to train on.")
    chosen, room = np.zeros(len(distinct), bool), wanted
    for index, count in enumerate(copies):
        if room == 0:
            break
        if count <= room:
            chosen[index], room = True, room - count
    if held_out is None and wanted and not chosen.any():  # Every prompt has many copies.
        chosen[0] = True
    require(
        chosen.any() or not wanted,
        f"held_out={held_out} is too few: every prompt occurs at least {copies.min()} "
        "times, and its copies stay together.",
    )
    return np.isin(keys, distinct[chosen])


def _count(held_out: float, total: int) -> int:
    """How many of `total` tasks a count or a share stands for."""
    whole = isinstance(held_out, numbers.Integral)
    require(
        isinstance(held_out, numbers.Real)
        and not isinstance(held_out, bool)
        and (held_out >= 0 if whole else 0 <= held_out < 1),
        f"held_out is a count of tasks or a share below 1, not {held_out!r}.",
    )
    return int(held_out) if whole or held_out == 0 else max(1, round(held_out * total))
