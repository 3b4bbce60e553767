"""What is timed, and how. Every engine gets tensors on the GPU, and waits for its result."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .gpu import Gpu

MODELS = ("resnet50", "bert_base", "gpt2", "matmuls", "convolutions")
PRECISIONS = ("fp16", "tf32")

WARM_UP_CALLS = 10
FEWEST_CALLS = 20
SECONDS = 0.5


@dataclass(frozen=True)
class Workload:
    model: str
    precision: str
    batch: int

    def __str__(self) -> str:
        return f"{self.model}-{self.precision}-{self.batch}"


@dataclass(frozen=True)
class Measurement:
    workload: Workload
    engine: str
    error: float | None = None  # relative to PyTorch in fp32
    milliseconds: float | None = None
    problem: str = ""


@dataclass(frozen=True)
class Bench:
    """One model, and the folder with its files."""

    model: str
    folder: Path
    batches: tuple[int, ...]
    is_small: bool
    gpu: Gpu

    @property
    def workloads(self) -> list[Workload]:
        return [Workload(self.model, kind, batch) for kind in PRECISIONS for batch in self.batches]

    @property
    def torch_device(self) -> str:
        """PyTorch does not start on the simulator's driver."""
        return "cpu" if self.gpu.is_simulated else "cuda"

    def onnx_file(self, is_half: bool = False) -> Path:
        return self.folder / f"{self.model}{'-half' if is_half else ''}.onnx"

    @property
    def data_file(self) -> Path:
        return self.folder / f"{self.model}.npz"

    def data(self, batch: int) -> tuple[dict[str, NDArray[Any]], NDArray[Any]]:
        """The inputs, and the expected output."""
        with np.load(self.data_file) as file:
            arrays = {name: file[name][:batch] for name in file.files}
        expected = arrays.pop("output")
        return arrays, expected

    def time(self, call: Callable[[], object]) -> float | None:
        """The median in milliseconds. A rehearsal makes the calls that build a graph, untimed."""
        for _ in range(2 if self.gpu.is_simulated else WARM_UP_CALLS):
            call()
        return None if self.gpu.is_simulated else median_milliseconds(call)


def median_milliseconds(call: Callable[[], object]) -> float:
    times: list[float] = []
    end = time.perf_counter() + SECONDS
    while len(times) < FEWEST_CALLS or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)
