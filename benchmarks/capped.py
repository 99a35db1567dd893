"""Runs a benchmark program in a process of its own, under a cap on resident memory."""

import contextlib
import json
import os
import pathlib
import platform
import subprocess
import sys
import tempfile
import time

import psutil

HERE = pathlib.Path(__file__).parent


def run(script, *arguments, gigabytes=16.0, python=sys.executable):
    """The JSON that `script` prints last, with its "peak_gb". None if it went over the cap.

    Nothing compiled is kept from an earlier process.
    """
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen(
            [python, HERE / script, *map(str, arguments)],
            stdout=output,
            stderr=subprocess.STDOUT,
            cwd=folder,
            env=os.environ | {"JAX_COMPILATION_CACHE_DIR": folder},
        )
        peak = 0
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                peak = max(peak, process.memory_info().rss)
            if peak > gigabytes * 1e9:
                process.kill()
                process.wait()
                return None
            time.sleep(0.02)
        output.seek(0)
        text = output.read()
    results = [line for line in text.splitlines() if line.startswith('{"')]
    if process.returncode or not results:
        sys.exit(f"{script} failed:\n{text[-4000:]}")
    return json.loads(results[-1]) | {"peak_gb": peak / 1e9}


def machine():
    info = pathlib.Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return f"{names[0] if names else platform.processor()}, {psutil.cpu_count()} cores"
