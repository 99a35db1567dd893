"""BARL and OPERA, which read how likely an answer is after each step of a reply."""

import dataclasses
import math

import numpy as np
import pytest

from jaxrefl import Sampling, Task, UserError, methods, rewards
from jaxrefl.cli.recipe import Recipe
from jaxrefl.methods.objectives.barl import bayesian_values
from jaxrefl.methods.rewarded.opera import LikeliestBranches
from jaxrefl.rewards import progress
from jaxrefl.training.startup_checks import check_rewards
from tests import scripted
from tests.methods.stage import TURNS, collect, credit, near, pins, read

TASK = Task("t", "QUESTION", "R", verifier=lambda reply, task: float(reply.endswith("R")))


def believing(belief):
    """A scorer under which `belief(the reply so far, an answer)` is that answer's probability."""
    decode = scripted.tiny().chat.decode

    def score(rows, name, model, teacher):
        found = []
        for row in rows:
            (span,) = row.spans
            so_far = decode(span.context).rpartition("assistant\n")[2]
            logp = math.log(belief(so_far, decode(span.tokens).removesuffix("<|end|>")))
            found.append(np.full(len(row), logp / len(row)))
        return found

    return score


def test_a_hypothesis_loses_weight_after_it_predicts_another_reward_than_the_true_answer():
    belief = np.array([[0.2, 0.5], [0.6, 0.1], [0.9, 0.1]])
    values, consistency = bayesian_values(belief, given=np.array([1, 0]), beta=1.0)
    np.testing.assert_allclose(consistency, [[1, 1], [1, math.exp(-0.8)]])  # |-0.4 - 0.4|
    np.testing.assert_allclose(values, [1.7 * 0.2 - 0.4 * 0.5, 1.3 * 0.6 + 0 * 0.1])


@pins("barl", sibling="dr-grpo")
def test_barl_credits_each_step_by_its_value_under_every_answer_of_the_group(make):
    def belief(so_far, answer):
        right = 0.25 if not so_far else 0.75 if so_far.startswith("a") else 0.125
        return right if answer == "R" else 0.875 - right

    method = make(group_size=2, form="{answer}")
    rows, _, actor = collect(method, ["a\nR", "b\nW"], [TASK], scorer=believing(belief))
    # The hypotheses are R (the task's), R and W. In both replies, W's first reward is opposite.
    right = [2 * 1.5 * 0.25 - 0.5 * 0.625, 2 * 1 * 0.75]
    wrong = [2 * -0.125 * 0.25 + 1.125 * 0.625, 1 * 0.75 * math.exp(-0.25)]
    first, second = (np.array(right) - wrong) / 2
    assert credit(rows) == [near([first, *[second] * 3]), near([-first, *[-second] * 3])]
    assert min(actor.logged["belief_discount"]) > 0


def test_barl_joins_steps_beyond_the_most_that_it_reads():
    method = methods.BARL(group_size=2, most_steps=2, form="{answer}")
    replies = ["a\nb\nc\nR", "a\nb\nc\nW"]
    rows, _, _ = collect(method, replies, [TASK], scorer=believing(lambda s, _: (1 + len(s)) / 20))
    assert [len(set(own)) for own in credit(rows)] == [2, 2]


@pytest.mark.parametrize(
    ("method", "task", "message"),
    [
        (methods.BARL(), Task("t", "?"), "needs an answer"),
        (methods.BARL(), TURNS, "one-turn"),
        (methods.OPERA(), TURNS, "one-turn"),
    ],
)
def test_tasks_that_give_nothing_to_read_are_refused(method, task, message):
    with pytest.raises(UserError, match=message):
        method.check([task])


def test_an_answer_is_asked_for_after_an_open_reasoning_block_is_closed():
    asked = []
    scorer = believing(lambda *seen: asked.append(seen) or 0.5)
    actor = scripted.actor("<think>a\nb</think>c", scorer=scorer)
    (episode,) = actor.attempt([TASK])
    _, places = progress.steps_of(actor, episode, rewards.LINES)
    progress.answer_logp(actor, [progress.Probe(episode, places, ["R"])], " So: {answer}.")
    assert asked == [
        (" So:", " R."),
        ("<think>a\n</think> So:", " R."),
        ("<think>a\nb</think>c So:", " R."),
    ]


