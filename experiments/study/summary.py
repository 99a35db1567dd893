"""From the records of a method's seeds to the figures that are reported."""

import dataclasses
import math
import statistics

import numpy as np
import scipy.special

from jaxrefl.intervals import over_seeds
from study import design, records


@dataclasses.dataclass(frozen=True)
class Seeds:
    """The runs of one method on one task."""

    task: str
    runs: list[dict]

    @property
    def points(self):
        """The start, and the totals of sampled tokens at which all the runs were evaluated."""
        return (0, *design.points(self.task, self.runs[0]["name"]))

    def curves(self, key="first_attempt"):
        """[seeds, points]: at the start, and at the evaluation that each point brought about."""
        at = [np.take(r[key], np.searchsorted(r["tokens"], self.points)) for r in self.runs]
        return np.array(at)

    def at(self, point, key="first_attempt"):
        """[seeds]"""
        return self.curves(key)[:, self.points.index(point)]

    def interval(self, values):
        return over_seeds(values, self.runs[0]["tasks"])

    def cost(self, score):
        """The mean tokens and seconds at the first point where the mean reaches `score`, if any."""
        (reached,) = np.nonzero(self.curves().mean(axis=0) >= score - 1e-9)
        if not reached.size:
            return None
        return tuple(self.curves(key)[:, reached[0]].mean() for key in ("tokens", "seconds"))

    def area(self):
        """The mean success over the whole budget, with straight lines between the evaluations."""
        each = []
        for run in self.runs:
            tokens = np.linspace(0, self.points[-1], 801)
            each.append(np.interp(tokens, run["tokens"], run["first_attempt"]).mean())
        return statistics.mean(each)


def of(task, name, seeds=design.SEEDS):
    """Those stored seeds of a method, or None if any is missing."""
    runs = [run for run in records.stored(task) if run["name"] == name and run["seed"] in seeds]
    return Seeds(task, runs) if len(runs) == len(seeds) else None


def ranked():
    """The screened methods that have run, from best to worst by their first seed."""
    found = {name: seeds for name in design.SCREENED if (seeds := of("sql", name, [0]))}
    return sorted(found, key=lambda name: -found[name].area())


def finalists():
    """The best of the screen, once it is complete."""
    names = ranked()
    return names[: design.FINALISTS] if len(names) == len(design.SCREENED) else []


def paired(own, other):
    """The mean difference between two [seeds, tasks] arrays of successes, and its 95% interval.

    Both arms meet the same tasks, so each task is compared with itself. The margins for the choice
    of tasks and for the seeds are Student's, and are added as independent errors.
    """
    differences = np.asarray(own, float) - np.asarray(other, float)
    margins = [
        scipy.special.stdtrit(len(means) - 1, 0.975) * means.std(ddof=1) / math.sqrt(len(means))
        for means in (differences.mean(axis=0), differences.mean(axis=1))
        if len(means) > 1
    ]
    mean, margin = differences.mean(), math.hypot(*margins)
    return mean, mean - margin, mean + margin
