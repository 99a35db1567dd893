"""The default method, on scripted replies."""

import numpy as np
import pytest

import jaxrefl
from jaxrefl import Feedback, Message, Task, methods, tasks, verifiers
from jaxrefl.methods.lessons import Habit
from tests import common, scripted

WORKING = "There are three boxes and each of them holds four pears, so I multiply these two to get"
SUM = "How many pears? Put the final answer in \\boxed{}."


def task(prompt="Capital of Peru?", answer="Lima", verifier=verifiers.answer, **metadata):
    return Task("t", prompt, answer, metadata, verifier=verifier)


def taught(one, script, habit=None):
    """The prompt and the reply of each row that is imitated, and the method's next state."""
    actor = scripted.actor(script)
    rows, state = methods.Coached().collect(actor, [one], habit or Habit())
    decode = actor.models["policy"].chat.decode
    spans = [row.spans[0] for row in rows if row.feeds("imitate")]
    plain = decode(actor.models["policy"].chat.render(one.prompt))
    assert all(decode(span.context) == plain for span in spans)
    return [decode(span.tokens[:-1]) for span in spans], state


def test_a_task_that_is_solved_at_once_costs_one_reply():
    actor = scripted.actor("Lima")
    assert methods.Coached().collect(actor, [task(hint="A bean.")], Habit())[0] == []
    assert len(actor.samplers["policy"].requests) == 1


def test_after_a_bare_verdict_the_group_is_filled_and_gets_grpos_credit():
    actor = scripted.actor(["Quito", "Lima", "Quito", "Quito"])
    rows, _ = methods.Coached().collect(actor, [task()], Habit())
    assert [row.terms for row in rows] == [("policy",)] * 4
    credit = [row.arrays["advantage"][0] for row in rows]
    assert credit == pytest.approx([-0.5, 1.5, -0.5, -0.5], abs=1e-4)
    assert len(set(actor.samplers["policy"].prompts)) == 1
    assert not actor.logged.get("retries_that_helped")


def test_a_right_retry_spares_the_rest_of_the_group():
    actor = scripted.actor(lambda prompt: "Lima" if "A bean" in prompt else "Quito")
    rows, _ = methods.Coached().collect(actor, [task(hint="A bean.")], Habit())
    assert [row.terms for row in rows] == [("imitate",)]
    assert [e.turns[0].temperature for e in actor.episodes] == [1, 0.3]


def test_a_right_attempt_that_could_score_more_is_still_compared():
    def brief(reply, task):
        return Feedback(2 - len(reply) / 10, solved=True)

    actor = scripted.actor(["Lima", "It is Lima", "Lima", "Lima", "Lima"])
    rows, _ = methods.Coached().collect(actor, [task(verifier=brief)] * 2, Habit())
    credit = [row.arrays["advantage"][0] for row in rows]
    assert credit == pytest.approx([-1.5, 0.5, 0.5, 0.5], abs=1e-3)


def test_lessons_move_the_weights_further_and_a_policy_gradient_does_not():
    def moved(script, lesson_rate):
        method = methods.Coached(lesson_rate=lesson_rate)
        trainer = jaxrefl.Trainer(common.experiment(method, tasks=[task()], batch_size=1))
        scripted.install(trainer, script)
        before = np.array(trainer.inference.models["policy"].params["embedding"])
        trainer.step()
        return np.abs(trainer.inference.models["policy"].params["embedding"] - before).max()

    assert moved("Quito", 4) == pytest.approx(4 * moved("Quito", 1), rel=0.01)
    assert moved(["Quito", "Lima"], 4) == moved(["Quito", "Lima"], 1) > 0


def test_with_only_an_answer_that_is_taught():
    assert taught(task(), "Quito")[0] == ["Lima"]


def test_a_worked_solution_comes_first_and_gets_the_answer_that_it_lacks():
    solved = task(SUM, "12", solution="3 * 4 is \\boxed{12}", hint="Multiply.")
    assert taught(solved, "7")[0] == ["3 * 4 is \\boxed{12}"]
    unfinished = task(solution="It lies on the coast.")
    assert taught(unfinished, "Quito")[0] == ["It lies on the coast.\n\nThe answer is Lima"]


def test_an_equation_is_a_worked_solution():
    row = {"Body": "Ann has 3 boxes of 4.", "Question": "How many?", "Equation": "( 3.0 * 4.0 )"}
    (loaded,) = tasks.load([{**row, "Answer": 12.0}])
    assert "3.0" not in loaded.prompt
    (reasoned,) = tasks.load([{**row, "Answer": 12.0, "cot": "Three fours."}])
    assert reasoned.metadata["solution"] == "Three fours."
    assert taught(loaded, "7")[0] == ["( 3.0 * 4.0 )\n\nThe answer is \\boxed{12}"]


