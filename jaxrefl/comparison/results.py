"""Finished runs as a table and a plot."""

import dataclasses
import io
import math
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy.stats

from jaxrefl.errors import require
from jaxrefl.evaluation.statistics import interval
from jaxrefl.runs import Run, storage

_MEASURES = ("first_attempt", "within_k")


@dataclasses.dataclass(frozen=True)
class Comparison:
    """The runs of each experiment, one for each seed, up to `budget` sampled tokens.

    Results are those on the first held-out set. A 95% interval is Student's over the seeds, but
    never narrower than Wilson's over their tasks.
    """

    runs: Mapping[str, Sequence[Run]]
    budget: int

    def results(self) -> list[dict[str, Any]]:
        """A record for each experiment. Each measure has its "before", "seeds" and "interval".

        "within_k_before" is None if retries were evaluated only at the end.
        """
        records = []
        for name, runs in self.runs.items():
            curves = [curve(run, self.budget) for run in runs]
            first, last = ([points[end] for points in curves] for end in (0, -1))
            record = {"name": name, "k": last[0]["k"]}
            record |= {key: _mean(last, key) for key in ("step", "tokens", "seconds")}
            for measure in _MEASURES:
                record[measure] = _mean(last, measure)
                record[f"{measure}_before"] = _mean(first, measure)
                record[f"{measure}_seeds"] = values = [point[measure] for point in last]
                record[f"{measure}_interval"] = over_seeds(values, last[0]["tasks"])
            if first[0]["k"] != record["k"]:
                record["within_k_before"] = None
            records.append(record)
        return records

    def table(self) -> str:
        """The results in Markdown. Times leave out evaluation, and include compilation."""
        rows = [["Name", "First attempt, %", "Within K, %", "K", "Steps", "Tokens", "Seconds"]]
        for r in self.results():
            counts = (f"{r[key]:,.0f}" for key in ("k", "step", "tokens", "seconds"))
            name = re.sub(r"[|<>\[\]*`\\]", r"\\\g<0>", " ".join(r["name"].split()))
            rows.append([name, *(_change(r, measure) for measure in _MEASURES), *counts])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        rows.insert(1, ["-" * width for width in widths])
        return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)

    def plot(self) -> Any:
        """A matplotlib figure: mean success against sampled tokens, with the range of the seeds."""
        from jaxrefl.comparison.plot import draw

        curves = {name: [curve(r, self.budget) for r in runs] for name, runs in self.runs.items()}
        return draw(curves, self.budget)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes comparison.md and comparison.png."""
        path, image = storage.locate(folder), io.BytesIO()
        self.plot().savefig(image, format="png", dpi=130)
        with storage.writing_to(path):
            storage.make_folder(path)
            (path / "comparison.md").write_text(f"{self.table()}\n")
            (path / "comparison.png").write_bytes(image.getvalue())

    def __str__(self) -> str:
        return self.table()

    def _repr_markdown_(self) -> str:
        return self.table()


def curve(run: Run, budget: int) -> list[dict[str, Any]]:
    """A run's evaluations up to the step that reached `budget`, with their tokens and seconds."""
    spent, seconds = run.spent, np.cumsum([0, *(line["seconds"] for line in run.metrics)])
    last = min(int(np.searchsorted(spent, budget)), len(spent) - 1)
    results = run.evaluations
    own = [r for r in results if r["set"] == results[0]["set"] and r["step"] <= last]
    require(
        own and own[-1]["step"] == last and own[-1]["k"] == max(r["k"] for r in results),
        f"The run in {run.path} was not evaluated in full at step {last}, where it reached "
        f"{budget:,} tokens. Compare at a budget of {spent[-1]:,} or more, or in another folder.",
    )
    return [{**r, "tokens": spent[r["step"]], "seconds": seconds[r["step"]]} for r in own]


def _mean(points: Sequence[Mapping[str, Any]], key: str) -> float:
    return float(np.mean([point[key] for point in points]))


def over_seeds(values: Sequence[float], tasks: int) -> list[float]:
    """A 95% interval for a mean success: Student's over seeds, widened to Wilson's over tasks."""
    mean, count = float(np.mean(values)), len(values)
    low, high = interval(mean, tasks * count)
    if count > 1:
        half = scipy.stats.t.ppf(0.975, count - 1) * np.std(values, ddof=1) / math.sqrt(count)
        low, high = min(low, mean - half), max(high, mean + half)
    return [float(max(low, 0)), float(min(high, 1))]


def _change(record: Mapping[str, Any], measure: str) -> str:
    before, numbers = record[f"{measure}_before"], (record[measure], *record[f"{measure}_interval"])
    after = "{:.0f} ({:.0f} to {:.0f})".format(*(100 * x for x in numbers))
    return after if before is None else f"{100 * before:.0f} -> {after}"
