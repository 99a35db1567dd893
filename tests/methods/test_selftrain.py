"""Methods that sample, filter and fine-tune: what each keeps, against worked examples."""

import dataclasses
import math
import re
import types

import numpy as np
import pytest

import jaxrefl
from jaxrefl import Task, UserError
from jaxrefl.methods import selftrain
from jaxrefl.methods.catalogue import CATALOGUE
from jaxrefl.methods.selftrain import rest_mcts
from tests import scripted
from tests.methods import stage
from tests.methods.stage import PLAIN, TASK, TOLD, TURNS, near, pins, read

SEEN = PLAIN | {"SEEN"}
LOOSE = Task("loose", "QUESTION")
_LINES = selftrain.TreeSearch(expansions=0)


def gather(method, script, tasks=(TASK,), **fields):
    actor = scripted.actor(script, **{"scorer": stage.scorer(), **fields})
    return method.stages()[0].gather(actor, tasks), actor


def said(rows):
    return [(one.reply, one.shown) for one in read(rows)]


def replies(rows):
    return [one.reply for one in read(rows)]


def mean(actor, name):
    return np.mean(actor.logged[name])


def by_length(actor, episodes):
    return [len(episode.reply) / 10 for episode in episodes]


def grades(*each):
    lines = "".join(f"\n{i}: {grade}" for i, grade in enumerate(each, 1))
    return f"REVIEW <verdict>{lines}\n</verdict>"


@pins("raft", sibling="expert-iteration")
def test_raft_keeps_the_best_even_if_it_is_wrong_but_not_one_of_equal_failures(make):
    script = ["0.2", "0.7", "none", "0", "0 b", "0 c", "1 a", "1 b", "1 c"]
    rows, actor = gather(make(group_size=3), script, [TASK] * 3)
    assert said(rows) == [("0.7", PLAIN), ("1 a", PLAIN)]
    assert actor.logged["best_over_mean"] == near([0.25, 0, 0])
    assert stage.loss(make(), rows) == near(math.log(2))


def test_raft_ranks_by_the_methods_reward():
    rows, _ = gather(selftrain.RAFT(group_size=2), ["1", "0 longer"], shaping=by_length)
    assert replies(rows) == ["0 longer"]


@pins("expert-iteration", sibling="raft")
def test_expert_iteration_keeps_distinct_right_replies_in_the_order_of_their_reward(make):
    script = ["1", "1 aa", "1 aa", "0.9 longest", "1 a"]
    rows, _ = gather(make(group_size=5, keep=2), script, shaping=by_length)
    assert said(rows) == [("1 aa", PLAIN), ("1 a", PLAIN)]


def test_return_conditioning_labels_each_reply_and_always_asks_for_a_good_one():
    method = selftrain.ExpertIteration(group_size=2, conditioned=True, good="GOOD", bad="BAD")
    rows, actor = gather(method, ["0", "1"])
    assert said(rows) == [("1", PLAIN | {"GOOD"}), ("0", PLAIN | {"BAD"})]
    method.retry(actor, actor.episodes[:1])
    asked = actor.samplers["policy"].prompts
    assert len(asked) == 3 and all("GOOD" in text and "BAD" not in text for text in asked)


@pins("b-star", sibling="expert-iteration")
def test_b_star_takes_the_temperature_and_threshold_with_the_best_balance(make):
    """Cold: one distinct right reply, 1/2 * 1. Hot: two are enough, and they are worth 1.06 and
    1.1, but the wrong ones 0.02 and 0.14. The second task's right reply is worth 0.96."""
    cold, hot = ["1", "1", "1", "0"], ["1 a", "1 abc", "0", "0 abcde"]

    def reward(actor, episodes):
        return [-0.2 if "sloppy" in e.reply else len(e.reply) / 10 for e in episodes]

    method = make(group_size=4, temperatures=(0.5, 1.5), probe=1, enough=2, reward=reward)
    script = [*cold, *hot, "1 sloppy", "1 b", "0", "none"]
    rows, actor = gather(method, script, [TASK] * 2, shaping=reward)
    assert replies(rows) == ["1 abc", "1 a", "1 b"]
    assert [mean(actor, x) for x in ("balance", "temperature", "threshold")] == [1, 1.5, 1]
    assert actor.episodes[-1].turns[0].temperature == 1.5
    assert {row.temperature for row in rows} == {1}


