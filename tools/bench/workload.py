"""A model with one set of inputs, in ONNX's test layout."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from numpy.typing import NDArray

type Arrays = list[NDArray[Any]]


@dataclass(frozen=True)
class Workload:
    folder: Path

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def model(self) -> Path:
        return self.folder / "model.onnx"

    def inputs(self) -> Arrays:
        return self._read("input")

    def expected(self) -> Arrays:
        return self._read("output")

    def tolerance(self) -> float:
        """The relative L2 error of a right answer. A file of this name may say another."""
        file = self.folder / "tolerance"
        return float(file.read_text()) if file.exists() else 1e-3

    def _read(self, role: str) -> Arrays:
        data_set = self.folder / "test_data_set_0"
        count = len(list(data_set.glob(f"{role}_*.pb")))
        tensors = (onnx.load_tensor(data_set / f"{role}_{index}.pb") for index in range(count))
        return [onnx.numpy_helper.to_array(tensor).copy() for tensor in tensors]

    def write_simplified(self, path: Path) -> None:
        """Fixes the sizes and folds the constants, so that other compilers take more models."""
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        model = onnx.load(self.model)
        weights = {weight.name for weight in model.graph.initializer}
        declared = [entry for entry in model.graph.input if entry.name not in weights]
        for entry, array in zip(declared, self.inputs(), strict=True):
            for dim, size in zip(entry.type.tensor_type.shape.dim, array.shape, strict=True):
                dim.dim_value = size
        for entry, array in zip(model.graph.output, self.expected(), strict=True):
            for dim, size in zip(entry.type.tensor_type.shape.dim, array.shape, strict=False):
                dim.dim_value = size
        del model.graph.value_info[:]
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(path)
        options.log_severity_level = 4
        onnxruntime.InferenceSession(model.SerializeToString(), options)
        folded = onnx.load(path)
        standard = [entry for entry in folded.opset_import if not entry.domain]
        del folded.opset_import[:]
        folded.opset_import.extend(standard)
        folded.graph.name = "main"
        onnx.save(folded, path)


def find_workloads(folder: Path) -> list[Workload]:
    return [Workload(model.parent) for model in sorted(folder.glob("**/model.onnx"))]
