"""Video games from gymnax, which a model plays from their frames."""

import dataclasses
import functools
import re
from typing import Any, NamedTuple

import numpy as np

from jaxrefl.episodes import Env, Feedback, Task
from jaxrefl.errors import require, unknown
from jaxrefl.messages import Chat, Message
from jaxrefl.pictures import Picture
from jaxrefl.tasks.adapters.textarena_games import seeds_by_side
from jaxrefl.tasks.generating import check_counts
from jaxrefl.tasks.sets import TaskSet

_ZOOM = 8
_WHITE, _GREY, _RED = (255, 255, 255), (110, 110, 110), (255, 0, 0)
_GREEN, _BLUE = (0, 255, 0), (0, 90, 255)


class _Game(NamedTuple):
    """A game of gymnax's. `colours` has one for each channel, and the first is drawn on top."""

    id: str
    rules: str
    moves: tuple[str, ...]
    colours: tuple[tuple[int, int, int], ...]
    points: int
    turns: int


_GAMES = {
    "catch": _Game(
        "Catch-bsuite",
        "A ball falls. Move the paddle in the bottom row to catch it.",
        ("left", "stay", "right"),
        (_WHITE,),
        points=1,
        turns=9,
    ),
    "breakout": _Game(
        "Breakout-MinAtar",
        "Keep the white ball in play with the green paddle. Each blue brick that it breaks scores. "
        "Grey is where the ball just was.",
        ("stay", "left", "right"),
        (_GREEN, _WHITE, _GREY, _BLUE),
        points=2,
        turns=32,
    ),
    "space-invaders": _Game(
        "SpaceInvaders-MinAtar",
        "You are the green cannon, and your shots are white. Each blue alien that you hit scores. "
        "Avoid their red shots.",
        ("stay", "left", "right", "fire"),
        (_GREEN, _BLUE, _BLUE, _BLUE, _WHITE, _RED),
        points=4,
        turns=32,
    ),
}


def arcade(
    *,
    game: str = "catch",
    points: int | None = None,
    turns: int | None = None,
    size: int = 1000,
    held_out: int = 100,
    seed: int = 0,
) -> TaskSet:
    """Play a video game from its frames, one move a turn. It needs the extra `control`.

    Each point is a milestone, and the score is the share of them that was reached. The expert
    searches the game's own simulator. A task is one of the game's seeds, and these games have few
    openings, so held-out tasks repeat those of training.

    Args:
      game: bsuite's "catch", or MinAtar's "breakout" or "space-invaders".
      points: how many win. By default 1, 2 and 4.
      turns: how many moves there are for that. By default 9, 32 and 32. `Sampling.max_turns` must
        allow them.
      size: the number of training tasks.
      held_out: the number of held-out tasks.
      seed: selects the tasks.
    """
    if game not in _GAMES:
        raise unknown("game", game, _GAMES)
    check_counts("arcade", size=size, held_out=held_out, seed=seed)
    given = {name: x for name, x in (("points", points), ("turns", turns)) if x is not None}
    for name, count in given.items():
        require(type(count) is int and count > 0, f"{name} is 1 or more, not {count!r}.")
    chosen = _GAMES[game]
    _simulator(chosen.id)  # So that a missing package is reported now.
    prompt = f"{chosen.rules} Reply with a single move: {', '.join(chosen.moves)}."
    goal = {"points": chosen.points, "turns": chosen.turns, **given}
    env = functools.partial(_Play, chosen)
    train, unseen = (
        [
            Task(f"{game}/{side}/{index}", prompt, None, {"seed": own, **goal}, env=env)
            for index, own in enumerate(seeds)
        ]
        for side, seeds in seeds_by_side(seed, size, held_out).items()
    )
    return TaskSet(train, unseen, "arcade")


@functools.cache
def _simulator(name: str) -> Any:
    from jaxrefl.tasks.adapters.arcade_simulator import Simulator  # It imports JAX.

    return Simulator(name)


@dataclasses.dataclass
class _Play(Env):
    """A reply's move is the last one that it names. If it names none, the player stays."""

    game: _Game
    task: Task

    def reset(self, seed: int) -> Chat:
        self._simulator = _simulator(self.game.id)
        self._now = self._simulator.start(self.task.metadata["seed"])
        self._plan: list[int] = []
        return (Message("user", str(self.task.prompt), images=(self._frame(),)),)

    def step(self, reply: str) -> tuple[Chat | None, Feedback]:
        named = re.findall(rf"\b({'|'.join(self.game.moves)})\b", reply.lower())
        action = self.game.moves.index(named[-1] if named else "stay")
        self._plan = self._plan[1:] if self._plan[:1] == [action] else []
        goal, before = self.task.metadata["points"], self._now.points
        self._now = now = self._simulator.step(self._now, action)
        score = (min(now.points, goal) - before) / goal
        if not (now.is_over or now.points >= goal or now.turn == self.task.metadata["turns"]):
            return (Message("user", "Your move.", images=(self._frame(),)),), Feedback(score)
        return None, Feedback(
            score,
            f"The game is {'won' if now.points >= goal else 'lost'}.",
            images=(self._frame(),),
            solved=now.points >= goal,
            parts={f"point {n}": float(now.points >= n) for n in range(1, goal + 1)},
        )

    def expert(self) -> str:
        if not self._plan:
            goal, idle = self.task.metadata, self.game.moves.index("stay")
            self._plan = self._simulator.plan(self._now, goal["points"], goal["turns"], idle)
        return self.game.moves[self._plan[0]]

    def _frame(self) -> Picture:
        channels = np.atleast_3d(self._now.observation)
        pixels = np.zeros((*channels.shape[:2], 3), np.uint8)
        for channel, colour in reversed([*enumerate(self.game.colours)]):
            pixels[channels[..., channel] > 0] = colour
        return Picture.of(pixels.repeat(_ZOOM, axis=0).repeat(_ZOOM, axis=1))
