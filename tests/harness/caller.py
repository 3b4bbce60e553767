"""Calls a compiled model from a process of its own, which may be under tecc-sim.

Usage: caller.py LIBRARY OUTPUT_COUNT FILE. FILE holds a pickled list of calls, each a list of
tensors as (type code, bits, shape, bytes). It is overwritten with each call's outputs, or with
its (status, message). Only the standard library is imported, so that this starts quickly.
"""

import ctypes
import math
import pickle
import sys
from pathlib import Path


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
    )


def view(code, bits, shape, data):
    sizes = (ctypes.c_int64 * len(shape))(*shape)
    address = ctypes.cast(data, ctypes.c_void_p)
    return Tensor(address, (1, 0), len(shape), code, bits, 1, sizes)


def contents(tensor):
    shape = tensor.shape[: tensor.ndim]
    size = -(-math.prod(shape) * tensor.bits // 8)
    return tensor.code, tensor.bits, shape, ctypes.string_at(tensor.data, size) if size else b""


def call(library, tensors, output_count):
    inputs = (Tensor * len(tensors))(*(view(*tensor) for tensor in tensors))
    outputs = (Tensor * output_count)()
    counts = ctypes.c_size_t(len(inputs)), ctypes.c_size_t(output_count)
    status = library.model_run(None, inputs, counts[0], outputs, counts[1])
    if status != 0:
        return status, library.model_last_error().decode(errors="replace")
    results = [contents(output) for output in outputs]
    for output in outputs:
        library.model_tensor_free(ctypes.byref(output))
    return results


def main(library_path, output_count, exchange_path):
    library = ctypes.CDLL(library_path)
    library.model_last_error.restype = ctypes.c_char_p
    exchange = Path(exchange_path)
    calls = pickle.loads(exchange.read_bytes())
    exchange.write_bytes(pickle.dumps([call(library, each, int(output_count)) for each in calls]))
    library.model_shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
