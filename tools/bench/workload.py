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

    def _read(self, role: str) -> Arrays:
        data_set = self.folder / "test_data_set_0"
        count = len(list(data_set.glob(f"{role}_*.pb")))
        tensors = (onnx.load_tensor(data_set / f"{role}_{index}.pb") for index in range(count))
        return [onnx.numpy_helper.to_array(tensor).copy() for tensor in tensors]

    def with_fixed_sizes(self) -> onnx.ModelProto:
        """The model for just these inputs, which the other compilers optimise better."""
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
        return model


def find_workloads(folder: Path) -> list[Workload]:
    return [Workload(model.parent) for model in sorted(folder.glob("**/model.onnx"))]
