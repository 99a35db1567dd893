"""Whole runs: stages, resumes, a mesh, the commands, and the page."""

import dataclasses
import pathlib
import re
import signal

import jax
import numpy as np
import pytest

import jaxrefl
from jaxrefl import UserError, protein
from jaxrefl.protein import files
from jaxrefl.testbed import protein as testbed
from tests import common
from tests.protein import small

ROOT = pathlib.Path(__file__).parents[2]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    e = small.experiment(checkpoints=jaxrefl.Checkpoints(every=1, keep=6))
    return jaxrefl.train(e, tmp_path_factory.mktemp("protein") / "run", quiet=True)


def test_the_stages_follow_each_other_with_their_own_schedule_and_reference(run):
    stages = [name for line in run.metrics for name in line if "stage/" in name and line[name]]
    assert stages == [
        f"stage/{n}" for n in ("pretraining", "rejection", "preference") for _ in "12"
    ]
    assert [line["learning_rate"] for line in run.metrics] == [1e-2, 5e-3] * 3
    assert [line.get("kept", 0) > 0 for line in run.metrics] == [False] * 2 + [True] * 4
    assert len(run.kept("scored")) == 2 * 4 * 3 + 2 * 4 * 2
    after_rejection, last = (jaxrefl.restore(small.experiment(), run, step) for step in (4, 6))
    common.assert_trees_equal(last.reference.params, after_rejection.model.params)


@pytest.mark.parametrize("step", [1, 2, 3, 4, 5])
def test_a_checkpoint_in_any_stage_leads_to_the_same_weights(run, step):
    trainer = jaxrefl.restore(small.experiment(), run, step)
    for _ in range(step, 6):
        trainer.step()
    arrays, json = jaxrefl.restore(small.experiment(), run).state()
    common.assert_trees_equal(trainer.state()[0], arrays)
    assert trainer.state()[1] == json


def test_a_scorer_that_fails_loses_no_step(run, tmp_path, monkeypatch):
    calls, real = iter(range(8 + 2 * 12 + 3)), protein.ContactScorer.__call__

    def failing(scorer, alignment):
        return None if next(calls, None) is None else real(scorer, alignment)

    with monkeypatch.context() as patch, pytest.raises(UserError, match="not a finite number"):
        patch.setattr(protein.ContactScorer, "__call__", failing)
        jaxrefl.train(small.experiment(), tmp_path, quiet=True)
    assert jaxrefl.Run(tmp_path).checkpoints[-1] == 4
    resumed = jaxrefl.train(small.experiment(scorer_threads=3), tmp_path, quiet=True)
    assert common.without_timings(resumed.metrics) == common.without_timings(run.metrics)
    with pytest.raises(UserError, match="the data is not the same"):
        jaxrefl.train(small.experiment(task=testbed.families(32, 9)), tmp_path, quiet=True)


@pytest.mark.slow
def test_a_killed_process_resumes_exactly(run, tmp_path):
    code = """
import os, signal, sys, jaxrefl
from jaxrefl.protein.trainer import ProteinTrainer
from tests.protein import small
step = ProteinTrainer.step
ProteinTrainer.step = lambda t: os.kill(os.getpid(), signal.SIGKILL) if t.steps == 5 else step(t)
jaxrefl.train(small.experiment(checkpoints=jaxrefl.Checkpoints(every=1)), sys.argv[1])
"""
    common.finish(common.start("-c", code, tmp_path, cwd=ROOT), -signal.SIGKILL)
    assert jaxrefl.Run(tmp_path).checkpoints[-1] in (4, 5)
    resumed = jaxrefl.train(small.experiment(), tmp_path, quiet=True)
    assert resumed.evaluations == run.evaluations
    common.assert_trees_equal(common.saved_arrays(resumed, 6), common.saved_arrays(run, 6))


