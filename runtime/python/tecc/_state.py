"""What a model keeps from step to step."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from ctypes import Array, byref, c_int64, c_size_t
from typing import TYPE_CHECKING, Any, TypeAlias

from tecc import _abi
from tecc._library import Allocation, Library, Runner
from tecc._tensors import adopt, borrow_input

if TYPE_CHECKING:
    from tecc._model import Model

Named: TypeAlias = Mapping[str, Any]


class State:
    """From `Model.new_state`. It is called like the model, and serves one thread at a time."""

    def __init__(
        self,
        model: "Model",
        library: Library,
        by_name: Callable[[Sequence[Any], dict[str, Any]], Named],
        run_with: Callable[[Named, Named | None, Runner], list[Any]],
    ) -> None:
        self._model = model
        self._library = library
        self._by_name = by_name
        self._run_with = run_with
        self._handle = library.create_state(self)

    def __reduce__(self) -> Any:
        raise TypeError("a state cannot be pickled: store its tensors")

    def __call__(self, /, *inputs: Any, **named_inputs: Any) -> Any:
        """Takes a step. Gives the only output, or a tuple of them all."""
        results = self._run_with(self._by_name(inputs, named_inputs), None, self._step)
        return results[0] if len(results) == 1 else tuple(results)

    def run(self, inputs: Named, *, out: Named | None = None) -> dict[str, Any]:
        """Takes a step, as `Model.run` does a run."""
        results = self._run_with(inputs, out, self._step)
        return {
            info.name: result for info, result in zip(self._model.outputs, results, strict=True)
        }

    @property
    def length(self) -> int:
        """How many positions its growing tensors hold."""
        length = c_int64()
        self._library.call("state_length", self._handle, byref(length))
        return length.value

    def reset(self) -> None:
        self._library.call("state_reset", self._handle)

    def truncate(self, length: int) -> None:
        """Keeps the first `length` positions."""
        self._library.call("state_truncate", self._handle, _as_int64(length))

    def reorder(self, samples: Iterable[int]) -> None:
        """Sample i becomes what sample `samples[i]` was. There may be more of them, or fewer."""
        numbers = [_as_int64(sample) for sample in samples]
        array = (c_int64 * len(numbers))(*numbers)
        self._library.call("state_reorder", self._handle, array, c_size_t(len(array)))

    def copy(self) -> "State":
        other = self._model.new_state()
        self._library.call("state_copy", other._handle, self._handle)
        return other

    __copy__ = copy

    def __getitem__(self, name: str) -> Any:
        """A NumPy copy of one of `Model.states`."""
        index, tensor = self._index_of(name), _abi.Tensor()
        allocation = Allocation(self._library, tensor)
        self._library.call("state_get", self._handle, c_size_t(index), byref(tensor))
        return adopt(tensor, self._model.states[index].dtype, allocation, False)

    def __setitem__(self, name: str, value: Any) -> None:
        index, borrowed = c_size_t(self._index_of(name)), borrow_input(value, name)
        self._library.call("state_set", self._handle, index, byref(borrowed.tensor))

    def _index_of(self, name: str) -> int:
        names = [info.name for info in self._model.states]
        if name not in names:
            raise KeyError(f"there is no state {name!r}; the states are {names}")
        return names.index(name)

    def _step(self, inputs: "Array[_abi.Tensor]", outputs: "Array[_abi.Tensor]") -> None:
        counts = c_size_t(len(inputs)), c_size_t(len(outputs))
        self._library.call("step", self._handle, inputs, counts[0], outputs, counts[1])


def _as_int64(number: int) -> c_int64:
    """ctypes would let a larger one wrap around."""
    return c_int64(max(-1, min(operator.index(number), 2**63 - 1)))
