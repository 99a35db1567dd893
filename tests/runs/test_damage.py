"""Damage to any file of a run is named, and no command erases what it may not."""

import dataclasses
import json
import os
import pathlib
import re
import shutil
import zlib

import pytest

import jaxrefl
from jaxrefl import Checkpoints, Evaluation, Run, UserError
from jaxrefl.audits import saving as audit_files
from jaxrefl.loop import forking
from jaxrefl.runs import erasing, files
from jaxrefl.runs.checkpointer import Checkpointer
from jaxrefl.runs.run import trained_task_lines
from jaxrefl.runs.writer import Writer, stored_config
from tests.runs import old_run
from tests.runs.reference import files as contents


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return jaxrefl.train(old_run.experiment(), tmp_path_factory.mktemp("run"), quiet=True)


@pytest.fixture
def out(finished, tmp_path):
    return pathlib.Path(shutil.copytree(finished.path, tmp_path / "run"))


def flip_a_bit(path):
    """In the last digit of a text, so that JSON stays valid."""
    data = bytearray(path.read_bytes())
    data[max((i for i, byte in enumerate(data) if chr(byte) in "0123456789"), default=0)] ^= 1
    path.write_bytes(data)


def cut_short(path):
    """At the end of a line, if there are several."""
    data = path.read_bytes()
    path.write_bytes(data[: data.rfind(b"\n", 0, -1) + 1])


def read_all(out):
    """As commands do, and without `verify`."""
    run = Run(out)
    for step in range(len(run.metrics) + 1):
        run.episodes(step), run.traces(step), run.held_out(step), run.task_results(step)
    assert run.evaluations and trained_task_lines(run.path, 2)
    Checkpointer(run.path / "checkpoints").progress(2)


@pytest.mark.parametrize("harm", [flip_a_bit, cut_short, os.remove])
def test_damage_to_each_file_is_named(out, harm):
    Run(out).verify()
    paths = [
        p for p in out.rglob("*") if p.is_file() and "checksums" not in str(p.relative_to(out))
    ]
    assert {"config.json", "zarr.json", "000002.tasks.jsonl", "_METADATA"} < {p.name for p in paths}
    for path in (path for path in paths if path.name != "lock"):
        good, name = path.read_bytes(), str(path.relative_to(out))
        harm(path)
        with pytest.raises(UserError, match=name):
            Run(out).verify()
        if not re.search("_policy/|pass_rates/", name):  # Only a resume reads these arrays.
            with pytest.raises(UserError, match=name.partition("/c/")[0]):
                read_all(out)
        path.write_bytes(good)


