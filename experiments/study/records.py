"""What is kept of a run: one line of JSON in results/real_model/TASK.jsonl."""

import json
import pathlib
import platform
import re
import statistics

import filelock
import numpy as np

FOLDER = pathlib.Path(__file__).parent.parent / "results" / "real_model"
_WATCHED = ("retries_that_helped", "unparsed_reflections", "groups_without_gradient")


def stored(task):
    path = FOLDER / f"{task}.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def store(task, record, lock):
    rounded = json.loads(json.dumps(record), parse_float=lambda x: float(f"{float(x):.3g}"))
    FOLDER.mkdir(exist_ok=True)
    with filelock.FileLock(lock):
        every = sorted([*stored(task), rounded], key=lambda r: (r["name"], r["seed"]))
        partial = FOLDER / f".{task}.partial"
        partial.write_text("".join(f"{json.dumps(r)}\n" for r in every))
        partial.replace(FOLDER / f"{task}.jsonl")


def of_run(run):
    """Its lists have a value for each evaluation."""
    evaluations, whole = run.evaluations, of_training(run)
    steps = [e["step"] for e in evaluations]
    return whole | {
        "tasks": evaluations[-1]["tasks"],
        "steps": steps,
        "tokens": np.take(run.spent, steps).tolist(),
        "seconds": np.take(_seconds(run), steps).tolist(),
        "first_attempt": [e["first_attempt"] for e in evaluations],
        "within_k": evaluations[-1]["within_k"],
    }


def of_training(run):
    metrics = run.metrics
    values = {key: [m[key] for m in metrics if m.get(key) is not None] for key in _WATCHED}
    return {
        "processor": processor(),
        "steps": len(metrics),
        "tokens": run.spent[-1],
        "seconds": _seconds(run)[-1],
        "seconds_compiling": round(sum(line["seconds_compiling"] for line in metrics)),
        "trained_tokens": sum(line["trained_tokens"] for line in metrics),
        "mechanism": {key: statistics.mean(some) for key, some in values.items() if some},
        "warnings": [warning["kind"] for warning in run.warnings],
    }


def _seconds(run):
    """At the end of each step, from step 0. They leave out evaluating and compiling."""
    each = [line["seconds"] - line["seconds_compiling"] for line in run.metrics]
    return [round(total) for total in np.cumsum([0, *each])]


def processor():
    info = pathlib.Path("/proc/cpuinfo")
    if not info.exists():
        return platform.processor()
    fields = dict(re.findall(r"(?m)^(model name|cpu family)\s*: (.*)", info.read_text()))
    return ", family ".join(filter(None, map(fields.get, ("model name", "cpu family"))))
