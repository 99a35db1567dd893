"""Measures how the time of a step is divided among its phases."""

import collections
import contextlib
import time
from collections.abc import Iterator

import jax

PHASES = ("sampling", "grading", "scoring", "gradient", "optimizer", "other")

_compiling: list[tuple[float, float]] = [(0.0, 0.0)]
"""When each of JAX's traces and compilations began, and the seconds of all up to its end."""


def _note_compiling(event: str, start_time: float, end_time: float, **_: str | int) -> None:
    if event.startswith("/jax/core/compile/"):
        while _compiling[-1][0] >= start_time:  # A trace ends after those within it.
            _compiling.pop()
        _compiling.append((start_time, _compiling[-1][1] + end_time - start_time))


jax.monitoring.register_event_time_span_listener(_note_compiling)


class Stopwatch:
    """Adds up the seconds of each phase. A phase within another is not counted twice.

    Attributes:
      phase: the phase that is under way. Time outside every phase goes to "other".
      replies: how many replies have been sampled since the last `reset`.
    """

    def __init__(self) -> None:
        self.phase = "other"
        self.reset()

    def reset(self) -> None:
        self.replies = 0
        self._seconds: dict[str, float] = collections.defaultdict(float)
        self._since = time.perf_counter()
        self._compiled = _compiling[-1][1]

    @contextlib.contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        outer = self.phase
        self._switch_to(phase)
        try:
            yield
        finally:
            self._switch_to(outer)

    def metrics(self) -> dict[str, float]:
        """The "seconds" since the last `reset`, and the share of each phase as "seconds/PHASE".

        "seconds_compiling" are those that JAX took to trace and compile, in whichever phase.
        """
        self._switch_to(self.phase)
        by_phase = {f"seconds/{phase}": self._seconds[phase] for phase in PHASES}
        compiling = _compiling[-1][1] - self._compiled
        return {"seconds": sum(by_phase.values()), **by_phase, "seconds_compiling": compiling}

    def _switch_to(self, phase: str) -> None:
        now = time.perf_counter()
        self._seconds[self.phase] += now - self._since
        self.phase, self._since = phase, now
