"""95% intervals for a success rate, and for a mean over several seeds."""

import math
import statistics
from collections.abc import Sequence

import numpy as np
import scipy.special


def interval(rate: float, tasks: int, confidence: float = 0.95) -> tuple[float, float]:
    """Wilson's interval for a success rate over independent tasks.

    With several samples of each task it errs on the wide side.
    """
    z = statistics.NormalDist().inv_cdf((1 + confidence) / 2)
    centre = rate + z * z / (2 * tasks)
    half = z * math.sqrt(rate * (1 - rate) / tasks + z * z / (4 * tasks * tasks))
    scale = 1 + z * z / tasks
    return max((centre - half) / scale, 0.0), min((centre + half) / scale, 1.0)


def over_seeds(
    values: Sequence[float], tasks: int | None, is_rate: bool = True
) -> list[float] | None:
    """Student's interval for the mean of one value from each seed, or None if nothing bounds it.

    A rate's interval stays within 0 and 1, and is at least as wide as Wilson's over `tasks`. The
    seeds share their held-out tasks, so more seeds do not narrow that.
    """
    mean, count = float(np.mean(values)), len(values)
    ends = [*interval(mean, tasks)] if is_rate and tasks else []
    if count > 1:
        half = scipy.special.stdtrit(count - 1, 0.975) * np.std(values, ddof=1) / math.sqrt(count)
        ends += [mean - half, mean + half]
    if not ends:
        return None
    return np.clip([min(ends), max(ends)], *((0, 1) if is_rate else (-np.inf, np.inf))).tolist()
