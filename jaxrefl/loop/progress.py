"""What a run shows while it goes: a live line in a terminal, and a line per step in a log."""

import contextlib
import datetime
import importlib.util
import math
import statistics
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rich import progress
from rich.console import Console

from jaxrefl import hosts
from jaxrefl.runs import speeds
from jaxrefl.runs.measures import Cost
from jaxrefl.stopwatch import Stopwatch

_LONGEST_SILENCE = 20.0  # Seconds, in a log.
_shown: list["Progress"] = []


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Takes the progress of any run off the screen, so that the terminal can be used to ask."""
    with contextlib.ExitStack() as stack:
        for each in _shown:
            stack.enter_context(each.hidden())
        yield


@contextlib.contextmanager
def working(activity: str, stopwatch: Stopwatch) -> Iterator[None]:
    """Shows that long work without steps goes on, unless the screen already shows a run."""
    shown = Progress(None, quiet=bool(_shown))
    shown.stopwatch = stopwatch
    shown.doing(activity, logged=False)
    with shown.shown():
        yield


class Progress:
    """Shows the steps of one run.

    Attributes:
      stopwatch: that of the trainer, once there is one. It knows which phase is under way.
    """

    def __init__(self, steps: int | None, quiet: bool, budget: int | None = None) -> None:
        self._steps, self._budget, self._seconds = steps, budget, list[float]()
        self._console = Console(stderr=True, quiet=quiet or hosts.index() > 0, markup=False)
        widgets = self._console.is_jupyter and importlib.util.find_spec("ipywidgets") is not None
        self._live = widgets if self._console.is_jupyter else self._console.is_terminal
        self._bar = progress.Progress(
            progress.SpinnerColumn(),
            progress.BarColumn(bar_width=20),
            progress.TextColumn("{task.description}", markup=False),
            console=self._console,
            transient=True,
            disable=not self._live or self._console.quiet,
        )
        self._task = self._bar.add_task("starting", total=steps)
        self.stopwatch = Stopwatch()
        self._activity, self._last_step = "starting", ""
        self._activity_began = self._last_said = time.monotonic()

    @contextlib.contextmanager
    def shown(self) -> Iterator[None]:
        ended = threading.Event()

        def keep_up() -> None:
            while not ended.wait(0.5):
                self.refresh()

        with self._bar if not self._bar.disable else contextlib.nullcontext():
            ticker = threading.Thread(target=keep_up, name="jaxrefl-progress", daemon=True)
            ticker.start()
            _shown.append(self)
            try:
                yield
            finally:
                _shown.remove(self)
                ended.set()
                ticker.join()

    @contextlib.contextmanager
    def hidden(self) -> Iterator[None]:
        """For a while within `shown`."""
        self._last_said = math.inf
        if not self._bar.disable:
            self._bar.stop()
        try:
            yield
        finally:
            self._last_said = time.monotonic()
            self._bar.start()

    def refresh(self) -> None:
        """Shows what is under way: on the live line, or in a log that has long been silent."""
        now, phase, replies = time.monotonic(), self.stopwatch.phase, self.stopwatch.replies
        details = [phase] if phase != "other" else []
        if replies:
            details.append(f"{replies} replies")
        details.append(f"{now - self._activity_began:.0f} s")
        status = f"{self._activity} ({', '.join(details)})"
        self._bar.update(self._task, description=f"{self._last_step}  {status}".strip())
        if not self._live and now - self._last_said > _LONGEST_SILENCE:
            with contextlib.suppress(OSError, SystemExit):  # Whatever read the log has ended.
                self.say(f"  {status}")

    def say(self, text: str) -> None:
        self._last_said = time.monotonic()
        self._console.print(text, highlight=False, soft_wrap=True)

    def warn(self, texts: Iterable[str]) -> None:
        for text in texts:
            self._console.print(f"Warning: {text}", style="yellow", highlight=False, soft_wrap=True)

    def doing(self, activity: str, *, logged: bool = True) -> None:
        """Names what is under way. If it is `logged`, a log gets a line for it at once."""
        self._activity, self._activity_began = activity, time.monotonic()
        if logged and not self._live:
            self.say(activity)

    def step(self, metrics: Mapping[str, Any], spent: int, cost: Cost) -> None:
        """`spent` is the run's cost so far. It ends at its last step, or its budget if sooner."""
        step, last = metrics["step"], self._steps or metrics["step"]
        place = f"step {step}/{last}"
        if self._budget and spent * last > self._budget * step:
            last = max(math.ceil(step * self._budget / spent), step)
            place = f"step {step}, {spent:,}/{self._budget:,} {cost.unit}"
        self._seconds.append(metrics["seconds"])
        pace = statistics.median(self._seconds[-9:])  # Steps that compile are not typical.
        left = datetime.timedelta(seconds=round(pace * (last - step)))
        shown = [
            f"{name} {_figure(metrics[name])}" for name in ("reward", "loss") if name in metrics
        ]
        speed = f"{cost.of(metrics) / metrics['seconds']:,.0f} {cost.unit}/s"
        if by_part := speeds.of_step(metrics):
            speed = speeds.described(by_part)
        self._last_step = line = "  ".join([place, *shown, speed, f"{left} left"])
        self._bar.update(self._task, completed=step, total=last, description=line)
        if not self._live:
            self.say(line)


def _figure(value: object) -> str:
    return f"{value:.3f}" if isinstance(value, int | float) else "-"
