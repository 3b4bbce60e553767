"""This machine's GPUs, as the driver knows them."""

import ctypes
import functools

_MAJOR, _MINOR = 75, 76  # attributes of a device


@functools.cache
def architecture_of(device: int) -> str | None:
    """As in "sm_86". None if there is no such GPU."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    handle, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    failed = (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(handle), device)
        or driver.cuDeviceGetAttribute(ctypes.byref(major), _MAJOR, handle)
        or driver.cuDeviceGetAttribute(ctypes.byref(minor), _MINOR, handle)
    )
    return None if failed else f"sm_{major.value}{minor.value}"
