"""Tensors that are bound to a session's inputs and outputs ahead of its runs."""

from collections.abc import Sequence
from ctypes import c_int64
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tecc import _abi
from tecc._dlpack import Lent
from tecc._tensors import borrow_input
from tecc.onnxruntime import _errors


def _dtype_of(element_type: Any) -> np.dtype[Any]:
    if isinstance(element_type, int):
        import onnx

        element_type = onnx.helper.tensor_dtype_to_np_dtype(element_type)
    dtype: np.dtype[Any] = np.dtype(element_type)
    return dtype


class OrtValue:
    """Its data is on the host whatever its device, and a run on a GPU copies it."""

    def __init__(self, array: NDArray[Any], device_type: str = "cpu") -> None:
        self._array = array
        self._device_type = device_type

    @classmethod
    def ortvalue_from_numpy(
        cls, array: NDArray[Any], device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        return cls(array if device_type == "cpu" else array.copy(), device_type)

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        return cls(np.zeros(shape, _dtype_of(element_type)), device_type)

    def numpy(self) -> NDArray[Any]:
        return self._array if self._device_type == "cpu" else self._array.copy()

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def device_name(self) -> str:
        return self._device_type

    def is_tensor(self) -> bool:
        return True

    def update_inplace(self, array: NDArray[Any]) -> None:
        np.copyto(self._array, array, casting="no")

    def data_ptr(self) -> int:
        if self._device_type != "cpu":
            raise _errors.NotImplemented("an OrtValue of tecc has no address on a GPU")
        return int(self._array.ctypes.data)


def unwrapped(value: Any) -> Any:
    return value._array if isinstance(value, OrtValue) else value


def _at_address(
    device_type: str, device_id: int, element_type: Any, shape: Sequence[int], address: int
) -> Any:
    dtype = borrow_input(np.empty(0, _dtype_of(element_type)), "").tensor.dtype
    device = _abi.Device(_abi.CPU, 0) if device_type == "cpu" else _abi.Device(_abi.CUDA, device_id)
    tensor = _abi.Tensor(address, device, len(shape), dtype, (c_int64 * len(shape))(*shape))
    return np.from_dlpack(Lent(tensor, None)) if device_type == "cpu" else Lent(tensor, None)


class IOBinding:
    def __init__(self, session: object) -> None:
        self.inputs: dict[str, Any] = {}
        self.buffers: dict[str, Any] = {}  # None for an output that each run allocates
        self.results: list[Any] = []

    def bind_cpu_input(self, name: str, array: NDArray[Any]) -> None:
        self.inputs[name] = array

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.inputs[name] = unwrapped(ortvalue)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        self.inputs[name] = _at_address(device_type, device_id, element_type, shape, buffer_ptr)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            self.buffers[name] = None
        elif element_type is None or shape is None:
            raise ValueError("a buffer needs its element_type and its shape")
        else:
            self.buffers[name] = _at_address(
                device_type, device_id, element_type, shape, buffer_ptr
            )

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self.buffers[name] = unwrapped(ortvalue)

    def _on_the_host(self) -> list[NDArray[Any]]:
        if any(isinstance(result, Lent) for result in self.results):
            raise _errors.NotImplemented("an output is on a GPU: read it from your own buffer")
        return self.results

    def get_outputs(self) -> list[OrtValue]:
        return [OrtValue(result) for result in self._on_the_host()]

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [result.copy() for result in self._on_the_host()]

    def clear_binding_inputs(self) -> None:
        self.inputs.clear()

    def clear_binding_outputs(self) -> None:
        self.buffers.clear()
        self.results = []

    def synchronize_inputs(self) -> None:
        """A run starts after the work on the default stream, and returns once it has ended."""

    synchronize_outputs = synchronize_inputs
