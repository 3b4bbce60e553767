"""Runs compiled libraries on tensors that stay on the GPU, and judges their outputs."""

import subprocess
from collections.abc import Sequence
from ctypes import Array
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

import tecc
from tecc import _abi
from tecc._library import Library
from tecc._tensors import borrow_input

from .gpu import DeviceArray

Arrays: TypeAlias = Sequence[NDArray[Any]]

# Relative L2 error, as in tecc-run.
TOLERANCES = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 1e-2, "bf16": 5e-2}
LIBRARY_CALL = "cublasLtMatmul"


def relative_error(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    """Infinite where the shapes, any integers, or the places of NaNs differ."""
    if actual.shape != expected.shape:
        return np.inf
    if expected.dtype.kind != "f":
        return 0.0 if np.array_equal(actual, expected) else np.inf
    exact = expected.astype(np.float64)
    error = float(np.linalg.norm(actual - exact) / np.linalg.norm(exact))
    return np.inf if np.isnan(error) else error


class ResidentCall:
    """A call whose arguments are made once, so that its time is model_run's and not Python's."""

    def __init__(self, library: Path, inputs: Arrays, like_outputs: Arrays) -> None:
        self._library = Library(library, None)
        self._inputs = [DeviceArray(np.asarray(array, order="C")) for array in inputs]
        self._outputs = [DeviceArray(np.zeros(array.shape, array.dtype)) for array in like_outputs]
        self._borrowed: list[object] = []  # which own the tensors' shapes
        self._arguments = self._describe(self._inputs), self._describe(self._outputs)

    def _describe(self, arrays: list[DeviceArray]) -> "Array[_abi.Tensor]":
        tensors = (_abi.Tensor * len(arrays))()
        for index, array in enumerate(arrays):
            borrowed = borrow_input(array.host, "")
            self._borrowed.append(borrowed)
            tensors[index] = borrowed.tensor
            tensors[index].data = array.address.value
            tensors[index].device = _abi.Device(_abi.CUDA, 0)
        return tensors

    def __call__(self) -> None:
        self._library.run(*self._arguments)

    def outputs(self) -> Arrays:
        return [array.read() for array in self._outputs]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is None:  # after a fault, freeing fails too and would hide the cause
            for array in self._inputs + self._outputs:
                array.free()


def profile(library: Path, runs: int) -> str:
    """tecc-run's table of kernels."""
    program = tecc.installation_prefix() / "bin/tecc-run"
    command = [str(program), str(library), "--profile", "--runs", str(runs)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(done.stderr.strip())
    return done.stdout
