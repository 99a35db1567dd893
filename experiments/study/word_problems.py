"""SmolLM2-360M-Instruct on SVAMP, trained and measured by the commands that a user would type."""

import json
import re
import subprocess
import sys

import jaxrefl
from jaxrefl.runs.files import read_lines
from study import records

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
SOURCE = "https://github.com/arkilpatel/SVAMP"
BUDGET, HELD_OUT = 60_000, 300
RATE = 1e-5
"""What `jaxrefl train` chooses for this model."""
START = "start"
"""The name of the record for the model before any training."""


def run(name, seed, data, folder):
    """Trains by the method `name`, or resumes, and returns the record of the final weights."""
    if not data.exists():
        sys.exit(f"Save SVAMP.json from {SOURCE} as {data}.")
    split, record = f"tasks.held_out={HELD_OUT}", {}
    if name == START:
        target = [MODEL, "--task", data, "--set", split]
    else:
        settings = [split, f"token_budget={BUDGET}", "evaluation.limit=0"]
        task = data
        if name == "sft":  # The lessons that the recipe writes, at the rate that it learns them.
            task = with_responses(data, folder.with_suffix(".json"))
            settings += [f"learning_rate={RATE * jaxrefl.methods.Coached().lesson_rate:g}"]
        given = ["--model", MODEL, "--method", name, "--steps", BUDGET, "--seed", seed]
        changes = [word for setting in settings for word in ("--set", setting)]
        _jaxrefl("train", "--task", task, *given, *changes, "--out", folder)
        record = records.of_training(jaxrefl.Run(folder))
        target = [folder, "--set", f"evaluation.limit={HELD_OUT}"]
    measured = folder.with_name(f"{folder.name}-held-out")
    if not (measured / "eval.jsonl").exists():
        _jaxrefl("eval", *target, "--set", "evaluation.attempts=1", "--out", measured)
    return record | _of_evaluation(measured, data)


def _of_evaluation(folder, data):
    """Each text of ones and zeros has a digit for each held-out problem, in the file's order."""
    (result,), tasks = (read_lines(folder / name) for name in ("eval.jsonl", "tasks.jsonl"))
    stories = {row["ID"]: _story(row) for row in json.loads(data.read_text())}
    held_out = [stories.pop(task["task"]) for task in tasks]
    trained = set(stories.values())
    return {
        "right": "".join(f"{task['first_attempt']:.0f}" for task in tasks),
        "new_story": "".join(f"{is_new(story, trained):d}" for story in held_out),
        "reply_length": result["sampled_tokens"] / len(tasks),
    }


def _story(row):
    return frozenset(re.findall(r"[a-z]+", row["Body"].lower()))


def is_new(story, others):
    """SVAMP tells one story many times, with other numbers, names and orders of sentences."""
    return all(len(story & other) < 0.7 * len(story | other) for other in others)


def with_responses(data, path):
    rows = json.loads(data.read_text())
    for row in rows:
        row["response"] = f"{row['Equation']}\n\nThe answer is \\boxed{{{row['Answer']:.0f}}}"
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(rows))
    return path


def _jaxrefl(*words):
    subprocess.run([sys.executable, "-m", "jaxrefl", *map(str, words)], check=True)
