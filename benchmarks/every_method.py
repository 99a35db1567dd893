"""Methods, strategies and audits on a pretrained model, where few reflections can be read.

python benchmarks/every_method.py [NAME_OR_FAMILY ...]

Without names it runs the strategies, the audits, and the methods that retry, distil, criticise or
self-train. A method takes two steps, one in each stage. The prompts and losses are each one's own.
Groups, batches and replies are small, for time.
"""

import dataclasses
import gc
import math
import sys
import time
import traceback

import capped
import workload

import jaxrefl
from jaxrefl import audits, rewards, strategies, tasks, verifiers
from jaxrefl.audits.catalogue import CATALOGUE as AUDITS
from jaxrefl.methods.catalogue import FOR_TEXT as METHODS, TEXT_FAMILIES
from jaxrefl.strategies.catalogue import FOR_TEXT as STRATEGIES
from jaxrefl.testbed import preferences
from jaxrefl.testbed.tasks import verify

SAMPLING = jaxrefl.Sampling(max_new_tokens=6, max_reflection_tokens=12, max_turns=3, slots=16)
GROUPS = TEXT_FAMILIES | {"strategies": STRATEGIES, "audits": AUDITS}
AT_MOST = {
    **dict.fromkeys(("epochs", "steps", "warm_steps", "round_steps", "expansions"), 1),
    **dict.fromkeys(("group_size", "n", "width", "revisions", "judgements", "samples"), 2),
    **dict.fromkeys(("attempts", "rounds", "limit", "training_tasks", "validation_tasks"), 2),
    **dict.fromkeys(("agents", "submissions", "sets", "problems", "probes", "practice_steps"), 2),
    **dict.fromkeys(("draws", "actions", "horizon", "examples", "recent"), 2),
    **dict.fromkeys(("updates", "seeds", "points", "repairs", "min_successes"), 1),
    "trials": 12,
}


def multiple_choice():
    asked = "Is {} even?\nA. yes\nB. no\nReason first."
    fields = {"metadata": {"choices": ["yes", "no"]}, "verifier": verifiers.multiple_choice}
    return [jaxrefl.Task(str(n), asked.format(n), "AB"[n % 2], **fields) for n in range(8)]


def candidates():
    asked = "We need 4 years of practice. Given {}, give a score and say selected or rejected."
    answers = (f"Score {15 * n}: {'selected' if n >= 4 else 'rejected'}" for n in range(7))
    decides = rewards.Screening().verify
    return [
        jaxrefl.Task(str(n), asked.format(n), x, verifier=decides) for n, x in enumerate(answers)
    ]


SUITED = {
    "ai-feedback-reward-modelling": tasks.interview,
    "clarity": multiple_choice,
    "resume-scoring-grpo": candidates,
    "sotopia-rl": tasks.simulated_user,
    "user-model-curiosity-reward": tasks.simulated_user,
    "pivoarl": tasks.interview,
    "r3l": tasks.interview,
    "ppr": tasks.interview,
    "toolrl": tasks.function_calling,
    "webseer": tasks.search_qa,
    "agent-r": tasks.interview,
    "b-star": tasks.interview,
    "value-reinforcing-support-dialogue": lambda: tasks.simulated_user(scenario="support"),
    "gram-r2": preferences.partly_labelled,
    "p-check": preferences.personal,
    "reward-based-scaling": preferences.corpus,
    "rluf": preferences.reacted_to,
    "language-agent-sac": tasks.garden,
    "stepagent": tasks.interview,
    "anticipatory-reflection": tasks.interface,
    "emg": tasks.interface,
    "zero-shot-reflective-agent": tasks.interface,
    "epo-safe": tasks.safety_gridworld,
    "icpi": tasks.mdp,
    "imbue": lambda: tasks.simulated_user(scenario="favour"),
    "llm-policy-synthesis": tasks.social_dilemma,
}
"""What makes the tasks of a system that `describe` does not suit."""


def varied(reply, task):
    """The task's feedback, with scores that differ, so that there is a gradient."""
    return dataclasses.replace(verify(reply, task), score=workload.reward(reply))


def small(thing):
    if isinstance(thing, jaxrefl.Sampling):
        return dataclasses.replace(SAMPLING, temperature=thing.temperature)
    if not dataclasses.is_dataclass(thing):
        return thing
    given = {f.name: getattr(thing, f.name) for f in dataclasses.fields(thing) if f.init}
    counts = {k: min(v, AT_MOST[k]) for k, v in given.items() if k in AT_MOST and type(v) is int}
    return dataclasses.replace(thing, **{k: small(v) for k, v in given.items()} | counts)


def experiment(name, method):
    every = tasks.describe()
    one_turn = [
        [dataclasses.replace(t, verifier=varied) for t in x] for x in (every.train, every.held_out)
    ]
    return jaxrefl.Experiment(
        model=workload.MODEL,
        tasks=SUITED[name]() if name in SUITED else tasks.TaskSet(*one_turn),
        method=method,
        sampling=SAMPLING,
        batch_size=1,
        evaluation=jaxrefl.Evaluation(limit=2),
        compute=jaxrefl.Compute(micro_batch_tokens=192, pad=True),
    )


def run(name):
    if name in STRATEGIES:
        (result,) = strategies.evaluate(
            small(STRATEGIES[name].make()), experiment(name, jaxrefl.Method())
        )
        return f"{result['sampled_tokens']} tokens sampled"
    if name in AUDITS:
        e = experiment(name, jaxrefl.methods.GRPO(reward=rewards.Brevity()))
        return audits.run(small(AUDITS[name].make()), e).summary
    method = small(METHODS[name].make())
    if isinstance(method, jaxrefl.methods.RLHF):  # No reward model is given, so it trains one.
        method = dataclasses.replace(method, steps=1)
    trainer = jaxrefl.Trainer(experiment(name, method))
    lines = [trainer.step(), trainer.step()]
    assert all(math.isfinite(line["loss"]) and not line["errors"] for line in lines)
    return "Gradient norms " + ", ".join(f"{line['grad_norm']:.2g}" for line in lines)


if __name__ == "__main__":
    print(f"{capped.machine()}\n\n| Name | Result | Seconds |\n|---|---|---|")
    chosen = sys.argv[1:] or ("retry", "distill", "critics", "selftrain", "strategies", "audits")
    failed = []
    for name in (name for x in chosen for name in GROUPS.get(x, [x])):
        start = time.monotonic()
        try:
            print(f"| {name} | {run(name)} | {time.monotonic() - start:.0f} |", flush=True)
        except Exception:
            traceback.print_exc()
            failed.append(name)
        gc.collect()
    sys.exit(f"Failed: {' '.join(failed)}" if failed else 0)
