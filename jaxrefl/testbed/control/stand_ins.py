"""Scripts that take the place of a model or a person. They support no claim about either."""

import dataclasses
import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxrefl.control import Simulated, Transition
from jaxrefl.control.environments import drawing, errand
from jaxrefl.control.environments.maze import MOVES, Maze
from jaxrefl.control.language import corpus, wording
from jaxrefl.control.part import Host
from jaxrefl.messages import Message
from jaxrefl.pictures import Picture

_FAR = """\
def far(state):
    return sum(abs(a - b) for a, b in zip(state["observation"], state["desired_goal"]))
"""
_REWARD = "def reward(state, action, next_state, terminated):\n    return "
MAZE_REWARDS = (
    '{"nearer": far(state) - far(next_state), "arrival": 30 * terminated}',
    '{"nearer": far(next_state) - far(state)}',
    '{"close": 1 / (1 + far(next_state)), "alive": 2 - 2 * terminated}',
    '{"centre": -sum(map(abs, next_state["observation"]))}',
    '{"moved": state["observation"] != next_state["observation"], "time": 1 - terminated}',
    '{"close": 1 / far(next_state)}',
)
"""The first is sound. The last divides by zero, and the others reward the wrong thing."""
BIT_REWARDS = (
    '{"arrival": terminated}',
    '{"nearer": far(state) - far(next_state)}',
    '{"ones": sum(next_state["observation"])}',
)
_OBSERVATION = "def observation(state):\n    return "
BIT_OBSERVATIONS = (
    'state["observation"] + state["desired_goal"]',
    '[a != b for a, b in zip(state["observation"], state["desired_goal"])]',
    "[far(state)]",
)
_DIRECTIONS = {
    "up": ("up", "north", "upwards"),
    "down": ("down", "south", "downwards"),
    "left": ("left", "west", "to the left"),
    "right": ("right", "east", "to the right"),
}
_COUNTS = ("one", "two", "three", "four", "five")
_DISLIKES = {"bad", "poor", "avoid", "not"}


def random_reward(prompt: Message, rng: np.random.Generator) -> str:
    """Any of `MAZE_REWARDS`, whatever it is told."""
    return f"```python\n{_FAR}\n{_REWARD}{rng.choice(MAZE_REWARDS)}\n```"


def random_change(prompt: Message, rng: np.random.Generator) -> str:
    """The program that it is shown, with one function swapped at random for another."""
    kinds = {_REWARD: BIT_REWARDS}
    if "def observation(state)" in prompt.content:
        kinds[_OBSERVATION] = BIT_OBSERVATIONS
    swapped, functions = rng.choice(list(kinds)), []
    for head, bodies in kinds.items():
        shown = [body for body in bodies if f"{head}{body}\n" in prompt.content]
        others = [body for body in bodies if body not in shown]
        functions.append(head + (shown[0] if shown and head != swapped else rng.choice(others)))
    return "\n".join(["```python", _FAR, *functions, "```"])


def maze_watcher(prompt: Message, rng: np.random.Generator) -> str:
    """Measures from the blue pixels to the green ones. A tenth of its answers are random."""
    far = [_apart(picture, drawing.BLUE, drawing.GREEN) for picture in prompt.images]
    if len(far) == 2:
        options, right = ["First", "Same", "Second"], 1 + np.sign(far[0] - far[1])
    elif "digit" in prompt.content:
        options, right = [*"0123456789"], max(9 - far[0], 0)
    else:
        options, right = ["No", "Yes"], far[0] == 0
    return options[rng.integers(len(options)) if rng.random() < 0.1 else int(right)]


def errand_watcher(prompt: Message, rng: np.random.Generator) -> str:
    """Measures from the grey pixels to those of the colour that is named, and is off by up to 1."""
    place = next(i for i, name in enumerate(errand.COLOURS) if f" {name} " in prompt.content)
    far = _apart(prompt.images[0], drawing.GREY, drawing.COLOURS[place]) - 1
    return str(np.clip(9 - far + rng.integers(-1, 2), 0, 9))


