"""Generates task sets whose training and held-out tasks never overlap, with worked examples."""

import collections
import dataclasses
import hashlib
import itertools
import numbers
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from jaxrefl.bounds import MOST_TASKS
from jaxrefl.episodes import Feedback, FeedbackLevel, Task, Verifier
from jaxrefl.errors import require
from jaxrefl.messages import Message
from jaxrefl.tasks.feedback_levels import leveled
from jaxrefl.tasks.sets import TaskSet

Level = TypeVar("Level")

_FEWEST_EXAMPLES = 800  # Even a small set needs examples of every kind to choose from.
_PATIENCE = 20_000  # After this many draws with no new problem, a level has run out.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Problem:
    """A task as a generator draws it.

    Attributes:
      question: the user's message.
      answer: a right reply.
      worked: a right reply as an example shows it, if that differs from `answer`.
      key: problems with equal keys are on the same side of the split, for every seed and size.
      kind: problems of one kind serve as examples for each other.
      metadata: what the verifier needs.
    """

    question: str
    answer: str
    worked: str | None = None
    key: str
    kind: str = ""
    metadata: Mapping[str, Any] = dataclasses.field(default_factory=dict)


def generate(
    name: str,
    draw: Callable[[random.Random, Level], Problem],
    levels: Mapping[int, Level],
    verifier: Verifier,
    feedback: FeedbackLevel | None,
    *,
    system: str,
    level: int,
    size: int,
    held_out: int,
    seed: int,
) -> TaskSet:
    """`size` training and `held_out` held-out tasks, all distinct, from `draw` at one level."""
    drawn = sides(name, draw, levels, level=level, size=size, held_out=held_out, seed=seed)
    verifier = leveled(verifier, feedback)

    def tasks(side: str) -> list[Task]:
        rng = random.Random(f"{seed} {side} examples")
        return [
            Task(
                f"{name}/{side}/{index}",
                (Message("system", system), Message("user", problem.question)),
                problem.answer,
                {**problem.metadata, "example": _example(rng, problem, kinds, pool)},
                verifier=verifier,
            )
            for index, problem in enumerate(drawn[side])
        ]

    pool = drawn["train"]
    if size < _FEWEST_EXAMPLES:
        pool = _distinct(draw, levels[level], seed, _FEWEST_EXAMPLES, held_out=False)
    kinds = collections.defaultdict(list)
    for problem in pool:
        kinds[problem.kind].append(problem)
    return TaskSet(tasks("train"), tasks("held-out"), name)


def sides(
    name: str,
    draw: Callable[[random.Random, Level], Problem],
    levels: Mapping[int, Level],
    *,
    level: int,
    size: int,
    held_out: int,
    seed: int,
) -> dict[str, list[Problem]]:
    """`size` "train" and `held_out` "held-out" problems, all distinct, from `draw` at one level."""
    require(level in levels, f"{name} has levels 1 to {len(levels)}, not {level!r}.")
    check_counts(name, size=size, held_out=held_out)
    found = {}
    for side, option, count in (("train", "size", size), ("held-out", "held_out", held_out)):
        require(count <= MOST_TASKS, f"{name}: {option} cannot be above {MOST_TASKS:,}.")
        found[side] = _distinct(draw, levels[level], seed, count, held_out=side != "train")
        require(
            len(found[side]) == count,
            f"{name} has only about {len(found[side])} distinct {side} tasks at level {level}, "
            f"not {count}. Ask for fewer, or for a higher level.",
        )
    return found


def check_counts(name: str, **counts: int) -> None:
    """Refuses an option that is not a whole number from 0 up. A `size` must be at least 1."""
    for option, count in counts.items():
        least = int(option == "size")
        require(
            isinstance(count, numbers.Integral) and count >= least,
            f"{name} needs a whole number of at least {least} for {option}, not {count!r}.",
        )


def verdict(task: Task, fault: str | None) -> Feedback:
    """A score of 1 if there is no `fault`. Otherwise 0, with the fault and the task's example."""
    return (
        Feedback(1.0) if fault is None else Feedback(0.0, fault, example=task.metadata["example"])
    )


def _distinct(
    draw: Callable[[random.Random, Level], Problem],
    level: Level,
    seed: int,
    count: int,
    *,
    held_out: bool,
) -> list[Problem]:
    """Up to `count` distinct training or held-out problems. A fifth of all keys are held out."""
    rng = random.Random(f"{seed} {held_out}")
    found: dict[tuple[str, str], Problem] = {}
    misses = 0
    while len(found) < count and misses < _PATIENCE:
        problem = draw(rng, level)
        reserved = int.from_bytes(hashlib.sha256(problem.key.encode()).digest()) % 5 == 0
        misses += 1
        # A game may hide what sets its problems apart, and open them all with the same words.
        if reserved == held_out and (problem.question, problem.key) not in found:
            found[problem.question, problem.key] = problem
            misses = 0
    return list(found.values())


def _example(
    rng: random.Random,
    problem: Problem,
    kinds: Mapping[str, Sequence[Problem]],
    pool: Sequence[Problem],
) -> tuple[Message, Message]:
    """A solved problem from `pool`, of the same kind if possible, that does not show the answer."""
    similar = kinds.get(problem.kind, ())
    start = rng.randrange(len(similar) or 1)
    rotated = (similar[(start + i) % len(similar)] for i in range(len(similar)))
    other = next(
        other
        for other in itertools.chain(rotated, pool)
        if other.key != problem.key
        and problem.answer not in f"{other.question}\n{other.worked or other.answer}"
    )
    return Message("user", other.question), Message("assistant", other.worked or other.answer)
