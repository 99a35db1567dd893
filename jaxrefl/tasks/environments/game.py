"""What the built-in environments share: the turn limit, the rewards and the feedback."""

import abc
import dataclasses
import functools
import math
import random
from collections.abc import Callable, Mapping

from jaxrefl.episodes import Env, Feedback, FeedbackLevel, Task
from jaxrefl.messages import Chat, Prompt
from jaxrefl.tasks.feedback_levels import at_level, check_level
from jaxrefl.tasks.generating import Level, Problem, sides
from jaxrefl.tasks.sets import TaskSet
from jaxrefl.tasks.tools.toolbox import ERROR

_GRAIN = 64  # Multiples of 1/64 add up without rounding, so a win totals exactly 1.


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What came of a reply.

    Attributes:
      observation: what the model reads next, or None if the game is over.
      fault: what was wrong with the reply. A game that ends with none is won.
    """

    observation: Prompt | None
    fault: str = ""


WON = Outcome(None)


def answered(results: Chat) -> Outcome:
    """The outcome of tool calls, whose fault is the first error among their `results`."""
    errors = (m.content for m in results if m.content.startswith(ERROR))
    return Outcome(results, next(errors, "").removeprefix(ERROR))


class Game(Env, abc.ABC):
    """An environment whose task holds all of its randomness.

    A turn's reward is half of its change in `progress`, and a win's reward brings the total to 1.
    So going back and forth earns nothing, and only a win totals 1.

    Attributes:
      turns_left: counts down from the task's `metadata["turns"]`.
    """

    def __init__(self, task: Task, level: FeedbackLevel | None = None) -> None:
        self.task, self._level = task, level

    @abc.abstractmethod
    def start(self) -> Prompt:
        """Sets up the first state, and returns the opening."""

    @abc.abstractmethod
    def play(self, reply: str) -> Outcome:
        """Moves to the next state."""

    @abc.abstractmethod
    def progress(self) -> float:
        """From 0 in the first state to 1. It is negative where the game is further from won."""

    def reset(self, seed: int) -> Prompt:
        self.turns_left: int = self.task.metadata["turns"]
        self._paid, self._first_fault = 0.0, ""
        return self.start()

    def step(self, reply: str) -> tuple[Prompt | None, Feedback]:
        self.turns_left -= 1
        outcome = self.play(reply)
        if outcome == WON:
            return None, Feedback(1 - self._paid, level=self._level)
        observation, text = outcome.observation, outcome.fault
        if observation is not None and not self.turns_left:
            observation, text = None, f"You ran out of turns. {self._first_fault or text}".strip()
        if outcome.fault and not self._first_fault:
            turn = self.task.metadata["turns"] - self.turns_left
            self._first_fault = f"The first mistake was in turn {turn}: {outcome.fault}"
        earned = math.floor(self.progress() * _GRAIN / 2) / _GRAIN
        given, self._paid = Feedback(earned - self._paid, text), earned
        hint = self.task.metadata["hint"]
        return observation, at_level(self._level, given, hint=hint, answer=self.task.answer)


def games(
    name: str,
    game: type[Game],
    draw: Callable[[random.Random, Level], Problem],
    levels: Mapping[int, Level],
    feedback: FeedbackLevel | None,
    level: int,
    size: int,
    held_out: int,
    seed: int,
) -> TaskSet:
    """Tasks played in `game`. Each problem's metadata has its "turns" and a "hint"."""
    check_level(feedback)
    env = functools.partial(game, level=feedback)
    train, test = (
        [
            Task(f"{name}/{side}/{index}", p.question, p.answer, p.metadata, env=env)
            for index, p in enumerate(problems)
        ]
        for side, problems in sides(
            name, draw, levels, level=level, size=size, held_out=held_out, seed=seed
        ).items()
    )
    return TaskSet(train, test, name)
