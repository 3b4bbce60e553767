"""tecc as an `onnx.backend`. It needs the onnx package.

tests = onnx.backend.test.BackendTest(tecc.backend, __name__)
outputs = tecc.backend.prepare(model, "CPU").run(inputs)
"""

import copy
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend import base

import tecc
from tecc._gpus import architecture_of
from tecc._proto import axes_among

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

_TARGETS = {"CPU": "cpu", "CUDA": "cuda", "CUDA:0": "cuda"}
_OTHER_THAN_NUMBERS = (
    onnx.TensorProto.STRING,
    onnx.TensorProto.COMPLEX64,
    onnx.TensorProto.COMPLEX128,
)
_MOST_VARIANTS_KEPT = 16


def _input_names(model: onnx.ModelProto) -> list[str]:
    constants = {tensor.name for tensor in model.graph.initializer}
    constants |= {tensor.values.name for tensor in model.graph.sparse_initializer}
    return [value.name for value in model.graph.input if value.name not in constants]


def _by_name(inputs: Any, names: Sequence[str]) -> dict[str, Any]:
    if isinstance(inputs, Mapping):
        return dict(inputs)
    values = inputs if isinstance(inputs, Sequence) else [inputs]
    if len(values) != len(names):
        raise TypeError(f"got {len(values)} inputs, but the model takes {list(names)}")
    return dict(zip(names, values, strict=True))


class _Prepared(base.BackendRep):
    """A model with axes among its inputs is compiled as it runs, once for each choice of them."""

    def __init__(self, model: onnx.ModelProto, options: dict[str, Any]) -> None:
        self._names = _input_names(model)
        self._axes = axes_among(self._names, model)
        self._outputs = base.namedtupledict("Outputs", [value.name for value in model.graph.output])
        source = copy.deepcopy(model) if self._axes else model

        @functools.lru_cache(_MOST_VARIANTS_KEPT)
        def compile_with(*constants: bytes) -> tecc.Model:
            variant = copy.deepcopy(source) if constants else source
            variant.graph.initializer.extend(map(onnx.TensorProto.FromString, constants))
            return tecc.compile(variant, **options)

        self._compile_with = compile_with
        if not self._axes:
            compile_with()

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a list, a dict by name, or the only input."""
        named = _by_name(inputs, self._names)
        if missing := [name for name in self._names if name not in named]:
            raise TypeError(f"the inputs {missing} are missing")
        axes = [numpy_helper.from_array(np.asarray(named.pop(name)), name) for name in self._axes]
        model = self._compile_with(*(tensor.SerializeToString() for tensor in axes))
        outputs = model.run(named)
        return self._outputs(*(outputs[info.name] for info in model.outputs))


def supports_device(device: str) -> bool:
    """Whether models can run on "CPU" or "CUDA" here."""
    if _TARGETS.get(device) != "cuda":
        return device in _TARGETS
    return architecture_of(0) is not None


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **options: Any) -> bool:
    """Whether the inputs and outputs are tensors of real numbers. `prepare` judges the ops."""
    types = [value.type for value in (*model.graph.input, *model.graph.output)]
    return device in _TARGETS and all(
        declared.WhichOneof("value") in ("tensor_type", None)
        and declared.tensor_type.elem_type not in _OTHER_THAN_NUMBERS
        for declared in types
    )


def prepare(model: onnx.ModelProto, device: str = "CPU", **options: Any) -> base.BackendRep:
    """The options are those of `tecc.compile`. The precision is fp32 unless they name another."""
    if device not in _TARGETS:
        raise ValueError(f"the device must be 'CPU' or 'CUDA', not {device!r}")
    # ONNX's runner hands a test's tolerances to its backend too.
    options = {name: value for name, value in options.items() if name not in ("rtol", "atol")}
    return _Prepared(model, {"target": _TARGETS[device], "precision": "fp32", **options})


def run_model(
    model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Any
) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Any,
    device: str = "CPU",
    outputs_info: object = None,  # tecc infers it
    *,
    opset_version: int | None = None,
    **options: Any,
) -> tuple[Any, ...]:
    """Runs one node on NumPy arrays, by default in the newest opset."""
    arrays = _by_name(inputs, [name for name in node.input if name])
    declared_inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in arrays.items()
    ]
    declared_outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    graph = helper.make_graph([node], node.op_type, declared_inputs, declared_outputs)
    opsets = {"": onnx.defs.onnx_opset_version()}
    opsets[node.domain] = opset_version or opsets.get(node.domain, 1)
    imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    return run_model(helper.make_model(graph, opset_imports=imports), arrays, device, **options)
