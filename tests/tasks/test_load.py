import gzip
import json
import pathlib
import re

import pytest

from jaxrefl import tasks, verifiers
from jaxrefl.errors import UserError
from jaxrefl.messages import Message

GOOD = '{"prompt": "2 + 2?", "answer": "4"}'
RUSSIAN = "\u041f\u0440\u0438\u0432\u0435\u0442, \u043c\u0438\u0440! " * 3


@pytest.fixture
def write(tmp_path):
    def write(*lines, name="data.jsonl"):
        text = (line if isinstance(line, str) else json.dumps(line) for line in lines)
        (tmp_path / name).write_text("\n".join(text), "utf-8")
        return tmp_path / name

    return write


def test_tasks_come_in_file_order_with_a_tenth_held_out(write):
    loaded = tasks.load(write(*({"prompt": f"{i} + 1?", "answer": i + 1} for i in range(40))))
    assert [task.answer for task in loaded] == [str(i + 1) for i in range(40)]
    assert (loaded.name, len(loaded.train), len(loaded.held_out)) == ("data", 36, 4)
    assert [loaded[2].open().step(reply)[1].score for reply in ("It is 3.", "4")] == [1, 0]


def test_named_fields_messages_and_metadata(write):
    line = {"id": "q7", "q": [{"role": "user", "content": "Hi"}], "a": "x", "tags": [1.5]}
    (task,) = tasks.load(write(line), prompt="q", answer="a", verifier=lambda reply, task: 0.25)
    assert (task.id, task.prompt, task.answer) == ("q7", (Message("user", "Hi"),), "x")
    assert task.metadata == {"id": "q7", "tags": [1.5]}
    assert task.open().step("anything") == (None, 0.25)


def test_repeated_ids_give_way_to_positions(write):
    loaded = tasks.load(write(*({"id": 5, "prompt": p, "answer": "1"} for p in "ab")))
    assert [task.id for task in loaded] == ["1", "2"]


def test_a_preference_pair_needs_no_answer(write):
    (task,) = tasks.load(write({"prompt": "Hi", "chosen": "Hello", "rejected": "Go away"}))
    assert task.answer is None and task.metadata == {"chosen": "Hello", "rejected": "Go away"}


@pytest.mark.parametrize("spelling", ["0", "2.50", "0.12345678901234567890", "false", '["a", 1]'])
def test_an_answer_keeps_its_spelling(write, spelling):
    (task,) = tasks.load(write(f'{{"prompt": "?", "answer": {spelling}}}'), verifier=None)
    assert task.answer == spelling


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_line_ends_and_blank_lines(tmp_path, encoding, newline):
    text = newline.join(['{"prompt": "Caf\u00e9\u2028?", "answer": "1"}', " ", GOOD, "", ""])
    (tmp_path / "data.jsonl").write_bytes(text.encode(encoding))
    prompts = [task.prompt for task in tasks.load(str(tmp_path / "data.jsonl"), answer_format=None)]
    assert prompts == ["Caf\u00e9\u2028?", "2 + 2?"]


def test_a_second_file_is_held_out(write):
    loaded = tasks.load(write(GOOD), held_out=write({"prompt": "1?", "answer": 1}, name="test"))
    assert [(task.id, task.answer) for task in loaded] == [("1", "4"), ("held-out/1", "1")]
    assert loaded.held_out == (loaded[1],)


