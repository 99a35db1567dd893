"""A run that was written in format 2 opens, exports and resumes.

The figures here are those of the version that wrote it, which went on to step 3 from a copy.
"""

import pathlib
import shutil

import pytest

import jaxrefl
from tests.runs import old_run


def test_it_opens_exports_and_resumes(tmp_path):
    out = shutil.copytree(pathlib.Path(__file__).with_name("format_2"), tmp_path / "run")
    run = jaxrefl.Run(out)
    run.verify()
    assert [line["reward"] for line in run.metrics] == [0.5, 0.625]
    assert (run.checkpoints, len(run.episodes(2)), len(run.evaluations)) == ([2], 8, 2)
    assert run.traces(1)
    exported = jaxrefl.export(run, tmp_path / "adapter", adapter=True)
    assert (exported / "adapter_model.safetensors").exists()
    last = jaxrefl.train(old_run.experiment(3), out, quiet=True).metrics[2]
    assert (last["reward"], last["grad_norm"]) == pytest.approx((0.625, 0.7187979), abs=1e-4)