def test_a_retry_that_read_the_hint_is_taught_without_it():
    def script(prompt):
        return "Answer: Lima" if "a bean" in prompt else "Quito"

    assert taught(task(hint="It is also a bean."), script)[0] == ["Answer: Lima"]
    assert taught(task(hint="No help."), script)[0] == ["Lima"]


@pytest.mark.parametrize("cue", ["Santiago", "a bean"])
def test_an_example_and_the_feedbacks_words_each_get_a_retry_of_their_own(cue):
    def helpful(reply, task):
        example = (Message("user", "Capital of Chile?"), Message("assistant", "Santiago"))
        return Feedback(float(reply == "Lima"), "It is a bean.", example=example)

    def script(prompt):
        assert not ("Santiago" in prompt and "a bean" in prompt)
        return "Lima" if cue in prompt else "Quito"

    assert taught(task(answer=None, verifier=helpful), script)[0] == ["Lima"]


def test_a_task_that_calls_for_working_is_worked_out_from_its_answer():
    def script(prompt):
        return f"{WORKING} \\boxed{{12}}" if "final answer is 12" in prompt else "7"

    assert taught(task(SUM, "12"), script) == ([f"{WORKING} \\boxed{{12}}"], Habit(worked=1))


def test_a_model_that_works_answers_out_is_not_taught_to_guess():
    def copies(prompt):
        return f"It is 12. {WORKING} \\boxed{{12}}" if "final answer is 12" in prompt else "7"

    assert taught(task(SUM, "12"), copies, Habit(worked=5, direct=1))[0] == []
    assert taught(task(SUM, "12"), copies)[0] == ["\\boxed{12}"]


def test_an_answer_that_was_copied_from_the_feedback_is_no_lesson():
    def telling(reply, task):
        return Feedback(verifiers.answer(reply, task).score, "It is 12.", reveals_answer=True)

    def copies(prompt):
        return "\\boxed{12}" if "It is 12" in prompt else "7"

    assert taught(task(SUM, "12", telling), copies, Habit(worked=1))[0] == []


def test_a_reward_function_that_compares_replies_gets_whole_groups():
    def majority(completions, **_):
        return [float(completions.count(text) > len(completions) / 2) for text in completions]

    actor = scripted.actor(["Quito", "Lima", "Lima", "Lima"])
    rows, _ = methods.Coached().collect(
        actor, [task(verifier=tasks.trl_rewards(majority))], Habit()
    )
    credit = [row.arrays["advantage"][0] for row in rows]
    assert credit == pytest.approx([-1.5, 0.5, 0.5, 0.5], abs=1e-4)


def test_a_whole_number_stored_with_a_decimal_point_is_read_as_the_model_writes_it():
    def copies(prompt):
        return f"It is 12. {WORKING} \\boxed{{12}}" if "final answer is 12" in prompt else "7"

    assert taught(task(SUM, "12.0"), copies)[0] == ["\\boxed{12}"]

    def as_stored(response, task):
        return float(response == task.answer)

    assert taught(task("Which version?", "12.0", as_stored), "7")[0] == ["12.0"]


def test_a_thinking_model_reads_the_solution_and_is_taught_its_own_reasoning():
    def script(prompt):
        return f"<think>{WORKING}</think>12" if "3 * 4" in prompt else "<think>Hm.</think>7"

    solved = task("How many pears?", "12", solution="3 * 4 is 12")
    assert taught(solved, script)[0] == [f"<think>{WORKING}</think>12"]
    assert taught(solved, "<think>Hm.</think>7")[0] == []


def test_nothing_is_taught_that_the_grader_rejects():
    assert taught(task(verifier=lambda reply, task: Feedback(0.0)), "Quito")[0] == []


def test_of_a_multiple_choice_row_the_letter_is_taught():
    (row,) = tasks.load(
        [{"question": "Capital of Peru?", "choices": ["Quito", "Lima"], "answer": 1}]
    )
    assert taught(row, "A")[0] == ["B"]


def test_it_learns_answers_that_it_never_samples_and_evaluation_is_not_told_them():
    rows = [
        {"question": f"Code {name}?", "answer": code} for name, code in (("a", "xq"), ("b", "zk"))
    ]
    data = tasks.load(rows, answer_format=None)
    sampling = jaxrefl.Sampling(max_new_tokens=4, temperature=0)
    e = common.experiment(methods.Coached(group_size=2), tasks=data, sampling=sampling, steps=60)
    trainer = jaxrefl.Trainer(jaxrefl.Experiment(**{**vars(e), "learning_rate": 1e-2}))
    assert trainer.step()["solved"] == 0
    assert any(trainer.step()["solved"] == 1 for _ in range(60))

    actor = scripted.actor("Quito")
    hinted = task(hint="It is also a bean.", solution="The coast: Lima")
    methods.Coached().evaluate(actor, [hinted], jaxrefl.Evaluation(), Habit())
    read = "".join(actor.samplers["policy"].prompts)
    assert "Try again" in read and "bean" not in read and "Lima" not in read
