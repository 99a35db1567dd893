"""A garden with many goals, which reports every goal that a player happens to reach."""

import dataclasses
import itertools
import random
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from jaxrefl.episodes import REACHED, Feedback, FeedbackLevel
from jaxrefl.messages import Prompt
from jaxrefl.tasks.environments.game import WON, Game, Outcome, games
from jaxrefl.tasks.generating import Problem
from jaxrefl.tasks.sets import TaskSet

_COLOURS = ("black", "blue", "brown", "green", "grey", "red", "white", "yellow")
_KINDS = {
    "water": ("cactus", "daisy", "fern", "lily", "oak", "rose", "tulip", "vine"),
    "food": ("cat", "dog", "duck", "goat", "hen", "lamb", "mouse", "rabbit"),
}
_RULES = (
    "You can hold one thing at a time. A plant grows when you give it water, and an animal when "
    "you give it food. Reply with one of these actions:"
)


class _Level(NamedTuple):
    of_each_kind: int
    most_to_grow: int
    turns: int


_LEVELS = {1: _Level(1, 1, 3), 2: _Level(2, 1, 4), 3: _Level(2, 2, 7)}


def garden(
    *,
    level: int = 1,
    size: int = 1000,
    held_out: int = 100,
    seed: int = 0,
    feedback: FeedbackLevel | None = None,
) -> TaskSet:
    """Hold a thing, or make a plant or an animal grow: one garden, with many goals.

    Only reaching the goal is rewarded. A task has the fields "goal" and "actions". Each turn's
    feedback has a part "reached/GOAL" for every goal that the turn was the first to reach, whether
    or not it is the task's. No observation depends on the goal.

    Args:
      level: 1 has one plant and one animal, and 2 has two of each. In 3 a goal may be to grow two.
      size: the number of training tasks.
      held_out: the number of held-out tasks.
      seed: selects the tasks.
      feedback: "score", "fault", "hint" or "answer". By default, the fault.
    """
    return games("garden", _Garden, _draw, _LEVELS, feedback, level, size, held_out, seed)


def _goals(needs: Mapping[str, str], most: int) -> dict[str, tuple[str, ...]]:
    """Each goal, and what it asks to grow. `needs` says what each living thing grows on."""
    sets = (some for n in range(most) for some in itertools.combinations(sorted(needs), n + 1))
    growing = {"grow the " + " and the ".join(some): some for some in sets}
    return {f"hold the {thing}": () for thing in (*_KINDS, *sorted(needs))} | growing


def _plan(goal: str, to_grow: Iterable[str], needs: Mapping[str, str], held: str) -> list[str]:
    """The fewest actions that reach `goal`."""
    if goal.startswith("hold"):
        return [goal.replace("hold", "take", 1)]
    ordered = sorted(to_grow, key=lambda thing: needs[thing] != held)
    steps = [x for one in ordered for x in (f"take the {needs[one]}", f"give it to the {one}")]
    return steps[1:] if steps[0] == f"take the {held}" else steps


class _Garden(Game):
    def start(self) -> Prompt:
        self._needs: Mapping[str, str] = self.task.metadata["needs"]
        self._goals = _goals(self._needs, self.task.metadata["most_to_grow"])
        self._held, self._grown, self._reached = "", set[str](), list[str]()
        return self.task.prompt

    def step(self, reply: str) -> tuple[Prompt | None, Feedback]:
        before = len(self._reached)
        observation, feedback = super().step(reply)
        parts = {REACHED + goal: 1.0 for goal in self._reached[before:]}
        return observation, dataclasses.replace(feedback, parts=parts)

    def play(self, reply: str) -> Outcome:
        seen, fault = self._act(_last_named(reply, self.task.metadata["actions"]))
        for goal, to_grow in self._goals.items():
            is_met = self._grown >= {*to_grow} if to_grow else goal == f"hold the {self._held}"
            if is_met and goal not in self._reached:
                self._reached.append(goal)
        if self.task.metadata["goal"] in self._reached:
            return WON
        holding = f"the {self._held}" if self._held else "nothing"
        return Outcome(f"{seen or fault} You hold {holding}.".strip(), fault)

    def progress(self) -> float:
        return 0.0

    def expert(self) -> str:
        goal = self.task.metadata["goal"]
        left = [thing for thing in self._goals[goal] if thing not in self._grown]
        return _plan(goal, left, self._needs, self._held)[0]

    def _act(self, action: str | None) -> tuple[str, str]:
        """What came of an action that worked, or else what was wrong with it."""
        if action is None:
            return "", "That is none of the actions."
        verb, _, thing = action.partition(" the ")
        if verb == "take":
            self._held = thing
            return "", ""
        if self._held != self._needs[thing]:
            return "", f"The {thing} does not grow on what you hold."
        self._held = ""
        self._grown.add(thing)
        return f"The {thing} has grown.", ""


def _last_named(reply: str, actions: Sequence[str]) -> str | None:
    text = " ".join(reply.lower().split())
    named = re.findall(rf"\b(?:{'|'.join(actions)})\b", text)
    return named[-1] if named else None


def _draw(rng: random.Random, level: _Level) -> Problem:
    needs = {
        f"{rng.choice(_COLOURS)} {name}": supply
        for supply, names in _KINDS.items()
        for name in rng.sample(names, level.of_each_kind)
    }
    goal, to_grow = rng.choice([*_goals(needs, level.most_to_grow).items()])
    things = sorted([*_KINDS, *needs])
    actions = [*(f"take the {x}" for x in things), *(f"give it to the {x}" for x in sorted(needs))]
    hint = " ".join(f"The {thing} grows on {needs[thing]}." for thing in to_grow)
    return Problem(
        question="\n".join([f"Your goal is to {goal}.", _RULES, *actions]),
        answer="\n".join(_plan(goal, to_grow, needs, held="")),
        key=", ".join(things),
        metadata={
            "goal": goal,
            "actions": actions,
            "needs": needs,
            "most_to_grow": level.most_to_grow,
            "turns": level.turns,
            "hint": hint or "You hold what you took last.",
        },
    )
