"""NumPy's and PyTorch's tensors, to and from the library's."""

import math
import sys
from contextlib import AbstractContextManager, nullcontext
from ctypes import c_int64
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tecc import _abi
from tecc._dlpack import Borrowed, Lent

# DLPack's codes and bits for the types that NumPy has only through ml_dtypes.
_EXTRA_TYPES = {
    "int2": (0, 2),
    "int4": (0, 4),
    "uint2": (1, 2),
    "uint4": (1, 4),
    "bfloat16": (4, 16),
    "float8_e4m3fn": (10, 8),
    "float8_e4m3fnuz": (11, 8),
    "float8_e5m2": (12, 8),
    "float8_e5m2fnuz": (13, 8),
    "float8_e8m0fnu": (14, 8),
    "float4_e2m1fn": (17, 4),
}


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")  # whoever has a tensor has imported it
    return torch is not None and isinstance(value, torch.Tensor)


def _pack(codes: NDArray[np.uint8], bits: int) -> NDArray[np.uint8]:
    single_bits = np.unpackbits(codes.reshape(-1, 1), axis=1, count=bits, bitorder="little")
    return np.packbits(single_bits, bitorder="little")


def _unpack(packed: NDArray[np.uint8], bits: int, count: int) -> NDArray[np.uint8]:
    single_bits = np.unpackbits(packed, count=count * bits, bitorder="little")
    return np.packbits(single_bits.reshape(count, bits), axis=1, bitorder="little")


def _reshape(tensor: _abi.Tensor, shape: tuple[int, ...]) -> None:
    tensor.ndim = len(shape)
    tensor.shape = (c_int64 * len(shape))(*shape)
    tensor.strides = None


def _borrow_packed(codes: NDArray[Any], dtype: _abi.DType) -> Borrowed:
    """A copy of sub-byte elements that each have a byte of their own."""
    borrowed = Borrowed(_pack(codes, dtype.bits))
    borrowed.is_writable = False
    borrowed.tensor.dtype = dtype
    _reshape(borrowed.tensor, codes.shape)
    return borrowed


def _borrow_array(array: NDArray[Any]) -> Borrowed:
    extra = _EXTRA_TYPES.get(array.dtype.type.__name__)
    if extra is None:
        return Borrowed(array)
    dtype = _abi.DType(*extra, 1)
    codes = array.view(f"u{array.itemsize}")
    if dtype.bits < 8:
        return _borrow_packed(codes, dtype)
    borrowed = Borrowed(codes)
    borrowed.tensor.dtype = dtype
    return borrowed


def _on_its_gpu(value: Any) -> AbstractContextManager[Any]:
    """PyTorch exports only tensors of its current GPU."""
    is_on_gpu = is_torch(value) and value.is_cuda
    return sys.modules["torch"].cuda.device(value.device) if is_on_gpu else nullcontext()


def _borrow_foreign(value: Any) -> Borrowed:
    with _on_its_gpu(value):
        borrowed = Borrowed(value)
    if not borrowed.is_padded:
        return borrowed
    if borrowed.tensor.device.type in _abi.GPU_DEVICES or borrowed.tensor.dtype.lanes != 1:
        raise BufferError("its sub-byte elements are padded, and the library needs them packed")
    as_bytes = _abi.Tensor.from_buffer_copy(borrowed.tensor)
    as_bytes.dtype = _abi.DType(_abi.UINT, 8, 1)
    return _borrow_packed(np.from_dlpack(Lent(as_bytes, borrowed)), borrowed.tensor.dtype)


def _borrow(value: Any, role: str, name: str) -> Borrowed:
    if not hasattr(value, "__dlpack__"):
        kind = type(value).__name__
        raise TypeError(f"{role} '{name}': expected an array or a tensor with DLPack, got {kind}")
    try:
        return _borrow_array(value) if isinstance(value, np.ndarray) else _borrow_foreign(value)
    except BufferError as error:
        raise TypeError(f"{role} '{name}': {error}") from None


def borrow_input(value: Any, name: str) -> Borrowed:
    """Copies only what the library cannot read in place."""
    if isinstance(value, np.ndarray | np.generic):
        value = np.asarray(value)
        if not (value.flags.c_contiguous and value.flags.aligned and value.dtype.isnative):
            value = value.astype(value.dtype.newbyteorder("="), order="C")
    elif is_torch(value):
        value = value.detach().resolve_neg().contiguous()
    return _borrow(value, "input", name)


def borrow_output(value: Any, name: str) -> Borrowed:
    borrowed = _borrow(value, "output", name)
    if not borrowed.is_writable or (is_torch(value) and value.is_neg()):
        raise ValueError(f"output '{name}': the buffer cannot be written in place")
    return borrowed


def _to_numpy(tensor: _abi.Tensor, type_name: str, owner: object) -> NDArray[Any]:
    if type_name not in _EXTRA_TYPES:
        return np.from_dlpack(Lent(tensor, owner))
    import ml_dtypes

    dtype: np.dtype[Any] = getattr(ml_dtypes, type_name)
    bits = tensor.dtype.bits
    shape = tensor.shape[: tensor.ndim]
    count = math.prod(shape)
    flat = _abi.Tensor.from_buffer_copy(tensor)
    flat.dtype = _abi.DType(_abi.UINT, 8, 1)
    _reshape(flat, (-(-count * bits // 8),))
    codes: NDArray[Any] = np.from_dlpack(Lent(flat, owner))
    if bits < 8:
        codes = _unpack(codes, bits, count)
    return codes.view(dtype).reshape(shape)


def adopt(tensor: _abi.Tensor, type_name: str, owner: object, as_torch: bool) -> Any:
    """An output in the caller's terms. `owner` lives as long as anything uses its memory."""
    if as_torch and tensor.dtype.bits >= 8:
        return sys.modules["torch"].from_dlpack(Lent(tensor, owner))
    if tensor.device.type in _abi.GPU_DEVICES:
        return Lent(tensor, owner)
    return _to_numpy(tensor, type_name, owner)
