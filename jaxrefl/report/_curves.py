"""Every number in metrics.jsonl and eval.jsonl, against steps, sampled tokens and time."""

import collections
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxrefl.runs import Run

_POINTS = 500
_NOT_RESULTS = ("step", "tasks", "k")


def of(run: Run) -> dict[str, Any]:
    """The run's "curves" and "totals".

    A curve has a "name", the held-out "set" or None, "y", and x as "step", "tokens" and "seconds".
    Each of its points is the mean of up to "window" values.
    """
    evaluations = run.evaluations  # First, so that a live run has metrics for all of their steps.
    metrics = run.metrics
    places, tokens, seconds = {0: (0, 0.0, 0.0)}, 0.0, 0.0
    points = collections.defaultdict(list)
    if any(line.get("k") != 1 for line in evaluations):  # Then only retried ones are within K.
        evaluations = [_without_within_k(e) if e.get("k") == 1 else e for e in evaluations]
    for line in metrics:
        tokens += _number(line, "sampled_tokens") or 0
        seconds += _number(line, "seconds") or 0
        places[line["step"]] = (line["step"], tokens, seconds)
    for lines, are_held_out in ((evaluations, True), (metrics, False)):
        for line in lines:
            if (place := places.get(line["step"])) is None:
                continue
            where = str(line["set"]) if are_held_out else None
            for name in line:
                is_result = name not in (_NOT_RESULTS if are_held_out else ("step",))
                if is_result and (value := _number(line, name)) is not None:
                    points[where, name].append((*place, value))
    return {
        "curves": [
            {"set": where, "name": name, **_thinned(np.array(some, float))}
            for (where, name), some in points.items()
        ],
        "totals": {"step": max(places), "tokens": tokens, "seconds": seconds},
    }


def _without_within_k(line: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in line.items() if name != "within_k"}


def _number(line: Mapping[str, Any], name: str) -> float | None:
    value = line.get(name)
    return value if isinstance(value, int | float) and math.isfinite(value) else None


def _thinned(points: np.ndarray) -> dict[str, Any]:
    """[N, 4] points as columns. A window stands at its last step."""
    window = math.ceil(len(points) / _POINTS)
    starts = np.arange(0, len(points), window)
    ends = np.minimum(starts + window, len(points))
    means = np.add.reduceat(points[:, 3], starts) / (ends - starts)
    step, tokens, seconds = points[ends - 1, :3].T
    return {
        "window": window,
        "step": step.astype(int).tolist(),
        "tokens": tokens.astype(int).tolist(),
        "seconds": seconds.round(2).tolist(),
        "y": [float(f"{mean:.6g}") for mean in means],
    }
