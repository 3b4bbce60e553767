"""Recordings of calls for callers/stress.c, and builds of it and of models with a sanitizer."""

import json
import os
import re
import struct
from dataclasses import dataclass

import numpy as np

from tests.harness import BUILD, ROOT, launcher, run

STRESS = BUILD / "tests/bin/runtime_stress"

TYPE_CODES = {"i": 0, "u": 1, "f": 2, "b": 6}  # by NumPy's kind
WRONG_TYPE, WRONG_SHAPE, BAD_DATA, OUT_OF_MEMORY = 2, 3, 4, 5


@dataclass
class Failure:
    status: int
    message: str  # a part of it


def record(path, calls, output_count):
    """A call is its inputs, and then its outputs or a Failure."""

    def numbers(*values):
        return struct.pack(f"{len(values)}q", *values)

    def tensor(array):
        kind = TYPE_CODES[array.dtype.kind], 8 * array.itemsize
        return numbers(*kind, array.ndim, *array.shape, array.nbytes) + array.tobytes()

    def tensors(arrays):
        return numbers(len(arrays)) + b"".join(map(tensor, arrays))

    parts = [numbers(len(calls))]
    for inputs, result in calls:
        fails = isinstance(result, Failure)
        message = (result.message if fails else "").encode() + b"\0"
        parts += [numbers(result.status if fails else 0, len(message)), message, tensors(inputs)]
        parts.append(tensors([np.float32(0)] * output_count if fails else result))
    path.write_bytes(b"".join(parts))
    return path


def record_lookups(folder):
    """For programs/lookup.c and its ONNX twin. The first call is large enough to start threads."""
    calls = []
    for rows in range(200, 0, -9):
        x, y = np.random.default_rng(rows).standard_normal((2, rows, 4), dtype=np.float32)
        total = x * np.float32([1, 2, 3, 4]) + y
        indices = np.int64([4 * rows - 1, 0, rows])
        calls.append(([x, y, indices], [total, total.flatten()[indices]]))
    return record(folder / "lookups.bin", calls, 2)


def stress(mode, count, library, *files, threads=3, target="cpu", program=STRESS, **options):
    """`files` are the library's recording, and further pairs. Gives the numbers that it prints."""
    environment = os.environ | {"TECC_NUM_THREADS": str(threads)}
    report = files[0].with_suffix(".json")
    command = [*launcher(target, "--report", report), program, mode, count, library, *files]
    printed = run(*command, env=environment, **options).stdout
    if target == "cuda":
        assert json.loads(report.read_text())["leaks"] == {}
    return [float(word) for word in printed.split()]


def sanitizing_compiler(sanitizer):
    # The build's own compiler is sure to have the sanitizers' libraries.
    cache = (BUILD / "CMakeCache.txt").read_text()
    compiler = re.search(r"^CMAKE_C_COMPILER:\w+=(.*)", cache, re.MULTILINE)[1]
    return [compiler, "-g1", f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all"]


def build_stress(folder, sanitizer):
    source = ROOT / "tests/runtime/callers/stress.c"
    flags = ["-O1", "-I", ROOT, "-o", folder / "stress", "-lm", "-lpthread", "-ldl"]
    run(*sanitizing_compiler(sanitizer), source, *flags)
    return folder / "stress"


def build_project(project, sanitizer):
    """Builds an emitted project, so kernels, host function and runtime are all instrumented."""
    run("make", "-j2", "-C", project, "CC=" + " ".join(sanitizing_compiler(sanitizer)))
    return project / "model.so"