def test_damaged_weights_are_neither_exported_nor_resumed(out, tmp_path):
    for path in (out / "checkpoints/2/weights_policy").rglob("d/*"):
        if (size := path.stat().st_size) > 1000:
            with path.open("r+b") as file:
                file.seek(size // 4)
                file.write(bytes(64))
    named = r"checkpoints/2/weights_policy/.*d/\w+ is damaged"
    with pytest.raises(UserError, match=named):
        jaxrefl.export(out, tmp_path / "model")
    with pytest.raises(UserError, match=named):
        jaxrefl.train(old_run.experiment(3), out, quiet=True)
    assert not (tmp_path / "model").exists() and len(Run(out).metrics) == 2


def test_a_checksum_is_the_size_and_crc_of_the_plain_file(out):
    data = (out / "metrics.jsonl").read_bytes()
    stored = json.loads((out / ".checksums/metrics.jsonl.crc").read_text())
    assert stored == {"metrics.jsonl": [len(data), zlib.crc32(data)]}
    (out / ".checksums/metrics.jsonl.crc").write_bytes(bytes(20))
    with pytest.raises(UserError, match=r"metrics\.jsonl\.crc is damaged"):
        read_all(out)


@pytest.mark.parametrize("survivors", range(2))
def test_a_kill_between_a_file_and_its_checksum_is_no_damage(out, monkeypatch, survivors):
    path, rename = Run(out).path / "eval.jsonl", os.replace
    before, allowed = files.read_lines(path), iter(range(survivors))
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(os, "replace", lambda *paths: (next(allowed), rename(*paths)))
        files.replace(path, '{"step": 9}\n')
    assert files.read_lines(path) == ([{"step": 9}] if survivors else before)


def test_a_folder_of_records_may_be_deleted_whole(out):
    shutil.rmtree(out / "episodes")
    run = Run(out)
    assert run.episodes(1) == []
    Writer(run.path).start(run.config, 2)
    assert run.episodes(1) == []


def test_a_folder_that_was_emptied_with_a_wildcard_takes_a_new_run(out):
    run = Run(out)
    for path in out.glob("[!.]*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    Writer(run.path).start(run.config, None)
    assert run.metrics == []
    run.verify()


def test_a_lost_file_of_kept_data_is_named(out):
    run = Run(out)
    Writer(run.path).add_step({"step": 3}, [], kept={"pairs": [{"a": 1}]})
    (out / "kept/pairs/000003.jsonl").unlink()
    with pytest.raises(UserError, match=r"pairs/000003\.jsonl is missing"):
        run.kept("pairs")


@pytest.mark.parametrize("depth", [500, 100_000])
def test_deep_nesting_is_damage(tmp_path, depth):
    nested = "[" * depth + "]" * depth
    (tmp_path / "config.json").write_text(f'{{"format_version": 1, "experiment": {nested}}}')
    with pytest.raises(UserError, match=r"config\.json is damaged"):
        Run(tmp_path)


def test_a_resume_erases_only_its_own_files_of_later_steps(out):
    names = ("101.txt", "7.jsonl", "000009.jsonl.bak", "000009.json", "0000009.jsonl")
    mine = [out / "episodes" / name for name in names]
    for path in mine:
        path.write_text("mine")
    run = Run(out)
    Writer(run.path).start(run.config, 1)
    assert all(path.exists() for path in mine) and not list(out.glob("*/000002.*"))
    assert run.episodes(1) and run.traces(1) and len(run.metrics) == 1
    run.verify()


def test_another_programs_config_is_no_run(tmp_path):
    (tmp_path / "config.json").write_text('{"format_version": 1, "mine": true}')
    with pytest.raises(UserError, match=r"would overwrite its config\.json"):
        stored_config(Run(tmp_path).path)


def test_a_run_killed_before_its_first_save_starts_again_but_not_to_end_sooner(out):
    shutil.rmtree(out / "checkpoints/2")
    (out / "checkpoints" / erasing.NOT_YET_SAVED).touch()
    run = Run(out)
    erasing.require_nothing_lost(run, run.config)
    for sooner in ({"steps": 1}, {"steps": 9, "token_budget": run.spent[1]}):
        with pytest.raises(UserError, match="records would be lost"):
            erasing.require_nothing_lost(run, {"experiment": sooner})


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_a_finished_run_without_checkpoints_is_not_started_over(out, steps):
    shutil.rmtree(out / "checkpoints/2")
    before = contents(out)
    with pytest.raises(UserError, match="checkpoints have been deleted"):
        jaxrefl.train(old_run.experiment(steps), out, quiet=True)
    assert contents(out) == before


def test_nor_is_one_that_was_stopped(out):
    stopped = Run(out)
    Writer(stopped.path).start(stopped.config | {"experiment": {"steps": 9}}, 2)
    shutil.rmtree(out / "checkpoints")
    with pytest.raises(UserError, match="checkpoints have been deleted"):
        erasing.require_nothing_lost(Run(out), Run(out).config)


def test_a_resume_that_does_not_say_how_many_checkpoints_to_keep_deletes_none(out):
    many = dataclasses.replace(old_run.experiment(4), checkpoints=Checkpoints(every=1, keep=9))
    jaxrefl.train(many, out, quiet=True)
    assert jaxrefl.train(old_run.experiment(5), out, quiet=True).checkpoints == [2, 3, 4, 5]
    few = dataclasses.replace(many, steps=6, checkpoints=Checkpoints(keep=1, keep_best=False))
    assert jaxrefl.train(few, out, quiet=True).checkpoints == [6]


@pytest.mark.parametrize("place", ["checkpoints/9", "episodes/x/y", "kept", "../link/9"])
def test_an_export_into_a_runs_own_folders_is_refused(finished, out, place):
    (out.parent / "link").symlink_to(out / "checkpoints")
    before = contents(out)
    with pytest.raises(UserError, match="among the files of the run"):
        jaxrefl.export(finished, out / place)
    assert contents(out) == before


def test_a_checkpoint_that_another_run_started_from_is_kept(out, tmp_path):
    later = dataclasses.replace(old_run.experiment(0), model=out, evaluation=Evaluation(limit=0))
    jaxrefl.train(later, tmp_path / "later", quiet=True)
    Writer(Run(out).path).keep_checkpoints([])
    assert Run(out).checkpoints == [2]
    assert jaxrefl.export(tmp_path / "later", tmp_path / "model").exists()
    forking.fork(out, tmp_path / "fork")  # No run needs the fork's copy.
    Writer(Run(tmp_path / "fork").path).keep_checkpoints([])
    assert Run(tmp_path / "fork").checkpoints == []


def test_the_report_names_a_lost_file_of_episodes(out):
    (out / "episodes/000001.jsonl").unlink()
    assert "episodes/000001.jsonl is missing." in jaxrefl.report.write(out).read_text()


@pytest.mark.parametrize("name", ["styles.json", "styles.png"])
def test_an_audit_replaces_only_its_own_files(tmp_path, monkeypatch, name):
    monkeypatch.setattr(audit_files, "_picture", lambda record: b"picture")
    for _ in range(2):
        audit_files.save({"audit": "styles"}, tmp_path / "own")
    (tmp_path / name).write_text("mine")
    with pytest.raises(UserError, match="did not write"):
        audit_files.save({"audit": "styles"}, tmp_path)
    assert (tmp_path / name).read_text() == "mine"
