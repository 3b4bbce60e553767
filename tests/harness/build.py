"""Where the built programs are, and how to run them."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TECC_BUILD_DIR", ROOT / "build")).resolve()
HAS_CUDA = bool((BUILD / "tests/cuda_toolkit.txt").read_text())


def tool(name):
    return BUILD / "bin" / name


def launcher(target, *simulator_flags):
    """What to put before a command that loads a model of `target`."""
    return [tool("tecc-sim"), *simulator_flags, "--"] if target == "cuda" else []


def one_arch(target):
    """Flags that spare a cuda compile the architectures that the simulated GPU does not need."""
    return ["--arch", "sm_80"] if target == "cuda" else []


def python_environment():
    """For a Python process that imports the checkout's tecc. NumPy starts sooner with no pool."""
    return os.environ | {"PYTHONPATH": str(ROOT / "runtime/python"), "OPENBLAS_NUM_THREADS": "1"}


def run(*command, status=0, **options):
    """Runs a command and asserts its exit status, unless `status` is None."""
    words = [str(word) for word in command]
    done = subprocess.run(
        words, capture_output=True, text=True, errors="replace", check=False, **options
    )
    assert status is None or done.returncode == status, (
        f"{' '.join(words)} ended with status {done.returncode}:\n{done.stdout}{done.stderr}"
    )
    return done