def test_opera_counts_only_the_reflections_after_which_the_reference_is_likelier():
    replies = [
        "x\n\nWait +\n\nbut +\n\nend",  # Both help.
        "+\n\nHmm -\n\nButter +",  # One hurts, and the gains come without a cue.
        "<think>Wait +</think>\n\nBut + +",  # The second is outside the reasoning.
    ]
    scorer = believing(lambda s, _: (5 + s.count("+") - s.count("-")) / 10)
    actor = scripted.actor(replies, scorer=scorer)
    reward = methods.OPERA().then.reward
    found = actor.rescore(actor.attempt([dataclasses.replace(TASK, verifier=None)], 3), reward)
    assert actor.logged["reflections"] == [2, 1, 1]
    assert [e.score for e in found] == near(
        [0.3 * 0.5 + 0.7 * math.tanh(1), 0, 0.3 * 1 + 0.7 * math.tanh(0.5)]
    )
    with pytest.raises(UserError, match="needs a reference"):
        reward.check(Task("t", "?"))


def test_opera_gives_nothing_for_reflections_that_go_on_until_they_are_cut_off():
    scorer = believing(lambda s, _: (1 + s.count("+")) / 20)
    replies = ["But +\n\n" * 9, "But +</think>" + "and so on " * 9]
    actor = scripted.actor(replies, scorer=scorer, sampling=Sampling(max_new_tokens=30))
    found = actor.rescore(actor.attempt([TASK], 2), rewards.ReflectionGain())
    assert [e.parts["reflection"] for e in found] == near([0, math.tanh(0.5)])


def test_a_baseline_on_the_testbeds_task_with_reasoning_has_room_for_it():
    own, baseline = (
        Recipe(model="testbed", **given).build()
        for given in ({"method": "barl"}, {"method": "grpo", "task": "reconsider"})
    )
    assert own.task_set.name == "reconsider"
    assert baseline.sampling == own.sampling and own.sampling.max_new_tokens > 15


class ShorterIsLikelier(scripted.Sampler):
    def submit(self, model, requests, sampling):
        super().submit(model, requests, sampling)
        for reply in self._ready.values():
            reply.logp[:] = -len(reply.tokens)


def test_operas_warm_start_goes_on_from_the_likeliest_branch_and_learns_it_without_the_guide():
    actor = scripted.actor("")
    pieces = ["One. Wait, dropped", "Wait, a long one\n\n", "Hmm, short\n\nmore", "Done"]
    actor.samplers["policy"] = sampler = ShorterIsLikelier(pieces)
    rows, _ = LikeliestBranches(guide="GUIDE", branches=2).collect(actor, [TASK], None)
    assert read(rows) == [("One.\n\nHmm, short\n\nDone", None, {"QUESTION"}, None)]
    assert all("GUIDE" in prompt for prompt in sampler.prompts)
    assert sampler.prompts[-1].endswith("One.\n\nHmm, short\n\n")
    assert actor.logged["branchings"] == [1]


def test_operas_warm_start_drops_a_reply_whose_pieces_outgrow_the_limit():
    rows, _, actor = collect(
        LikeliestBranches(), ["abc But\n\n"], [TASK], sampling=Sampling(max_new_tokens=24)
    )
    assert not rows and actor.logged["finished_drafts"] == [0]


def test_operas_warm_start_does_not_stop_at_a_cue_that_only_begins_a_word():
    rows, _, actor = collect(LikeliestBranches(), ["Buttons. Waiters."], [TASK])
    assert [seen.reply for seen in read(rows)] == ["Buttons. Waiters."]
    assert actor.logged["branchings"] == [0]


def test_a_reward_is_checked_on_a_task_late_in_the_set():
    many = [*(Task(str(n), "?", "1") for n in range(2000)), Task("late", "?")]
    with pytest.raises(UserError, match="'late' has none"):
        check_rewards(methods.GRPO(reward=rewards.AnswerLikelihood()), many)
