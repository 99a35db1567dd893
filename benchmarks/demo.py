"""`jaxrefl train` on three seeds, each from an empty compilation cache; then a second start.

python benchmarks/demo.py [SEEDS]
"""

import os
import pathlib
import subprocess
import sys
import tempfile
import time

import capped

import jaxrefl


def train(seed, out, cache, whole=True):
    """The seconds to the end of the first update, and to the end."""
    command = [sys.executable, "-m", "jaxrefl", "train", "--seed", str(seed), "--out", out]
    env = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    start, first = time.perf_counter(), None
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=env | {"XDG_CACHE_HOME": cache, **HUB}, **pipes) as process:
        for line in process.stdout:
            if line.startswith("step 1/"):
                first = time.perf_counter() - start
                if not whole:
                    process.kill()
                    return first, None
    assert process.returncode == 0, line
    return first, time.perf_counter() - start


_USUAL = pathlib.Path(os.environ.get("XDG_CACHE_HOME", pathlib.Path.home() / ".cache"))
HUB = {"HF_HOME": os.environ.get("HF_HOME", str(_USUAL / "huggingface"))}

if __name__ == "__main__":
    print(f"{capped.machine()}\n\n| Seed | First update, s | All, s | Before | After |")
    print(f"|{'---|' * 5}")
    with tempfile.TemporaryDirectory() as home:
        for seed in range(int(sys.argv[1]) if sys.argv[1:] else 3):
            first, total = train(seed, f"{home}/run-{seed}", f"{home}/cache-{seed}")
            before, after = (
                r["first_attempt"] for r in jaxrefl.Run(f"{home}/run-{seed}").evaluations
            )
            print(
                f"| {seed} | {first:.0f} | {total:.0f} | {before:.0%} | {after:.0%} |", flush=True
            )
        first, _ = train(0, f"{home}/again", f"{home}/cache-0", whole=False)
        print(f"\nA second start ends its first update after {first:.0f} s.")
