"""Which method learns most from a sampled token? This is the study of docs/results/which-method.md.

    python experiments/real_model.py [PART ...]

It runs whatever results/real_model/ lacks, of all `PARTS` or those named. Start one process for
each core and they share the work. A stopped run resumes. With --page it only writes the page's
tables and plot from the stored results.
"""

import contextlib
import gc
import itertools
import pathlib
import shutil
import sys

import filelock
from study import design, records, summary, warm_start, word_problems

import jaxrefl

OUT = pathlib.Path("runs/real-model")
WARM = OUT / "warm-model"
SVAMP = OUT / "SVAMP.json"
PARTS = ("screen", "recipe", "finalists", "tuned", "trl", "words")


def jobs(part):
    """The task, name and seed of each run that can be known from the results so far."""
    best, recipe = summary.finalists(), design.RECIPE
    if part == "screen":
        return [("sql", name, 0) for name in design.SCREENED]
    if part == "words":  # A seed at a time, so that the table is whole as early as it can be.
        arms = itertools.product(design.SEEDS, (recipe, "sft", "grpo", *best[:1]))
        return [("words", word_problems.START, 0), *(("words", name, seed) for seed, name in arms)]
    runs = {
        "recipe": [
            *(("sql", recipe), ("sql", "grpo"), ("verdicts", recipe)),
            *(("api", recipe), ("api", "grpo")),
            *(("sql", name) for name in design.ABLATIONS),
            *(("foreign", recipe), ("answers", recipe)),
        ],
        "finalists": [
            *(("sql", name) for name in best),
            *(("sql", name + design.FASTER) for name in best[:1]),
            *(("api", name) for name in best[:1]),
        ],
        "tuned": [("sql", "distil-single" + design.FASTER), ("api", "sdpo-forward")],
        "trl": [("sql", "trl")],
    }
    return [(*run, seed) for run in runs[part] for seed in design.SEEDS]


def train(task, name, seed, folder):
    if task == "words":
        return word_problems.run(name, seed, SVAMP, folder)
    with filelock.FileLock(OUT / "warm.lock"):
        if not WARM.exists():
            lessons = warm_start.experiment(design.MODEL)
            jaxrefl.export(jaxrefl.train(lessons, OUT / "warm-start"), WARM)
    if name == "trl":
        from study import trl_grpo

        return trl_grpo.train(design.experiment(WARM, task, "grpo", seed))
    return records.of_run(jaxrefl.train(design.experiment(WARM, task, name, seed), folder))


def take(task, name, seed):
    """Runs the job, unless it is done or another process has it."""
    key, folder = {"name": name, "seed": seed}, OUT / task / f"{name}-{seed}"
    lock = filelock.FileLock(OUT / f"{task}-{name}-{seed}.lock", blocking=False)
    with contextlib.suppress(filelock.Timeout), lock:
        if not any(key.items() <= record.items() for record in records.stored(task)):
            print(task, key, flush=True)
            records.store(task, key | train(task, name, seed, folder), OUT / "results.lock")
            shutil.rmtree(folder / "checkpoints", ignore_errors=True)  # All would take 200 GB.
            gc.collect()


def main(arguments):
    if arguments == ["--page"]:
        from study import page

        return page.write()
    if unknown := set(arguments) - set(PARTS):
        sys.exit(f"There is no part {min(unknown)!r}. The parts are {', '.join(PARTS)}.")
    seen = set()  # A finished run can make others ready, so the list is made anew each time.
    while left := [job for part in arguments or PARTS for job in jobs(part) if job not in seen]:
        seen.add(left[0])
        take(*left[0])


if __name__ == "__main__":
    main(sys.argv[1:])
