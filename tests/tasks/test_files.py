"""Files as people save them give the tasks of a clean one, or are refused with line and cause."""

import csv
import datetime
import decimal
import gzip
import io
import json
import sys

import pytest
from hypothesis import given, settings, strategies as st

from jaxrefl import tasks
from jaxrefl.errors import UserError
from jaxrefl.messages import Message
from jaxrefl.tasks.files import json_files

HEADER = ["question", "answer", "topic"]
ROWS = [
    ["Which agent is Bond?", "007", "film"],
    ['Say "caf\u00e9", twice; then stop \u2013 it costs \u20ac2.', "2.50", ""],
    ["def f():\n    return 1\n\nWhat is f()?", "1", "code"],
    ["What does a form say for no value?", "NA", "forms"],
]
EXPECTED = [(str(n), q, a, {"topic": topic}) for n, (q, a, topic) in enumerate(ROWS, 1)]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


def table(rows=ROWS, header=HEADER, **options):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **options).writerows([header, *rows])
    return text.getvalue()


def contents(loaded):
    return [(task.id, task.prompt, task.answer, task.metadata) for task in loaded]


@pytest.fixture
def load(tmp_path):
    def load(content, name="data.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tasks.load(tmp_path / name, answer_format=None, **options)

    return load


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_every_way_of_saving_a_table_gives_the_same_tasks(load, delimiter, newline, encoding):
    text = table(
        [ROWS[0], [], ["", "", ""], *ROWS[1:]],
        [" Question", "ANSWER ", "Topic"],
        delimiter=delimiter,
    )
    loaded = load(
        f"Quiz, week 3{delimiter * 2}\n\n{text}\n\n".replace("\n", newline).encode(encoding)
    )
    assert contents(loaded) == EXPECTED
    assert loaded.digest() == load(table(), "clean.csv").digest()


FILES = {
    "quoted.csv": table(quoting=csv.QUOTE_ALL),
    "padded.csv": table(quoting=csv.QUOTE_ALL).replace('","', '" , "'),
    "pipes.txt": table(delimiter="|"),
    "excel-hint.csv": "sep=;\n" + table(delimiter=";"),
    "title-like-a-header.csv": "Question\n" + table(),
    "title-with-a-quote.csv": '"Quiz\n' + table(),
    "index.csv": table([[i, *row] for i, row in enumerate(ROWS)], ["", *HEADER]),
    "trailing.csv": table([[*row, ""] for row in ROWS], [*HEADER, ""]),
    "ragged.csv": table([row if row[2] else row[:2] for row in ROWS]),
    "joined.csv": table(ROWS[:2]) + "\ufeff" + table(ROWS[2:]),
    "guarded.csv": table([[q, f'="{a}"', topic] for q, a, topic in ROWS]),
    "packed.csv.gz": gzip.compress(table().encode(), mtime=0),
    "array.json": json.dumps(RECORDS, indent=2),
    "array.jsonl": json.dumps(RECORDS),
    "lines.json": "\n".join(map(json.dumps, RECORDS)),
    "indented.jsonl": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "wrapped.json": json.dumps({"version": 1, "data": RECORDS}),
    "columns.json": json.dumps({k: dict(enumerate(r[k] for r in RECORDS)) for k in HEADER}),
    "windows.json": json.dumps(RECORDS, ensure_ascii=False).encode("cp1252"),
    "no-suffix": json.dumps(RECORDS),
}


@pytest.mark.parametrize("name", FILES)
def test_other_layouts_give_the_same_tasks(load, name):
    assert contents(load(FILES[name], name)) == EXPECTED


def test_a_guess_at_the_encoding_is_announced_and_can_be_overruled(load, caplog):
    content = "prompt,answer\n\u010ceska?,1".encode("cp1250")
    assert load(content, encoding="cp1250")[0].prompt == "\u010ceska?" and not caplog.text
    load(content)
    assert "data.csv is not UTF-8, so it is read as Windows-1252" in caplog.text


@pytest.mark.parametrize(
    "prompt",
    [
        "Ann has \u20ac100. She spends \u20ac2, \u20ac3 and \u20ac5. What is left?",
        "\u222bx\u00b2dx = x\u00b3/3, and \u221a2\u00d7\u221a2?",
        "# coding: cp1252 \u00e9",
        "\u79d8\u9c81\U0001f60a" * 1500,  # The sample of the file ends within this.
    ],
    ids=["prices", "formulas", "declaration", "long"],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
def test_unicode_is_never_taken_for_windows_1252(load, prompt, encoding):
    for padding in ("", "a", "ab"):
        (task,) = load(table([[padding + prompt, "1"]], HEADER[:2]).encode(encoding))
        assert task.prompt == padding + prompt


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le"])
def test_the_first_accent_may_come_late_in_a_file(load, encoding):
    rows = [*([f"What is {i} + 0?", i] for i in range(1000)), ["Caf\u00e9?", 1]]
    assert load(table(rows, HEADER[:2]).encode(encoding))[-1].prompt == "Caf\u00e9?"


def test_tabs_without_quoting(load):
    loaded = load('prompt\tanswer\n"Hi" is how long?\t2\nA 5" nail?\t5\n', "data.tsv")
    assert [task.prompt for task in loaded] == ['"Hi" is how long?', 'A 5" nail?']


@pytest.mark.parametrize("write", [json.dumps, repr])
def test_a_cell_may_hold_messages(load, write):
    cell = write([{"role": "system", "content": "Be brief."}, {"role": "user", "content": "It's?"}])
    first, second = load(table([[cell, "1"], ["[{1}] is what?", "2"]], ["messages", "answer"]))
    assert first.prompt == (Message("system", "Be brief."), Message("user", "It's?"))
    assert second.prompt == "[{1}] is what?"


@pytest.mark.parametrize(
    ("mark", "answers"),
    [
        (",", ["3.5", "1234.5", "1.000", "1000", "007"]),
        (".", ["3,5", "1.234,5", "1,000", "1.000", "007"]),
    ],
)
def test_the_decimal_mark_can_be_stated(load, mark, answers):
    loaded = load("prompt;answer\na;3,5\nb;1.234,5\nc;1,000\nd;1.000\ne;007", decimal=mark)
    assert [task.answer for task in loaded] == answers


def test_a_comma_before_three_digits_is_ambiguous_among_semicolons(load):
    with pytest.raises(UserError, match="line 2 has the answer '3,141', which may be a decimal"):
        load("prompt;answer\na;3,141")


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("between", [0, 1000])
def test_a_file_that_mixes_encodings_is_refused(load, order, between):
    first, last = ["Caf\u00e9?,1\n".encode(), "Th\u00e9?,2\n".encode("cp1252")][::order]
    plain = "".join(f"What is {i}?,{i}\n" for i in range(between)).encode()
    with pytest.raises(UserError, match=r"line \d+ is not UTF-8"):
        load(b"prompt,answer\n" + first + plain + last)


def test_a_comma_before_three_digits_is_kept_and_announced_among_tabs(load, caplog):
    assert load("prompt\tanswer\na\t70,000")[0].answer == "70,000"
    assert "line 2 has the answer '70,000'" in caplog.text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('prompt,answer\n"a\nb",1\nOne, two?,3', "line 4 has more cells"),
        ("prompt,answer,\nOne, two?,3", "line 2 has more cells"),
        ('prompt,answer\na,1\n"b,2\nc,3', "line 3 has a quote that is never closed"),
        ('prompt,answer\n"Hi" she said,2', "line 2 has a stray quote"),
        ("Title\n\nprompt,answer\na,1\nb", "line 5 has an empty 'answer'"),
        ("prompt,answer\n,1", "line 2 has an empty 'prompt'"),
        ("prompt,Answer,answer\na,1,2", "line 1 names the column 'answer' twice"),
        ("Title\nq;a\nx;1", "line 2 has no field 'prompt'. Its fields: 'q', 'a'"),
        ("q,a\nx,1\nWhat ends in a '?',question\ny,2", "line 1 has no field 'prompt'"),
        ("question,problem,answer\na,b,1", "line 2 has both 'question' and 'problem'"),
        ("prompt;answer\na;1\nb;3,5", "line 3 has the answer '3,5'.*decimal=','"),
        ("prompt,answer\na,1\nb,2\nTotal,3", "line 4 is a row of totals"),
        ("prompt,answer\na,#DIV/0!", "line 2 has the spreadsheet error"),
        ("prompt,answer\na\0,1", "line 2 has a NUL"),
        ("messages,answer\n[{'role': 'user',1", "line 2 has messages that are not valid"),
        ("prompt,answer\n", "is empty"),
    ],
)
def test_a_broken_table_is_refused_with_its_line(load, text, cause):
    with pytest.raises(UserError, match=rf"data\.csv,? {cause}"):
        load(text)


