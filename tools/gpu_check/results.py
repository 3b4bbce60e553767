"""What was found, for people and as results.json."""

import json
import math
import tarfile
import threading
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

import tecc

from .gpu import Gpu
from .workloads import Measurement, Workload

FORMAT_VERSION = 1
PACKAGES = ("torch", "onnx", "onnxruntime", "onnxruntime-gpu", "tensorrt")


def package_versions() -> dict[str, str]:
    installed = {package.name: package.version for package in metadata.distributions()}
    return {"tecc": tecc.__version__} | {n: installed[n] for n in PACKAGES if n in installed}


class Results:
    """The file is renewed with each entry, so a run that is cut short keeps its findings."""

    def __init__(self, folder: Path, gpu: Gpu) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.checks: list[dict[str, Any]] = []
        self.measurements: list[Measurement] = []
        self._head = {"version": FORMAT_VERSION, "gpu": asdict(gpu), "packages": package_versions()}
        self._lock = threading.Lock()

    @property
    def failures(self) -> list[dict[str, Any]]:
        return [check for check in self.checks if check["problem"]]

    def add_check(self, name: str, problem: str = "", error: float | None = None) -> None:
        detail = _first_line(problem) or ("" if error is None else f"error {error:.1e}")
        with self._lock:
            print(f"{'FAILED' if problem else 'ok':7}{name:48}{detail}".rstrip(), flush=True)
            self.checks.append({"name": name, "problem": problem, "error": _finite(error)})
            self._save()

    def add_measurement(self, measurement: Measurement) -> None:
        with self._lock:
            self.measurements.append(measurement)
            self._save()

    def _save(self) -> None:
        times = [asdict(each) | {"error": _finite(each.error)} for each in self.measurements]
        content = self._head | {"checks": self.checks, "times": times}
        (self.folder / "results.json").write_text(json.dumps(content, indent=2) + "\n")

    def archive(self) -> Path:
        """Packs what the checks wrote into the folder, and leaves it beside that."""
        path = self.folder.with_name(f"{self.folder.name}.tar.gz")
        with self._lock, tarfile.open(path, "w:gz") as archive:
            self._save()
            for pattern in ("results.json", "*.profile.txt", "*.report.json"):
                for file in sorted(self.folder.glob(pattern)):
                    archive.add(file, f"{self.folder.name}/{file.name}")
        return path

    def table(self) -> str:
        """A row per workload and a column per engine, and then why any cell is empty."""
        engines = list(dict.fromkeys(each.engine for each in self.measurements))
        rows: dict[Workload, dict[str, str]] = {}
        for each in self.measurements:
            rows.setdefault(each.workload, {})[each.engine] = _cell(each)
        lines = [f"{'model-precision-batch':22}" + "".join(f"{name:>18}" for name in engines)]
        for workload, cells in rows.items():
            lines.append(f"{workload!s:22}" + "".join(f"{cells.get(e, '-'):>18}" for e in engines))
        for each in self.measurements:
            if each.problem:
                lines.append(f"{each.engine}, {each.workload}: {_first_line(each.problem)}")
        return "\n".join(lines)


def _first_line(text: str) -> str:
    return text.partition("\n")[0]


def _finite(number: float | None) -> float | None:
    return number if number is not None and math.isfinite(number) else None


def _cell(measurement: Measurement) -> str:
    if measurement.problem:
        return "-"
    time = "ran" if measurement.milliseconds is None else f"{measurement.milliseconds:.3f}"
    return f"{time} ({measurement.error:.0e})"
