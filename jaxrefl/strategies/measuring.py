"""Runs strategies on held-out tasks, and counts their successes and their tokens."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxrefl import Actor, Endpoint, Episode, Experiment, Method, Role, Task, hosts
from jaxrefl.acting.records import episode_record
from jaxrefl.acting.roles import merged
from jaxrefl.errors import require, unknown
from jaxrefl.evaluation import interval, overlap
from jaxrefl.loop import progress
from jaxrefl.strategies.blind import Blind
from jaxrefl.strategies.strategy import Strategy
from jaxrefl.tasks.sets import TaskSet, identity
from jaxrefl.training import evaluating, saved_evaluation
from jaxrefl.training.blueprint import Blueprint, user_roles
from jaxrefl.training.description import describe
from jaxrefl.training.resuming import trained_tasks
from jaxrefl.training.step_metrics import mean


def evaluate(
    strategies: Strategy | Sequence[Strategy] | Mapping[str, Strategy],
    experiment: Experiment | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    own_tasks: Mapping[str, TaskSet] | None = None,
    **fields: Any,
) -> list[dict[str, Any]]:
    """Measures each strategy on each held-out set. Returns what `jaxrefl eval --json` prints.

    Args:
      strategies: one, several, or several by name.
      experiment: gives the model, the tasks, the sampling and the evaluation. Its method is unused.
      out: a folder for the results, every episode and each task's result.
      own_tasks: by a strategy's name, the tasks that it gets in place of the experiment's.
      **fields: those of an `Experiment`, to change it or to do without one. `model` may be an
        `Endpoint`. If `tasks` has no held-out part, it is all for evaluation.
    """
    named, served = _named(strategies), None
    if isinstance(fields.get("model"), Endpoint):
        served, fields["model"] = fields["model"], fields["model"].model
    e = _experiment(experiment, fields)
    require(e.evaluation.task_sets(e.task_set.held_out), "There are no held-out tasks.")
    own = dict(own_tasks or {})
    for name in own.keys() - named.keys():
        raise unknown("strategy", name, named)
    for name, strategy in named.items():
        require(
            type(strategy).learn is Strategy.learn
            or next(_training_tasks(_on(e, own.get(name))), None),
            f"{name} learns from training tasks, but all the tasks are held out. Keep some for "
            "training, as with --set tasks.held_out=0.5.",
        )
    hosts.connect()
    if out is not None:
        saved_evaluation.require_free(out)
    blueprint = Blueprint.untrained(e, _roles(named, e, served)).with_defaults()
    e, inference = blueprint.experiment, blueprint.load()
    usual = _parts(e)
    parts = {name: _parts(_on(e, own[name])) if name in own else usual for name in named}
    actor_for = functools.partial(inference.actor, sampling=e.evaluation.settings(e.sampling))
    for name, strategy in named.items():
        for part in parts[name]:
            strategy.check(*_as_seen_by(strategy, actor_for(f"evaluate {part.name}"), part.tasks))
    results, episodes, by_task = [], [], []
    try:
        for name, strategy in named.items():
            chosen = {"task": own[name].name} if name in own else {}
            on_its_tasks = _on(e, own.get(name))
            with progress.working(f"evaluating {name}", inference.runner.stopwatch):
                measured = list(_results(strategy, on_its_tasks, actor_for, parts[name]))
            for result, made, each in measured:
                results.append({"strategy": name, **chosen, **result})
                if out is not None:
                    label = {"strategy": name, "set": result["set"]}
                    episodes += [{**label, **episode_record(episode)} for episode in made]
                    by_task += [{**label, **record} for record in each]
    finally:
        inference.runner.release_caches()
    if out is not None:
        saved_evaluation.save(out, results, episodes, by_task)
    return results


def _on(e: Experiment, tasks: TaskSet | None) -> Experiment:
    return e if tasks is None else dataclasses.replace(e, tasks=tasks)


def _parts(e: Experiment) -> list[overlap.Part]:
    return evaluating.parts_of(e, trained_tasks.of_source(e.model, e.task_set), whole=True)


def _results(
    strategy: Strategy,
    e: Experiment,
    actor_for: Callable[[str], Actor],
    parts: Sequence[overlap.Part],
) -> Iterator[tuple[dict[str, Any], list[Episode], list[dict[str, Any]]]]:
    """For each part: its result, its episodes, and each task's result.

    All strategies have the same random streams, so none depends on which others are run.
    """
    learning, samples = actor_for("learn"), e.evaluation.samples
    learning.task_stream = _training_tasks(e)
    learned = strategy.learn(learning)
    for part in parts:
        name, distinct = part.name, part.tasks
        tasks = [task for task in distinct for _ in range(samples)]
        actor, shown = _as_seen_by(strategy, actor_for(f"evaluate {name}"), tasks)
        handed_in = strategy.solve(actor, shown, learned)
        _check_handed_in(strategy, handed_in, shown)
        graded = _graded(actor_for(f"grade {name}"), actor, handed_in, tasks)
        outcomes = [episode.success if episode else None for episode in graded]
        actor.log(**strategy.measure([episode for episode in graded if episode]))
        sampled = [x for x in (*learning.episodes, *actor.episodes) if x.role != "step"]
        success = float(np.mean([outcome is True for outcome in outcomes]))
        result = {
            "set": name,
            **part.fields,
            "tasks": len(distinct),
            "samples": samples,
            "success": success,
            "success_interval": list(interval(success, len(distinct))),
            "uses_verifier": bool(strategy.uses_verifier),
            "sampled_tokens": sum(episode.length for episode in actor.episodes),
            "learning_tokens": sum(episode.length for episode in learning.episodes),
            "unscored": outcomes.count(None),
            "truncated": mean([episode.truncated for episode in sampled]),
            "metrics": {k: mean(v) for k, v in {**learning.logged, **actor.logged}.items()},
            "learned": describe(learned),
        }
        by_task = [
            {
                "task": tasks[start].id,
                "success": outcomes[start : start + samples].count(True) / samples,
                "episodes": [episode.id for episode in handed_in[start : start + samples]],
            }
            for start in range(0, len(tasks), samples)
        ]
        yield result, actor.episodes, by_task


def _graded(
    grader: Actor, actor: Actor, handed_in: Sequence[Episode], tasks: Sequence[Task]
) -> list[Episode | None]:
    """The episodes with their tasks' own verdicts, whatever a strategy's reward made of them."""
    if isinstance(actor, Blind):
        played = [actor._put_aside[e.id] for e in handed_in if e.task.env]
        known = {episode.id: episode for episode in grader._judged(played)}
    else:
        known = {episode.id: episode for episode in actor.episodes if episode.played}
    pairs = zip(handed_in, tasks, strict=True)
    rest = [dataclasses.replace(e, task=t) for e, t in pairs if e.turns and e.id not in known]
    graded = grader.grade(rest, [episode.reply for episode in rest])
    known |= {episode.id: verdict for episode, verdict in zip(rest, graded, strict=True)}
    own = {name: dataclasses.replace(e, reward=None) for name, e in known.items()}
    return [own.get(episode.id) for episode in handed_in]


def _check_handed_in(strategy: Strategy, episodes: object, tasks: Sequence[Task]) -> None:
    require(
        isinstance(episodes, Sequence)
        and len(episodes) == len(tasks)
        and all(
            isinstance(e, Episode) and e.task is task and (e.played or not task.env)
            for e, task in zip(episodes, tasks, strict=True)
        ),
        f"{type(strategy).__name__}.solve must return a list with an attempt or a retry for each "
        f"of the {len(tasks)} tasks that it was given, in their order.",
    )


def _as_seen_by(
    strategy: Strategy, actor: Actor, tasks: Sequence[Task]
) -> tuple[Actor, list[Task]]:
    """The actor and the tasks as `strategy` may see them."""
    if strategy.uses_verifier:
        return actor, list(tasks)
    blind = Blind.like(actor)
    return blind, [blind.hide(task) for task in tasks]


def _training_tasks(e: Experiment) -> Iterator[Task]:
    """The training tasks in a random order, without any that repeats a held-out task."""
    train, held_out = e.task_set.train, (e.task_set.held_out, *e.evaluation.sets.values())
    barred = {identity(task) for tasks in held_out for task in tasks}
    for index in np.random.default_rng(e.seed).permutation(len(train)).tolist():
        if identity(task := train[index]) not in barred:
            yield task


def _named(strategies: Any) -> dict[str, Strategy]:
    if not isinstance(strategies, Mapping):
        given = strategies if isinstance(strategies, list | tuple) else [strategies]
        strategies = {type(strategy).__name__: strategy for strategy in given}
        require(len(strategies) == len(given), "Give strategies of one class in a dict, by name.")
    require(strategies, "There is no strategy to evaluate.")
    for each in strategies.values():
        require(isinstance(each, Strategy), f"Expected a Strategy, not {each!r:.80}.")
        require(type(each).solve is not Strategy.solve, f"{type(each).__name__} defines no solve.")
    return dict(strategies)


def _experiment(base: Experiment | None, fields: Mapping[str, Any]) -> Experiment:
    known = [field.name for field in dataclasses.fields(Experiment)]
    for name in fields.keys() - known:
        raise unknown("field", name, known)
    require(
        isinstance(base, Experiment) or (base is None and {"model", "tasks"} <= fields.keys()),
        "Give an Experiment, or else model= and tasks=.",
    )
    changes: dict[str, Any] = {**fields, "method": Method(), "lora": None}
    e = dataclasses.replace(base, **changes) if base else Experiment(**changes)
    if "tasks" in fields and not e.task_set.held_out:
        e = dataclasses.replace(e, tasks=dataclasses.replace(e.task_set, held_out=e.task_set.train))
    return e


def _roles(
    strategies: Mapping[str, Strategy], e: Experiment, served: Endpoint | None
) -> dict[str, Role]:
    """The roles that the strategies use. A role with no source is the model being evaluated."""
    wanted = [user_roles(e), *(strategy.roles() for strategy in strategies.values())]
    used = {name for some in wanted for name in some} | {e.reward and e.reward.model}
    roles = merged({"policy": Role()}, {n: r for n, r in e.roles.items() if n in used}, *wanted)
    for name, role in (item for some in wanted for item in some.items()):
        require(
            role.source in (None, roles[name].source),
            f"Two strategies give the role {name!r} different models. Evaluate them one by one.",
        )
    return {n: dataclasses.replace(r, source=r.source or served) for n, r in roles.items()}
