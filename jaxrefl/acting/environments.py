"""The environments of one batch of plays: opened, stepped and closed on worker threads."""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from jaxrefl import hosts
from jaxrefl.acting import partners
from jaxrefl.acting.play import Play
from jaxrefl.calls.workers import Failure, Workers
from jaxrefl.episodes import Feedback, Task
from jaxrefl.messages import Chat
from jaxrefl.tasks.environments.partner import Partnered

_CLOSING_SECONDS = 10.0


@dataclasses.dataclass
class _Limiter:
    """Limits how many environments of one kind are open, and queues the plays that wait for one.

    If a function makes them, the limit is known only once one is open. Until then it is 1.
    """

    cap: float
    queue: collections.deque[int] = dataclasses.field(default_factory=collections.deque)
    open: int = 0


class Environments:
    """Runs each play's environment between its replies. A play is identified by its index.

    Attributes:
      ready: the plays that wait for a reply.
    """

    def __init__(
        self,
        plays: Sequence[Play],
        workers: Workers,
        observe: Callable[[Play, Chat | None, Feedback], None],
    ) -> None:
        """`observe` records what a step returned, and may end the play."""
        self.ready: list[int] = []
        self._plays, self._workers, self._observe = plays, workers, observe
        self._calls: dict[int, Callable[[Play], Any]] = {}
        limiters: dict[object, _Limiter] = {}
        self._limiters = []
        for index, play in enumerate(plays):
            kind = kind_of(play.task)
            cap = getattr(kind, "concurrency", None if kind is None else 1) or math.inf
            self._limiters.append(limiters.setdefault(kind, _Limiter(cap)))
            self._limiters[-1].queue.append(index)
        for limiter in limiters.values():
            self._admit(limiter)

    @property
    def busy(self) -> bool:
        return bool(self._workers.pending)

    def take_ready(self, speak: partners.Speak | None) -> list[int]:
        """The plays to sample next, in order, with their users' answers and their guidance."""
        ready, self.ready = sorted(self.ready), []
        if speak:
            partners.answer([self._plays[index] for index in ready], speak)
        for index in ready:
            if self._plays[index].end:
                self.resume(index)
            else:
                self._plays[index].guide()
        return [index for index in ready if not self._plays[index].end]

    def resume(self, index: int) -> None:
        """Hands a play's new reply to its environment, or closes it if the play is over."""
        self._start(index, Play.close if self._plays[index].end else Play.step)

    def collect(self, patience: float, eager: bool) -> int:
        """Handles the calls that have ended, and counts them. Arguments as `Workers.collect`'s."""
        ended = self._workers.collect(patience, eager=eager)
        for index, result in ended:
            play, call, limiter = self._plays[index], self._calls.pop(index), self._limiters[index]
            if isinstance(result, Failure):
                play.end, play.error = "error", play.error or result.message
            elif call is Play.reset:
                opening, replayed, cap = result
                self._begin(play, opening, replayed)
                limiter.cap = cap or math.inf
            elif call is Play.step:
                self._observe(play, *result)
            if call is Play.close:
                limiter.open -= 1
            elif play.end:
                self._start(index, Play.close)
            else:
                self.ready.append(index)
            self._admit(limiter)
        return len(ended)

    def close(self) -> None:
        """Closes whatever an interrupt or an error has left open on this host."""
        left = {index: play.close for index, play in enumerate(self._plays) if play.env}
        self._workers.finish(left, _CLOSING_SECONDS)

    def _begin(
        self, play: Play, opening: Chat, replayed: Sequence[tuple[Chat | None, Feedback]]
    ) -> None:
        """The turns before the pivot get the observations and scores of their replay.

        So the model reads the true state, even of an environment that does not repeat itself.
        """
        earlier, play.turns = play.turns, []
        play.opening = play.context = opening
        for turn, result in zip(earlier, replayed, strict=True):
            play.turns.append(turn)
            self._observe(play, *result)

    def _admit(self, limiter: _Limiter) -> None:
        while limiter.queue and limiter.open < limiter.cap:
            limiter.open += 1
            self._start(limiter.queue.popleft(), Play.reset)

    def _start(self, index: int, call: Callable[[Play], Any]) -> None:
        play, self._calls[index] = self._plays[index], call
        # A connection or a browser may only be used by the thread that opened it.
        stay = play.task.env is not None and call is not Play.close
        self._workers.start(index, functools.partial(call, play), index % hosts.count(), stay=stay)


def kind_of(task: Task) -> object:
    """A key that is equal for tasks whose environments come from the same class or function."""
    make: Any = task.env
    while isinstance(make, functools.partial | Partnered):
        make = make.env if isinstance(make, Partnered) else make.func
    if make is None or isinstance(make, type):
        return make
    return getattr(make, "__code__", None) or f"{type(make)}"
