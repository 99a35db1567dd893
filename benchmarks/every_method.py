"""Two steps of every feedback method on a pretrained model, where few reflections can be read.

python benchmarks/every_method.py [NAME ...]

The prompts and losses are the methods' own. Groups, batches and replies are small, for time.
"""

import dataclasses
import gc
import math
import sys

import capped
import workload

import jaxrefl
from jaxrefl import tasks
from jaxrefl.methods.catalogue import CATALOGUE

SAMPLING = jaxrefl.Sampling(max_new_tokens=6, max_reflection_tokens=12, slots=16)


def varied(reply, task):
    """The task's feedback, with scores that differ, so that there is a gradient."""
    return dataclasses.replace(tasks._describe.verify(reply, task), score=workload.reward(reply))


def experiment(name):
    method = dataclasses.replace(CATALOGUE[name].make(), group_size=2, epochs=1)
    if judge := getattr(method, "judge", None):
        method = dataclasses.replace(method, judge=dataclasses.replace(judge, sampling=SAMPLING))
    if name == "srpo":
        method = dataclasses.replace(method, warm_steps=1)
    in_turns = name in ("r3l", "pivoarl")
    one_turn = [dataclasses.replace(task, verifier=varied) for task in tasks.describe().train]
    return jaxrefl.Experiment(
        model=workload.MODEL,
        tasks=tasks.interview() if in_turns else one_turn,
        method=method,
        sampling=SAMPLING,
        batch_size=1,
        compute=jaxrefl.Compute(micro_batch_tokens=192, pad=True),
    )


if __name__ == "__main__":
    print(f"{capped.machine()}\n\n| Method | Gradient norms | Unparsed | Seconds |\n|{'---|' * 4}")
    feedback = [name for name, e in CATALOGUE.items() if "baselines" not in e.make.__module__]
    for name in sys.argv[1:] or feedback:
        trainer = jaxrefl.Trainer(experiment(name))
        lines = [trainer.step(), trainer.step()]
        assert all(math.isfinite(line["loss"]) and not line["errors"] for line in lines)
        norms = ", ".join(f"{line['grad_norm']:.2g}" for line in lines)
        unparsed, seconds = lines[1].get("unparsed_reflections"), sum(x["seconds"] for x in lines)
        print(
            f"| {name} | {norms} | {'' if unparsed is None else unparsed} | {seconds:.0f} |",
            flush=True,
        )
        del trainer
        gc.collect()
