"""Every feedback method beside GRPO on the testbed: three seeds, and an equal budget of tokens.

    python experiments/on_the_testbed.py [NAME ...]

With names it only trains those, so that several processes can share the work. Without, it trains
what is left, writes results/testbed.json and prints the tables of docs/testbed.md.
"""

import functools
import itertools
import json
import pathlib
import statistics
import sys

import jaxrefl
from jaxrefl import tasks, testbed
from jaxrefl.methods.catalogue import CATALOGUE

BUDGET = 16_000
AT_START_AND_END = jaxrefl.Evaluation(samples=4, every=BUDGET)
OUT = "runs/testbed"
RESULTS = pathlib.Path(__file__).parent / "results" / "testbed.json"
LATER = {
    *("cocos", "exit", "lamer", "mr-search", "murphy", "pivoarl", "refinerl", "reflect-r1"),
    *("reflect-retry-reward", "ufo"),
}
SLOW = ("fcp", "mr-search", "reflect-retry-reward", "srpo", "ufo")  # These also run for longer.
MECHANISMS = {
    "retries_that_helped": "retries helped {:.0%}",
    "groups_with_injection": "injected {:.0%}",
    "memory_reads": "memory read {:.0%}",
    "guided_attempts": "guided {:.0%}",
    "relabelled": "relabelled {:.0%}",
    "marked_tokens": "tokens marked {:.0%}",
    "teacher_gap": "teacher gap {:.2f}",
    "loss/distill": "distillation loss {:.2f}",
    "unparsed_reflections": "unparsed {:.0%}",
}


def experiments():
    """By task, and then by name."""
    make = functools.partial(testbed.experiment, evaluation=AT_START_AND_END)
    found = {"describe": {}, "interview": {"grpo": make(tasks=tasks.interview())}}
    for name, entry in CATALOGUE.items():
        if name == "grpo" or "baselines" not in entry.make.__module__:
            e = make(entry.make())
            found[e.task_set.name][name] = e
    return found


def mechanism(runs, budget):
    """The mean of each telling metric, over all seeds and the steps within the budget."""
    steps = (step for run in runs for step in zip(run.metrics, run.spent, strict=False))
    lines = [line for line, spent_before in steps if spent_before < budget]
    values = {key: [line[key] for line in lines if line.get(key) is not None] for key in MECHANISMS}
    return {key: statistics.mean(some) for key, some in values.items() if some}


def table(records):
    """The measure that a method aims at is in bold."""
    rows = ["| Method | First attempt, % | Within 2, % | Steps | Mechanism |", "|---" * 5 + "|"]
    for r in records:
        cells = []
        for measure in ("first_attempt", "within_k"):
            seeds = ", ".join(f"{100 * x:.0f}" for x in r[f"{measure}_seeds"])
            change = f"{100 * r[f'{measure}_before']:.0f} → {100 * r[measure]:.0f}"
            aimed = (measure == "within_k") == (r["name"] in LATER)
            cells.append(f"{f'**{change}**' if aimed else change} ({seeds})")
        seen = ", ".join(MECHANISMS[key].format(x) for key, x in r["mechanism"].items())
        rows.append(f"| `{r['name']}` | {' | '.join(cells)} | {r['step']:.0f} | {seen} |")
    return "\n".join(rows)


def main(names):
    results = {}
    for budget, (task, every) in itertools.product((BUDGET, 3 * BUDGET), experiments().items()):
        wanted = [n for n in every if (n in names or not names) and (budget == BUDGET or n in SLOW)]
        if wanted:
            chosen, title = {name: every[name] for name in wanted}, f"{task}, {budget} tokens"
            comparison = jaxrefl.compare(chosen, f"{OUT}/{task}", seeds=3, budget=budget)
            records = [
                r | {"mechanism": mechanism(comparison.runs[r["name"]], budget)}
                for r in comparison.results()
            ]
            results[title] = json.loads(json.dumps(records), parse_float=_rounded)
            print(f"\n{title}\n\n{table(results[title])}")
    if not names:
        RESULTS.write_text(json.dumps(results, indent=1) + "\n")


def _rounded(number):
    return round(float(number), 4)


if __name__ == "__main__":
    main(sys.argv[1:])
