"""What methods do when a wrong reply is told only that it is wrong."""

import pytest

import jaxrefl
from jaxrefl import Feedback, Task, methods, prompts, tasks, verifiers
from jaxrefl.tasks import guidance
from tests import common, scripted


@pytest.mark.parametrize(
    "text",
    [
        *["", "Wrong.", "Rejected.", "That is not the answer.", "Incorrect, try again!"],
        "Score: 0. Not correct.",
    ],
)
def test_a_verdict_is_bare(text):
    assert guidance.is_bare_verdict(Feedback(0, text))


@pytest.mark.parametrize(
    "text",
    [
        "Too high.",
        "Wrong: expected 12.",
        "The correct answer is no.",
        "The right option is A",
        "用加法",
    ],
)
def test_anything_more_is_feedback(text):
    assert not guidance.is_bare_verdict(Feedback(0, text))


@pytest.mark.parametrize("reply", ["", "I am not sure", "7", "A", "A or B"])
def test_the_built_in_verifiers_give_verdicts(reply):
    told = [verifiers.math(reply, "12"), verifiers.exact(reply, "12")]
    told.append(verifiers.multiple_choice(reply, "C"))
    assert [feedback.text for feedback in told if not guidance.is_bare_verdict(feedback)] == []


def test_a_reply_of_unknown_success_is_not_called_wrong():
    rated = Task("t", "?", verifier=lambda reply, task: Feedback(0.5, tells_success=False))
    (episode,) = scripted.actor("Lima").attempt([rated])
    assert prompts.fill("{verdict}", episode).content == "That scored 0.5."


def task(**metadata):
    return Task("t", "Capital of Peru?", "Lima", metadata, verifier=verifiers.answer)


def teachers_read(method, one, replies):
    actor = scripted.actor(replies)
    rows, _ = method.collect(actor, [one], None)
    return [actor.models["policy"].chat.decode(row.spans[0].teacher_context) for row in rows]


@pytest.mark.parametrize("make", [methods.SDPO, methods.DistIL])
def test_a_teacher_reads_a_sibling_a_hint_or_a_solution_and_else_the_reply_is_left_out(make):
    method = make(group_size=2)
    assert teachers_read(method, task(), "Quito") == []
    (read,) = teachers_read(method, task(), ["Quito", "Lima"])
    assert "A correct solution:\nLima" in read
    assert ["Hint: A bean." in x for x in teachers_read(method, task(hint="A bean."), "Quito")] == [
        True
    ] * 2
    worked = teachers_read(method, task(solution="On the coast."), "Quito")
    assert ["On the coast." in read for read in worked] == [True] * 2


RETRYING = ["RLTF", "ERL", "R3L", "CritiqueGRPO", "GOLF", "HeRL", "Murphy", "RefineRL"]


@pytest.mark.parametrize("name", [*RETRYING, "FeedbackGuidedRL"])
def test_what_follows_a_failure_reads_the_hint_in_training_alone(name):
    method, hinted = getattr(methods, name)(group_size=2), task(hint="A bean.")
    actor = scripted.actor("Quito")
    method.collect(actor, [hinted], method.init())
    first, *later = dict.fromkeys(actor.samplers["policy"].prompts)
    assert "A bean." not in first and "A bean." in later[0]

    actor = scripted.actor("Quito")
    method.evaluate(actor, [hinted], jaxrefl.Evaluation(), method.init())
    assert "A bean." not in "".join(actor.samplers["policy"].prompts)


def test_a_sibling_is_the_last_resort_and_real_feedback_stays():
    actor = scripted.actor(["Quito", "Lima"])
    wrong, right = actor.inform(actor.attempt([task()], 2))
    assert wrong.feedback.text.endswith("A correct reply:\nLima") and wrong.feedback.reveals_answer
    assert right.feedback.text == ""
    assert actor.episodes[0] is wrong

    said = Task("t", "?", metadata={"hint": "H"}, verifier=lambda r, t: Feedback(0, "Too high."))
    assert actor.inform(actor.attempt([said]))[0].feedback.text == "Too high."


def test_a_level_that_the_user_chose_is_not_exceeded():
    (one,) = tasks.load(
        [{"question": "Peru?", "answer": "Lima", "hint": "A bean."}], feedback="fault"
    )
    assert teachers_read(methods.SDPO(group_size=2), one, "Quito") == []


def test_only_a_method_that_could_do_nothing_is_refused(tmp_path):
    bare = common.task_set(verifiers.answer)
    lone = common.experiment(methods.SDPO(group_size=1), tasks=bare)
    with pytest.raises(jaxrefl.UserError, match="teacher would have nothing to read"):
        jaxrefl.train(lone, tmp_path / "run")
    assert not (tmp_path / "run").exists()
    methods.SDPO(group_size=2).check(bare)
    methods.SDPO(group_size=1).check([task(hint="A bean.")])
    methods.RLTF().check(bare)


@pytest.mark.parametrize(
    ("name", "unread"),
    [
        ("RLTF", []),
        ("SDPO", []),
        *((name, ["solution"]) for name in ("HeRL", "Murphy", "RefineRL")),
        ("FCP", ["hint", "solution"]),
    ],
)
@pytest.mark.parametrize("field", ["hint", "solution"])
def test_a_method_warns_unless_the_tasks_have_what_it_reads(caplog, name, unread, field):
    getattr(methods, name)().check([task(**{field: "On the coast."})])
    assert ("only that it is wrong" in caplog.text) == (field in unread)
    assert repr(field) not in caplog.text
