"""Calls a library of y = -x with tensors on the GPU, under tecc-sim, and as a framework would."""

import ctypes
import sys
from contextlib import contextmanager
from ctypes import byref, c_int64, c_size_t, c_uint64, c_void_p
from types import SimpleNamespace

import numpy as np

import tecc
from tecc import _abi, _dlpack

driver = ctypes.CDLL("libcuda.so.1")
X = np.float32([1, 2, 3])


def call(name, *arguments):
    assert getattr(driver, name)(*arguments) == 0, name


class GpuTensor(_dlpack.Lent):
    def __init__(self, values):
        self.address = c_uint64()
        call("cuMemAlloc_v2", byref(self.address), c_size_t(X.nbytes))
        call("cuMemcpyHtoD_v2", self.address, values.ctypes.data_as(c_void_p), c_size_t(X.nbytes))
        tensor = _abi.Tensor(self.address.value, (_abi.CUDA, 0), 1, (2, 32, 1), (c_int64 * 1)(3))
        super().__init__(tensor, None)

    def __dlpack__(self, *, stream, **options):
        assert stream == 1  # the legacy default stream
        return super().__dlpack__(**options)


def download(producer):
    assert producer.__dlpack_device__() == (_abi.CUDA, 0)
    borrowed = _dlpack.Borrowed(producer)
    values = np.empty_like(X)
    source = c_uint64(borrowed.tensor.data)
    call("cuMemcpyDtoH_v2", values.ctypes.data_as(c_void_p), source, c_size_t(X.nbytes))
    return values.tolist()


class TorchTensor(GpuTensor):
    """As in PyTorch, only a tensor of the current GPU can be exported."""

    is_cpu, is_cuda, device, current_device = False, True, 0, 1

    def detach(self):
        return self

    resolve_neg = contiguous = detach

    def __dlpack__(self, **options):
        if self.device != TorchTensor.current_device:
            raise BufferError("Can't export tensors on a different CUDA device index")
        return super().__dlpack__(**options)

    @classmethod
    @contextmanager
    def on_device(cls, device):
        outer, cls.current_device = cls.current_device, device
        yield
        cls.current_device = outer


def call_from_another_current_gpu(model):
    cuda = SimpleNamespace(device=TorchTensor.on_device)
    sys.modules["torch"] = SimpleNamespace(Tensor=TorchTensor, cuda=cuda, from_dlpack=download)
    x = TorchTensor(X)
    assert (model(x), TorchTensor.current_device) == ([-1, -2, -3], 1)
    call("cuMemFree_v2", x.address)
    del sys.modules["torch"]


def main(library):
    context = c_void_p()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", byref(context), 0)
    call("cuCtxSetCurrent", context)
    model = tecc.load(library)
    x, buffer = GpuTensor(X), GpuTensor(0 * X)

    call_from_another_current_gpu(model)
    y = model(x)
    twice = model(y)
    model.run({"x": x}, out={"y": buffer})
    on_host = model.run({"x": y}, out={"y": np.empty_like(X)})["y"]
    del model
    assert download(y) == download(buffer) == [-1, -2, -3]
    assert download(twice) == on_host.tolist() == [1, 2, 3]

    for tensor in (x, buffer):
        call("cuMemFree_v2", tensor.address)
    call("cuDevicePrimaryCtxRelease_v2", 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