@pytest.mark.parametrize(
    ("hot", "gain"), [(["1 a", "1 b"], (1 - 1 / 2) / 2), (["1 a", "0"], 0)], ids=["better", "alike"]
)
def test_b_star_has_acted_if_its_choice_gains_though_it_drops_no_right_reply(hot, gain):
    """The cold probe has one right reply of the two that are enough."""
    method = selftrain.BSTaR(group_size=2, temperatures=(0.5, 1.5), enough=2, process=None)
    _, actor = gather(method, ["1", "0", *hot])
    assert mean(actor, "right_replies_dropped") == 0
    assert mean(actor, selftrain.ENTRIES["b-star"].acts) == gain


def test_b_star_lowers_its_threshold_for_right_replies_with_a_poor_score():
    """Right at 0.8 and 0.9, wrong at 0.85. All three: 2/2 * 2/3. The best alone: 1/2 * 1."""
    given = {"1 a": -1.0, "1 b": -0.5, "0": 4.25}
    method = selftrain.BSTaR(group_size=3, temperatures=(1.0,), enough=2, process=None)
    rows, actor = gather(method, [*given], shaping=lambda _, es: [given[e.reply] for e in es])
    assert len(rows) == 3 and mean(actor, "threshold") == 0.79
    assert mean(actor, "balance") == near(2 / 3)


def test_b_star_goes_by_the_worst_step_that_its_process_reward_model_finds():
    """A logit of -ln 3 is a score of -1/2. The probe's right reply is worth 1, and the threshold is
    0.99. A right reply with such a step is worth 0.9, however good its other steps are."""

    def value(row):
        logits = np.zeros(len(row))
        if "SLOPPY" in replies([row])[0]:
            logits[len("1 SLOPPY")], logits[-1] = -math.log(3), 5
        return logits

    method = selftrain.BSTaR(
        group_size=2, temperatures=(1.0,), probe=1, search=_LINES, process="policy"
    )
    script = ["1 a\nend", "0", "1 SLOPPY\nend", "1 b\nend"]
    rows, actor = gather(method, script, [TASK] * 2, scorer=stage.scorer(value=value))
    assert replies(row for row in rows if row.feeds("tuning")) == ["1 a\nend", "1 b\nend"]
    assert mean(actor, "threshold") == 0.99 and mean(actor, "right_replies_dropped") == 1 / 3


def test_b_star_labels_a_step_good_if_any_path_from_it_ends_right():
    task = dataclasses.replace(TASK, verifier=lambda reply, _: float(reply.endswith("1")))
    search = selftrain.TreeSearch(expansions=2, width=1)
    method = selftrain.BSTaR(group_size=2, temperatures=(1.0,), search=search, process="policy")
    rows, _ = gather(method, ["a\nx 0", "b\nx 0", "y 1", "y 0"], [task])
    assert _labels(rows) == {
        **{"a\n": 1, "a\nx 0": 0, "a\ny 1": 1},
        **{"b\n": 0, "b\nx 0": 0, "b\ny 0": 0},
    }
    assert [term.model for term in selftrain.BSTaR().terms()] == ["policy", "process"]
    assert len(selftrain.BSTaR(reward=by_length).terms()) == 1


@pins("re-rest", sibling="expert-iteration")
def test_re_rest_trains_the_reflectors_repairs_as_first_attempts(make):
    roles = {"reflector": ["0 still", "1 repaired"]}
    rows, actor = gather(make(group_size=3), ["0", "1", "0"], roles=roles)
    assert said(r for r in rows if r.feeds("tuning")) == [("1", PLAIN), ("1 repaired", PLAIN)]
    assert all("FEEDBACK" in text for text in actor.samplers["reflector"].prompts)
    assert mean(actor, "kept_from_retries") == 0.5