@pytest.mark.parametrize(
    ("name", "start", "end"),
    [
        ("data.jsonl", '\n{"answer": 1, "prompt": "', '"}'),
        ("data.json", '[\n{"answer": 1, "prompt": "', ""),
        ("data.csv", "prompt,answer\n", ",1"),
        ("data.csv", 'prompt,answer\n"\n', '",1'),
    ],
)
def test_a_row_over_the_limit_is_refused(load, name, start, end):
    filling = ("x" * 1023 + "\n") * (2**14 + 1) if '"\n' in start else "x" * (2**24 + 1)
    with pytest.raises(UserError, match=r"line 2 .*larger than 16 MiB"):
        load(start + filling + end, name)


def test_a_large_cell_within_the_limit_is_read(load):
    assert len(load(f"prompt,answer\n{'x' * 10**6},1")[0].prompt) == 10**6


@pytest.mark.parametrize("field", ["extra", "answer", "prompt"])
@pytest.mark.parametrize("depth", [65, 900, 100_000])
def test_a_row_nested_over_the_limit_is_refused(load, field, depth):
    row = json.dumps({"prompt": "?", "answer": 1, field: "@"})
    with pytest.raises(UserError, match="line 1 is nested more than 64"):
        load(row.replace('"@"', "[" * depth + "]" * depth), "data.jsonl")


