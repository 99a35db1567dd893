"""The tables and the plot of docs/results/which-method.md, from the stored records."""

import pathlib
import re

import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure

from study import design, records, summary, word_problems

DOCS = pathlib.Path(__file__).parents[2] / "docs"
PAGE = DOCS / "results" / "which-method.md"
_RECIPE = design.RECIPE
_ABLATED = {
    ("sql", _RECIPE): "Nothing",
    ("sql", "whole-groups"): "Every task gets all four attempts: `first=4`",
    ("sql", "usual-rate"): "Lessons at the usual rate: `lesson_rate=1`",
    ("sql", "hot-retries"): "Retries at `temperature=1`",
    ("sql", "no-groups"): "No groups, and so no GRPO: `group_size=1`",
    ("verdicts", _RECIPE): "No retries, since the feedback is a bare verdict",
    ("answers", _RECIPE): "Bare verdicts, but the tasks have answers",
    ("foreign", _RECIPE): "The feedback of another task",
}
_TUNED = {
    "distil-single": "`distil` with `group_size=1`",
    "sdpo-forward": "`sdpo` with forward KL",
}


def write():
    PAGE.write_text(filled(PAGE.read_text()))
    plot().savefig(DOCS / "images" / "which-method.png", dpi=110)


def filled(text):
    """`text` with each table between its marks, `<!-- NAME -->` and `<!-- end -->`."""
    tables = {
        "sql": _sql,
        "screen": _screen,
        "ablations": _ablations,
        "api": _api,
        "trl": _beside_trl,
        "words": _words,
        "gains": _word_gains,
    }
    return re.sub(
        r"(?s)(<!-- (\w+) -->\n).*?(<!-- end -->)", lambda m: f"{m[1]}{tables[m[2]]()}{m[3]}", text
    )


def plot():
    best, figure = summary.ranked()[: design.FINALISTS], Figure((10, 3.6), layout="constrained")
    titles = {"sql": "SQL, with hints", "api": "An API that no first attempt gets right"}
    styles = {_RECIPE: {"color": "C3", "linewidth": 2.5}, "grpo": {"color": "k"}}
    styles |= {
        name: {"color": f"C{c}", "linewidth": 1} for name, c in zip(best, "01249", strict=False)
    }
    panels, lines = figure.subplots(1, len(titles), sharey=True), {}
    for panel, (task, title) in zip(panels, titles.items(), strict=True):
        for name, style in styles.items():
            if seeds := summary.of(task, name):
                tokens, scores = seeds.curves("tokens").mean(axis=0), seeds.curves()
                (lines[name],) = panel.plot(tokens, scores.mean(axis=0), marker=".", **style)
                spread = scores.min(axis=0), scores.max(axis=0)
                panel.vlines(tokens, *spread, color=style["color"], alpha=0.3, linewidth=1)
        panel.set(title=title, xlabel="Sampled tokens", xlim=(0, None), ylim=(-0.02, 1.02))
        panel.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
        panel.yaxis.set_major_formatter(ticker.PercentFormatter(1))
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    panels[0].set_ylabel("Held-out first attempts")
    figure.legend(lines.values(), lines, loc="outside right upper", frameon=False)
    return figure


def _sql():
    best = summary.ranked()[: design.FINALISTS]
    names = [_RECIPE, *best, *(name + design.FASTER for name in (*best, *design.TUNED)), "grpo"]
    rows = [
        [_label(name), _share(seeds, 1000), _share(seeds, 8000), *_reach(seeds)]
        for name in names
        if (seeds := summary.of("sql", name))
    ]
    return _table(["Method", "After 1,000 tokens, %", "After 8,000, %", *_reach_head()], rows)


def _screen():
    rows, shown = [], (1000, 2000, 4000, 8000)
    for name in (_RECIPE, *summary.ranked(), "grpo"):
        if seeds := summary.of("sql", name, [0]):
            (run,) = seeds.runs
            helped = run["mechanism"].get("retries_that_helped")
            rates = [
                seeds.area(),
                *(seeds.at(point)[0] for point in shown),
                run["within_k"],
                helped,
            ]
            percents = ["" if rate is None else f"{100 * rate:.0f}" for rate in rates]
            rows.append([f"`{name}`", *percents, str(run["seconds"][-1])])
    rows.sort(key=lambda row: -int(row[1]))
    head = ["Method", "Mean", *(f"{point:,}" for point in shown)]
    return _table([*head, "Within 2", "Retries right", "Seconds"], rows)


def _ablations():
    rows = [
        [label, _share(seeds, 700), _share(seeds, 2000), *_reach(seeds)]
        for run, label in _ABLATED.items()
        if (seeds := summary.of(*run))
    ]
    head = ["What is changed", "After 700 tokens, %", "After 2,000, %"]
    return _table([*head, *_reach_head()], rows)