def test_re_rest_teaches_its_reflector_its_own_repair_or_else_a_right_attempt():
    script = ["0 FIRST", "1 sibling", "0 SECOND", "0", "0", "0"]
    roles = {"reflector": ["0", "1 repaired", "0", "0", "0"]}
    rows, _ = gather(selftrain.ReReST(), script, [TASK] * 2, roles=roles)
    assert said(row for row in rows if row.feeds("repair")) == [
        ("1 sibling", TOLD | {"FIRST"}),
        ("1 repaired", TOLD | {"SECOND"}),
    ]
    assert [term.model for term in selftrain.ReReST().terms()] == ["policy", "reflector"]
    frozen = selftrain.ReReST(train_reflector=False)
    rows, _ = gather(frozen, script, [TASK] * 2, roles=roles)
    assert {row.terms for row in rows} == {("tuning",)} and len(frozen.terms()) == 1


@pins("critic-filtered-self-training", sibling="raft")
def test_a_critics_ratings_choose_across_tasks_and_the_score_is_not_read(make):
    roles = {"judge": [f"<verdict>{x}</verdict>" for x in (8, 9, "?", 4, 1, 3)]}
    script = ["0 a", "0 b", "1 c", "1 d", "1 e", "1 f"]
    rows, actor = gather(make(group_size=3, share=0.4), script, [TASK] * 2, roles=roles)
    assert said(rows) == [("0 b", PLAIN), ("0 a", PLAIN)]
    assert mean(actor, "critic_margin") == near(0.85 - 0.5) and mean(actor, "kept_right") == 0


def test_a_critic_that_rates_all_alike_keeps_nothing():
    roles = {"judge": "<verdict>7</verdict>"}
    rows, actor = gather(selftrain.CriticFiltered(), [*"abcde"], [LOOSE], roles=roles)
    assert not rows and "critic_margin" not in actor.logged


@pins("prompt-only-self-rewarding", sibling="rpo")
def test_prompted_pairs_are_ordered_by_what_was_asked_for_and_the_gap_narrows(make):
    def script(prompt):  # The grader likes the worse one.
        level = re.search(r"LEVEL (\d+)", prompt)
        return f"{int(level[1] != '10')} at {level[1]}" if level else "0"

    method = make(request="LEVEL {level}", level_steps=2)
    for step, level in ((1, 3), (2, 3), (3, 5), (5, 7), (99, 7)):
        rows, actor = gather(method, script, step=step, roles={"coach": "HINT"})
        assert said(rows) == [("0 at 10", PLAIN), (f"1 at {level}", PLAIN)] and rows[0].paired
        assert mean(actor, "quality_gap") == 10 - level and mean(actor, "pairs_in_order") == 0
    rows, actor = gather(method, "same", [LOOSE])
    assert not rows and mean(actor, "prompted_pairs") == 0


@pins("reflective-augmentation", sibling="sft")
def test_a_reflection_follows_the_solution_and_is_not_graded_once_deployed(make):
    def annotator(prompt):
        assert "QUESTION" in prompt and "ANSWER" in prompt
        return "OTHER WAY" if "another way" in prompt else "GENERAL"

    rows, _, actor = stage.collect(make(), "unused", roles={"annotator": annotator})
    whole = "ANSWER\n\nReflection:\nOTHER WAY\n\nGENERAL"
    assert said(rows) == [(whole, PLAIN)] and actor.kept["sft"][0]["response"] == whole
    exact = dataclasses.replace(TASK, verifier=lambda reply, task: reply == task.answer)
    assert make().attempt(scripted.actor(whole), [exact], 1, None)[0].solved


