"""Who a host is, and whether it has the devices and the folders that its job needs."""

import pathlib
import shutil
import types

import jax
import pytest
from jax._src import distributed

import jaxrefl
from jaxrefl import TransientError, UserError, compile_cache, hosts
from tests import common


def test_hosts_go_by_the_launchers_numbers_where_jax_counts_otherwise(monkeypatch):
    workers, sent = [2, 0, 1], {}  # By process index, as a TPU slice may have them.
    monkeypatch.setattr(jax, "process_count", lambda: 3)
    monkeypatch.setattr(jax.distributed, "is_initialized", lambda: True)

    def exchange(message, width):
        sent[jax.process_index()] = message
        return [sent.get(process, message) for process in range(3)]

    monkeypatch.setattr(hosts, "_exchange", exchange)
    for process, worker in enumerate(workers):
        monkeypatch.setattr(jax, "process_index", lambda process=process: process)
        monkeypatch.setattr(distributed.global_state, "process_id", worker)
        assert hosts.index() == worker
        gathered = hosts.gather(f"worker {worker}", "meet")
    assert gathered == ["worker 0", "worker 1", "worker 2"]


@pytest.fixture
def launched(monkeypatch):
    monkeypatch.setenv("JAXREFL_COORDINATOR", "auto")
    monkeypatch.setattr(jax.distributed, "initialize", lambda: None)
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    monkeypatch.setattr(hosts.atexit, "register", lambda _: None)


@pytest.mark.parametrize(
    ("accelerator", "backend", "error"),
    [
        ("cuda", "gpu", None),
        ("", "cpu", None),
        ("cuda", "cpu", UserError),
        ("tpu", "cpu", UserError),
        ("cuda", RuntimeError("Backend 'cuda' is not in the list of known backends"), UserError),
        ("tpu", RuntimeError("ABORTED: The TPU is already in use by process 9"), TransientError),
    ],
)
def test_a_job_that_asked_for_an_accelerator_stops_without_one(
    launched, monkeypatch, accelerator, backend, error
):
    def default_backend():
        if isinstance(backend, Exception):
            raise backend
        return backend

    monkeypatch.setenv("JAXREFL_ACCELERATOR", accelerator)
    monkeypatch.setattr(jax, "default_backend", default_backend)
    if error:
        with pytest.raises(error, match=r"asked for [GT]PUs"):
            hosts.connect()
    else:
        hosts.connect()


@pytest.mark.parametrize(
    ("count", "run", "folder"),
    [
        (1, "run", "home/jaxrefl/compiled"),
        (2, "run", "run/compiled"),
        (2, "gs://box/run", "gs://box/run/compiled"),
        (2, None, None),
    ],
)
def test_several_hosts_keep_compiled_programs_where_all_see_them(
    tmp_path, monkeypatch, count, run, folder
):
    values = {"jax_compilation_cache_dir": None}
    config = types.SimpleNamespace(values=values, update=values.__setitem__)
    monkeypatch.setattr(compile_cache, "jax", types.SimpleNamespace(config=config))
    monkeypatch.setattr(compile_cache.compilation_cache, "reset_cache", lambda: None)
    monkeypatch.setattr(hosts, "count", lambda: count)
    monkeypatch.setenv("XDG_CACHE_HOME", "home")
    monkeypatch.chdir(tmp_path)
    compile_cache.keep_compiled_programs(run)
    assert values["jax_compilation_cache_dir"] == folder


def test_a_run_in_a_pod_must_be_on_a_volume(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXREFL_VOLUMES", f"/data:{tmp_path / 'disk'}")
    hosts.require_lasting(tmp_path / "disk/run")
    hosts.require_lasting("gs://box/run")
    with pytest.raises(UserError, match="on no volume"):
        jaxrefl.train(common.experiment(), tmp_path / "run")


@pytest.mark.parametrize("line", ["eval tiny", "audit first-answer tiny", "export run model"])
def test_so_must_the_results_of_other_commands(line, command, monkeypatch):
    shutil.copytree(pathlib.Path(__file__).with_name("format_2"), "run")
    monkeypatch.setenv("JAXREFL_VOLUMES", "/data")
    assert "on no volume" in command(*line.split(), status=2)
