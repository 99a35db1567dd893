"""Which tasks a model was trained on, so that no evaluation reports them as held out."""

from __future__ import annotations

import base64
import collections
import dataclasses
import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxrefl.episodes import Task
from jaxrefl.messages import Message, chat
from jaxrefl.tasks.lazy import LazyTasks, graders, representatives
from jaxrefl.tasks.sets import identity, key_of, keys_of, selected

_TASKS_SAMPLED = 200


@dataclasses.dataclass(frozen=True, eq=False)
class Seen:
    """The tasks that a model was trained on, at 8 bytes each.

    Attributes:
      keys: [N] hashes of what the tasks ask, sorted.
      systems: for each training set whose tasks all have the same system message, that message, or
        "" if they have none. The same question under another such message is the same task.
    """

    keys: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.uint64))
    systems: frozenset[str] = frozenset()

    @classmethod
    def of(cls, train: Sequence[Task]) -> Seen:
        keys = keys_of(train)
        if _needs_a_closer_look(train):
            keys = np.fromiter(_training_keys(train, keys.tolist()), np.uint64)
        system = _shared_system(train)
        return cls(np.unique(keys), frozenset(() if system is None else [system]))

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Seen:
        keys = np.frombuffer(base64.b64decode(record["keys"], validate=True), "<u8")
        return cls(keys.astype(np.uint64), frozenset(record["systems"]))

    def as_json(self) -> dict[str, Any]:
        keys = base64.b64encode(self.keys.astype("<u8").tobytes()).decode()
        return {"keys": keys, "systems": sorted(self.systems)}

    def __or__(self, other: Seen) -> Seen:
        return Seen(np.union1d(self.keys, other.keys), self.systems | other.systems)

    def includes(self, tasks: Sequence[Task]) -> np.ndarray:
        """[N] whether each of `tasks` was trained on."""
        found = np.isin(keys_of(tasks), self.keys)
        if not (len(self.keys) and len(tasks)):
            return found
        system = _shared_system(tasks)
        others = () if system is None else self.systems - {system}
        if others or _needs_a_closer_look(tasks):
            for index, task in enumerate(tasks):
                forms = [task, *(_with_system(task, other) for other in others)]
                found[index] |= any(map(self._includes, forms))
        if self._has(_SOME_TESTS_WITHHELD):
            for index, task in enumerate(tasks):
                found[index] |= self._ran_its_tests(task)
        return found

    def _includes(self, task: Task) -> bool:
        has_plain_form = task.env is not None and task.answer is not None
        return self._has(identity(task)) or (has_plain_form and self._has(_without_env(task)))

    def _ran_its_tests(self, task: Task) -> bool:
        """Whether training had this problem, and did not keep back the tests that grade it here."""
        withheld = _withheld_tests(task)
        is_graded_by_withheld = withheld and task.metadata["suite"].final
        if is_graded_by_withheld and self._has(_test_key(task, withheld)):
            return False
        return self._has(_test_key(task, ()))

    def _has(self, key: int) -> bool:
        place = np.searchsorted(self.keys, np.uint64(key))
        return bool(place < len(self.keys) and self.keys[place] == np.uint64(key))


_SOME_TESTS_WITHHELD = key_of(b"\0some tests were withheld")


@dataclasses.dataclass(frozen=True)
class Part:
    """Tasks that are measured together, and give one line of eval.jsonl.

    Attributes:
      name: that of their set, or one that says that they were trained on.
      tasks: either all held out or all trained on.
      trained: which of the two.
      left_out: how many tasks of the set are not among them because they were trained on.
    """

    name: str
    tasks: Sequence[Task]
    trained: bool = False
    left_out: int = 0

    @property
    def fields(self) -> dict[str, Any]:
        """What the line says about the tasks. Lines with one digest are about the same ones."""
        digest = hashlib.sha256(keys_of(self.tasks).astype("<u8").tobytes()).hexdigest()[:12]
        rare = {"trained": self.trained, "left_out": self.left_out}
        return {"digest": digest} | {name: value for name, value in rare.items() if value}


def separate(
    sets: Mapping[str, Sequence[Task]], seen: Seen, limit: int | None, whole: bool = False
) -> list[Part]:
    """What to measure of `sets`: each without its trained tasks, and then cut to `limit`.

    Trained tasks are measured too, last and under a name that says so, if a set has no others or
    is wanted `whole`.
    """
    held_out, trained = [], []
    for name, tasks in sets.items():
        if not tasks or limit == 0:
            continue
        known = seen.includes(tasks)
        if not known.all():
            held_out.append(Part(name, selected(tasks, ~known)[:limit], left_out=int(known.sum())))
        if known.all() or (whole and known.any()):
            label = _trained_name(name, bool(known.all()), sets)
            trained.append(Part(label, selected(tasks, known)[:limit], trained=True))
    return [*held_out, *trained]


def _trained_name(name: str, is_whole_set: bool, sets: Mapping[str, Any]) -> str:
    if is_whole_set and name.lower().startswith("train"):
        return name
    label = "trained" if name == "held_out" else f"{name}_trained"
    while label in sets:
        label += "_"
    return label


def _needs_a_closer_look(tasks: Sequence[Task]) -> bool:
    """Whether some task is more than its prompt. The rows of a plain data file need not be made."""
    if graders(tasks)["env"]:
        return True
    some = representatives(tasks) if isinstance(tasks, LazyTasks) else tasks
    return any(map(_withheld_tests, some))


def _training_keys(train: Sequence[Task], keys: Sequence[int]) -> Iterator[int]:
    """The keys of tasks among which are environments, or programs with tests that are withheld."""
    prompts: dict[int, set[int]] = collections.defaultdict(set)
    for task, key in zip(train, keys, strict=True):
        if withheld := _withheld_tests(task):
            # Without its plain key, since the problem may be graded by the withheld tests.
            yield from (_SOME_TESTS_WITHHELD, _test_key(task, ()))
            if not task.metadata["suite"].final:
                yield _test_key(task, withheld)
            continue
        yield key
        if task.env is not None and task.answer is not None:
            prompts[_without_env(task)].add(key)
    # An environment's task is told by its id, which differs between files. That is needed only
    # where tasks open with the same words, as games do. A question of its own identifies it.
    if len(prompts) > 1 and 2 * len(prompts) > sum(map(len, prompts.values())):
        yield from (prompt for prompt, tasks in prompts.items() if len(tasks) == 1)


def _without_env(task: Task) -> int:
    return identity(dataclasses.replace(task, env=None))


def _withheld_tests(task: Task) -> Sequence[int]:
    """The tests of a programming task that training never runs. See `tasks.code`."""
    return sorted(getattr(task.metadata.get("suite"), "held_out", ()))


def _test_key(task: Task, tests: Sequence[int]) -> int:
    return key_of(f"\0{identity(task)} without the tests {list(tests)}".encode())


def _shared_system(tasks: Sequence[Task]) -> str | None:
    """The system message that all of `tasks` have, "" if none has one, and None if they differ."""
    some = tasks[:: math.ceil(len(tasks) / _TASKS_SAMPLED) or 1]
    openings = (chat(task.prompt)[:1] for task in some)
    systems = {"".join(m.content for m in first if m.role == "system") for first in openings}
    return systems.pop() if len(systems) == 1 else None


def _with_system(task: Task, system: str) -> Task:
    messages = chat(task.prompt)
    rest = messages[1:] if messages and messages[0].role == "system" else messages
    return dataclasses.replace(task, prompt=(Message("system", system), *rest) if system else rest)