def test_a_reflection_that_is_cut_off_is_left_out():
    fields = {"roles": {"annotator": "LONG " * 9}, "sampling": jaxrefl.Sampling(max_new_tokens=9)}
    rows, _, actor = stage.collect(selftrain.ReflectiveAugmentation(), "unused", **fields)
    assert replies(rows) == ["ANSWER"] and mean(actor, "with_reflection") == 0
    with pytest.raises(UserError, match="where a reply would be stopped"):
        selftrain.ReflectiveAugmentation(heading="SWER").check([TASK])


class _Seeker(jaxrefl.Env):
    """Says back what it is told, for three turns."""

    def reset(self, seed):
        self.left = 3
        return "QUESTION"

    def step(self, reply):
        self.left -= 1
        return (f"I care for {reply}", None) if self.left else (None, 0.0)


def _supported(make, first, second, **settings):
    """One dialogue, and another from its first turn. The target is security."""
    method = make(group_size=1, annotator=None, guidance="AIM {values} {reference}", **settings)
    roles = {"detector": "security, then power", "generator": "REFERENCE", "coach": "HINT"}
    actor = scripted.actor([*first, *second], roles=roles)
    actor.rng = types.SimpleNamespace(integers=lambda count: 0)
    return method.gather(actor, [Task("t", "QUESTION", env=lambda _: _Seeker())]), actor


@pins("value-reinforcing-support-dialogue", sibling="rpo")
def test_a_supporters_reply_is_worth_the_target_values_that_it_draws_out(make):
    """The first is worth 1 + 0 and the second 0 + 1/4, since power is no target."""
    first, second = ["security", "tradition", "x"], ["power", "security", "x"]
    rows, actor = _supported(make, first, second, targets=1, discount=0.25)
    assert said(r for r in rows if r.feeds("tuning")) == [("security", PLAIN), ("power", PLAIN)]
    assert mean(actor, "guidance_gain") == -0.75 and mean(actor, "value_pairs") == 1
    assert "AIM security REFERENCE" in actor.samplers["policy"].prompts[3]
    for role in ("detector", "generator"):
        assert replies(row for row in rows if row.feeds(role)) == ["security", "tradition"]
    rows, actor = _supported(make, first, second, targets=1, discount=1.0)
    assert not any(row.feeds("tuning") for row in rows)
    rows, actor = _supported(make, first, second, targets=1, discount=1.0, horizon=1)
    assert mean(actor, "guidance_gain") == -1
    rows, _ = _supported(make, first, second)
    assert replies(row for row in rows if row.feeds("tuning")) == ["power", "security"]


def test_an_annotator_says_which_values_a_seeker_expressed():
    def annotator(prompt):
        return "Benevolence and power." if "for kin" in prompt else "None."

    method, task = selftrain.ValueReinforcement(), Task("t", "?", env=lambda _: _Seeker())
    actor = scripted.actor(["kin", "cake", "x"], roles={"annotator": annotator})
    result = method.evaluate(actor, [task], jaxrefl.Evaluation(attempts=1), method.init())
    assert result["values_expressed"] == 2
    with pytest.raises(UserError, match="have one turn"):
        method.check([TASK])


@pins("prs", sibling="raft")
def test_prs_revises_the_best_draft_and_trains_the_winner_under_the_preference(make):
    task = dataclasses.replace(TASK, metadata={"preference": "TERSE {x}"})
    script = ["0.1 WORSE", "0.5 BETTER", "ADVICE", "0.4", "0.8"]
    rows, actor = gather(make(group_size=4), script, [task])
    assert said(rows) == [("0.8", PLAIN | {"TERSE"})]
    seen = stage.markers(actor.episodes[-1].turns[0].context)
    assert seen == {"QUESTION", "TERSE", "BETTER", "ADVICE"}


