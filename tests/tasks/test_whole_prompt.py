"""All that a row holds for the model reaches its prompt. The rows are made up."""

import json

import pytest

from jaxrefl import tasks, verifiers
from jaxrefl.errors import UserError
from jaxrefl.messages import Message
from jaxrefl.tasks import guidance

ASKED, CITIES = "Capital of Peru?", ["Quito", "Lima", "La Paz"]
SHOWN = "Capital of Peru?\n\nA. Quito\nB. Lima\nC. La Paz\n\nAnswer with the letter alone."
LABELLED = [{"label": label, "text": text} for label, text in zip("ABC", CITIES, strict=True)]


def one(row, **options):
    return tasks.load([row], **options)[0]


def scores(task, *replies):
    return [task.open().step(reply)[1].score for reply in replies]


@pytest.fixture
def from_file(tmp_path):
    def load(text, name="data.csv", **options):
        (tmp_path / name).write_text(text, "utf-8")
        return tasks.load(tmp_path / name, **options)

    return load


@pytest.mark.parametrize(
    "fields",
    [
        {"choices": CITIES, "answer": 1},
        {"choices": CITIES, "answer": 1.0},
        {"options": CITIES, "answer": "B", "answer_index": 1},
        {"options": CITIES, "answer": "Lima"},
        {"Choices": json.dumps(CITIES), "answer": "(b)"},
        {"endings": CITIES, "label": "1"},
        {"options": dict(zip("ABC", CITIES, strict=True)), "answer": "Lima"},
        {"options": ["A)Quito", "B)Lima", "C)La Paz"], "correct": "B"},
        {"choices": {"text": CITIES, "label": ["A", "B", "C"]}, "answerKey": "B"},
        {"choices": {"text": CITIES, "label": ["1", "2", "3"]}, "answerKey": "2"},
        {"question": {"stem": ASKED, "choices": LABELLED}, "answerKey": "B"},
        {
            "options": dict(zip(["first", "second", "third"], CITIES, strict=True)),
            "answer": "second",
        },
        {"choices": ["(A) Quito", "(B) Lima", "(C) La Paz"], "answer": 1},
        {"choice0": "(A) Quito", "choice1": "(B) Lima", "choice2": "(C) La Paz", "answer": "1"},
        {"answers": CITIES, "correct_index": 1},
        {"A": "Quito", "B": "Lima", "C": "La Paz", "D": "", "answer": "B"},
        {"Option 1": "Quito", "Option 2": "Lima", "Option 3": "La Paz", "answer": 2},
    ],
    ids=str,
)
def test_options_are_shown_and_graded_as_a_choice(fields):
    task = one({"question": ASKED, **fields})
    assert (task.prompt, task.answer) == (SHOWN, "B")
    assert scores(task, "B", "Lima", "A", "Quito") == [1, 1, 0, 0]


def test_a_table_of_options_needs_no_header(from_file):
    first, second = from_file('Capital of Peru?,Quito,Lima,La Paz,B\n"Label, or\ntext?",1,0,2,A\n')
    assert (first.prompt, first.answer) == (SHOWN, "B")
    assert second.prompt.startswith("Label, or\ntext?\n\nA. 1\nB. 0") and second.answer == "A"
    assert from_file(" \nCapital of Peru?;Quito;Lima;La Paz;B;\n;;;;;\n")[0].prompt == SHOWN
    assert from_file("question;Option A;Option B;answer\n?;2,5;3,5;3,5")[0].answer == "B"
    (named,) = from_file("Answer,Question,A,B,C\nB,Capital of Peru?,Quito,Lima,La Paz\n")
    assert named.prompt == SHOWN


def test_a_number_is_an_index_even_among_options_that_are_numbers():
    assert one({"question": "?", "choices": ["2", "0", "1"], "answer": 0}).answer == "A"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"choices": CITIES, "answer": 3}, "names no option"),
        ({"choices": CITIES, "answer": "Cusco"}, "names no option"),
        ({"choices": ["2", "0", "1"], "answer": "0"}, "names the options A and B"),
        ({"choices": ["A)2", "B)0", "C)1"], "answer": 0}, "names the options A and B"),
        ({"choices": [2, 0, 1], "answer": 0}, "names the options A and B"),
        ({"choices": "Quito or Lima", "answer": "Lima"}, "not a list of two or more"),
    ],
)
def test_an_unclear_choice_is_refused(fields, cause):
    with pytest.raises(UserError, match=f"row 1 .*{cause}"):
        one({"question": ASKED, **fields})


