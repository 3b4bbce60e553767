"""One cublasLtMatmul, for test_cublas.py to run under tecc-sim.

usage: cublas_client.py MAJOR_VERSION [MISTAKE]
Prints D = 2 A B + bias in the order of memory, or the first call that failed.
"""

import ctypes
import sys
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_uint64, c_void_p

F32, COMPUTE_F32 = 0, 68
EPILOGUE, BIAS_POINTER, WITH_BIAS = 7, 8, 4

cuda = ctypes.CDLL("libcuda.so.1")
cuda.cuInit(0)
lt = ctypes.CDLL(f"libcublasLt.so.{sys.argv[1]}")


def call(name, *arguments):
    if status := getattr(lt if "Lt" in name else cuda, name)(*arguments):
        print(name, status)
        sys.exit(0)


def create(name, *arguments):
    made = c_void_p()
    call(name, byref(made), *arguments)
    return made


def upload(*numbers):
    address = create("cuMemAlloc_v2", c_size_t(4 * len(numbers)))
    call("cuMemcpyHtoD_v2", address, (c_float * len(numbers))(*numbers), c_size_t(4 * len(numbers)))
    return address


def layout(rows, columns, leading):
    sizes = c_uint64(rows), c_uint64(columns), c_int64(leading)
    return create("cublasLtMatrixLayoutCreate", F32, *sizes)


def main(mistake=None):
    call("cuCtxSetCurrent", create("cuDevicePrimaryCtxRetain", 0))
    handle = create("cublasLtCreate")
    a, b, bias, d = upload(1, 2, 3, 4, 5, 6), upload(1, 10, 100), upload(0.5, 0.25), upload(0, 0)
    a_layout = layout(*{"row-major": (3, 2, 3), "overrun": (2, 3, 3)}.get(mistake, (2, 3, 2)))
    b_layout, d_layout = layout(3, 1, 3), layout(2, 1, 2)
    operation = create("cublasLtMatmulDescCreate", COMPUTE_F32, F32)
    for attribute, value in [(EPILOGUE, c_int(WITH_BIAS)), (BIAS_POINTER, bias)]:
        size = c_size_t(2 if mistake == "attribute-size" else ctypes.sizeof(value))
        call("cublasLtMatmulDescSetAttribute", operation, attribute, byref(value), size)

    preference, best = create("cublasLtMatmulPreferenceCreate"), (c_uint64 * 12)()
    layouts = a_layout, b_layout, d_layout, d_layout
    heuristic = (handle, operation, *layouts, preference, 1, best, byref(c_int()))
    call("cublasLtMatmulAlgoGetHeuristic", *heuristic)
    if mistake == "misaligned":
        b.value += 4
    inputs = byref(c_float(2)), a, a_layout, b, b_layout, byref(c_float(0)), d, d_layout
    call("cublasLtMatmul", handle, operation, *inputs, d, d_layout, best, None, c_size_t(0), None)
    result = (c_float * 2)()
    call("cuMemcpyDtoH_v2", result, d, c_size_t(8))
    print(*result)


if __name__ == "__main__":
    main(*sys.argv[2:])
