"""A small user of the driver, for test_launcher.py to run under tecc-sim.

usage: client.py IMAGES.so IMAGE [leak | overrun | forget | other-device]
Prints the number that the kernel wrote, or the first call that failed.
"""

import ctypes
import sys
from ctypes import byref, c_char, c_char_p, c_int, c_size_t, c_uint64, c_void_p

cuda = ctypes.CDLL("libcuda.so.1")


def call(name, *arguments):
    if status := getattr(cuda, name)(*arguments):
        error = c_char_p()
        cuda.cuGetErrorName(status, byref(error))
        print(name, error.value.decode())
        sys.exit(0)


def enter(device):
    context = c_void_p()
    call("cuDevicePrimaryCtxRetain", byref(context), device)
    call("cuCtxSetCurrent", context)


def main(library, image, mistake=None):
    module, function, address, answer = c_void_p(), c_void_p(), c_uint64(), c_int()
    call("cuInit", 0)
    enter(0)
    call("cuMemAlloc_v2", byref(address), c_size_t(1024))
    if mistake == "other-device":
        enter(1)
    call("cuModuleLoadData", byref(module), byref(c_char.in_dll(ctypes.CDLL(library), image)))
    call("cuModuleGetFunction", byref(function), module, b"tier")
    target = c_uint64(address.value + (1024 if mistake == "overrun" else 0))
    parameters = (c_void_p * 1)(ctypes.addressof(target))
    call("cuLaunchKernel", function, 1, 1, 1, 1, 1, 1, 0, None, parameters, None)
    if mistake == "forget":
        return
    call("cuMemcpyDtoH_v2", byref(answer), address, c_size_t(4))
    print(answer.value)
    call("cuModuleUnload", module)
    if mistake != "leak":
        call("cuMemFree_v2", address)
        call("cuDevicePrimaryCtxRelease_v2", 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