def test_options_are_not_shown_twice_and_operands_are_no_options():
    asked = "Capital? A) Quito B) Lima"
    assert one({"question": asked, "choices": CITIES[:2], "answer": 1}).prompt.count("Lima") == 1
    task = one({"question": "0 + 1?", "a": 0, "b": 1, "answer": 1}, answer_format=None)
    assert (task.prompt, task.answer) == ("0 + 1?", "1")


def test_distractors_are_shuffled_in_with_the_answer():
    rows = [
        {"question": "?", "correct_answer": f"yes {i}", "distractor1": "no", "distractor2": "never"}
        for i in range(30)
    ]
    loaded = tasks.load(rows)
    assert all(f"{task.answer}. yes" in task.prompt for task in loaded)
    assert {task.answer for task in loaded} == {"A", "B", "C"}


def test_a_verifier_of_ones_own_gets_the_row_as_it_is_written():
    task = one({"question": ASKED, "choices": CITIES, "answer": 1}, verifier=lambda reply, task: 0)
    assert SHOWN.startswith(task.prompt) and "C. La Paz" in task.prompt and task.answer == "1"


@pytest.mark.parametrize(
    ("verifier", "fields", "right", "wrong"),
    [
        (verifiers.answer, {"answer": "Lima"}, "lima.", "Quito"),
        (verifiers.exact, {"answer": "Lima", "choices": CITIES}, "Lima", "B"),
        (verifiers.math, {"answer": "0.5"}, "1/2", "2"),
        (verifiers.multiple_choice, {"answer": 1, "choices": CITIES}, "Lima", "A"),
        (verifiers.f1, {"answer": ["Lima", "City of Kings"]}, "City of Kings", "Quito"),
        (verifiers.f1, {"answers": {"text": ["Lima", "City of Kings"]}}, "City of Kings", "Quito"),
        (verifiers.json_schema, {"schema": {"type": "array"}}, "[]", "{}"),
        (verifiers.instructions, {"constraints": {"punctuation:no_comma": {}}}, "Lima", "Li, ma"),
    ],
)
def test_every_built_in_verifier_works_on_a_loaded_row(verifier, fields, right, wrong):
    assert scores(one({"question": ASKED, **fields}, verifier=verifier), right, wrong) == [1, 0]


def test_a_schema_that_the_prompt_lacks_is_shown():
    task = one({"prompt": "Cities?", "schema": {"type": "array"}}, verifier=verifiers.json_schema)
    assert task.prompt.endswith('{"type": "array"}')


@pytest.mark.parametrize(
    ("row", "prompt"),
    [
        ({"instruction": "Who?", "context": "Ada came.", "response": "Ada"}, "Ada came.\n\nWho?"),
        ({"instruction": "Who?", "context": "", "response": "Ada", "category": "qa"}, "Who?"),
        ({"Body": "Ada has 2.", "Question": "How many?", "Answer": 2.0}, "Ada has 2.\n\nHow many?"),
        ({"question": "Who?", "passage": ["One.", "Two."], "answer": "A"}, "One.\n\nTwo.\n\nWho?"),
        ({"question": "Sort.", "input": [2, 1], "answer": "1 2"}, "Sort.\n\n[2, 1]"),
        (
            {"question": "Who?", "documents": ["One.", "Two."], "answer": "A"},
            "One.\n\nTwo.\n\nWho?",
        ),
        ({"question": "Who?", "dialogue": "Ada: Hi", "answer": "Ada"}, "Ada: Hi\n\nWho?"),
        (
            {"premise": "It rains.", "hypothesis": "It is wet.", "label": 0},
            "It rains.\n\nIt is wet.",
        ),
        ({"text": "It rains.", "hypothesis": "It is wet.", "label": 0}, "It rains.\n\nIt is wet."),
        ({"prompt": "Be exact.", "question": "Who?", "answer": "Ada"}, "Be exact.\n\nWho?"),
        (
            {"prompt": "Q: Who  is it? A:", "question": "Who is it?", "answer": "Ada"},
            "Q: Who  is it? A:",
        ),
        ({"title": "Bad", "content": "It broke.", "label": 0}, "Bad\n\nIt broke."),
        ({"prompt": "Ada came. Who?", "context": "Ada came.", "answer": "Ada"}, "Ada came. Who?"),
        ({"instruction": "Who?", "output": "Ada", "text": "### Who? ### Ada"}, "Who?"),
    ],
)
def test_a_passage_is_shown_once_and_a_copy_of_the_reply_never(row, prompt):
    assert one(row, answer_format=None).prompt == prompt


