"""Learning curves with bands over seeds."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.figure import Figure

Curve = Sequence[Mapping[str, Any]]

_TITLES = {"first_attempt": "First attempt", "within_k": "Within {k} attempts"}
_DASHES = ("-", "--", ":", "-.")


def draw(curves: Mapping[str, Sequence[Curve]], budget: int) -> Figure:
    """A panel for each measure. Seeds are evaluated at different tokens, so lines interpolate."""
    figure = Figure(figsize=(10, max(3.8, 0.19 * len(curves))), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    tokens = np.linspace(0, budget, 101)
    limits = {seeds[0][-1]["k"] for seeds in curves.values()}
    for panel, (measure, title) in zip(panels, _TITLES.items(), strict=True):
        for number, seeds in enumerate(curves.values()):
            colour, dash = colormaps["tab10"](number % 10), _DASHES[number // 10 % len(_DASHES)]
            if measure == "within_k" and seeds[0][0]["k"] != seeds[0][-1]["k"]:
                ends = [seed[-1][measure] for seed in seeds]  # Nothing before them was retried.
                panel.plot([budget] * len(ends), ends, "o", color=colour, clip_on=False)
                continue
            points = [[(point["tokens"], point[measure]) for point in seed] for seed in seeds]
            values = np.array([np.interp(tokens, *np.transpose(seed)) for seed in points])
            panel.plot(tokens, values.mean(axis=0), dash, color=colour)
            low, high = values.min(axis=0), values.max(axis=0)
            panel.fill_between(tokens, low, high, color=colour, alpha=0.12, linewidth=0)
        panel.set_title(title.format(k=min(limits) if len(limits) == 1 else "K"))
        panel.set(xlabel="Sampled tokens", xlim=(0, budget), ylim=(0, 1.02))
        panel.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
        panel.yaxis.set_major_formatter(ticker.PercentFormatter(1))
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    panels[0].set_ylabel("Held-out success")
    lines = panels[0].get_lines()
    legend = figure.legend(
        lines, list(curves), loc="outside right upper", frameon=False, fontsize=9
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure
