"""The user's data as runs of format 1 read it, so that those runs go on with their own tasks.

That reader knew fewer fields, and added nothing to a prompt. A run stores a digest of its tasks,
and the held-out split comes from a hash of each prompt, so today's reader would change both.
The first runs of format 2 are served too: to them, a field such as "image" was only metadata.
"""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from jaxrefl.episodes import Task
from jaxrefl.errors import UserError
from jaxrefl.messages import chat
from jaxrefl.tasks import loader
from jaxrefl.tasks.files.column_names import Columns, Names
from jaxrefl.tasks.lazy import LazyTasks, Origin
from jaxrefl.tasks.loader import Loading
from jaxrefl.tasks.sets import TaskSet

_NAMES = Names(
    prompt=("prompt", "messages conversations", "question problem instruction query", "input"),
    system=("system system_prompt",),
    answer=(
        *("answer", "reward_model"),
        "ground_truth final_answer correct_answer expected_answer reference_answer target",
        "solution",
    ),
    **dict.fromkeys(("text", "label", "topic", "passage", "choices", "history", "tools"), ()),
    **dict.fromkeys(("question", "reasoning", "solution", "equation"), ()),
)

Rules: TypeAlias = Mapping[str, Any]
"""The fields of `Columns` in which an earlier reader differs from today's."""

_FORMAT_1: Rules = {"usual": _NAMES, "format_1": True, "text_only": True}
EARLIER: tuple[Rules, ...] = ({"text_only": True}, _FORMAT_1)
"""Each earlier reader, from the newest."""


def as_first_released(task_set: TaskSet) -> TaskSet:
    """The same data, with the prompts, split, verifiers and digest that format 1 gave it.

    It reads the files again, and repeats each split, slice and mixture that led to `task_set`.
    Tasks that did not come from `load` stay as they are.

    Raises:
      UserError: if format 1 refused the data.
    """
    return _Migration(_FORMAT_1, by_position=False).of(task_set)


def readings(task_set: TaskSet) -> Iterator[TaskSet]:
    """The sets that the user's code, which made `task_set`, may have made with `EARLIER` readers.

    A plain list does not record how its tasks were picked, so there are two candidates: the same
    rows of the file, or the same positions in the training and held-out sides.
    """
    for rules, by_position in itertools.product(EARLIER, (False, True)):
        # A slice or a mask may not fit a side that had another size.
        with contextlib.suppress(UserError, IndexError):
            yield _Migration(rules, by_position).of(task_set)


@contextlib.contextmanager
def reading(rules: Rules = _FORMAT_1) -> Iterator[None]:
    """Within this, `load` itself reads by those `rules`."""
    token = loader.COLUMNS.set(Columns(**rules))
    try:
        yield
    finally:
        loader.COLUMNS.reset(token)


class _Migration:
    """Makes tasks again by earlier `rules`. `readings` explains `by_position`."""

    def __init__(self, rules: Rules, by_position: bool) -> None:
        self._rules, self._by_position = rules, by_position
        self._made = functools.cache(self._make)

    def of(self, value: Any) -> Any:
        match value:
            case Loading(reader=reader):
                columns = dataclasses.replace(reader.columns, **self._rules)
                return dataclasses.replace(
                    value, reader=dataclasses.replace(reader, columns=columns)
                )
            case Origin():
                return self._made(value)
            case TaskSet(_origin=Origin() as origin) | LazyTasks(origin=Origin() as origin):
                return self._made(origin)
            case TaskSet():
                return TaskSet(self.of(value.train), self.of(value.held_out), value.name)
        return tuple(map(self._task, value))

    def _make(self, origin: Origin) -> Sequence[Task]:
        return origin.make(*map(self.of, origin.inputs))

    def _task(self, task: Task) -> Task:
        """A task of a plain list as it was read then, with the user's later changes to it."""
        for loaded, first in self._pairs.get(task.id, ()):
            if _asked(loaded) in _asked(task):
                changes = {
                    field.name: getattr(task, field.name)
                    for field in dataclasses.fields(task)
                    if getattr(task, field.name) != getattr(loaded, field.name)
                }
                if "prompt" in changes:
                    changes["prompt"] = _reworded(task, _asked(loaded), _asked(first))
                return dataclasses.replace(first, **changes)
        return task

    @functools.cached_property
    def _pairs(self) -> dict[str, list[tuple[Task, Task]]]:
        """By id, each recently loaded task, and the task that was in its place then."""
        pairs: dict[str, list[tuple[Task, Task]]] = {}
        for loading in reversed(loader.RECENT):
            with contextlib.suppress(UserError):  # It may have nothing to do with this run.
                now, first = loading.read(), self.of(loading).read()
                sides = [(now.train, first.train), (now.held_out, first.held_out)]
                for ours, theirs in sides if self._by_position else [(now, first)]:
                    for pair in zip(ours, theirs, strict=False):
                        pairs.setdefault(pair[0].id, []).append(pair)
        return pairs


def _asked(task: Task) -> str:
    return chat(task.prompt)[-1].content


def _reworded(task: Task, now: str, first: str) -> Any:
    if isinstance(task.prompt, str):
        return task.prompt.replace(now, first)
    return tuple(
        dataclasses.replace(message, content=message.content.replace(now, first))
        for message in chat(task.prompt)
    )
