"""The study on a pretrained model: its tasks, its statistics, and its page."""

import dataclasses
import itertools
import json
import re

import pytest
import real_model
import scipy.stats
from study import design, forms, page, records, short_tasks, summary, warm_start, word_problems

import jaxrefl
from jaxrefl.methods import lessons
from jaxrefl.tasks import guidance
from tests import common, scripted

SQL = short_tasks.with_answers("sql")


def solved(reply, task):
    return task.verifier(reply, task).score == 1


def test_a_query_is_right_only_if_every_part_is():
    for task in SQL.held_out[:40]:
        form = r"SELECT (\w+)\((\w+)\) FROM orders WHERE (\w+) (\S+) (\d+)"
        right = re.fullmatch(form, task.answer).groups()
        columns, number = [*short_tasks.ORDERS.columns], int(right[-1])
        others = [("MAX", "MIN", "AVG", "SUM", "COUNT"), columns, columns]
        others += [(">", ">=", "<", "<=", "=", "!="), [str(number + x) for x in (-1, 0, 1, 10)]]
        for place, choices in enumerate(others):
            for choice in choices:
                parts = (*right[:place], choice, *right[place + 1 :])
                reply = "select {}({}) from orders where {} {} {};".format(*parts)
                assert solved(reply, task) == (parts == right), reply
        assert not solved(task.answer.split(" WHERE")[0], task)


@pytest.mark.parametrize(
    "reply",
    [
        "DROP TABLE orders",
        "SELECT 1; SELECT 2",
        "SELECT \0",
        "SELECT zeroblob(1e9)",
        "SELECT COUNT(*) FROM " + ", ".join(["orders"] * 30),
    ],
)
def test_a_query_that_writes_or_runs_away_is_a_wrong_reply(reply):
    feedback = SQL.train[0].verifier(reply, SQL.train[0])
    assert feedback.score == 0 and feedback.text.startswith("SQLite says")


def test_the_warm_start_and_the_development_table_hold_no_reported_task():
    def asked(tasks):
        return {re.sub(r"\d+", "", task.prompt[-1].content) for task in tasks}

    taught = warm_start.lessons(400)
    sets = [*map(short_tasks.with_answers, ("sql", "api", "development"))]
    assert not any(asked(a) & asked(b) for a, b in itertools.combinations([taught, *sets], 2))
    assert all(solved(t.answer, t) and not solved(t.metadata["wrong"], t) for t in taught)
    functions = {task.answer.split("(")[0] for task in sets[1]}
    assert len(functions) == 5 and not functions & {t.answer.split("(")[0] for t in taught}
    assert all(len(given.held_out) == 100 and not given.overlap() for given in sets)


def test_the_warm_start_teaches_the_prompts_of_every_screened_method():
    borrowed = {"distil": "sdpo", "vpd": "sdpo", "re-rest": "rltf"}
    assert {borrowed.get(name, name) for name in design.SCREENED} <= set(forms.FORMS)
    taught = warm_start.lessons(2 * len(forms.FORMS))
    rows, _ = warm_start.Lessons().collect(scripted.actor(""), taught, None)
    assert len(rows) > 2 * len(taught)


@pytest.mark.parametrize("name", ["sql", "verdicts", "foreign"])
def test_a_method_gets_only_the_feedback_that_its_task_names(name):
    for task, whole in zip(design.TASKS[name]().train[:50], SQL.train, strict=False):
        assert task.answer is None and not task.metadata and solved(whole.answer, task)
        feedback = task.verifier("SELECT 1", task)
        assert feedback.score == 0 and guidance.is_bare_verdict(feedback) == (name == "verdicts")
        assert (whole.metadata["hint"] in feedback.text) == (name == "sql")


@pytest.mark.parametrize("name", design.ABLATIONS)
def test_an_ablation_changes_one_field_of_the_recipe(name):
    changed, usual = design.method(name), design.method(design.RECIPE)
    assert sum(value != getattr(usual, field) for field, value in vars(changed).items()) == 1


def seeds(*curves, tokens=(0, 450, 750, 1100, 2100)):
    shared = {"name": "no-groups", "tokens": tokens, "seconds": [x / 10 for x in tokens]}
    return summary.Seeds("sql", [{**shared, "first_attempt": curve} for curve in curves])


def test_a_score_is_reached_at_the_first_evaluation_whose_mean_is_there():
    rising = seeds(*([0.2, x, 0.8, 0.7, x + 0.3] for x in (0.4, 0.5, 0.6)))
    assert rising.cost(0.8) == (750, 75) and rising.cost(0.55) == (750, 75)
    assert rising.cost(0.81) is None
    leap = seeds([0, 1, 1], tokens=(0, 1000, 2100))
    assert leap.curves().tolist() == [[0, 1, 1, 1, 1]]
    assert leap.area() == pytest.approx(0.75, abs=1e-3)


def test_a_paired_interval_is_students_and_widens_with_the_spread_of_seeds():
    own, other = [1, 1, 1, 0, 1, 0, 1, 1], [1, 0, 0, 0, 1, 1, 0, 1]
    expected = scipy.stats.ttest_rel(own, other).confidence_interval()
    assert summary.paired([own] * 3, [other]) == pytest.approx((0.25, *expected))
    same_by_task = summary.paired([[1] * 8, [0] * 8, [1] * 8], [[0] * 8])
    assert same_by_task[2] - same_by_task[0] == pytest.approx(4.303 / 3, rel=1e-3)


def test_the_pages_tables_are_the_stored_results():
    text = page.PAGE.read_text()
    emptied = re.sub(r"(?s)(<!-- \w+ -->\n)\|.*?(?=<!-- end -->)", r"\1", text)
    assert "| Seconds |" not in emptied and page.filled(emptied) == text
    assert page.plot().axes[0].get_lines()


def test_arms_are_compared_on_the_seeds_that_both_have(monkeypatch):
    arms = {"start": ["0000"], "grpo": ["1000"], "sft": ["1110", "1111"]}
    stored = [{"name": name, "right": right} for name, runs in arms.items() for right in runs]
    monkeypatch.setattr(records, "stored", lambda task: stored)
    table = re.sub(r" \(.*?\)", "", page.filled("<!-- gains -->\n<!-- end -->")).splitlines()
    assert table[1] == "| Points gained by | Over `grpo` | Over the start |"
    assert table[3:5] == ["| `sft` | +50 | +88 |", "| `grpo` |  | +25 |"]


def test_seconds_of_different_processors_are_not_averaged(monkeypatch):
    alike = {"name": "sft", "right": "10", "new_story": "11", "reply_length": 9}
    runs = [("quick", 10, 100), ("quick", 20, 200), ("slow", 60, 900)]
    stored = [alike | {"processor": p, "steps": n, "seconds": s} for p, n, s in runs]
    monkeypatch.setattr(records, "stored", lambda task: stored)
    assert "| 30 | 150 |\n" in page.filled("<!-- words -->\n<!-- end -->")


def test_a_story_with_one_word_changed_is_not_new():
    told = ("Ann had five pears and ate two of them", "Ann had five plums and ate two of them")
    first, retold = (frozenset(text.split()) for text in told)
    assert not word_problems.is_new(retold, [first])
    assert word_problems.is_new(frozenset(["Ann", "had", "a", "boat"]), [first, retold])


def test_supervised_training_gets_the_recipes_lessons_and_its_split(tmp_path):
    rows = [
        {"ID": f"p{n}", "Body": f"Ann has {n} pears.", "Question": "How many, with 2 more?"}
        | {"Equation": f"( {n}.0 + 2.0 )", "Answer": n + 2.0}
        for n in range(20)
    ]
    (data := tmp_path / "SVAMP.json").write_text(json.dumps(rows))
    both = data, word_problems.with_responses(data, tmp_path / "sft.json")
    plain, written = map(jaxrefl.tasks.load, both)
    assert [t.prompt for t in plain.held_out] == [t.prompt for t in written.held_out] != []
    actor = scripted.actor("No idea.")
    (lesson,) = lessons.from_solutions(actor, actor.attempt(plain.train[:1]))
    assert lesson.reply == written.train[0].metadata["response"]


def test_a_job_is_run_once_and_recorded(tmp_path, monkeypatch):
    def small(model, task, name, seed, experiment=design.experiment):
        e = experiment("tiny", task, name, seed)
        evaluation = dataclasses.replace(e.evaluation, limit=2, at_tokens=(1,))
        sampling = jaxrefl.Sampling(max_new_tokens=6)
        changes = {"batch_size": 1, "steps": 2, "mesh": common.ONE_DEVICE}
        return dataclasses.replace(e, evaluation=evaluation, sampling=sampling, **changes)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(records, "FOLDER", tmp_path / "results")
    monkeypatch.setattr(design, "experiment", small)
    real_model.WARM.mkdir(parents=True)
    assert real_model.jobs("finalists") == []
    for _ in range(2):
        real_model.take("sql", "grpo", 0)
    (record,) = records.stored("sql")
    run = jaxrefl.Run(real_model.OUT / "sql/grpo-0")
    assert record["steps"] == [0, 1, 2] and record["tokens"] == run.spent
    assert not run.checkpoints and run.episodes(2)
