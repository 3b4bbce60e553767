"""A compiled model as a Python callable."""

import ctypes
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

from tecc import _abi
from tecc._arrays import ArrayCaller
from tecc._dlpack import Borrowed
from tecc._errors import Error
from tecc._library import Allocation, Library, Runner
from tecc._state import State
from tecc._tensors import adopt, borrow_input, borrow_output, is_torch

StrPath: TypeAlias = str | os.PathLike[str]

_MOST_THREADS = 2**31 - 1


@dataclass(frozen=True)
class TensorInfo:
    """An input or an output. A size that is not fixed is a text, such as "batch" or "past + 1"."""

    name: str
    dtype: str
    shape: tuple[int | str, ...]
    labels: tuple[int | str, ...] = ()
    """Of a classifier's output: the classes along its last axis, or that its integers stand for."""


class Model:
    """A compiled model, from `tecc.load` or `tecc.compile`. Any number of threads may call it."""

    def __init__(self, path: StrPath, *, threads: int | None = None, device: int = 0) -> None:
        if threads is not None and not 1 <= operator.index(threads) <= _MOST_THREADS:
            raise ValueError(f"threads must be at least 1, not {threads}")
        self._path = Path(path).absolute()
        self._library = Library(self._path, threads, device)
        signature = self._library.signature
        self._inputs = tuple(map(_describe, signature.inputs[: signature.input_count]))
        self._outputs = tuple(
            _describe(signature.outputs[index], _labels_of(signature, index))
            for index in range(signature.output_count)
        )
        self._input_names, self._output_names = _names(self._inputs), _names(self._outputs)
        self._output_set = frozenset(self._output_names)
        states = signature.states[: signature.state_count] if signature.has("states") else []
        self._states = tuple(map(_describe, states))
        self._array_caller = ArrayCaller(self._library)

    @property
    def path(self) -> Path:
        return self._path

    @property
    def target(self) -> Literal["cpu", "cuda"]:
        return "cpu" if self._library.signature.device_type == _abi.CPU else "cuda"

    @property
    def arch(self) -> str:
        """What its code is for: of several processors, the one that was chosen for this machine."""
        signature = self._library.signature
        return _text((signature.has("chosen_arch") and signature.chosen_arch) or signature.arch)

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return self._inputs

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return self._outputs

    @property
    def states(self) -> tuple[TensorInfo, ...]:
        """What the library keeps from step to step, if it was compiled with a state."""
        return self._states

    def new_state(self) -> State:
        """A fresh one. Calling it runs a step."""
        if not self._states:
            raise Error(f"{self._path} keeps no state: compile it with --state")
        return State(self, self._library, self._by_name, self._run)

    @property
    def metadata(self) -> dict[str, str]:
        """The keys and values that the model's author put into its file."""
        signature = self._library.signature
        items = signature.metadata[: signature.metadata_count] if signature.has("metadata") else []
        return {_text(i.key): _text(ctypes.string_at(i.value, i.value_size)) for i in items}

    def check_hardware(self) -> None:
        """Raises RunError unless this machine's processor, or driver and GPU, suit the library."""
        self._library.check_hardware()

    def __repr__(self) -> str:
        inputs, outputs = _summarize(self._inputs), _summarize(self._outputs)
        return f"<tecc.Model for {self.target}: ({inputs}) -> ({outputs})>"

    def __reduce__(self) -> Any:
        raise TypeError("a loaded model cannot be pickled: pass its path, and load that")

    def __call__(self, /, *inputs: Any, **named_inputs: Any) -> Any:
        """Takes the inputs in order or by name. Gives the only output, or a tuple of them all."""
        is_in_order = len(inputs) == len(self._inputs) and not named_inputs
        results = self._array_caller.run(inputs) if is_in_order else None
        results = results or self._run(self._by_name(inputs, named_inputs), None)
        return results[0] if len(results) == 1 else tuple(results)

    def run(
        self, inputs: Mapping[str, Any], *, out: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Gives every output by name. Those that `out` has are written into its buffers."""
        results = self._run(inputs, out)
        return {name: results[index] for index, name in enumerate(self._output_names)}

    def _by_name(self, inputs: Sequence[Any], named_inputs: dict[str, Any]) -> dict[str, Any]:
        if len(inputs) > len(self._inputs):
            raise TypeError(f"got {len(inputs)} inputs, but the model takes {_names(self._inputs)}")
        for name, value in zip(self._input_names, inputs, strict=False):
            if name in named_inputs:
                raise TypeError(f"the input '{name}' is given twice")
            named_inputs[name] = value
        return named_inputs

    def _run_arrays(
        self, inputs: Mapping[str, Any], out: Mapping[str, Any] | None, step: Runner | None = None
    ) -> list[Any] | None:
        """None unless the call is right, and has only arrays on the host that need no copy."""
        if len(inputs) != len(self._inputs) or (out and not self._output_set.issuperset(out)):
            return None
        buffers = [out.get(name) for name in self._output_names] if out else None
        return self._array_caller.run(
            [inputs.get(name) for name in self._input_names], buffers, step
        )

    def _run(
        self, inputs: Mapping[str, Any], out: Mapping[str, Any] | None, step: Runner | None = None
    ) -> list[Any]:
        """A state's `step` takes the place of the library's run."""
        if (results := self._run_arrays(inputs, out, step)) is not None:
            return results
        _check_known(out or {}, self._output_names, "output")
        _check_known(inputs, self._input_names, "input")
        if missing := [name for name in self._input_names if name not in inputs]:
            raise TypeError(f"the inputs {missing} are missing")
        return self._run_through_dlpack(step or self._library.run, inputs, out or {})

    def _run_through_dlpack(
        self, run: Runner, inputs: Mapping[str, Any], out: Mapping[str, Any]
    ) -> list[Any]:
        arguments = [borrow_input(inputs[info.name], info.name) for info in self._inputs]
        buffers = {name: borrow_output(value, name) for name, value in out.items()}

        device = _device_of([*arguments, *buffers.values()])
        outputs = (_abi.Tensor * len(self._outputs))()
        allocations = {}
        for index, info in enumerate(self._outputs):
            if info.name in buffers:
                outputs[index] = buffers[info.name].tensor
            else:
                outputs[index].device = device
                allocations[index] = Allocation(self._library, outputs[index])
        tensors = (_abi.Tensor * len(arguments))(*(argument.tensor for argument in arguments))
        run(tensors, outputs)

        as_torch = any(map(is_torch, [*inputs.values(), *out.values()]))
        return [
            adopt(outputs[index], info.dtype, allocations[index], as_torch)
            if index in allocations
            else out[info.name]
            for index, info in enumerate(self._outputs)
        ]


def load(path: StrPath, *, threads: int | None = None, device: int = 0) -> Model:
    """Loads a library that tecc compiled.

    `threads` is how many a call of a cpu model uses, and `device` is a cuda model's GPU.
    """
    return Model(path, threads=threads, device=device)


def _text(encoded: bytes) -> str:
    return encoded.decode(errors="surrogateescape")


def _labels_of(signature: _abi.Signature, output: int) -> tuple[int | str, ...]:
    if not signature.has("output_labels") or not signature.output_labels:
        return ()
    labels = signature.output_labels[output]
    if labels.names:
        return tuple(map(_text, labels.names[: labels.count]))
    return tuple(labels.numbers[: labels.count])


def _describe(info: _abi.TensorInfo, labels: tuple[int | str, ...] = ()) -> TensorInfo:
    dims = info.dims[: info.ndim]
    shape = tuple(dim.size if dim.size >= 0 else dim.name.decode(errors="replace") for dim in dims)
    return TensorInfo(_text(info.name), info.type_name.decode(), shape, labels)


def _names(infos: Sequence[TensorInfo]) -> list[str]:
    return [info.name for info in infos]


def _summarize(infos: Sequence[TensorInfo]) -> str:
    return ", ".join(f"{i.name}: {i.dtype}[{', '.join(map(str, i.shape))}]" for i in infos)


def _check_known(given: Mapping[str, Any], names: list[str], role: str) -> None:
    if given and (unknown := given.keys() - names):
        raise TypeError(f"there is no {role} {unknown.pop()!r}; the {role}s are {names}")


def _device_of(tensors: Iterable[Borrowed]) -> _abi.Device:
    """Where new outputs go: to the GPU of the first tensor that is on one, or else to the host."""
    for borrowed in tensors:
        if borrowed.tensor.device.type in _abi.GPU_DEVICES:
            return _abi.Device(_abi.CUDA, borrowed.tensor.device.id)
    return _abi.Device(_abi.CPU, 0)
