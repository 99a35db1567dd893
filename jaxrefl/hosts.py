"""Connects the processes of a job, and keeps them in step. With one process, it does nothing.

Every host runs the same program on the same data, and makes these calls in the same order. Only
the processes of one job ever exchange bytes here.
"""

import atexit
import contextlib
import logging
import os
import pathlib
import pickle
import struct
import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from typing import Any, TextIO, TypeVar

import jax
import numpy as np
from jax._src import distributed
from jax.experimental import multihost_utils

from jaxrefl import xla_flags
from jaxrefl.errors import TransientError, UserError, exit_status, require

T = TypeVar("T")

_log = logging.getLogger("jaxrefl")
_PATIENCE_SECONDS = 60.0
_SECONDS_TO_LEAVE = 2.0
_HEADER = struct.Struct("<IQI")  # A message's purpose (as a hash), length and sender.
_FIRST_ROUND_BYTES = 1024
_failure: list[Exception] = []


def connect() -> None:
    """Joins the job that `jaxrefl launch` started, if there is one. Call it before using JAX."""
    xla_flags.set_for_gpus()
    if "JAXREFL_COORDINATOR" not in os.environ or jax.distributed.is_initialized():
        return
    # This service would intercept SIGTERM, so a host that is still loading could not be stopped.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(**_distributed_settings())
    except RuntimeError as error:
        require(
            "must be called before" not in str(error),
            "JAX was used before the hosts had connected. Make no array until jaxrefl.train is "
            "called, or start the file with 'jaxrefl launch ... -- train FILE.py'.",
        )
        raise
    atexit.register(_leave)  # After JAX's own handler, so that it runs before it.
    _require_accelerator()


def count() -> int:
    return jax.process_count()


def index() -> int:
    """This host's number, as the launcher counts and `jaxrefl launch logs --host` takes it.

    On a TPU that is not `jax.process_index()`, which follows the places of the chips in the slice.
    """
    if jax.distributed.is_initialized():
        return distributed.global_state.process_id
    return jax.process_index()


def say(*lines: str, file: TextIO | None = None) -> None:
    """Prints each of `lines` on the first host, so that a job of many hosts says it once."""
    for line in lines if index() == 0 else ():
        print(line, file=file, flush=True)


def require_lasting(folder: str | os.PathLike[str]) -> None:
    """In a JobSet's pod, refuses a folder that would be deleted with the pod."""
    volumes = os.environ.get("JAXREFL_VOLUMES")
    if volumes is not None and "://" not in os.fspath(folder):
        path = pathlib.Path(folder).resolve()
        require(
            any(path.is_relative_to(volume) for volume in volumes.split(":") if volume),
            f"{path} is on no volume, so it would be deleted with its pod. Name a folder that is "
            "mounted with --volume CLAIM=PATH or, except for an export, one on gs://.",
        )


def gather(value: T, what: str) -> list[T]:
    """Every host's `value`, in the order of the hosts. `what` describes the wait in messages."""
    if count() == 1:
        return [value]
    body, purpose = pickle.dumps(value), zlib.crc32(what.encode())
    message = _HEADER.pack(purpose, len(body), index()) + body
    with waiting_for(what):
        everyone = _exchange(message, _FIRST_ROUND_BYTES)  # Most messages need no second round.
        purposes, sizes, senders = zip(*map(_HEADER.unpack_from, everyone), strict=True)
        require(
            set(purposes) == {purpose},
            f"The hosts are out of step: host {index()} waits for the others to {what}, and one "
            "does something else. A method must take the same branches on every host.",
        )
        width = _FIRST_ROUND_BYTES
        while width < _HEADER.size + max(sizes):
            width *= 4  # Each width is a program to compile.
        if width > _FIRST_ROUND_BYTES:
            everyone = _exchange(message, width)
    return [pickle.loads(everyone[place][_HEADER.size :]) for place in np.argsort(senders)]


def on_first(action: Callable[[], T], what: str) -> T:
    """Runs `action` on the first host alone. All hosts get its result, or raise its error."""
    if index() > 0:
        result, failure = gather((None, None), what)[0]
        if failure:
            raise failure
        return result  # type: ignore[return-value]
    try:
        own = action()
    except Exception as error:
        gather((None, _portable(error)), what)
        raise
    gather((own, None), what)
    return own


@contextlib.contextmanager
def waiting_for(what: str) -> Iterator[None]:
    """Says what this host is waiting for, if the others keep it waiting."""
    message = f"Host {index()} has waited {_PATIENCE_SECONDS:.0f} s for the others to {what}."
    timer = threading.Timer(_PATIENCE_SECONDS, _log.warning, [message])
    timer.daemon = True
    if count() > 1:
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Connects the hosts. If the block raises, this host exits without waiting for the rest."""
    connect()
    _failure.clear()
    try:
        yield
    except Exception as error:
        if count() > 1:
            _failure.append(error)
        raise


def _distributed_settings() -> dict[str, Any]:
    env = os.environ
    if env["JAXREFL_COORDINATOR"] == "auto":  # JAX reads them from the cluster's environment.
        return {}
    numbers = [env.get(name, "") for name in ("JAXREFL_PROCESS", "JAXREFL_PROCESSES")]
    require(
        all(map(str.isdecimal, numbers)) and int(numbers[0]) < int(numbers[1]),
        "JAXREFL_COORDINATOR needs JAXREFL_PROCESSES, and JAXREFL_PROCESS counted from 0.",
    )
    return {
        "coordinator_address": env["JAXREFL_COORDINATOR"],
        "coordinator_bind_address": env.get("JAXREFL_COORDINATOR_BIND"),
        "process_id": int(numbers[0]),
        "num_processes": int(numbers[1]),
        "cluster_detection_method": "deactivate",
    }


def _require_accelerator() -> None:
    """JAX goes on with the CPU when it finds no GPU, even if it was told to use one."""
    if not (wanted := {"cuda": "GPU", "tpu": "TPU"}.get(os.environ.get("JAXREFL_ACCELERATOR", ""))):
        return
    advice = (
        f"This job asked for {wanted}s, but JAX cannot use any on this host. Check the driver, and "
        f"that jax[{os.environ['JAXREFL_ACCELERATOR']}] is installed."
    )
    try:
        platform = jax.default_backend()
    except RuntimeError as error:
        is_missing = "not in the list of known backends" in str(error) or "libtpu.so" in str(error)
        # Otherwise the last job may still hold the device, or this one machine may be broken.
        raise (UserError if is_missing else TransientError)(f"{advice}\n{error}") from None
    require(platform != "cpu", advice)


def _exchange(message: bytes, width: int) -> list[bytes]:
    own = np.frombuffer(message[:width].ljust(width, b"\0"), np.uint8)
    with jax.set_mesh(None):
        return [row.tobytes() for row in multihost_utils.process_allgather(own)]


def _portable(error: Exception) -> Exception:
    """A copy of `error` that can be pickled for the other hosts. Host 0 shows the traceback."""
    for kind in (UserError, TransientError):
        if isinstance(error, kind):
            return kind(str(error))
    return RuntimeError(f"Host 0 failed: {type(error).__name__}: {error}")


def _leave() -> None:
    """After an error, exits at once. JAX would wait five minutes for the other hosts."""
    error = _failure[0] if _failure else getattr(sys, "last_value", None)
    if error is not None:
        sys.stdout.flush()
        time.sleep(_SECONDS_TO_LEAVE)  # So that hosts with the same error can report it.
        os._exit(exit_status(error))
