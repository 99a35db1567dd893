import dataclasses
import functools
import json

import numpy as np
import pytest
from typer.testing import CliRunner

import jaxrefl
from jaxrefl import UserError, cli, methods
from jaxrefl.comparison import grid, results
from jaxrefl.comparison.standing import Standing
from jaxrefl.report import curve_data
from jaxrefl.runs import timeline
from tests import common

GRPO = common.experiment()
RETRYING = common.experiment(methods.RefineRL(group_size=4))


def test_runs_stop_at_the_first_runs_tokens_and_are_not_run_again(tmp_path, monkeypatch):
    comparison = jaxrefl.compare([GRPO, RETRYING], tmp_path, seeds=[0], quiet=True)
    (first,), (other,) = comparison.runs.values()
    assert len(first.metrics) == 2 and comparison.budget == first.spent[-1]
    assert other.spent[-2] < comparison.budget <= other.spent[-1]
    by_role = (m[f"sampled_tokens/{role}"] for m in other.metrics for role in ("attempt", "retry"))
    assert other.spent[-1] == sum(by_role)
    assert (tmp_path / "comparison.md").read_text().startswith(f"{comparison}")
    assert (tmp_path / "comparison.png").read_bytes().startswith(b"\x89PNG")
    assert [panel.get_title() for panel in comparison.plot().axes] == [
        "First attempt",
        "Within 2 attempts",
    ]

    with monkeypatch.context() as patch:
        patch.setattr(jaxrefl.Trainer, "__init__", None)
        again = jaxrefl.compare([GRPO, RETRYING], tmp_path, seeds=1, quiet=True)
        assert again.table() == comparison.table()
        new = common.experiment(methods.RLOO())
        for change, message in [
            ({"evaluation": jaxrefl.Evaluation(attempts=3)}, "evaluation.attempts: was 2"),
            ({"batch_size": 3}, "batch_size: was 2"),
        ]:
            with pytest.raises(UserError, match=message):  # Before the new method is trained.
                jaxrefl.compare([new, dataclasses.replace(GRPO, **change)], tmp_path, seeds=1)

    longer = jaxrefl.compare(GRPO, tmp_path, seeds=1, budget=2 * comparison.budget, quiet=True)
    (resumed,) = longer.runs["GRPO"]
    unbroken = jaxrefl.Trainer(GRPO)
    lines = [unbroken.step() for _ in resumed.metrics]
    assert len(lines) > 2 and common.without_timings(resumed.metrics) == common.without_timings(
        lines
    )
    shorter = jaxrefl.compare(GRPO, tmp_path, seeds=1, quiet=True)
    assert shorter.results()[0] == comparison.results()[0]


@pytest.mark.slow
@pytest.mark.parametrize("budget", [None, 600])
def test_runs_are_evaluated_ten_times_at_the_same_tokens_and_seeds_are_alike(tmp_path, budget):
    first = dataclasses.replace(
        GRPO, steps=18, optimizer=jaxrefl.Optimizer(), evaluation=jaxrefl.Evaluation(limit=1)
    )
    both = {"a": first, "b": dataclasses.replace(first, batch_size=1)}
    comparison = jaxrefl.compare(both, tmp_path, seeds=1 + (not budget), budget=budget, quiet=True)
    runs = [run for some in comparison.runs.values() for run in some]
    rows = timeline.matched([Standing.of(run, comparison.budget).points for run in runs])
    assert len(rows) >= 10 and all(timeline.at_equal_cost(row) for row in rows)
    found = jaxrefl.Comparison.read(tmp_path)
    assert found.table() == comparison.table() and not found.notes()


def test_a_method_that_samples_nothing_still_comes_to_an_end(tmp_path):
    e = common.experiment(methods.SFT(), steps=1000, token_budget=60)
    run = jaxrefl.train(e, tmp_path, quiet=True)
    assert run.spent[-2] < 60 <= run.spent[-1] == sum(m["trained_tokens"] for m in run.metrics)
    assert run.evaluations[-1]["step"] == run.checkpoints[-1] == len(run.metrics)


def test_the_command_takes_a_grid_and_its_runs_can_be_evaluated(tmp_path):
    small = ["batch_size=2", "method.group_size=4", "sampling.max_new_tokens=6", "mesh.fsdp=1"]
    small += ["mesh.data=1", "evaluation.limit=2"]
    arguments = ["compare", "--model", "tiny", "--methods", "grpo", "--seeds", "1", "--json"]
    arguments += ["--grid", "learning_rate=0,1e-3", "--budget", "1", "--out", str(tmp_path)]
    done = CliRunner().invoke(cli.app, [*arguments, *(x for s in small for x in ("--set", s))])
    names = [record["name"] for record in json.loads(done.stdout)]
    assert names == ["grpo learning_rate=0", "grpo learning_rate=1e-3"]
    run = jaxrefl.Run(tmp_path / "grpo_learning_rate=1e-3" / "seed-0")
    assert run.metrics[0]["learning_rate"] == 1e-3
    assert CliRunner().invoke(cli.app, ["eval", str(run.path)]).exit_code == 0


def test_a_grid_reaches_nested_fields_and_the_options_of_a_loss():
    axes = {"method.loss.high": [0.2, 0.3], "sampling.temperature": [0.5]}
    variants = grid.expand(grid.named(GRPO), axes)
    last = variants["GRPO method.loss.high=0.3 sampling.temperature=0.5"]
    assert len(variants) == 2
    assert (last.method.loss.keywords, last.sampling.temperature) == ({"high": 0.3}, 0.5)


def test_a_name_holds_no_address_in_memory():
    values = [functools.partial(jaxrefl.losses.clipped, high=0.28)]
    (name,) = grid.expand(grid.named(GRPO), {"method.loss": values})
    assert "clipped" in name and "0.28" in name and "0x" not in name


def test_names_stay_inside_the_folder_and_apart():
    names = ["a b", "a_b", "A_b", "../a", "..", "a/b", "é", "ü", "x" * 300, "x" * 301, ""]
    folders = [grid.folder_name(name) for name in names]
    assert len(set(folders)) == len(names)
    assert all("/" not in f and f.strip(".") and len(f) < 120 for f in folders)


@pytest.mark.parametrize(
    ("experiments", "options", "message"),
    [
        ([GRPO, GRPO], {}, "same method"),
        ([], {}, "no experiment"),
        (["grpo"], {}, "Expected an Experiment"),
        (GRPO, {"seeds": [1, 1]}, "none twice"),
        (GRPO, {"budget": 0}, "above 0"),
        (GRPO, {"grid": {"method.size": [1]}}, "Did you mean 'method.group_size'"),
        (GRPO, {"grid": {"batch_size": 3}}, "list of values"),
        (GRPO, {"grid": {"steps": [1, 2]}}, "sets steps itself"),
        (GRPO, {"grid": {"optimizer.decay": ["cosine"]}}, "Set optimizer.decay_steps"),
        ([GRPO, dataclasses.replace(GRPO, method=methods.ReflectRL())], {}, "wrong solution"),
        (dataclasses.replace(GRPO, tasks=common.task_set(held_out=0)), {}, "no held-out"),
    ],
)
def test_a_mistake_is_found_before_anything_runs(tmp_path, experiments, options, message):
    with pytest.raises(UserError, match=message):
        jaxrefl.compare(experiments, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_an_interval_is_students_over_seeds_or_else_wilsons_over_tasks():
    half = 4.3027 * 0.1 / np.sqrt(3)
    assert results.over_seeds([0.4, 0.5, 0.6], 100) == pytest.approx([0.5 - half, 0.5 + half], 1e-3)
    assert results.over_seeds([1.0, 1.0], 50) == pytest.approx([50 / (50 + 1.96**2), 1], 1e-3)


def test_retries_can_wait_for_the_end_of_a_run_that_is_evaluated_at_given_tokens(tmp_path):
    evaluation = jaxrefl.Evaluation(at_tokens=(1, 100), attempts=3, retry_only_at_end=True)
    e = dataclasses.replace(GRPO, evaluation=evaluation)
    comparison = jaxrefl.compare(e, tmp_path, seeds=1, budget=200, quiet=True)
    ((run,),) = comparison.runs.values()
    second, last = (next(i for i, x in enumerate(run.spent) if x >= n) for n in (100, 200))
    assert 2 < second < last - 1
    assert [(r["step"], r["k"]) for r in run.evaluations] == [
        (0, 1),
        (1, 1),
        (second, 1),
        (last, 3),
    ]
    assert comparison.results()[0]["within_k_before"] is None
    assert comparison.table().count("->") == 1
    (dot,) = comparison.plot().axes[1].get_lines()
    assert list(dot.get_ydata()) == [run.evaluations[-1]["within_k"]]
    (within,) = curve_data.Curves(run).curves["held_out", "within_k"]
    assert within["step"] == last
    with pytest.raises(UserError, match="not evaluated in full"):
        jaxrefl.compare(e, tmp_path, seeds=1, budget=100, quiet=True)
    with pytest.raises(UserError, match="above 0"):
        jaxrefl.Evaluation(at_tokens=(5, 0))
