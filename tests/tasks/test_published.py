"""Rows in the layouts of well-known data sets. The problems themselves are made up."""

import pytest

from jaxrefl import methods, tasks
from jaxrefl.errors import UserError
from jaxrefl.messages import Message

ASK, YES, NO = (
    {"role": role, "content": text}
    for role, text in (("user", "Well?"), ("assistant", "Yes."), ("assistant", "No."))
)
WORKED = "Each crate has 500, so 2*500 = <<2*500=1000>>1,000 nails.\n#### 1,000"
POINT = r"It lies on the axis, at $\boxed{\left( 3, 4 \right)}.$"


def scores(task, *replies):
    return [task.open().step(reply)[1].score for reply in replies]


def verl(truth, **changes):
    return {
        "data_source": "openai/gsm8k",
        "prompt": [ASK],
        "ability": "math",
        "reward_model": {"style": "rule", "ground_truth": truth},
        "extra_info": {"split": "train", "index": 0},
        **changes,
    }


def test_gsm8k():
    (task,) = tasks.load([{"question": "How many nails?", "answer": WORKED}])
    assert (task.answer, task.metadata) == ("1,000", {"response": WORKED})
    assert scores(task, "So 1000 nails.", "#### 1,000", "500") == [1, 1, 0]


def test_a_verifier_of_ones_own_gets_the_answer_as_written():
    (task,) = tasks.load([{"question": "?", "answer": WORKED}], verifier=lambda reply, task: 0)
    assert task.answer == WORKED


@pytest.mark.parametrize(
    "row",
    [
        {"problem": "Where?", "level": "Level 2", "type": "Geometry", "solution": POINT},
        {"problem": "Where?", "solution": POINT, "answer": "(3, 4)", "unique_id": "test/1.json"},
        verl("(3, 4)", data_source="DigitalLearningGmbH/MATH-lighteval"),
    ],
)
def test_math_is_graded_as_mathematics(row):
    (task,) = tasks.load([row])
    assert "axis" not in task.answer
    assert scores(task, r"\boxed{\left(3,4\right)}", r"\boxed{(3, 4)}", "I give up") == [1, 1, 0]


def test_verl():
    (task,) = tasks.load([verl("72")], answer_format=None)
    assert (task.prompt, task.answer) == ((Message("user", "Well?"),), "72")
    assert task.metadata["extra_info"] == {"split": "train", "index": 0}
    assert scores(task, "#### 72", "#### 27") == [1, 0]


@pytest.mark.parametrize(
    "row",
    [
        verl('{"inputs": ["1"], "outputs": ["2"]}', data_source="apps", ability="code"),
        verl({"target": ["Lima"]}, ability="fact-reasoning"),
        verl("", reward_model={"style": "model", "ground_truth": "A fine reply."}),
    ],
)
def test_verl_rows_that_need_another_grader_are_refused_without_one(row):
    with pytest.raises(UserError, match=r"row 1 .*verifier of your own"):
        tasks.load([row])
    (task,) = tasks.load([row], verifier=lambda reply, task: 0)
    assert task.metadata["reward_model"] == row["reward_model"]


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "Well?", "chosen": "Yes.", "rejected": "No."},
        {"prompt": [ASK], "chosen": [YES], "rejected": [NO]},
        {"chosen": [ASK, YES], "rejected": [ASK, NO]},
        {"prompt": "Well?", "chosen": [ASK, YES], "rejected": [ASK, NO], "messages": [ASK, YES]},
        {"messages": [ASK, YES], "chosen": YES, "rejected": NO},
        {"system": "", "question": "Well?", "Chosen": "Yes.", "Rejected": "No."},
    ],
)
def test_preference_pairs(row):
    loaded = tasks.load([row])
    methods.DPO().check(loaded.train)
    (task,) = loaded
    assert task.prompt in ("Well?", (Message("user", "Well?"),))
    assert (task.metadata["chosen"], task.metadata["rejected"]) == ("Yes.", "No.")


def test_a_pair_keeps_the_turns_that_both_sides_share():
    (task,) = tasks.load(
        [{"prompt": "Well?", "chosen": [ASK, NO, ASK, YES], "rejected": [ASK, NO, ASK, NO]}]
    )
    assert [message.content for message in task.prompt] == ["Well?", "No.", "Well?"]
    with pytest.raises(UserError, match="differ before their last message"):
        tasks.load([{"chosen": [ASK, NO, ASK, YES], "rejected": [ASK, NO]}])


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [ASK, YES]},
        {"messages": [{"role": "user", "content": [{"type": "text", "text": "Well?"}]}, YES]},
        {"conversations": [{"from": "human", "value": "Well?"}, {"from": "gpt", "value": "Yes."}]},
        {"prompt": "Well?", "completion": "Yes."},
        {"prompt": [ASK], "completion": [YES]},
        {"instruction": "Well?", "input": "", "output": "Yes."},
    ],
)
def test_written_replies(row):
    (task,) = tasks.load([row])
    assert task.prompt in ("Well?", (Message("user", "Well?"),))
    assert (task.metadata, task.answer) == ({"response": "Yes."}, "Yes.")


def test_alpacas_input_follows_its_instruction():
    (task,) = tasks.load([{"instruction": "Translate.", "input": "Hola", "output": "Hello"}])
    assert task.prompt == "Translate.\n\nHola"
