"""Calls with plain arrays on the host. For a small model, DLPack would take longer than the run."""

import math
import sys
from collections.abc import Sequence
from ctypes import addressof, c_char, c_int64, c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tecc import _abi
from tecc._library import Library, Runner

# A larger output would get fresh pages from NumPy, while the library reuses its own.
_MOST_NUMPY_BYTES = 128 << 10
_BUILT_IN_TYPES = {np.dtype(code).name for code in "?bhiqBHIQefd"}
_view_of = (c_char * 0).from_buffer


class _Slot:
    """One struct of a call, which is rewritten only as far as the next array differs."""

    def __init__(self, struct: _abi.Tensor, info: _abi.TensorInfo) -> None:
        self.dtype = np.dtype(info.type_name.decode())
        self._type_name = info.type_name.decode()
        self.shape: tuple[int, ...] | None = None
        self.sizes = (c_int64 * info.ndim)()
        self.struct = struct
        self._type = struct.dtype
        self._bits = info.dtype.bits
        self._misaligned = self.dtype.itemsize - 1
        struct.device.type, struct.ndim, struct.dtype = _abi.CPU, info.ndim, info.dtype
        struct.shape = self.sizes

    def point_at(self, array: NDArray[Any], is_written: bool = False) -> bool:
        """False if it is not what the library can use in place."""
        if type(array) is not np.ndarray or array.dtype != self.dtype:
            return False
        try:
            address = addressof(_view_of(array))  # several times as fast as the other way
        except TypeError:  # it is strided or read-only
            if is_written or not array.flags.c_contiguous:
                return False
            address = array.ctypes.data
        return self._describe(address, array.shape)

    def point_at_torch(self, tensor: Any) -> bool:
        """Not through `numpy()`, after which PyTorch could no longer resize the tensor."""
        torch = sys.modules.get("torch")
        return (
            torch is not None
            and type(tensor) is torch.Tensor
            and tensor.is_cpu
            and tensor.dtype is getattr(torch, self._type_name, None)
            and tensor.layout is torch.strided
            and tensor.is_contiguous()
            and not tensor.is_neg()
            and self._describe(tensor.data_ptr(), tensor.shape)
        )

    def _describe(self, address: int, shape: tuple[int, ...]) -> bool:
        if address & self._misaligned:
            return False
        if shape != self.shape:
            if len(shape) != len(self.sizes):
                return False
            if self.shape is None:
                self._type.bits, self.struct.shape = self._bits, self.sizes
            self.sizes[:] = self.shape = shape
        self.struct.data = address
        return True

    def leave_to_the_library(self) -> None:
        self._type.bits, self.shape = 0, None

    def adopt(self, library: Library) -> NDArray[Any] | None:
        """What the library allocated, if the run got that far."""
        if self._type.bits == 0:
            return None
        owner = _Output(library, self.struct, self.dtype)
        return np.asarray(owner) if self.struct.data else np.empty(owner.shape, self.dtype)


class _Output:
    """The base of an array in the library's memory."""

    def __init__(self, library: Library, struct: _abi.Tensor, dtype: np.dtype[Any]) -> None:
        self._library = library
        self._tensor = type(struct).from_buffer_copy(struct)
        self.shape = tuple(struct.shape[: struct.ndim])
        self.__array_interface__ = {
            "version": 3,
            "shape": self.shape,
            "typestr": dtype.str,
            "data": (struct.data, False),
        }

    def __del__(self) -> None:
        self._library.free(self._tensor)


class _Call:
    def __init__(self, library: Library) -> None:
        signature = library.signature
        self._library = library
        self._input_structs = (_abi.Tensor * signature.input_count)()
        self._output_structs = (_abi.Tensor * signature.output_count)()
        self._inputs = list(map(_Slot, self._input_structs, signature.inputs))
        self._outputs = list(map(_Slot, self._output_structs, signature.outputs))
        self._found = [(c_int64 * len(slot.sizes))() for slot in self._outputs]
        self._places = (c_void_p * len(self._found))(*map(addressof, self._found))
        # The shapes of the outputs that NumPy allocates, and None for the rest.
        self._shapes: list[list[int] | None] = []
        self._are_shapes_stale = True

    def _find_shapes(self) -> bool:
        if not self._library.find_output_shapes(self._input_structs, self._places):
            return False
        self._shapes = []
        for slot, found in zip(self._outputs, self._found, strict=False):
            shape = found[:]
            is_small = math.prod(shape) * slot.dtype.itemsize <= _MOST_NUMPY_BYTES
            self._shapes.append(shape if is_small and -1 not in shape else None)
        self._are_shapes_stale = False
        return True

    def make(
        self, inputs: Sequence[Any], buffers: Sequence[Any] | None, step: Runner | None
    ) -> list[Any] | None:
        as_torch = False
        for index, slot in enumerate(self._inputs):
            shape = slot.shape
            if not slot.point_at(inputs[index]):
                as_torch = buffers is None and slot.point_at_torch(inputs[index])
                if not as_torch:
                    return None
            if slot.shape is not shape:
                self._are_shapes_stale = True
        # The shapes of a step's outputs may depend on its state.
        if step is None and self._are_shapes_stale and not self._find_shapes():
            return None

        outputs, allocated = [], []
        for index, slot in enumerate(self._outputs):
            output = None if buffers is None else buffers[index]
            if output is not None:
                if not slot.point_at(output, True):
                    return None
            elif step is None and (sizes := self._shapes[index]) is not None:
                output = np.empty(sizes, slot.dtype)
                slot.point_at(output)
            else:
                slot.leave_to_the_library()
                allocated.append(index)
            outputs.append(output)
        try:
            (step or self._library.run)(self._input_structs, self._output_structs)
        finally:  # Ctrl-C arrives once the run has ended
            for index in allocated:
                outputs[index] = self._outputs[index].adopt(self._library)
        return list(map(sys.modules["torch"].from_numpy, outputs)) if as_torch else outputs


class ArrayCaller:
    """Keeps the structs from call to call. Any number of threads may use it."""

    def __init__(self, library: Library) -> None:
        signature = library.signature
        infos = signature.inputs[: signature.input_count]
        infos += signature.outputs[: signature.output_count]
        self._is_usable = all(info.type_name.decode() in _BUILT_IN_TYPES for info in infos)
        self._library = library
        self._idle: list[_Call] = []

    def run(
        self,
        inputs: Sequence[Any],
        buffers: Sequence[Any] | None = None,
        step: Runner | None = None,
    ) -> list[Any] | None:
        """`buffers` has None for each new output. Gives None for a call that it cannot make."""
        if not self._is_usable:
            return None
        try:
            call = self._idle.pop()
        except IndexError:
            call = _Call(self._library)
        outputs = call.make(inputs, buffers, step)
        self._idle.append(call)
        return outputs
