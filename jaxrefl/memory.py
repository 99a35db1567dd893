"""Texts that a method keeps between steps, and finds again by similarity and usefulness."""

import dataclasses
import functools
import re
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from jaxrefl import prompts
from jaxrefl.episodes import Task
from jaxrefl.field_checks import Checked, NonNegative, Positive
from jaxrefl.messages import chat

__all__ = ["Embed", "Entry", "Memory", "Retrieval", "bag_of_words", "topic"]

Embed: TypeAlias = Callable[[str], ArrayLike]

_BUCKETS = 1024
_OTHER_PICTURES = 0.9  # The similarity of one question about two pictures.


def bag_of_words(text: str) -> np.ndarray:
    """An embedding that needs no model: which words occur, hashed into a fixed number of places."""
    vector = np.zeros(_BUCKETS, np.float32)
    for word in set(re.findall(r"\w+", text.casefold())):
        vector[zlib.crc32(word.encode(errors="replace")) % _BUCKETS] = 1
    return vector


def topic(task: Task) -> str:
    """The text by which a task is compared with others: its last message."""
    messages = chat(task.prompt)
    return messages[-1].content if messages else ""


@dataclasses.dataclass(frozen=True)
class Entry:
    """A remembered text.

    Attributes:
      text: the text, such as a lesson.
      task: the id of the task that it came from.
      topic: that task's last message, by which the entry is found.
      utility: a moving average of the success of the attempts that read it.
      count: the number of those attempts, plus 1.
      pictures: the digests of that task's pictures.
    """

    text: str
    task: str
    topic: str
    utility: float = 0.5
    count: int = 1
    pictures: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class Memory:
    """Entries, the oldest first.

    It is immutable: `add` and `rate` return a new memory, to be kept in the method's state.

    Attributes:
      capacity: the most entries. Beyond it, the oldest are dropped.
    """

    entries: tuple[Entry, ...] = ()
    capacity: int = 4096

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> Entry:
        return self.entries[index]

    def add(self, texts: Iterable[tuple[Task, str]]) -> "Memory":
        """A copy with an entry for each (task, text), unless the text is empty or already there."""
        known = {(entry.task, entry.text): entry for entry in self.entries}
        for task, text in texts:
            if text.strip():
                entry = Entry(text, task.id, topic(task), pictures=_pictures(task))
                known.setdefault((task.id, text), entry)
        return dataclasses.replace(self, entries=tuple(known.values())[-self.capacity :])

    def rate(self, uses: Iterable[tuple[int, float]], step: float) -> "Memory":
        """A copy in which each (index, success) has moved that entry's utility, at rate `step`."""
        entries = list(self.entries)
        for index, success in uses:
            old = entries[index]
            utility = (1 - step) * old.utility + step * float(success)
            entries[index] = dataclasses.replace(old, utility=utility, count=old.count + 1)
        return dataclasses.replace(self, entries=tuple(entries))

    def guides(self, found: Iterable[Sequence[int]], template: str) -> list[prompts.Guide | None]:
        """For each list of indices, a note with those entries as {lessons}; None if it is empty."""
        texts = ("\n".join(self.entries[index].text for index in indices) for indices in found)
        return [prompts.note(template, lessons=text) if text else None for text in texts]

    def of(self, task: Task) -> list[Entry]:
        """The entries that came from `task`."""
        return [entry for entry in self.entries if entry.task == task.id]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Retrieval(Checked):
    """Ranks entries by `relevance * similarity + (1 - relevance) * (utility + explore * bonus)`.

    The similarity is a cosine between topics, a tenth less if the task has other pictures than the
    entry. The bonus is `sqrt(ln(sum of all counts) / count)`. Of two equal entries the newer comes
    first.

    Attributes:
      count: the most entries found for a task.
      threshold: the least similarity.
      own: whether a task finds the entries that came from itself.
      embed: from a text to a vector, such as a sentence encoder's `encode`.
    """

    count: Positive[int] = 1
    threshold: float = 0.4
    relevance: NonNegative[float] = 1.0
    explore: NonNegative[float] = 0.0
    own: bool = True
    embed: Embed = bag_of_words

    def __call__(self, memory: Memory, tasks: Sequence[Task]) -> list[list[int]]:
        """For each task, indices into `memory`, the best first."""
        if not memory:
            return [[] for _ in tasks]
        entries = memory.entries
        topics = np.stack([_unit_vector(self.embed, entry.topic) for entry in entries])
        utility, counts = np.array([(entry.utility, entry.count) for entry in entries]).T
        worth = utility + self.explore * np.sqrt(np.log(counts.sum()) / counts)
        found = []
        for task in tasks:
            # Rounded, so that hosts whose sums differ in the last bit still agree.
            similarity = np.round(topics @ _unit_vector(self.embed, topic(task)), 6)
            if own := _pictures(task):
                similarity[[entry.pictures != own for entry in entries]] *= _OTHER_PICTURES
            merit = self.relevance * similarity + (1 - self.relevance) * worth
            allowed = similarity >= self.threshold
            allowed &= self.own or np.array([entry.task != task.id for entry in entries])
            ranked = np.argsort(merit, kind="stable")[::-1]
            found.append(ranked[allowed[ranked]][: self.count].tolist())
        return found


def _pictures(task: Task) -> tuple[str, ...]:
    return tuple(picture.digest for message in chat(task.prompt) for picture in message.images)


@functools.lru_cache(maxsize=2**13)
def _unit_vector(embed: Embed, text: str) -> np.ndarray:
    vector = np.asarray(embed(text), np.float64)
    return vector / (np.linalg.norm(vector) or 1.0)
