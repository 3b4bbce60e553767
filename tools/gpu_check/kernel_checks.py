"""Compiles a small case, and compares its runs with ONNX's reference evaluator."""

import json
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator

import tecc

from .gpu import Gpu, capturing
from .kernel_cases import Case
from .libraries import LIBRARY_CALL, TOLERANCES, Arrays, ResidentCall, profile, relative_error

# The first run launches kernel by kernel, the second builds a graph, and the third replays it.
RUNS = 3


class CheckFailed(Exception):
    pass


def build(case: Case) -> tuple[onnx.ModelProto, dict[str, NDArray[Any]]]:
    """The model with its weights, and its inputs."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]>{case.graph}')
    shapes = {
        entry.name: tuple(dim.dim_value for dim in entry.type.tensor_type.shape.dim)
        for entry in model.graph.input
    }
    random = np.random.default_rng(0)
    inputs = {}
    for name, given in (shapes | dict(case.tensors)).items():
        array = random.standard_normal(given, np.float32) if isinstance(given, tuple) else given
        if name in shapes:
            inputs[name] = array
            continue
        if isinstance(given, tuple):
            array /= np.sqrt(max(given), dtype=np.float32)  # keeps activations off their plateaus
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model, inputs


def compile_case(case: Case, precision: str, gpu: Gpu, folder: Path) -> tecc.Model:
    flags = ["--precision", precision, "--report", str(folder / "report.json"), *case.flags]
    if gpu.sm < 80:
        flags += ["--arch", gpu.arch]
    compiled = tecc.compile(build(case)[0], folder / "model.so", target="cuda", flags=flags)
    kernels = json.loads((folder / "report.json").read_text())["kernels"]
    if all(kernel["implementation"] != case.implementation for kernel in kernels):
        raise CheckFailed(f"the model no longer reaches {case.implementation}")
    image = compiled.path.read_bytes()
    if missing := [instruction for instruction in case.ptx if instruction.encode() not in image]:
        raise CheckFailed(f"the model no longer reaches {missing[0]}")
    return compiled


def run_each_way(compiled: tecc.Model, inputs: dict[str, NDArray[Any]]) -> list[Arrays]:
    """The outputs of runs on host tensors, and then on the GPU's."""
    runs: list[Arrays] = [list(compiled.run(inputs).values()) for _ in range(RUNS)]
    with ResidentCall(compiled.path, list(inputs.values()), runs[0]) as call:
        for _ in range(RUNS):
            call()
            runs.append(call.outputs())
    return runs


def expect_error(compiled: tecc.Model, inputs: dict[str, NDArray[Any]], message: str) -> None:
    for _ in range(RUNS):
        try:
            compiled.run(inputs)
        except tecc.RunError as error:
            if message not in str(error):
                raise
        else:
            raise CheckFailed("the run reported no error")


def largest_error(outputs: Arrays, model: onnx.ModelProto, inputs: Mapping[str, Any]) -> float:
    expected: Any = ReferenceEvaluator(model).run(None, dict(inputs))
    return max(map(relative_error, outputs, expected))


def errors_of_variations(
    case: Case, compiled: tecc.Model, model: onnx.ModelProto
) -> Iterator[float]:
    """These runs update a graph, or take another."""
    for variation in case.variations:
        inputs = build(replace(case, tensors={**case.tensors, **variation}))[1]
        yield largest_error(list(compiled.run(inputs).values()), model, inputs)


def check_case(case: Case, precision: str, gpu: Gpu, folder: Path) -> Iterator[float]:
    """Yields the relative error, or raises."""
    model, inputs = build(case)
    compiled = compile_case(case, precision, gpu, folder)
    if case.error:
        expect_error(compiled, inputs, case.error)
        yield 0
        return
    first, *later = run_each_way(compiled, inputs)
    error = max([largest_error(first, model, inputs), *errors_of_variations(case, compiled, model)])
    if error > TOLERANCES[precision]:
        raise CheckFailed(f"the relative error is {error:.2g}")
    if not all(all(map(np.array_equal, first, outputs)) for outputs in later):
        raise CheckFailed("two runs gave different bits")
    has_algorithm = gpu.sm >= 80 or precision != "bf16"
    if "cublas" in case.flags and has_algorithm and LIBRARY_CALL not in profile(compiled.path, 1):
        raise CheckFailed("cuBLASLt is missing or declined, so only tecc's own kernel ran")
    yield error


def check_pytorch_tensors(case: Case, precision: str, gpu: Gpu, folder: Path) -> Iterator[float]:
    """The same through DLPack, with inputs that PyTorch has only just queued."""
    import torch

    model, inputs = build(case)
    compiled = compile_case(case, precision, gpu, folder)
    device = "cpu" if gpu.is_simulated else "cuda"
    output = compiled(*(torch.from_numpy(-array).to(device).neg() for array in inputs.values()))
    expected: Any = ReferenceEvaluator(model).run(None, inputs)
    error = relative_error(output.cpu().numpy(), expected[0])
    if output.device.type != device or error > TOLERANCES[precision]:
        raise CheckFailed(f"the output is on {output.device}, with a relative error of {error:.2g}")
    yield error


def check_beside_a_capture(case: Case, precision: str, gpu: Gpu, folder: Path) -> Iterator[float]:
    """A model starts, allocates and builds its graph while another thread captures a stream."""
    model, inputs = build(case)
    compiled = compile_case(case, precision, gpu, folder)
    with capturing(), ThreadPoolExecutor(1) as other:
        runs = other.submit(lambda: [compiled.run(inputs) for _ in range(RUNS)]).result()
    error = largest_error(list(runs[-1].values()), model, inputs)
    if error > TOLERANCES[precision]:
        raise CheckFailed(f"the relative error is {error:.2g}")
    yield error