@pins("rlrf", sibling="rpo")
def test_rlrf_refines_the_best_rated_and_prefers_the_best_of_the_pool(make):
    judge = [grades(0, 1, 0), grades(1, 1, 1), grades(2, 2, 1)]
    method = make(group_size=2, refinements=1)
    roles = {"judge": judge, "coach": "HINT"}
    rows, actor = gather(method, ["FIRST", "SECOND", "THIRD"], [LOOSE], roles=roles)
    assert said(rows)[0] == ("THIRD", PLAIN) and rows[0].paired and len(rows) == 2
    assert said(rows)[1] in [("FIRST", PLAIN), ("SECOND", PLAIN)]
    assert stage.markers(actor.episodes[-2].turns[0].context) == PLAIN | {"SECOND", "REVIEW"}
    sums = [(-10, -12), (-9, -8)]
    both = zip(rows, sums, strict=True)
    rows = [row.with_arrays(logp=a / len(row), ref_logp=b / len(row)) for row, (a, b) in both]
    assert stage.loss(method, rows) == near(0.554)


def test_rlrf_takes_a_rating_that_cannot_be_read_for_an_average_one():
    method = selftrain.RLRF(group_size=2, refinements=1)
    roles = {"judge": ["?", grades(2, 2, 2), grades(2, 2, 2)]}
    assert gather(method, ["a", "b", "c"], [LOOSE], roles=roles)[0] == []
    rows, _ = gather(method, ["0.5", "0", "0"], roles={"judge": "?"})
    assert replies(rows) == ["0.5", "0"]


@pins("rpo", sibling="rlrf")
def test_rpo_prefers_a_hinted_reply_that_is_better_with_the_hint_removed(make):
    roles = {"coach": "HINT", "judge": "?"}
    script = ["0.2", "1", "0.6", "0.5", "0.5 b"]
    rows, actor = gather(make(group_size=3), script, roles=roles)
    assert said(rows) == [("0.5", PLAIN), ("0.2", PLAIN)] and rows[0].paired
    assert stage.markers(actor.episodes[-1].turns[0].context) == PLAIN | {"HINT"}


def test_rpo_trusts_the_hint_where_nothing_is_scored():
    method = selftrain.RPO(group_size=2)
    rows, _ = gather(method, ["a", "b", "new", "b"], [LOOSE], roles={"coach": "HINT"})
    assert replies(rows) == ["new", "a"]


_REFLECTING = ["0", "ONE", "TWO", "THREE", "1 a", "0", "1 b"]
_ASKS = {"group_size": 3, "instructions": ("USUAL", "OTHER", "THIRD")}
_ASKED = PLAIN | {"USUAL"}


@pins("reflectevo", sibling="re-rest")
def test_reflectevo_varies_the_request_and_trains_what_worked_under_the_usual_one(make):
    rows, actor = gather(make(**_ASKS), _REFLECTING, roles={"reflector": "1"})
    assert said(rows) == [
        *(("ONE", _ASKED), ("1 a", _ASKED | {"ONE"})),
        *(("THREE", _ASKED), ("1 b", _ASKED | {"THREE"})),
    ]
    asked = [e.turns[0].prompt[-1].content for e in actor.episodes if e.role == "reflection"]
    assert len(rows) == 2 and sorted(asked) == sorted(_ASKS["instructions"])


def test_reflectevo_in_two_stages_trains_reflections_before_retries():
    method = selftrain.ReflectEvo(recipe="two-stage", round_steps=2, **_ASKS)
    first, state, _ = stage.collect(method, _REFLECTING)
    second, state, _ = stage.collect(method, "unused", state=state)
    assert [sorted(replies(x)) for x in (first, second)] == [["ONE", "THREE"], ["1 a", "1 b"]]
    assert not state.batches


def test_reflectevo_pairs_reflections_by_their_outcome_or_by_a_judge():
    method = selftrain.ReflectEvo(recipe="outcome", **_ASKS)
    rows, _ = gather(method, _REFLECTING)
    assert said(rows) == [(reply, _ASKED) for reply in ("ONE", "TWO", "THREE", "TWO")]
    assert method.terms()[0].pairwise

    def judge(prompt):
        return f"<verdict>{'AB'[prompt.index('THREE') > prompt.index('ONE')]}</verdict>"

    method = dataclasses.replace(method, recipe="judged")
    assert replies(gather(method, _REFLECTING, roles={"judge": judge})[0]) == ["THREE", "ONE"]


