"""A step's episodes as trees: each first attempt, with all that descends from it."""

import dataclasses
from collections.abc import Iterable
from typing import Any, TypeAlias

Record: TypeAlias = dict[str, Any]

_BYTES_PER_TOKEN = 36  # Its text and its traces, on the page.


@dataclasses.dataclass(eq=False)
class EpisodeTree:
    """A first attempt and the episodes that descend from it, each after its parent.

    Attributes:
      step: the training step.
      position: its place among the trees of the step.
      records: as in episodes/, with the number of "tokens" in place of a turn's "ids".
      before: by the id of a retry, the try that it follows.
    """

    step: int
    position: int
    records: list[Record] = dataclasses.field(default_factory=list)
    before: dict[str, Record] = dataclasses.field(default_factory=dict)

    def change(self, record: Record) -> str | None:
        """Whether a retry "fixed" a failure, or did "worse" than the try before it."""
        if record["id"] not in self.before:
            return None
        before = self.before[record["id"]]
        was_solved, is_solved = solved(before), solved(record)
        if was_solved is None or is_solved is None:
            return None
        if was_solved != is_solved:
            return "fixed" if is_solved else "worse"
        old, new = result(before), result(record)
        scores_less = old is not None and new is not None and new < old
        return "worse" if scores_less and not is_solved else None

    def changes(self) -> set[str]:
        return {change for change in map(self.change, self.records) if change}

    def lineage(self, record: Record) -> list[Record]:
        """The episodes from the first attempt down to `record`."""
        parent = next((r for r in self.records if r["id"] == record["parent"]), None)
        return [*self.lineage(parent), record] if parent else [record]

    def size(self, has_traces: bool = True) -> int:
        """About how many bytes it takes on the page."""
        size = 0
        for record in self.records:
            messages = [*record["opening"], *(record["guided_prompt"] or ())]
            for turn in record["turns"]:
                messages += [*turn["observation"], *turn["feedback"].get("example", ())]
                size += 300 + len(turn["text"]) + len(turn["feedback"]["text"])
                size += _BYTES_PER_TOKEN * turn["tokens"] if has_traces else 0
            size += 300 + sum(30 + len(message["content"]) for message in messages)
        return size


def result(record: Record) -> float | None:
    """The task's own score, even where a method's reward took its place."""
    outcome = record.get("outcome")
    return record["score"] if outcome is None else outcome


def solved(record: Record) -> bool | None:
    """Whether the episode was right, or None if nothing decided that."""
    if "solved" in record:
        return record["solved"]
    score = result(record)  # In runs from before "solved" was recorded, the score decided.
    return None if score is None else score >= 1


def group(step: int, records: Iterable[Record]) -> list[EpisodeTree]:
    """Groups a step's episodes into trees. One whose parent is not among them starts a new tree."""
    trees: list[EpisodeTree] = []
    known: dict[str, tuple[EpisodeTree, Record | None]] = {}  # By id: its tree, and its latest try.
    for record in records:
        if record["parent"] in known:
            tree, latest = known[record["parent"]]
        else:
            tree, latest = EpisodeTree(step, len(trees)), None
            trees.append(tree)
        tree.records.append(record)
        for turn in record["turns"]:  # The ids are most of a record's memory, and are not shown.
            turn["tokens"] = len(turn.pop("ids"))
        if record["played"] and record["role"] != "graded":  # That is a given text, not a try.
            if latest and record["role"] != "resample":  # That was told nothing of the failure.
                tree.before[record["id"]] = latest
            latest = record
        known[record["id"]] = (tree, latest)
    return trees
