"""What is kept of a run: one line of JSON in results/real_model/TASK.jsonl."""

import collections
import json
import pathlib
import platform
import re
import statistics

import filelock
import numpy as np

FOLDER = pathlib.Path(__file__).parent.parent / "results" / "real_model"
_MECHANISMS = ("retries_that_helped", "unparsed_reflections", "groups_without_gradient")


def stored(task):
    path = FOLDER / f"{task}.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def store(task, record, lock):
    rounded = json.loads(json.dumps(record), parse_float=lambda x: float(f"{float(x):.4g}"))
    FOLDER.mkdir(exist_ok=True)
    with filelock.FileLock(lock):
        every = sorted([*stored(task), rounded], key=lambda r: (r["name"], r["rate"], r["seed"]))
        partial = FOLDER / f".{task}.partial"
        partial.write_text("".join(f"{json.dumps(r)}\n" for r in every))
        partial.replace(FOLDER / f"{task}.jsonl")


def of_run(run, tasks):
    """Seconds leave out evaluation. "other_right_replies" are where a reward hack would show."""
    metrics, evaluations, spent = run.metrics, run.evaluations, run.spent
    seconds = np.cumsum([0, *(line["seconds"] for line in metrics)])
    values = {key: [m[key] for m in metrics if m.get(key) is not None] for key in _MECHANISMS}
    answers = {task.id: task.answer for task in tasks}
    episodes = [e for line in metrics for e in run.episodes(line["step"])]
    return {
        "processor": processor(),
        "tasks": evaluations[-1]["tasks"],
        "steps": [e["step"] for e in evaluations],
        "tokens": [spent[e["step"]] for e in evaluations],
        "seconds": [round(seconds[e["step"]]) for e in evaluations],
        "first_attempt": [e["first_attempt"] for e in evaluations],
        "within_k": evaluations[-1]["within_k"],
        "reward": [line["reward"] for line in metrics],
        "trained_tokens": sum(line["trained_tokens"] for line in metrics),
        "mechanism": {key: statistics.mean(some) for key, some in values.items() if some},
        "warnings": [warning["kind"] for warning in run.warnings],
        "other_right_replies": _other_right_replies(episodes, answers),
    }


def _other_right_replies(episodes, answers):
    """How many rewarded replies differ from the reference, and the commonest few of them."""
    right = [(e["turns"][-1]["reply"], answers[e["task"]]) for e in episodes if e["score"] == 1]
    others = collections.Counter(pair for pair in right if pair[0] != pair[1])
    examples = [pair for pair, _ in others.most_common(3)]
    return {"count": others.total(), "of": len(right), "examples": examples}


def processor():
    info = pathlib.Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.processor()