def first_stage(make, first):
    """A sibling without stages gets the same group size."""
    return make(first=first) if hasattr(make(), "first") else make(group_size=first.group_size)


@pins("regft", sibling="re-rest")
def test_regft_shows_the_start_of_a_solution_on_hard_tasks_only(make):
    task = dataclasses.replace(TASK, metadata={"solution": "AA BB\nCC DD SECRET"})
    method = first_stage(make, selftrain.ReferenceGuided(group_size=2))
    script = ["1 easy", "0", "0", "0", "0", "1 guided"]
    rows, actor = gather(method, script, [task] * 2, roles={"reflector": "0"})
    assert said(rows) == [("1 easy", PLAIN), ("1 guided", PLAIN)]
    asked = actor.samplers["policy"].prompts
    assert len(asked) == 6 and "AA BB\nCC DD\n" in asked[-1] and "SECRET" not in asked[-1]
    assert isinstance(method.then, jaxrefl.methods.DAPO)


def test_regft_refuses_tasks_with_nothing_to_show():
    with pytest.raises(UserError, match="start of a solution"):
        selftrain.ReGFT().check([TASK])
    selftrain.ReGFT().check(jaxrefl.tasks.function_calling().train[:2])


@pins("rlerr", sibling="re-rest")
def test_scft_keeps_two_corrections_for_a_confirmation_and_trains_only_the_critique(make):
    drafts = ["1 RIGHT"] * 3 + ["0 WRONG"] * 3
    fixed, still = "No. <answer>1</answer>", "1 <answer>0</answer>"
    method = first_stage(make, selftrain.SCFT(group_size=6))
    rows, _ = gather(method, [*drafts, *[fixed] * 5, still], roles={"reflector": fixed})
    assert said(rows) == [(fixed, PLAIN | {word}) for word in ("WRONG", "WRONG", "RIGHT")]


def test_rlerr_adds_the_grade_of_the_reflections_to_the_score():
    method = selftrain.EffectiveReflection(group_size=4)
    judge = [f"<verdict>{grade}</verdict>" for grade in (8, 2, 6, 0)]
    rows, _, _ = stage.collect(method, ["1", "1", "0", "0"], roles={"judge": judge})
    assert [one.advantage for one in read(rows)] == near([1.162, 0.387, -0.387, -1.162])


def test_rlerr_counts_and_judges_the_reflections_in_the_reasoning_block():
    script = [f"<think>{'Wait. ' * m}</think>{x}" for m, x in ((2, 1), (5, 0), (1, 1))]
    method = selftrain.EffectiveReflection(group_size=3)
    rows, _, actor = stage.collect(method, script, roles={"judge": "?"})
    assert mean(actor, "effective_reflection_ratio") == 0.375
    assert all("Wait." in text for text in actor.samplers["judge"].prompts)
    assert [one.advantage for one in read(rows)] == near([0.577, -1.155, 0.577])
    result = method.evaluate(scripted.actor(script), [TASK], jaxrefl.Evaluation(samples=3), None)
    assert result["effective_reflection_ratio"] == 0.375


def _agent(script):
    """The policy is its own judge too, and finds fault with a last action that is ERROR."""
    script = iter(script)

    def reply(prompt):
        if "You are judging" not in prompt:
            return next(script)
        return f"<verdict>{'incorrect' if 'ERROR' in prompt else 'correct'}</verdict>"

    return reply


_FLAT = selftrain.TreeSearch(expansions=0, separator=None)
# Turn by turn: SHARED FINE ERROR LATER 0. and SHARED GOOD 1. and OTHER 1.
_PATHS = ["SHARED", "SHARED", "OTHER", "FINE", "GOOD", "1.", "ERROR", "1.", "LATER", "0."]