def test_one_question_about_many_passages_can_be_split():
    rows = [{"question": "Who?", "context": f"{i} came.", "answer": i} for i in range(40)]
    loaded = tasks.load(rows)
    assert len(loaded.held_out) == 4 and not loaded.overlap()


def test_squad_as_its_authors_nest_it(from_file):
    found = [{"text": "Ada", "answer_start": 0}, {"text": "Ada King", "answer_start": 0}]
    asked = [{"id": "a", "question": "Who?", "answers": found}]
    asked.append({"id": "b", "question": "Why?", "answers": [], "is_impossible": True})
    article = {"title": "T", "paragraphs": [{"context": "Ada King came.", "qas": asked}]}
    who, why = from_file(json.dumps({"version": "2", "data": [article]}), "squad.json")
    assert who.prompt == 'Ada King came.\n\nWho?\n\nGive the answer alone, or "unanswerable".'
    assert scores(who, "Ada", "Ada King", "King", "unanswerable") == [1, 1, 0, 0]
    assert scores(why, "unanswerable", "Ada") == [1, 0]


@pytest.mark.parametrize(
    "history",
    [[["Hi", "Hello"]], [{"role": "user", "content": "Hi"}, {"from": "gpt", "value": "Hello"}]],
)
def test_history_comes_between_the_system_message_and_the_question(history):
    task = one({"system": "Be kind.", "instruction": "And?", "history": history, "output": "So."})
    assert [message.content for message in task.prompt] == ["Be kind.", "Hi", "Hello", "And?"]
    assert [message.role for message in task.prompt] == ["system", "user", "assistant", "user"]


def test_a_history_that_is_the_rows_own_transcript_does_not_show_the_answer():
    task = one({"question": "Who?", "history": [["Who?", "Ada"]], "answer": "Ada"})
    assert "Ada" not in str(task.prompt)


def said(*turns):
    return [{"role": role, "content": content} for role, content in turns]


def test_a_question_beside_a_chat_follows_it():
    earlier = said(("user", "Hi"), ("assistant", "Hello"))
    task = one({"messages": earlier, "question": "Who?", "answer": "Ada"}, answer_format=None)
    assert [message.content for message in task.prompt] == ["Hi", "Hello", "Who?"]
    assert "response" not in task.metadata


def test_a_chat_that_may_hold_the_solution_to_a_reworded_question_is_refused():
    solved = said(("user", "Who came?"), ("assistant", "Ada did."))
    row = {"messages": solved, "question": "Who was it?", "answer": "Ada"}
    with pytest.raises(UserError, match="the answer in the last reply"):
        one(row)
    assert one(row, prompt="messages").metadata["response"] == "Ada did."


def test_a_prompt_that_only_repeats_the_start_of_a_chat_gives_way_to_the_chat():
    whole = said(("user", "Hi"), ("assistant", "Hello"), ("user", "Who?"), ("assistant", "Ada"))
    task = one({"prompt": "Hi", "messages": whole})
    assert [message.content for message in task.prompt] == ["Hi", "Hello", "Who?"]
    assert (task.metadata["response"], task.metadata["trained_turns"]) == ("Ada", [0])


@pytest.mark.parametrize(
    "more", [{"system": "Be kind."}, {"history": said(("system", "Be kind."))}]
)
def test_two_system_messages_are_both_kept(more):
    row = {"prompt": said(("system", "Be brief."), ("user", "Who?")), "answer": "Ada", **more}
    assert one(row, system="Unused.").prompt[0] == Message("system", "Be kind.\n\nBe brief.")


@pytest.mark.parametrize(
    ("system", "offered"), [('Use "clock".', 1), ('Tools: [{"name": "clock"}]', 0)]
)
def test_a_tool_is_left_out_only_if_the_system_message_has_its_schema(system, offered):
    task = one({"system": system, "prompt": "When?", "tools": [{"name": "clock"}], "answer": 1})
    assert len(task.prompt[-1].tools) == offered


