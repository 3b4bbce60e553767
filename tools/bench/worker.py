"""One engine's turn, in a process of its own so that no other's threads or memory count.

Usage: python -m tools.bench.worker compile ENGINE WORKLOAD FILE
       python -m tools.bench.worker measure ENGINE WORKLOAD FILE THREADS SECONDS
"""

import json
import re
import statistics
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tools.bench.engines import ENGINES, Call, Engine
from tools.bench.workload import Arrays, Workload

LEAST_CALLS = 7
# An engine that takes this long in all is timed by fewer calls.
PATIENCE_SECONDS = 2.0


@dataclass(frozen=True)
class Measurement:
    seconds: float
    startup_seconds: float
    """From loading the model to its first result."""
    memory_bytes: int
    """The most that the process held during the later calls, beyond what it held before loading."""


def memory_bytes(kind: str) -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(rf"^{kind}:\s*(\d+) kB", status, re.MULTILINE)[0])


def check(outputs: Any, expected: Arrays, tolerance: float) -> None:
    for number, (output, wanted) in enumerate(zip(outputs, expected, strict=True)):
        actual = np.asarray(output)
        if actual.shape != wanted.shape:
            sys.exit(f"output {number} has the shape {actual.shape}, not {wanted.shape}")
        error = np.linalg.norm(actual.astype(np.float32) - wanted)
        if not error <= tolerance * np.linalg.norm(wanted):
            sys.exit(f"output {number} is wrong")


def median_seconds(call: Call, inputs: Arrays, turn: float) -> float:
    samples: list[float] = []
    while sum(samples) < (PATIENCE_SECONDS if len(samples) < LEAST_CALLS else turn):
        start = time.perf_counter()
        call(inputs)
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def measure(
    engine: Engine, workload: Workload, file: Path, threads: int, turn: float
) -> Measurement:
    module, inputs, expected = engine.import_module(), workload.inputs(), workload.expected()
    memory_before = memory_bytes("VmRSS")
    start = time.perf_counter()
    call = engine.load(module, file, threads)
    loaded = time.perf_counter()
    outputs = call(inputs)
    finished = time.perf_counter()
    check(outputs, expected, max(workload.tolerance(), engine.least_tolerance))
    del outputs
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    seconds = finished - loaded
    if seconds < PATIENCE_SECONDS:
        seconds = median_seconds(call, inputs, turn)
    return Measurement(seconds, finished - start, memory_bytes("VmHWM") - memory_before)


def main(
    action: str, name: str, folder: str, file: str, threads: str = "1", turn: str = "0"
) -> None:
    engine, workload = ENGINES[name], Workload(Path(folder))
    if action == "measure":
        measurement = measure(engine, workload, Path(file), int(threads), float(turn))
        print(json.dumps(asdict(measurement)))
    elif engine.compile:
        engine.compile(workload, Path(file))


if __name__ == "__main__":
    main(*sys.argv[1:])