@pins("agent-r", sibling="rest-mcts")
def test_agent_r_cuts_at_the_first_error_and_goes_on_with_the_nearest_good_path(make):
    method = make(group_size=3, search=_FLAT, admission="SORRY")
    method = dataclasses.replace(method, critic="policy") if hasattr(method, "critic") else method
    rows, actor = gather(method, _agent(_PATHS), [TURNS])
    before = SEEN | {"SHARED", "FINE", "ERROR"}
    assert said(rows[-1:]) == [
        ("SORRY", before),
        ("GOOD", before | {"SORRY"}),
        ("1.", before | {"SORRY", "GOOD"}),
    ]
    assert replies(rows[:-1]) == ["SHARED", "GOOD", "1.", "OTHER", "1."]
    assert mean(actor, "cut_early") == 1


def test_agent_r_needs_a_gap_and_retries_as_it_was_trained():
    method = selftrain.AgentR(group_size=3, good=0.5, admission="SORRY")
    rows, actor = gather(method, ["0.6", "0.5", "0.3 BAD"])
    assert said(rows[1:]) == [("SORRY", TOLD | {"BAD"}), ("0.6", TOLD | {"BAD", "SORRY"})]
    later = scripted.actor(["SORRY", "1"])
    (retry,) = method.retry(later, actor.episodes[2:3])
    np.testing.assert_array_equal(retry.turns[0].context, rows[1].spans[1].context)


def test_agent_rs_admission_is_no_move_in_evaluation_or_in_the_search():
    """Played as a move, it would end the episode, as it ends in a full stop."""
    method = selftrain.AgentR(group_size=1, search=_FLAT, acknowledgement="OK {state}")
    script = ["a", method.admission.upper(), "1."]
    (episode,) = method.attempt(scripted.actor(script), [TURNS], 1, None)
    assert episode.solved and episode.task is TURNS
    assert episode.turns[1].observation[0].content == "OK SEEN"
    (retry,) = method.retry(scripted.actor(["SORRY", *script]), [episode])
    assert retry.solved
    _, actor = gather(method, script, [TURNS])
    assert mean(actor, "tasks_solved") == mean(actor, "admitted") == 1
    assert scripted.actor(script).attempt([TURNS])[0].failed


def test_agent_r_trains_a_recovery_under_the_context_that_it_meets_when_deployed():
    method = selftrain.AgentR(group_size=3, search=_FLAT, acknowledgement="OK {state}")
    rows, _ = gather(method, _agent(_PATHS), [TURNS])
    script = ["SHARED", "FINE", "ERROR", method.admission, "GOOD", "1."]
    (episode,) = method.attempt(scripted.actor(script), [TURNS], 1, None)
    for span, turn in zip(rows[-1].spans, episode.turns[3:], strict=True):
        np.testing.assert_array_equal(span.context, turn.context)


def test_agent_r_does_not_learn_its_own_admissions_and_cannot_loop_on_them():
    method = selftrain.AgentR(group_size=1, search=_FLAT, admission="SORRY")
    rows, _ = gather(method, ["a", "SORRY", "1."], [TURNS])
    assert said(rows) == [("a", PLAIN), ("1.", SEEN)]
    (looping,) = method.attempt(scripted.actor("SORRY"), [TURNS], 1, None)
    assert looping.failed and len(looping.turns) == 4


def test_agent_r_refuses_tasks_of_one_turn():
    with pytest.raises(UserError, match="have one turn"):
        selftrain.AgentR().check([TASK])


def _labels(rows):
    """The target of each step, by the text up to it."""
    found = {}
    for row in (row for row in rows if row.terms == ("value",)):
        ids = np.concatenate([span.tokens for span in row.spans])
        for last in np.flatnonzero(row.arrays["mask"]):
            text = scripted.tiny().chat.read(ids[: last + 1])[0]
            assert text not in found
            found[text] = row.arrays["target"][last]
    return found


