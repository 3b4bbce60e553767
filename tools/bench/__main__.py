"""Times tecc's cpu target beside other engines, in turns, and prints Markdown tables."""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

from models.zoo import narrow, single_ops, tabular
from tools.bench.engines import ENGINES, is_peer
from tools.bench.results import Results, draw_chart, footprint_table, time_table
from tools.bench.worker import Measurement
from tools.bench.workload import Workload, find_workloads

ALL_OPS = "ops"


class WorkerError(Exception):
    pass


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    add = parser.add_argument
    add(
        "models",
        nargs="*",
        help=f"{', '.join([*tabular.MODELS, *narrow.MODELS])}, the rest of models/zoo, "
        f"single ops such as MaxPool, '{ALL_OPS}' for all of those, or folders of ONNX tests",
    )
    add("--engines", default="tecc,onnxruntime,openvino,tvm,iree", help=f"of {', '.join(ENGINES)}")
    add("--threads", default="1,2", help="the counts to time with; by default %(default)s")
    add("--rounds", type=int, default=3, help="turns of each engine; by default %(default)s")
    add("--seconds", type=float, default=0.7, help="length of a turn; by default %(default)s")
    add("--timeout", type=float, default=900, help="seconds for a compile or a turn")
    add("--chart", type=Path, help="writes the speed-ups as an .svg or .png file")
    add("--work", type=Path, required=True, help=argparse.SUPPRESS)
    add("--pytorch", default=sys.executable, help=argparse.SUPPRESS)
    add("--tabular", default=sys.executable, help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.engines = options.engines.split(",")
    if unknown := set(options.engines) - set(ENGINES):
        parser.error(f"no engine {', '.join(unknown)}")
    if not re.fullmatch(r"[1-9]\d*(,[1-9]\d*)*", options.threads):
        parser.error("--threads takes a list such as 1,2")
    options.threads = [int(count) for count in options.threads.split(",")]
    return options


def export(python: str, module: str, folder: Path, names: list[str]) -> None:
    command = [python, "-m", module, str(folder), *names]
    if subprocess.run(command, stdout=sys.stderr, check=False).returncode != 0:
        sys.exit(1)


def find_model(name: str, options: argparse.Namespace) -> Path:
    if Path(name).is_dir():
        return Path(name)
    if name == ALL_OPS or name in single_ops.CASES:
        names = [] if name == ALL_OPS else [name]
        export(sys.executable, "models.zoo.single_ops", options.work / ALL_OPS, names)
        return Path(options.work, ALL_OPS, *names)
    kind = "tabular" if name in tabular.MODELS else "narrow" if name in narrow.MODELS else "zoo"
    root: Path = options.work / kind
    if not (root / name).is_dir():
        python = options.tabular if kind == "tabular" else options.pytorch
        export(python, f"models.zoo.{'export' if kind == 'zoo' else kind}", root, [name])
    return root / name


def gather_workloads(options: argparse.Namespace) -> list[Workload]:
    """Single ops, tree ensembles and narrow models run only when named."""
    if not options.models:
        export(options.pytorch, "models.zoo.export", options.work / "zoo", [])
    folders = [find_model(name, options) for name in options.models] or [options.work / "zoo"]
    return [workload for folder in folders for workload in find_workloads(folder)]


def run_worker(options: argparse.Namespace, *arguments: object) -> str:
    command = [sys.executable, "-m", "tools.bench.worker", *map(str, arguments)]
    # With CI set, OpenVINO sends no usage statistics.
    environment = os.environ | {"CI": "true", "TECC_NUM_THREADS": str(options.threads[-1])}
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdout=pipe, stderr=pipe, text=True, env=environment, process_group=0
    ) as worker:
        try:
            output, errors = worker.communicate(timeout=options.timeout)
        except subprocess.TimeoutExpired:
            raise WorkerError(f"it took over {options.timeout:g} s") from None
        finally:
            if worker.returncode is None:
                os.killpg(worker.pid, signal.SIGKILL)  # with the compilers that it started
    if worker.returncode != 0:
        lines = errors.splitlines() or [f"status {worker.returncode}"]
        causes = [line for line in lines if "error:" in line.lower()] or lines
        raise WorkerError(causes[-1][:300])
    return output


def prepare(name: str, workload: Workload, options: argparse.Namespace, results: Results) -> Path:
    """The file that the engine loads. Other compilers are slow, so their outcomes are kept."""
    engine = ENGINES[name]
    if engine.compile is None:
        return workload.model
    folder: Path = options.work / f"{name}-{engine.version()}"
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / f"{workload.name}-{workload.model.stat().st_mtime_ns}.so"
    refusal = file.with_suffix(".refused")
    if refusal.exists():
        raise WorkerError(f"{refusal.read_text()} (remove {refusal} to try again)")
    if is_peer(name) and file.exists():
        return file
    start = time.perf_counter()
    try:
        run_worker(options, "compile", name, workload.folder, file)
    except WorkerError as error:
        if is_peer(name):
            refusal.write_text(str(error))
        raise
    results.compile_seconds[workload.name, name] = time.perf_counter() - start
    return file


def race(workload: Workload, options: argparse.Namespace, results: Results) -> None:
    def give_up(name: str, error: WorkerError) -> None:
        message = f"{ENGINES[name].title} failed on {workload.name}: {error}"
        if not is_peer(name):
            sys.exit(message)
        print(message, file=sys.stderr)

    files = {}
    for name in options.engines:
        try:
            files[name] = prepare(name, workload, options, results)
        except WorkerError as error:
            give_up(name, error)
    results.workloads.append(workload.name)
    for threads in options.threads:
        contenders = list(files)
        for name in (name for _ in range(options.rounds) for name in list(contenders)):
            try:
                output = run_worker(
                    options, "measure", name, workload.folder, files[name], threads, options.seconds
                )
            except WorkerError as error:
                give_up(name, error)
                contenders.remove(name)
                del files[name]
                continue
            new = Measurement(**json.loads(output.splitlines()[-1]))
            results.add(workload.name, name, threads, new)
            if results.is_far_behind(workload.name, name, threads):
                contenders.remove(name)
    for name, file in files.items():
        if not is_peer(name):
            file.unlink()


def describe_setup(options: argparse.Namespace) -> str:
    processors = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = [f"{ENGINES[name].title} {ENGINES[name].version()}" for name in options.engines]
    processor = processors[0] if processors else os.uname().machine
    return f"{processor}, {len(os.sched_getaffinity(0))} cores; {'; '.join(versions)}"


def main() -> None:
    options = parse_arguments()
    results = Results(options.engines, options.threads)
    for workload in gather_workloads(options):
        race(workload, options, results)
        speedups = [
            f"{results.speedup(workload.name, count) or 0:.2f}" for count in options.threads
        ]
        print(f"{workload.name}: {', '.join(speedups)}", file=sys.stderr)
    tables = [time_table(results, threads) for threads in options.threads]
    print(describe_setup(options), *tables, footprint_table(results), sep="\n\n")
    if options.chart:
        draw_chart(results, options.chart)


if __name__ == "__main__":
    main()
