"""Checks every family of kernels on this machine's GPU, and times five models."""

import argparse
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from . import peers, tecc_engine
from .gpu import DriverError, Gpu, environment_with_cublas
from .jobs import JobFailed, run_job
from .kernel_cases import all_cases
from .kernel_checks import check_beside_a_capture, check_case, check_pytorch_tensors
from .results import Results
from .workloads import MODELS, Bench, Measurement

# Each compile runs several threads and may hold some gigabytes, and each check has a GPU context.
MOST_JOBS = 12


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=["kernels", *MODELS], default=["kernels", *MODELS])
    add("--batches", nargs="+", type=int, default=[1, 32], metavar="N")
    add("--small", action="store_true", help="shrink the models, for a rehearsal under tecc-sim")
    add("--minutes", type=float, default=9.5, help="when to stop whatever still runs")
    add("--results", type=Path, default=Path("gpu-check-results"), metavar="FOLDER")
    options = parser.parse_args()
    if min(options.batches) < 1:
        parser.error("a batch has at least 1 row")
    return options


class Checker:
    def __init__(self, options: argparse.Namespace, gpu: Gpu, scratch: Path) -> None:
        self.gpu = gpu
        self.scratch = scratch
        self.deadline = time.monotonic() + 60 * options.minutes
        self.results = Results(options.results.resolve(), gpu)
        self.environment = environment_with_cublas()
        self.pool = ThreadPoolExecutor(min(MOST_JOBS, len(os.sched_getaffinity(0))))

    def check(
        self, name: str, work: Callable[[], Iterable[float | None]], uses_torch: bool = False
    ) -> bool:
        """PyTorch keeps the library path that it was installed with."""
        try:
            errors = list(run_job(work, self.deadline, None if uses_torch else self.environment))
        except JobFailed as failure:
            self.results.add_check(name, str(failure))
            return False
        self.results.add_check(name, error=errors[-1])
        return True

    def check_kernels(self) -> None:
        def new_folder() -> Path:
            return Path(tempfile.mkdtemp(dir=self.scratch))

        cases = [case for case in all_cases(self.gpu.is_hopper) if case.least_sm <= self.gpu.sm]
        interop = partial(check_pytorch_tensors, cases[0], "fp32", self.gpu, new_folder())
        started = [self.pool.submit(self.check, "PyTorch's tensors", interop, uses_torch=True)]
        capture = partial(check_beside_a_capture, cases[0], "fp32", self.gpu, new_folder())
        started.append(self.pool.submit(self.check, "another thread's capture", capture))
        for case in cases:
            for precision in case.precisions:
                work = partial(check_case, case, precision, self.gpu, new_folder())
                started.append(self.pool.submit(self.check, f"{case.name}, {precision}", work))
        for check in started:
            check.result()

    def export(self, benches: list[Bench], with_half: bool) -> list[Bench]:
        def export_one(bench: Bench) -> bool:
            work = partial(peers.export, bench, with_half)
            return self.check(f"export {bench.model}", work, uses_torch=True)

        done = self.pool.map(export_one, benches)
        return [bench for bench, is_done in zip(benches, done, strict=True) if is_done]

    def time_tecc(self, benches: list[Bench]) -> None:
        builds = [(bench, *build) for bench in benches for build in tecc_engine.builds(bench)]
        compiles = [
            self.pool.submit(
                self.check,
                f"compile {workload}, {engine}",
                partial(tecc_engine.compile_library, bench, workload, engine, self.results.folder),
            )
            for bench, workload, engine in builds
        ]
        # All compiles end first, so that nothing else runs beside a timing.
        built = [build for build, done in zip(builds, compiles, strict=True) if done.result()]
        for bench, workload, engine in built:
            work = partial(tecc_engine.measure, bench, workload, engine, self.results.folder)
            try:
                [measured] = run_job(work, self.deadline, self.environment)
            except JobFailed as failure:
                measured = Measurement(workload, engine, problem=str(failure))
            self.results.add_check(f"run {workload}, {engine}", measured.problem, measured.error)
            self.results.add_measurement(measured)

    def time_peers(self, benches: list[Bench], names: list[str]) -> None:
        """Each model gets an equal share of the time that is left."""
        for index, bench in enumerate(benches):
            now = time.monotonic()
            deadline = now + (self.deadline - now) / (len(benches) - index)
            missing = [(workload, name) for name in names for workload in bench.workloads]
            try:
                for measured in run_job(partial(peers.measure, bench, names), deadline):
                    missing.remove((measured.workload, measured.engine))
                    self.results.add_measurement(measured)
            except JobFailed as failure:
                for workload, name in missing:
                    self.results.add_measurement(Measurement(workload, name, problem=str(failure)))

    def compare(self, benches: list[Bench]) -> None:
        names = peers.installed_peers(self.gpu.is_simulated)
        in_pytorch = [name for name in names if name in (peers.EAGER, peers.GRAPHS)]
        others = [name for name in names if name not in in_pytorch]
        benches = self.export(benches, with_half=bool(others))
        self.time_tecc(benches)
        self.time_peers(benches, in_pytorch)
        for name in others:
            self.time_peers(benches, [name])


def main() -> int:
    options = parse_arguments()
    try:
        gpu = Gpu.first()
    except DriverError as error:
        sys.exit(f"gpu-check: there is no GPU to check: {error}. To rehearse, run under tecc-sim.")
    print(f"{gpu.name}, sm_{gpu.sm}, with a driver for CUDA {gpu.driver}", flush=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the archive is written
    with tempfile.TemporaryDirectory(prefix="tecc-gpu-check-") as scratch:
        checker = Checker(options, gpu, Path(scratch))
        batches = tuple(dict.fromkeys(options.batches))
        models = [name for name in MODELS if name in options.only]
        benches = [Bench(name, Path(scratch), batches, options.small, gpu) for name in models]
        try:
            if "kernels" in options.only:
                checker.check_kernels()
            if benches:
                checker.compare(benches)
        finally:
            checker.pool.shutdown(wait=False, cancel_futures=True)
            archive = checker.results.archive()
            checker.pool.shutdown()

    results = checker.results
    if results.measurements:
        unit = "A rehearsal, so nothing is timed" if gpu.is_simulated else "Median milliseconds"
        print(f"\n{unit}. In brackets, the relative error against fp32.\n{results.table()}")
    failed, count = len(results.failures), len(results.checks)
    print(f"\n{count - failed} of {count} checks passed. The results are in {archive}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