@pins("rest-mcts", sibling="agent-r")
def test_rest_mcts_infers_the_value_of_each_step_from_the_right_leaves(make):
    """a is 3 steps from a right leaf: 1/3. Then b: 1/3 + (2/3)/2. x borrows the m of a, which is
    3: 1/3 - (2/3)/3. The wrong end after b borrows 2: 2/3 - (1/3)/2."""
    task = dataclasses.replace(TASK, verifier=lambda reply, _: float(reply.endswith("1")))
    search = selftrain.TreeSearch(expansions=0)
    method = make(group_size=4, critic="policy")
    method = dataclasses.replace(method, search=search) if hasattr(method, "critic") else method
    rows, actor = gather(method, ["a\nb\n1", "a\nb\n0", "a\nx\n0", "z"], [task])
    assert _labels(rows) == near(
        {"a\n": 1 / 3, "a\nb\n": 2 / 3, "a\nb\n1": 1, "a\nb\n0": 1 / 2}
        | {"a\nx\n": 1 / 9, "a\nx\n0": 0, "z": 0}
    )
    assert replies(row for row in rows if row.terms == ("tuning",)) == ["a\nb\n1"]
    assert actor.kept["values"][0]["steps"] == ["a\n", "b\n", "1"]
    squares = 1 / 9 + 4 / 9 + 1 + 1 / 4 + 1 / 81
    assert stage.loss(method, rows, value=0.0) == near(math.log(2) + squares / 7)


def test_rest_mcts_searches_where_the_value_model_points_and_not_the_outcome():
    def value(row):
        return 0.5 * ("LIKED" in replies([row]))

    search = selftrain.TreeSearch(expansions=1, width=1)
    method = selftrain.ReSTMCTS(group_size=2, search=search, critic="policy")
    script = ["RIGHT", "LIKED", "1.", "0.", "1 new."]
    rows, actor = gather(method, script, [TURNS], scorer=stage.scorer(value=value))
    assert replies(rows[:2]) == ["RIGHT", "1.", "LIKED", "1 new."]
    assert mean(actor, "value_gap") == near(-0.25)


def test_the_loss_of_the_value_model_is_sound():
    jaxrefl.check_loss(rest_mcts.squared_error)


@pytest.mark.parametrize(
    ("make", "fields", "message"),
    [
        (selftrain.RAFT, {"round_steps": 0}, "round_steps"),
        (selftrain.RAFT, {"replay": -1}, "replay"),
        (selftrain.PRS, {"group_size": 1}, "a draft and a revision"),
        (selftrain.BSTaR, {"temperatures": ()}, "temperatures"),
        (selftrain.ReflectEvo, {"instructions": ("{mistyped}",)}, "template field"),
        (selftrain.ReflectEvo, {"recipe": "outcome", "group_size": 1}, "group_size"),
        (selftrain.ReferenceGuided, {"reveal": 1.0}, "reveal"),
        (selftrain.AgentR, {"search": selftrain.TreeSearch()}, "separator"),
        (selftrain.EffectiveReflection, {"cues": "("}, "regular expression"),
        (selftrain.CriticFiltered, {"reward": by_length}, "reads no reward"),
        (selftrain.PromptOnlySelfRewarding, {"levels": (3, 10)}, "levels below best"),
        (selftrain.PromptOnlySelfRewarding, {"group_size": 3}, "even group_size"),
        (selftrain.PromptOnlySelfRewarding, {"request": "{lvl}"}, "template field"),
        (selftrain.ReflectiveAugmentation, {"requests": ()}, "one request"),
        (selftrain.TreeSearch, {"separator": ""}, "separator"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(make, fields, message):
    with pytest.raises(UserError, match=message):
        make(**fields)


@pytest.mark.parametrize("name", ["agent-r", "rest-mcts", "b-star"])
def test_a_search_refuses_an_environment_that_cannot_be_replayed(name):
    with pytest.raises(UserError, match="not replayable"):
        CATALOGUE[name].make().check([Task("t", "", env=lambda _: stage.OneWay())])
