"""tecc's side of the comparison. It needs no PyTorch, so a rehearsal runs all of it."""

from collections.abc import Iterator
from pathlib import Path

import tecc

from .libraries import LIBRARY_CALL, TOLERANCES, ResidentCall, profile, relative_error
from .workloads import Bench, Measurement, Workload

PLAIN, WITH_CUBLAS = "tecc", "tecc, cuBLASLt"
PROFILED_RUNS = 20


def builds(bench: Bench) -> list[tuple[Workload, str]]:
    engines = [PLAIN] if bench.model == "resnet50" else [PLAIN, WITH_CUBLAS]
    return [(workload, engine) for engine in engines for workload in bench.workloads]


def library_of(bench: Bench, workload: Workload, engine: str) -> Path:
    return bench.folder / f"{workload}{'-cublas' if engine == WITH_CUBLAS else ''}.so"


def compile_library(bench: Bench, workload: Workload, engine: str) -> Iterator[None]:
    libraries = ["--libs", "cublas"] if engine == WITH_CUBLAS else []
    tecc.compile(
        bench.onnx_file(),
        library_of(bench, workload, engine),
        target="cuda",
        arch=bench.gpu.arch,
        dims={"batch": workload.batch},
        flags=["--precision", workload.precision, *libraries],
    )
    yield None


def measure(bench: Bench, workload: Workload, engine: str, results: Path) -> Iterator[Measurement]:
    """Also writes the library's profile into `results`."""
    library = library_of(bench, workload, engine)
    inputs, expected = bench.data(workload.batch)
    with ResidentCall(library, list(inputs.values()), [expected]) as call:
        milliseconds = bench.time(call)
        error = relative_error(call.outputs()[0], expected)
    table = profile(library, 1 if bench.gpu.is_simulated else PROFILED_RUNS)
    (results / f"{library.stem}.profile.txt").write_text(table)
    library.unlink()

    problem = ""
    if error > TOLERANCES[workload.precision]:
        problem = f"wrong: the relative error is {error:.2g}"
    elif engine == WITH_CUBLAS and LIBRARY_CALL not in table:
        problem = "cuBLASLt is missing or declined, so only tecc's own kernels ran"
    yield Measurement(workload, engine, error, None if problem else milliseconds, problem)