def test_a_prompt_in_both_files_is_reported(write, caplog):
    unseen = write("", GOOD.replace(" + ", "  + "), {"prompt": "1?", "answer": 1}, name="test")
    loaded = tasks.load(write({"prompt": "0?", "answer": 0}, GOOD), held_out=unseen)
    assert re.search(r"1 of the 2 .*test, line 2 .* as .*data\.jsonl, line 2", caplog.text)
    assert [task.id for task in loaded.overlap()] == ["held-out/1"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"prompt": "2 + ', "not valid JSON"),
        ("[1, 2]", "is a list"),
        ('{"prompt": "?", "answer": 1,\n{"prompt": "!"}', "not valid JSON.*line 4"),
        ('{"prompt": "?", "answer": 1, "answer": 2}', "'answer' twice"),
        ('{"prompt": "?", "answer": ' + "9" * 5000 + "}", "number too long"),
        ({"words": "?", "answer": "1"}, "no field 'prompt'. Its fields: 'words', 'answer'"),
        ({"prompt": "?", "gold": "1"}, "no field 'answer'"),
        ({"question": "?", "problem": "!", "answer": "1"}, "both 'question' and 'problem'"),
        ({"prompt": "?", "target": "1", "ground_truth": "2"}, "either could be the answer"),
        ({"prompt": "?", "answer": "", "response": "a guess"}, "empty 'answer'"),
        ({"prompt": "?", "answer": "\ud83d"}, "surrogate"),
        ({"prompt": [], "answer": "1"}, "empty 'prompt'"),
        ({"prompt": [{"role": "bot", "content": "?"}], "answer": "1"}, "role 'bot'"),
        ({"prompt": [{"role": "user", "content": [{"type": "audio"}]}]}, "not text"),
        ({"messages": [{"role": "assistant", "tool_calls": [{}]}]}, "tool_calls"),
        ({"prompt": "?", "chosen": "Yes"}, "half of a preference pair"),
        ({"chosen": "Yes", "rejected": "No"}, "empty 'prompt'"),
        ({"prompt": " ", "answer": "1"}, "empty 'prompt'"),
        ({"prompt": None, "answer": "1"}, "empty 'prompt'"),
        ({"prompt": 7, "answer": "1"}, "text or a list of messages"),
        ({"prompt": [{"text": "?"}], "answer": "1"}, "needs a 'role'"),
        ({"prompt": "\ud83d", "answer": "1"}, "surrogate"),
        ({"prompt": "?", "answer": ""}, "empty 'answer'"),
        ({"prompt": "?", "answer": float("nan")}, "empty 'answer'"),
        ({"prompt": "?", "answer": ["a", "b"]}, "verifier of your own"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_line_is_named(write, line, cause):
    with pytest.raises(UserError, match=rf"data\.jsonl, line 3\b.*{cause}"):
        tasks.load(write(GOOD, "", line))


def test_a_misspelled_answer_field_is_refused_whatever_the_verifier(write):
    with pytest.raises(UserError, match="no field 'anwser'"):
        tasks.load(write(GOOD), answer="anwser", verifier=lambda reply, task: 0)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "does not exist"),
        (b"\n \n", "is empty"),
        (b"[]", "is empty"),
        (f"[\n  {GOOD},\n".encode(), "line 3.*not closed"),
        (gzip.compress(GOOD.encode(), mtime=0)[:-12], "ended before"),
        (b"PK\x03\x04", "Excel"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b'{"prompt": "Caf\xc3\xa9"}' + b" " * 5000 + b'\n{"a": "Caf\xe9"}', "line 2 is not UTF-8"),
        (f'\n{{"prompt": "{RUSSIAN}"}}'.encode("cp1251"), "line 2 .*encoding=NAME"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_file_is_named(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "data.jsonl").write_bytes(content)
    with pytest.raises(UserError, match=rf"data\.jsonl.*{cause}"):
        tasks.load(tmp_path / "data.jsonl")


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(UserError, match="directory"):
        tasks.load(tmp_path)


@pytest.mark.parametrize("prompt", ["prompt", "Question", "problem", "instruction", "INPUT"])
@pytest.mark.parametrize("answer", ["answer", "Solution", "Ground Truth", "target", "output"])
def test_usual_names_are_recognised(prompt, answer):
    (task,) = tasks.load([{prompt: "Agent?", answer: "007"}], answer_format=None)
    assert (task.prompt, task.answer) == ("Agent?", "007")


def test_a_nested_answer_can_be_named():
    (task,) = tasks.load([{"q": "?", "info": {"gold": 3}}], prompt="q", answer="info.gold")
    assert (task.answer, task.metadata) == ("3", {"info": {"gold": 3}})


def test_a_system_message_comes_from_the_row_or_the_option():
    rows = [{"prompt": "a", "answer": 1, "system": "Own."}, {"prompt": "b", "answer": 1}]
    assert [task.prompt for task in tasks.load(rows, system="Usual.", answer_format=None)] == [
        (Message("system", "Own."), Message("user", "a")),
        (Message("system", "Usual."), Message("user", "b")),
    ]


def test_a_verifier_of_reply_and_answer_gets_the_answer():
    (task,) = tasks.load([{"prompt": "?", "answer": "0.5"}], verifier=verifiers.math)
    assert [task.verifier(reply, task).score for reply in ("1/2", "2")] == [1, 0]


def test_the_feedback_level_applies_to_a_file():
    (task,) = tasks.load([{"prompt": "?", "answer": "4", "Hint": "Even."}], feedback="answer")
    given = task.verifier("5", task)
    assert given.reveals_answer and given.text.endswith("Hint: Even.\nThe answer is: 4")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"verifier": "math"}, "is a function"),
        ({"encoding": "utf-9"}, "Unknown encoding"),
        ({"decimal": ";"}, "decimal is"),
        ({"prompt": 1}, "is a text"),
        ({"prompt": "text"}, "no field 'text'"),
        ({"held_out": True}, "a share"),
    ],
)
def test_a_bad_option_is_refused(write, options, cause):
    with pytest.raises(UserError, match=cause):
        tasks.load(write(GOOD), **options)


def test_the_examples_in_the_docs_run(tmp_path, monkeypatch):
    page = (pathlib.Path(__file__).parents[2] / "docs/guides/data.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "questions.csv").write_text(re.search(r"```csv\n(.*?)```", page, re.DOTALL)[1])
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert [task.answer for task in names["questions"]] == ["42", "007", "Lima"]
    own = [task for task in names["mixed"].train if task.id.startswith("questions/")]
    assert len(own) * 4 == len(names["mixed"].train) and own[0].verifier("42", own[0]).score == 1
