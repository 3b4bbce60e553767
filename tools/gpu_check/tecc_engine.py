"""tecc's side of the comparison. It needs no PyTorch, so a rehearsal runs all of it."""

from collections.abc import Iterator
from pathlib import Path

import tecc

from .libraries import LIBRARY_CALL, TOLERANCES, ResidentCall, profile, relative_error
from .workloads import Bench, Measurement, Workload

PLAIN, WITHOUT_WGMMA, WITH_CUBLAS = "tecc", "tecc, sm_90", "tecc, cuBLASLt"
PROFILED_RUNS = 20

_SUFFIXES = {PLAIN: "", WITHOUT_WGMMA: "-sm_90", WITH_CUBLAS: "-cublas"}


def builds(bench: Bench) -> list[tuple[Workload, str]]:
    engines = [PLAIN, WITHOUT_WGMMA] if bench.gpu.is_hopper else [PLAIN]
    if bench.model not in ("resnet50", "convolutions"):
        engines.append(WITH_CUBLAS)
    return [(workload, engine) for engine in engines for workload in bench.workloads]


def library_of(bench: Bench, workload: Workload, engine: str) -> Path:
    return bench.folder / f"{workload}{_SUFFIXES[engine]}.so"


def compile_library(bench: Bench, workload: Workload, engine: str, results: Path) -> Iterator[None]:
    """Also writes the compiler's report into `results`."""
    library = library_of(bench, workload, engine)
    flags = ["--precision", workload.precision, f"--report={results / library.stem}.report.json"]
    tecc.compile(
        bench.onnx_file(),
        library,
        target="cuda",
        arch="sm_90" if engine == WITHOUT_WGMMA else bench.gpu.arch,
        dims={"batch": workload.batch},
        flags=[*flags, "--libs", "cublas"] if engine == WITH_CUBLAS else flags,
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
