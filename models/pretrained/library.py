"""Calls a compiled model through its C ABI, with NumPy arrays."""

import ctypes
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

HOST = 1
TYPE_CODES = {"i": 0, "u": 1, "f": 2, "b": 6}  # DLPack's, by NumPy's kind
KINDS = {code: kind for kind, code in TYPE_CODES.items()}


class ModelTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
        ("type_bits", ctypes.c_uint8),
        ("type_lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


def borrow(array: NDArray[Any]) -> ModelTensor:
    return ModelTensor(
        data=array.ctypes.data,
        device_type=HOST,
        ndim=array.ndim,
        type_code=TYPE_CODES[array.dtype.kind],
        type_bits=8 * array.itemsize,
        type_lanes=1,
        shape=(ctypes.c_int64 * array.ndim)(*array.shape),
    )


def copy_out(tensor: ModelTensor) -> NDArray[Any]:
    element = np.dtype(f"{KINDS[tensor.type_code]}{tensor.type_bits // 8}")
    array = np.empty(tensor.shape[: tensor.ndim], element)
    ctypes.memmove(array.ctypes.data, tensor.data, array.nbytes)
    return array


class Library:
    def __init__(self, path: Path, output_count: int) -> None:
        self._library = ctypes.CDLL(str(path.resolve()))
        self._library.model_last_error.restype = ctypes.c_char_p
        self._output_count = output_count

    def run(self, arrays: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        dense = [np.require(array, requirements="C") for array in arrays]
        inputs = (ModelTensor * len(dense))(*map(borrow, dense))
        outputs = (ModelTensor * self._output_count)()  # zeroed, so the library allocates them
        status = self._library.model_run(
            None, inputs, ctypes.c_size_t(len(inputs)), outputs, ctypes.c_size_t(len(outputs))
        )
        if status != 0:
            raise RuntimeError(self._library.model_last_error().decode())
        try:
            return [copy_out(output) for output in outputs]
        finally:
            for output in outputs:
                self._library.model_tensor_free(ctypes.byref(output))