def _api():
    rows = [
        [
            _label(name),
            _share(seeds, 1000),
            _share(seeds, 4000),
            f"{seeds.curves('seconds')[:, -1].mean():.0f}",
        ]
        for name in (_RECIPE, *design.TUNED, *summary.ranked(), "grpo")
        if (seeds := summary.of("api", name))
    ]
    return _table(["Method", "After 1,000 tokens, %", "After 4,000, %", "Seconds"], rows)


def _beside_trl():
    shown = (1000, 2000, 4000, 6000, 8000)
    rows = [
        [f"{label}, seed {seed}", *(f"{100 * run.at(point)[0]:.0f}" for point in shown)]
        for label, name in (("jaxrefl", "grpo"), ("TRL", "trl"))
        for seed in design.SEEDS
        if (run := summary.of("sql", name, [seed]))
    ]
    return _table(["Tokens", *(f"{point:,}" for point in shown)], rows)


def _words():
    head = ["Method", "Right, %", "By seed", "On new stories, %", "Tokens a reply"]
    rows = [_word_row(name, runs) for name, runs in _word_arms().items()]
    return _table([*head, "Steps", "Seconds"], rows)


def _word_row(name, runs):
    """Seconds from another processor than the first seed's are left out."""

    def mean(key, some=runs):
        return f"{np.mean([run[key] for run in some]):,.0f}"

    right, is_new = _digits(runs), _digits(runs, "new_story")[0]
    share = _interval(*np.clip(summary.paired(right, np.zeros_like(right)), 0, 1))
    on_new, length = f"{100 * right[:, is_new].mean():.0f}", mean("reply_length")
    if name == word_problems.START:
        return ["Before training", share, "", on_new, length, "", ""]
    by_seed = ", ".join(f"{100 * x:.0f}" for x in right.mean(axis=1))
    seconds = mean("seconds", [run for run in runs if run["processor"] == runs[0]["processor"]])
    return [_label(name), share, by_seed, on_new, length, mean("steps"), seconds]


def _word_gains():
    """Each arm less each one below it in the table."""
    arms = _word_arms()
    better, worse = list(arms)[:-1], list(arms)[1:]
    rows = [
        [_label(own), *[""] * place, *(_gain(arms[own], arms[other]) for other in worse[place:])]
        for place, own in enumerate(better)
    ]
    labels = ("the start" if name == word_problems.START else _label(name) for name in worse)
    return _table(["Points gained by", *(f"Over {label}" for label in labels)], rows)


def _word_arms():
    """The runs of each arm, from the best to the worst, and then the start."""
    arms = {}
    for run in records.stored("words"):
        arms.setdefault(run["name"], []).append(run)
    order = sorted(
        arms, key=lambda name: (name == word_problems.START, -_digits(arms[name]).mean())
    )
    return {name: arms[name] for name in order}


def _gain(own, other):
    """Over the seeds that both arms have. The start is the same for every seed."""
    count = len(own) if other[0]["name"] == word_problems.START else min(len(own), len(other))
    return _interval(*summary.paired(_digits(own[:count]), _digits(other[:count])), sign="+")


def _digits(runs, key="right"):
    """[seeds, tasks]"""
    return np.array([[digit == "1" for digit in run[key]] for run in runs])


def _target():
    """GRPO's seeds, and their final score."""
    grpo = summary.of("sql", "grpo")
    return grpo, grpo.curves()[:, -1].mean()


def _reach_head():
    return [f"Tokens to {_target()[1]:.0%}", "Seconds to it"]


def _reach(seeds):
    """With the ratio to what GRPO itself needed. Seconds from another processor are left out."""
    grpo, target = _target()
    if not (cost := seeds.cost(target)):
        return [f"Not by {seeds.points[-1]:,}", ""]
    cells = [f"{x:,.0f} ({x / own:.2f})" for x, own in zip(cost, grpo.cost(target), strict=True)]
    is_alike = len({run["processor"] for run in (*seeds.runs, *grpo.runs)}) == 1
    return cells if is_alike else [cells[0], ""]


def _label(name):
    usual = name.removesuffix(design.FASTER)
    label = _TUNED.get(usual, f"`{usual}`")
    return label if usual == name else f"{label}, at four times the rate"


def _share(seeds, point):
    if point not in seeds.points:
        return ""
    values = seeds.at(point)
    return _interval(values.mean(), *seeds.interval(values))


def _interval(*numbers, sign=""):
    return "{} ({} to {})".format(*(f"{round(100 * x):{sign}d}" for x in numbers))


def _table(head, rows):
    if not rows:
        return "Not run.\n"
    return "".join(f"| {' | '.join(row)} |\n" for row in (head, ["---"] * len(head), *rows))