def test_a_row_nested_to_the_limit_is_read(load):
    assert load('{"prompt": "?", "answer": 1, "x": ' + "[" * 63 + "]" * 63 + "}", "data.jsonl")


TEXT = st.text('ab ,;\t"\n\\{}[]\u00e9\u2028', max_size=12).map(lambda text: f"<{text}>")


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=5),
    st.sampled_from(",;\t"),
    st.sampled_from([None, 2]),
    st.integers(1, 40),
)
def test_what_the_standard_library_writes_is_read_back(
    tmp_path_factory, rows, delimiter, indent, chunk
):
    path = tmp_path_factory.getbasetemp() / "written"
    records = [
        {"prompt": prompt, "answer": answer, "n": [-1.5e-9, None]} for prompt, answer in rows
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_files, "_CHUNK", chunk)  # So that chunks end inside every kind of token.
        for text in (
            table(rows, ["prompt", "answer"], delimiter=delimiter),
            json.dumps(records, indent=indent),
        ):
            path.write_bytes(text.encode())
            assert [
                (task.prompt, task.answer) for task in tasks.load(path, answer_format=None)
            ] == rows


def test_lines_are_counted_across_chunks(load, monkeypatch):
    monkeypatch.setattr(json_files, "_CHUNK", 7)
    with pytest.raises(UserError, match="line 22 has an empty"):
        load(json.dumps([*RECORDS, {"prompt": ""}], indent=1), "data.json")


@pytest.mark.parametrize(
    ("names", "is_refused"),
    [
        (["train-latest", "train_devices", "train_retrieval"], False),
        (["train", "gsm8kTest"], True),
        (["pretrain_train", "pretrain_validation"], True),
        (["pretrain_train", "pretrain_testset"], True),
        (["pretrain_training", "pretrain_testing"], True),
        (["train", "trainval"], True),
    ],
)
def test_a_folder_is_refused_only_for_names_of_test_data(tmp_path, names, is_refused):
    for name, record in zip(names, RECORDS, strict=False):
        (tmp_path / f"{name}.jsonl").write_text(json.dumps(record))
    if is_refused:
        with pytest.raises(UserError, match="both training and test data"):
            tasks.load(tmp_path)
    else:
        assert len(tasks.load(tmp_path, held_out=0)) == len(names)


def test_a_folder_is_read_in_the_order_of_its_files(tmp_path):
    for number, record in enumerate(RECORDS):
        (tmp_path / "ab"[number // 2]).mkdir(exist_ok=True)
        (tmp_path / "ab"[number // 2] / f"{number}.json").write_text(json.dumps(record, indent=4))
    (tmp_path / "README.txt").write_text("Not data.")
    assert contents(tasks.load(tmp_path, answer_format=None)) == EXPECTED
    (tmp_path / "a").rename(tmp_path / "train")
    (tmp_path / "b").rename(tmp_path / "test")
    with pytest.raises(UserError, match="both training and test data"):
        tasks.load(tmp_path)


def parquet(records):
    arrow, writer = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    content = io.BytesIO()
    writer.write_table(arrow.Table.from_pylist(records), content, row_group_size=3)
    return content.getvalue()


def test_parquet_gives_the_same_tasks(load):
    assert contents(load(parquet(RECORDS), "data.parquet")) == EXPECTED


def test_parquet_types_become_plain(load):
    record = {"prompt": "?", "answer": decimal.Decimal("2.50"), "on": datetime.date(2024, 1, 2)}
    (task,) = load(parquet([{**record, "chosen": None, "rejected": None}]), "data.parquet")
    assert (task.answer, task.metadata) == ("2.50", {"on": "2024-01-02"})


def test_broken_parquet_is_refused(load, monkeypatch):
    content = parquet([*RECORDS, {"question": "?"}])
    with pytest.raises(UserError, match="row 5 has an empty 'answer'"):
        load(content, "data.parquet")
    with pytest.raises(UserError, match="cannot be read as Parquet"):
        load(content[:-20], "data.parquet")
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(UserError, match="pip install pyarrow"):
        load(content, "data.parquet")