def test_a_mesh_takes_the_steps_of_one_device(run):
    mesh = jaxrefl.Mesh(data=2, fsdp=2, tensor=2)
    trainer = jaxrefl.restore(small.experiment(mesh=mesh), run, 3)
    assert trainer.model.params["query_0"].addressable_shards[0].data.shape == (8, 8)
    for line in run.metrics[3:]:
        metrics = trainer.step().metrics
        assert metrics == pytest.approx({name: line[name] for name in metrics}, rel=1e-3)
    expected = jaxrefl.restore(small.experiment(), run).model.params
    common.assert_trees_close(jax.device_get(trainer.model.params), expected, atol=1e-4)


def test_under_a_budget_the_rate_decays_until_it_is_spent():
    method = protein.Pretraining(learning_rate=1.0e-3)
    trainer = small.experiment(method=method, budget=4 * 144).start()
    rates = [trainer.step().metrics["learning_rate"] for _ in range(4)]
    np.testing.assert_allclose(rates, [1e-3, 0.75e-3, 0.5e-3, 0.25e-3])


def test_a_step_that_keeps_nothing_changes_nothing():
    method = dataclasses.replace(small.METHOD, pretraining_steps=0, min_score=9.0)
    trainer = small.experiment(method=method).start()
    assert trainer.step().metrics["kept"] == 0
    common.assert_trees_equal(trainer.model.params, trainer.reference.params)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"depth": 9}, "no family that fits max_columns has more"),
        ({"max_columns": 11}, "0 queries of at most max_columns=11"),
        ({"scorer": protein.Command("no-such-folder {}")}, "not found"),
        ({"shots": 3}, "must leave a row"),
    ],
)
def test_what_cannot_work_is_refused_at_the_start(changes, message, tmp_path):
    with pytest.raises(UserError, match=message):
        jaxrefl.train(small.experiment(**changes), tmp_path, quiet=True)


def test_the_commands_and_the_page_lead_from_files_to_an_alignment(command, monkeypatch):
    pathlib.Path("alignments").mkdir()
    for family in testbed.families(32, 8):
        pathlib.Path(f"alignments/{family.name}.a3m").write_text(family.a3m())
    settings = "depth=4 batch_size=4 held_out=8 mesh.fsdp=1 evaluate_every=9 method.candidates=2"
    settings += " model.layers=2 model.width=16 model.heads=2 model.theta=30.0 shots=1"
    settings += "".join(f" method.{stage.name}_steps=1" for stage in small.METHOD.stages())
    changes = [word for x in settings.split() for word in ("--set", x)]
    changes += ["--set", "scorer.command=grep -c [K>] {}"]
    command("train", "--method", "msagpt", "--task", "alignments", "--out", "run", *changes)
    assert len(jaxrefl.Run("run").metrics) == 3

    query = "SKGNGEGGGGGG"
    written = command("sample", "run", query.lower(), "-n", "8")
    assert written.split()[:2] == [">query", query] and written.count(">") == 1 + 8 * 3
    few_shot = command("sample", "run", "alignments/family-0.a3m", "-n", "8")
    (known,) = protein.read("alignments/family-0.a3m")
    assert few_shot.startswith(known.a3m()) and few_shot.count(">") == len(known.rows) + 8 * 2
    assert "neither a protein sequence nor a file" in command("sample", "run", "x.a3m", status=2)

    command("export", "run", "my-generator")
    exported = protein.load("my-generator", small.ONE_DEVICE.build())
    assert exported.sample(query, depth=4, draws=8).a3m() == written
    with pytest.raises(jaxrefl.UserError, match="is not empty"):
        exported.save("run")  # It would replace the run's config.json.
    assert files.from_text(written, "", "")[0].query == query

    names = {}
    page = (ROOT / "docs/guides/protein.md").read_text()
    monkeypatch.setattr(protein, "load", lambda folder: exported)  # On one device.
    for code in re.findall(r"(?s)```python\n(.*?)```", page):
        exec(code.replace("depth=16", "depth=4"), names)
    assert len(names["alignment"].rows) == 25
    assert names["experiment"].scorer(protein.Alignment("", ("MKVL", "M-V-"))) == 0.75
