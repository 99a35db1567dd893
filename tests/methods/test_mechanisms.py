"""Every method at its own defaults: its mechanism acts, and changes the update.

The testbed gives each method tasks that suit it, and prompts in its language. No number of the
method's is changed, but the length of a first stage.
"""

import dataclasses
import functools

import jax
import numpy as np
import pytest

import jaxrefl
from jaxrefl import entry, methods, testbed
from jaxrefl.compile_cache import free_programs_if_many
from jaxrefl.methods.catalogue import CATALOGUE, FOR_TEXT
from jaxrefl.testbed.tasks import verify
from tests import common

FIRST_STAGE = 3
PLANNED_STEPS, MOST_STEPS = 40, 80  # When a mechanism first acts depends on the samples.
SIZES = ("group_size", "epochs", "minibatches")
ROOTS = {"sft", "grpo", "reward-model"}


def at_its_defaults(name):
    return with_short_stages(testbed.adapt(CATALOGUE[name].make(), numbers=False))


def with_short_stages(method):
    if not isinstance(method, methods.Staged):
        return method
    stages = {x: with_short_stages(getattr(method, x)) for x in ("first", "then")}
    return dataclasses.replace(method, steps=min(method.steps, FIRST_STAGE), **stages)


def with_scores_reversed(experiment):
    """A good judge agrees with the verifier, so that two updates would differ only if it erred."""

    def reverse(reply, task):
        return 1 - verify(reply, task).score

    tasks = [dataclasses.replace(task, verifier=reverse) for task in experiment.task_set.train]
    return dataclasses.replace(
        experiment, tasks=dataclasses.replace(experiment.task_set, train=tasks)
    )


def with_malformed_replies(experiment):
    """On well-formed replies some rewards agree, and the model seldom writes another kind."""
    hot = dataclasses.replace(experiment.sampling, temperature=2.0)
    return dataclasses.replace(experiment, sampling=hot)


def experiment_for(name):
    """One in which the method does not have to wait for a rare event to differ."""
    experiment = testbed.experiment(CATALOGUE[name].make())
    if name == "causalrm":  # It acts once its estimator has learnt.
        quick = jaxrefl.Role(learning_rate=1.5e-3)
        return dataclasses.replace(experiment, roles={"estimator": quick})
    if name in ("prompted-reward", "rlhs", "self-judged-rl"):
        return with_scores_reversed(experiment)
    return with_malformed_replies(experiment) if name in ("skill-rm", "tier") else experiment


def last_stage_begins(method):
    return (
        method.steps + last_stage_begins(method.then) if isinstance(method, methods.Staged) else 1
    )


def sized_like(simpler, method):
    """Another group size or number of updates would differ whatever the mechanism did."""
    if isinstance(simpler, methods.Staged):
        return dataclasses.replace(simpler, then=sized_like(simpler.then, method))
    last = method.stages()[-1]
    shared = {x: getattr(last, x) for x in SIZES if hasattr(last, x) and hasattr(simpler, x)}
    try:
        return dataclasses.replace(simpler, **shared)
    except jaxrefl.UserError:  # Such as groups of one, for a method that compares replies.
        return simpler


class Training:
    def __init__(self, experiment, method):
        changes = {"method": method, "mesh": common.ONE_DEVICE, "steps": PLANNED_STEPS}
        self.trainer = jaxrefl.Trainer(dataclasses.replace(experiment, **changes))
        self.start, self.lines = self.weights(), []

    def weights(self):
        learner = self.trainer.learner
        return {
            (role, path): np.array(leaf)
            for role in learner.states
            for path, leaf in jax.tree.leaves_with_path(learner.models[role].params)
        }

    def step(self):
        self.lines.append(self.trainer.step())

    def update(self):
        return {key: leaf - self.start[key] for key, leaf in self.weights().items()}

    def has_logged(self, metric):
        return any(line.get(metric) for line in self.lines)


def distance(update, other):
    """The norm of the difference, as a share of the first one's. It is 0 if that is no update."""
    size = sum(np.square(leaf).sum() for leaf in update.values())
    apart = sum(np.square(update.get(k, 0) - other.get(k, 0)).sum() for k in {*update, *other})
    return float(np.sqrt(apart / size)) if size else 0.0


def acts_and_differs(experiment, method, simpler, metric, most_steps=MOST_STEPS):
    """Trains until the metric has been logged and the two updates differ, or says which did not."""
    own = Training(experiment, method)
    while len(own.lines) < last_stage_begins(method) or not own.has_logged(metric):
        if len(own.lines) == most_steps:
            return f"{metric} stayed 0"
        own.step()
    plain = Training(experiment, sized_like(simpler, method))
    for _ in own.lines:
        plain.step()
    while distance(own.update(), plain.update()) < 0.01:
        if len(own.lines) == most_steps:
            return "the updates are the same"
        own.step()
        plain.step()
    assert not own.has_logged("skipped_updates")
    return "yes"


@pytest.mark.parametrize("name", CATALOGUE)
def test_its_listing_names_a_metric_and_a_chain_of_simpler_methods(name):
    listing, chain = CATALOGUE[name], [name]
    assert {*listing.needs} <= entry.NEEDS.keys() and listing.acts
    while simpler := CATALOGUE[chain[-1]].simpler:
        assert simpler not in chain
        chain.append(simpler)
    assert chain[-1] in ROOTS


@pytest.mark.slow
@pytest.mark.parametrize("name", FOR_TEXT)
def test_at_its_defaults_it_acts_and_its_update_is_not_the_simpler_methods(trained, name):
    free_programs_if_many()
    listing, method, experiment = CATALOGUE[name], at_its_defaults(name), experiment_for(name)
    if name in ROOTS:
        own = Training(experiment, method)
        own.step()
        assert own.has_logged(listing.acts) and distance(own.update(), {}) == pytest.approx(1)
    else:
        simpler = at_its_defaults(listing.simpler)
        assert acts_and_differs(experiment, method, simpler, listing.acts) == "yes"


@pytest.mark.slow
def test_a_mechanism_that_is_off_is_found_out(trained):
    """With one update a rollout the ratio is 1, so no clip acts, however narrow."""
    experiment = testbed.experiment(batch_size=4)
    narrow = methods.GRPO(loss=functools.partial(jaxrefl.losses.clipped, low=0.01, high=0.01))
    plain = methods.GRPO()
    finding = functools.partial(acts_and_differs, experiment, most_steps=PLANNED_STEPS)
    assert finding(narrow, plain, "loss") == "the updates are the same"
    assert finding(plain, plain, "memory_reads", most_steps=2) == "memory_reads stayed 0"


@pytest.mark.slow
def test_a_judge_that_is_not_heeded_is_found_out(trained):
    heeded = at_its_defaults("prompted-reward")
    finding = functools.partial(acts_and_differs, experiment_for("prompted-reward"), most_steps=8)
    assert finding(heeded, methods.GRPO(), "loss") == "yes"
    unheeded = dataclasses.replace(heeded, reward=None)
    assert finding(unheeded, methods.GRPO(), "loss") == "the updates are the same"
