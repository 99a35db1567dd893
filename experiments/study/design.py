"""What is trained on the short tasks, and for how long."""

import dataclasses
import functools

import jaxrefl
from jaxrefl.methods.catalogue import CATALOGUE
from study import short_tasks

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SEEDS = (0, 1, 2)
GROUP, BATCH, NEW_TOKENS, RATE = 4, 4, 20, 3e-5
POINTS = (400, 700, 1000, 2000, 4000, 6000, 8000)
"""The sampled tokens after which first attempts are evaluated, as far as a run's budget goes."""

TASKS = {
    "sql": functools.partial(short_tasks.with_feedback, "sql"),
    "api": functools.partial(short_tasks.with_feedback, "api"),
    "verdicts": functools.partial(short_tasks.with_verdicts, "sql"),
    "answers": functools.partial(short_tasks.with_verdicts, "sql", answers=True),
    "foreign": functools.partial(short_tasks.with_foreign_feedback, "sql"),
}
SCREENED = (
    *("sdpo", "erl", "rltf", "vpd", "distil", "re-rest", "r3l", "critique-grpo", "golf", "herl"),
    *("feedback-guided-rl", "critique-post-edit", "experiential-learning", "serl", "fcp", "lanpo"),
    *("reflectrl", "exit", "murphy", "lamer", "refinerl", "reflect-retry-reward", "cocos", "ufo"),
)
FINALISTS = 5
RECIPE = "coached"
ABLATIONS = {
    "whole-groups": {"first": GROUP},
    "usual-rate": {"lesson_rate": 1.0},
    "hot-retries": {"temperature": 1.0},
    "no-groups": {"group_size": 1},
}
FASTER = "-faster"
"""After a method's name: the same method at the rate that the recipe takes for its lessons."""
TUNED = {
    "distil-single": ("distil", {"group_size": 1}),
    "sdpo-forward": ("sdpo", {"divergence": jaxrefl.Divergence(alpha=0.0, top_k=100)}),
}
"""Papers' methods, each with the setting changed that holds it back on these tasks."""
_NEEDED = {"reflectrl": {"expert": "expert"}}  # The tasks bring no wrong solutions.


def method(name):
    """A listed method with its defaults and groups no larger than the study's, or a variant."""
    name = name.removesuffix(FASTER)
    if name in ABLATIONS:
        return dataclasses.replace(method(RECIPE), **ABLATIONS[name])
    if name in TUNED:
        listed, changes = TUNED[name]
        return dataclasses.replace(method(listed), **changes)
    usual = CATALOGUE[name].make()
    size = min(usual.group_size, GROUP)
    return dataclasses.replace(usual, group_size=size, **_NEEDED.get(name, {}))


def points(task, name):
    """Runs that are set only beside the recipe stop well after the recipe has learnt the task."""
    is_brief = name in ABLATIONS or name.endswith(FASTER) or task in ("foreign", "answers")
    budget = 2000 if is_brief else 4000 if task == "api" else POINTS[-1]
    return tuple(point for point in POINTS if point <= budget)


def experiment(model, task, name, seed):
    budget = points(task, name)[-1]
    return jaxrefl.Experiment(
        model=model,
        tasks=TASKS[task](),
        method=method(name),
        sampling=jaxrefl.Sampling(max_new_tokens=NEW_TOKENS, max_reflection_tokens=64),
        learning_rate=RATE * (method(RECIPE).lesson_rate if name.endswith(FASTER) else 1),
        optimizer=jaxrefl.Optimizer(warmup_steps=10),
        batch_size=BATCH,
        steps=budget,
        token_budget=budget,
        seed=seed,
        evaluation=jaxrefl.Evaluation(at_tokens=points(task, name), retry_only_at_end=True),
        checkpoints=jaxrefl.Checkpoints(keep_best=False),
    )
