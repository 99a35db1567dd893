"""A hash of tasks that is the same in every process, by which a resumed run knows its data."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Mapping, Sequence, Set

from jaxrefl.episodes import Feedback, Task
from jaxrefl.messages import Message, chat
from jaxrefl.pictures import Picture, Video
from jaxrefl.tasks.lazy import LazyTasks

# These fields repeat a part of another field, and the digests of format 1 were made without them.
_NOT_HASHED = {(Message, "calls"), (Task, "answer_format")}
# These count only if they are set, so that a task without pictures keeps its digest.
_HASHED_IF_SET = {(Message, "images"), (Feedback, "images")}


def digest(tasks: Sequence[Task]) -> str:
    """A hash of the ids, prompts, answers and metadata of `tasks`, in their order."""
    if isinstance(tasks, LazyTasks):
        return tasks.digest()
    hashed = hashlib.sha256()
    for task in tasks:
        messages = [(m.role, m.content, *m.images) for m in chat(task.prompt)]
        content = [task.id, messages, task.answer, task.metadata]
        hashed.update(json.dumps(_plain(content)).encode())
    return hashed.hexdigest()


def _plain(value: object) -> object:
    """`value` as JSON data that is the same in every process."""
    match value:
        case str() | int() | float() | None:
            return value
        case Picture() | Video():
            return value.digest
        case Mapping():
            return {"items": sorted(map(_plain, value.items()), key=json.dumps)}
        case Set():
            return sorted(map(_plain, value), key=json.dumps)
        case list() | tuple():
            return [_plain(item) for item in value]
    if hasattr(value, "tolist"):  # The repr of a large array leaves most of it out.
        return _plain(value.tolist())
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value) if _is_hashed(value, field.name)]
        return [_plain(getattr(value, name)) for name in names]
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))


def _is_hashed(record: object, name: str) -> bool:
    if (type(record), name) in _HASHED_IF_SET:
        return bool(getattr(record, name))
    return (type(record), name) not in _NOT_HASHED
