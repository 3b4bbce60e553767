"""Writes a model's data in ONNX's test layout, which `tecc-run --data-set` reads."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
from numpy.typing import NDArray

type Arrays = Sequence[NDArray[Any]]


def evaluate_in_onnx_runtime(path: Path, inputs: Arrays) -> Arrays:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options)
    names = [entry.name for entry in session.get_inputs()]
    return list(session.run(None, dict(zip(names, inputs, strict=True))))


def write_data_sets(
    folder: Path,
    calls: Sequence[Arrays],
    evaluate: Callable[[Path, Arrays], Arrays] = evaluate_in_onnx_runtime,
) -> None:
    """Writes the inputs of each call, with the outputs that `evaluate` gives for them."""
    for number, inputs in enumerate(calls):
        data_set = folder / f"test_data_set_{number}"
        data_set.mkdir(exist_ok=True)
        outputs = evaluate(folder / "model.onnx", inputs)
        for role, arrays in ("input", inputs), ("output", outputs):
            for index, array in enumerate(arrays):
                tensor = onnx.numpy_helper.from_array(array)
                onnx.save_tensor(tensor, data_set / f"{role}_{index}.pb")