@pytest.mark.parametrize(
    "reply",
    [
        {"tool_calls": [{"name": "clock", "arguments": json.dumps('{"city": "Lima"}')}]},
        {"content": [{"type": "tool_use", "name": "clock", "input": {"city": "Lima"}}]},
        {
            "content": [
                {"type": "tool_call", "value": '{"name": "clock", "arguments": {"city": "Lima"}}'}
            ]
        },
    ],
)
def test_calls_that_are_encoded_twice_or_are_parts_of_a_message(reply):
    task = one({"messages": [*said(("user", "When?")), {"role": "assistant", **reply}]})
    assert task.metadata["response_calls"] == ['{"name": "clock", "arguments": {"city": "Lima"}}']


@pytest.mark.parametrize("field", ["reasoning", "thinking", "Complex_CoT"])
@pytest.mark.parametrize("reply", ["answer", "response"])
def test_reasoning_is_part_of_the_reply_to_learn(field, reply):
    task = one({"question": "Who?", field: "Think.", reply: "Ada"})
    assert (task.answer, task.metadata["response"]) == ("Ada", "<think>\nThink.\n</think>\n\nAda")
    assert guidance.is_demonstration(task) == (reply == "response")


def test_a_template_says_exactly_what_the_prompt_is(from_file):
    row = {"Body": "Ada has {n}.", "Question": "How many?", "n": {"k": 2.5}, "Answer": 2}
    template = "{Question} {Body} {n.k} {{n}} \\boxed{}"
    assert one(row, prompt=template).prompt == "How many? Ada has {n}. 2.5 {n} \\boxed{}"
    (task,) = from_file("Pre Mise,Claim,label\nP,C,yes\n", prompt="{Pre Mise} so {claim}?")
    assert task.prompt == "P so C?\n\nGive the label alone."
    quiz = {"q": ASKED, "choices": CITIES, "answer": 1}
    assert one(quiz, prompt="{q}").prompt == one(quiz, prompt="{q}\n\n{choices}").prompt == SHOWN


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{question} {Bdy}", "no field 'Bdy'"),
        ("{question} \\boxed{answer}", "the answer, in the prompt"),
        ("{question.__class__}", "no 'question.__class__'"),
    ],
)
def test_a_bad_template_is_refused(template, cause):
    with pytest.raises(UserError, match=cause):
        one({"question": "?", "answer": 1}, prompt=template)


def test_a_rationale_is_the_solution_only_where_no_verifier_could_take_it_for_the_answer():
    row = {"question": "?", "answer": 4, "Rationale": "Two and two."}
    assert one(row).metadata["solution"] == "Two and two."
    assert "solution" not in one(row, verifier=lambda reply, task: 0).metadata


@pytest.mark.parametrize(
    ("cell", "answer"),
    [
        *(("(7)", "-7"), ("7-", "-7"), ('"($1,200.50)"', "-1,200.50"), ("(2.5%)", "-2.5%")),
        *(("$ (7)", "-7"), ('"(3,4)"', "(3,4)"), ("(x)", "(x)"), ("3-4", "3-4")),
    ],
)
def test_a_spreadsheets_negative_numbers(from_file, cell, answer):
    assert from_file(f"question,answer\n?,{cell}")[0].answer == answer


def test_brackets_that_may_be_a_pair_or_a_negative_number_are_refused(from_file):
    with pytest.raises(UserError, match=r"line 2 .*negative number or a pair"):
        from_file('question,answer\n?,"(1,200)"')
    assert from_file("question;answer\n?;1.200,5-", decimal=",")[0].answer == "-1200.5"


def test_a_pair_whose_texts_hold_the_whole_chat():
    start = "\n\nHuman: Hi\n\nAssistant: Hello\n\nHuman: A fruit?\n\nAssistant:"
    task = one({"chosen": f"{start} A pear.", "rejected": f"{start} A brick."})
    turns = Message("user", "Hi"), Message("assistant", "Hello"), Message("user", "A fruit?")
    assert (task.prompt, task.metadata) == (turns, {"chosen": "A pear.", "rejected": "A brick."})
