"""The GPU through the driver alone, so that tecc-sim can take its place."""

import ctypes
import importlib.util
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_int, c_size_t, c_void_p
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

_MAJOR, _MINOR = 75, 76  # attributes of a device
_NON_BLOCKING, _GLOBAL_MODE = 1, 0
_GENERATIONS_WITH_CUBINS = (8, 9, 10, 12)


class DriverError(Exception):
    pass


@cache
def _driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise DriverError(f"no CUDA driver was found ({error})") from None


def call(name: str, *arguments: Any) -> None:
    if status := getattr(_driver(), name)(*arguments):
        raise DriverError(f"{name} failed with status {status}")


@dataclass(frozen=True)
class Gpu:
    name: str
    sm: int
    driver: str

    @classmethod
    def first(cls) -> "Gpu":
        name, major, minor, version = ctypes.create_string_buffer(256), c_int(), c_int(), c_int()
        call("cuInit", 0)
        call("cuDeviceGetName", name, len(name), 0)
        call("cuDeviceGetAttribute", byref(major), _MAJOR, 0)
        call("cuDeviceGetAttribute", byref(minor), _MINOR, 0)
        call("cuDriverGetVersion", byref(version))
        driver = f"{version.value // 1000}.{version.value % 1000 // 10}"
        return cls(name.value.decode(), 10 * major.value + minor.value, driver)

    @property
    def is_simulated(self) -> bool:
        return "tecc-sim" in self.name

    @property
    def is_hopper(self) -> bool:
        """Whether it runs the code of `--arch sm_90a`."""
        return self.sm == 90

    @property
    def arch(self) -> str:
        """The one of a default library's builds that this GPU would load."""
        if self.sm < 80:
            return "sm_75"
        if self.is_hopper:
            return "sm_90a"
        generation = self.sm // 10
        return f"sm_{generation}0" if generation in _GENERATIONS_WITH_CUBINS else "sm_80"


@cache
def _enter_context() -> None:
    context = c_void_p()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", byref(context), 0)
    call("cuCtxSetCurrent", context)


@contextmanager
def capturing() -> Iterator[None]:
    """A capture in global mode, as PyTorch makes it. Raises if something has broken it."""
    _enter_context()
    stream, graph = c_void_p(), c_void_p()
    call("cuStreamCreate", byref(stream), _NON_BLOCKING)
    call("cuStreamBeginCapture_v2", stream, _GLOBAL_MODE)
    yield
    call("cuStreamEndCapture", stream, byref(graph))
    call("cuGraphDestroy", graph)
    call("cuStreamDestroy_v2", stream)


class DeviceArray:
    """A copy of a dense array in the GPU's memory."""

    def __init__(self, host: NDArray[Any]) -> None:
        _enter_context()
        self.host = host
        self.address = c_void_p()
        call("cuMemAlloc_v2", byref(self.address), c_size_t(max(host.nbytes, 1)))
        call("cuMemcpyHtoD_v2", self.address, c_void_p(host.ctypes.data), c_size_t(host.nbytes))

    def read(self) -> NDArray[Any]:
        copy = self.host.copy()
        call("cuMemcpyDtoH_v2", c_void_p(copy.ctypes.data), self.address, c_size_t(copy.nbytes))
        return copy

    def free(self) -> None:
        call("cuMemFree_v2", self.address)


def environment_with_cublas() -> dict[str, str]:
    """Lets the loader find the cuBLASLt of the toolkit, or of NVIDIA's wheels."""
    toolkits = [Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda")]
    if ptxas := shutil.which("ptxas"):
        toolkits.append(Path(ptxas).resolve().parents[1])
    wheels = importlib.util.find_spec("nvidia")
    for folder in (wheels and wheels.submodule_search_locations) or ():
        toolkits += sorted(Path(folder).iterdir())
    found = [str(path.parent) for root in toolkits for path in root.glob("lib*/libcublasLt.so.*")]
    folders = [os.environ.get("LD_LIBRARY_PATH", ""), *dict.fromkeys(found)]
    return os.environ | {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders))}