def direction_reader(prompt: Message, rng: np.random.Generator) -> str:
    """Spells out phrases such as "two steps up"."""
    legs = re.findall(r"(\w+) steps? (\w+)", prompt.content.partition("Advice:")[2])
    return " ".join(way for count, way in legs for _ in range(_COUNTS.index(count) + 1))


def word_list(prompt: Message, rng: np.random.Generator) -> str:
    """Reads the sentiment of the prompt's first line from a few words."""
    said = {*corpus.words(prompt.content.partition("\n")[0])}
    return "No" if said & _DISLIKES else "Neutral" if "nothing" in said else "Yes"


def described_walks() -> Iterator[dict[str, Any]]:
    """Walks of one or two legs in which a fifth of the steps stray, each with a sentence."""
    rng, ways = np.random.default_rng(0), list(_DIRECTIONS.values())
    plans = [(a,) for a in range(4)] + [
        (a, b) for a in range(4) for b in range(4) if a // 2 != b // 2
    ]
    for plan in plans * 5:
        actions = np.repeat(plan, rng.integers(3, 8, len(plan)))
        actions = np.where(
            rng.random(len(actions)) < 0.2, rng.integers(4, size=len(actions)), actions
        )
        legs = (f"{rng.choice(['go', 'walk', 'head'])} {rng.choice(ways[way])}" for way in plan)
        yield {"text": " and then ".join(legs), "actions": actions.tolist()}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Guide(Simulated):
    """Says the first five steps of a shortest way through a maze."""

    def remark(self, host: Host, clip: Transition, total: float, is_mistaken: bool) -> str:
        maze, seen = wording.bare(host.env), wording.state_of(host.env, clip[0].observation)
        assert isinstance(maze, Maze)
        here, goal = (np.array(maze.cell(seen[name])) for name in ("achieved_goal", "desired_goal"))
        far, ways = np.pad(maze.distances[..., *goal], 1, constant_values=np.inf), list[str]()
        while far[*here + 1] and len(ways) < len(_COUNTS):
            move = far[*(here + MOVES + 1).T].argmin()
            here = here + MOVES[move]
            ways.append(maze.action_names[move])
        legs = [(len([*run]), way) for way, run in itertools.groupby(ways)]
        said = (f"{_COUNTS[n - 1]} {'steps' if n > 1 else 'step'} {way}" for n, way in legs)
        return f"Go {', then '.join(said)}."


@dataclasses.dataclass(frozen=True, kw_only=True)
class Onlooker(Simulated):
    """Judges a choice among `Heaps`, names the best object on offer, or describes a colour."""

    def remark(self, host: Host, clip: Transition, total: float, is_mistaken: bool) -> str:
        env: Any = wording.bare(host.env)
        values, manner = np.array(env.values), host.rng.integers(3)
        if manner == 0:
            return "Good job!" if (total > 0) != is_mistaken else "That was a poor choice."
        if manner == 1:
            offered = wording.state_of(host.env, clip[0].observation)["offered"].any(0)
            return f"Get the {env.features[np.where(offered, values, -np.inf).argmax()]}."
        first = 3 * host.rng.integers(3)
        worth = ("bad", "worth nothing", "good")[int(np.sign(values[first : first + 3].sum())) + 1]
        return f"The {env.features[first].split()[0]} ones are {worth}."


def _apart(picture: Picture, first: np.ndarray, second: np.ndarray) -> int:
    """The cells between two colours, in rows and columns. It is 0 if one covers the other."""
    cells = picture.array()[1::4, 1::4]
    places = [np.argwhere((cells == colour).all(-1)) for colour in (first, second)]
    return int(np.abs(places[0][0] - places[1][0]).sum()) if all(map(len, places)) else 0
