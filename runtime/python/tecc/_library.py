"""A loaded library. ctypes releases the GIL for each call into it."""

import ctypes
import functools
import os
import weakref
from collections.abc import Callable
from ctypes import POINTER, Array, byref, c_char_p, c_int32, c_size_t, c_void_p
from pathlib import Path
from typing import Any, TypeAlias

from tecc import _abi
from tecc._elf import exported_names
from tecc._errors import Error, RunError

Runner: TypeAlias = Callable[["Array[_abi.Tensor]", "Array[_abi.Tensor]"], None]

_MARK = "_get_signature"  # ends exactly one export, whatever the --symbol-prefix
_TENSORS = POINTER(_abi.Tensor)

_dlclose = ctypes.CFUNCTYPE(c_int32, c_void_p)(("dlclose", ctypes.CDLL(None)))


def on_collection(owner: object, release: Callable[..., object], *arguments: object) -> None:
    """Keeps the arguments alive until `owner` is gone, and then calls `release` with them."""
    # At exit, other threads and exit handlers may still be using what this would release.
    finalizer: Any = weakref.finalize(owner, release, *arguments)
    finalizer.atexit = False


def _symbol_prefix(path: Path) -> str:
    marked = [name for name in exported_names(path) if name.endswith(_MARK)]
    if len(marked) != 1:
        raise Error(f"{path} is not a model compiled by tecc")
    return marked[0].removesuffix(_MARK)


def _spelling(path: Path) -> str:
    """A name for the file that dlopen cannot take for an earlier file at the same path."""
    try:
        _dlclose(ctypes.CDLL(str(path), os.RTLD_NOLOAD)._handle)
    except OSError:
        return str(path)
    # dlopen compares names first, so this one spells out the inode, in steps that go nowhere.
    steps = "".join("./" if bit == "1" else "/" for bit in f"{path.stat().st_ino:b}")
    return f"{path.parent}/{steps}{path.name}"


def _unload(handle: int, shutdown: Any, destroy: Any, contexts: list[c_void_p]) -> None:
    for context in contexts:
        destroy(context)
    shutdown()
    _dlclose(handle)


class Library:
    """Stays loaded for as long as anything refers to it. `path` is absolute."""

    def __init__(self, path: Path, threads: int | None = None, device: int = 0) -> None:
        prefix = _symbol_prefix(path)
        try:
            loaded = ctypes.CDLL(_spelling(path))
        except OSError as error:
            raise Error(f"cannot load the library: {error}") from None

        def function(name: str, result: Any, *parameters: Any) -> Any:
            try:
                return ctypes.CFUNCTYPE(result, *parameters)((f"{prefix}_{name}", loaded))
            except AttributeError:
                raise Error(f"{path} is not a model compiled by tecc") from None

        # With declared parameters, ctypes would take half a microsecond to check each call.
        self._run = function("run", c_int32)
        self._output_shapes = function(
            "output_shapes", c_int32, _TENSORS, c_size_t, c_void_p, c_size_t
        )
        self._free = function("tensor_free", None, _TENSORS)
        self._last_error = function("last_error", c_char_p)
        self._create_context = function("context_create", c_int32, c_void_p, c_void_p)
        self._synchronize = function("context_synchronize", c_int32, c_void_p)
        self._function = functools.cache(function)
        self._idle_contexts: list[c_void_p] = []
        releases = function("shutdown", None), function("context_destroy", None, c_void_p)
        on_collection(self, _unload, loaded._handle, *releases, self._idle_contexts)

        signature = function("get_signature", POINTER(_abi.Signature))()
        if not signature:
            raise MemoryError
        self.signature: _abi.Signature = signature.contents
        if self.signature.abi_version != _abi.ABI_VERSION:
            raise Error(
                f"{path} has ABI version {self.signature.abi_version}: upgrade this package"
            )
        self._input_count = c_size_t(self.signature.input_count)
        self._output_count = c_size_t(self.signature.output_count)
        is_cpu = self.signature.device_type == _abi.CPU
        self._threads = (threads or 0) if is_cpu else 0
        self._device = 0 if is_cpu else device

    def run(self, inputs: "Array[_abi.Tensor]", outputs: "Array[_abi.Tensor]") -> None:
        """Takes a tensor for each input and output of the signature."""
        context = self._take_context() if self._threads or self._device else None
        try:
            if status := self._run(context, inputs, self._input_count, outputs, self._output_count):
                self._check(status)
            if self._device:
                self._check(self._synchronize(context))
        finally:
            if context is not None:
                self._idle_contexts.append(context)

    def find_output_shapes(self, inputs: "Array[_abi.Tensor]", places: "Array[c_void_p]") -> bool:
        """-1 stands for a size that depends on the data. False if the model refuses the inputs."""
        return bool(self._output_shapes(inputs, len(inputs), places, len(places)) == 0)

    def check_hardware(self) -> None:
        if self.signature.has("metadata"):
            self._check(self._function("check_hardware", c_int32, c_int32)(self._device))
        else:  # the first release has no such function
            self._idle_contexts.append(self._take_context())

    def create_state(self, owner: object) -> c_void_p:
        """It lives as long as `owner`, and so does a context of its own if it needs one."""
        context = self._take_context() if self._threads or self._device else None
        state = c_void_p()
        on_collection(owner, self._destroy_state, state, context)
        self.call("state_create", context, byref(state))
        return state

    def call(self, name: str, *arguments: Any) -> None:
        """Calls a function that gives a status, with arguments that are ctypes values."""
        self._check(self._function(name, c_int32)(*arguments))

    def _destroy_state(self, state: c_void_p, context: c_void_p | None) -> None:
        self._function("state_destroy", None, c_void_p)(state)
        if context is not None:
            self._idle_contexts.append(context)

    def free(self, output: _abi.Tensor) -> None:
        self._free(output)

    def _take_context(self) -> c_void_p:
        """A context serves one thread at a time, so calls that overlap each get their own."""
        try:
            return self._idle_contexts.pop()
        except IndexError:
            options = _abi.ContextOptions(
                ctypes.sizeof(_abi.ContextOptions), self._threads, self._device
            )
            context = c_void_p()
            self._check(self._create_context(byref(options), byref(context)))
            return context

    def _check(self, status: int) -> None:
        if status != 0:
            raise RunError(self._last_error().decode(errors="replace"), status)


class Allocation:
    """Frees an output when its last user is gone, and keeps the library loaded until then."""

    def __init__(self, library: Library, output: _abi.Tensor) -> None:
        on_collection(self, library.free, output)
