"""The unbroken run that the others are compared with."""

import atexit
import functools
import json
import pathlib
import shutil
import tempfile

import jaxrefl
from jaxrefl.runs import files as run_files
from tests import common
from tests.runs import subject

ROOT = pathlib.Path(__file__).parents[2]


def train(out, **changes):
    return jaxrefl.train(subject.experiment(**changes), out, quiet=True)


@functools.cache
def unbroken():
    """Shared, so it must not be changed. It has the checkpoints 2, 4 and 6."""
    folder = tempfile.mkdtemp(prefix="jaxrefl-unbroken-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return train(folder, checkpoints=jaxrefl.Checkpoints(every=2, keep=3))


def killed_after(step, out):
    """Makes `out` a run that was killed just before its last save, with `step` saved."""
    shutil.copytree(unbroken().path, out)
    config = jaxrefl.Run(out).config
    config["experiment"]["checkpoints"]["keep"] = jaxrefl.Checkpoints().keep
    run_files.replace(jaxrefl.Run(out).path / "config.json", json.dumps(config))
    for later in range(step + 2, 7, 2):
        shutil.rmtree(out / "checkpoints" / str(later))
    return out


def assert_same(run, expected=None):
    """Bit for bit, but for timings."""
    expected = expected or unbroken()
    last = len(expected.metrics)
    assert common.without_timings(run.metrics) == common.without_timings(expected.metrics)
    assert run.evaluations == expected.evaluations
    for step in {result["step"] for result in expected.evaluations}:
        assert run.held_out(step) == expected.held_out(step)
        assert run.task_results(step) == expected.task_results(step)
    assert all(run.episodes(step) == expected.episodes(step) for step in range(1, last + 1))
    common.assert_trees_equal(common.saved_arrays(run, last), common.saved_arrays(expected, last))


def assert_close(run, step):
    """To the unbroken run, up to rounding."""
    free = {
        "trained_tokens": 0,
        "flops/update": 0,
    }  # Each data shard computes a shared prefix anew.
    both = [common.without_timings(each.metrics[:step]) for each in (run, unbroken())]
    lines = [[line | free for line in metrics] for metrics in both]
    common.assert_trees_close(*lines, atol=1e-4)
    assert all(run.episodes(n) == unbroken().episodes(n) for n in range(1, step + 1))
    weights = [common.saved_arrays(each, step)["weights_policy"] for each in (run, unbroken())]
    common.assert_trees_close(*weights, atol=2e-4)  # A fifth of what one step moves a weight.


def files(folder):
    paths = pathlib.Path(folder).rglob("*")
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in paths}
