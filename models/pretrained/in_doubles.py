"""Evaluates a model of 1-D convolutions in float64, where another engine's rounding would show."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from torch.nn import functional

type Array = NDArray[Any]


def convolve(function: Callable[..., Any], operands: Sequence[Array], **attributes: Any) -> Array:
    """ONNX's own convolutions are loops in Python, so PyTorch stands in."""
    before, after = attributes["pads"] or (0, 0)
    if before != after or attributes.get("output_padding"):
        raise NotImplementedError("a convolution must pad both ends alike")
    result = function(
        *(torch.from_numpy(array.copy()) for array in operands),
        stride=attributes["strides"] or 1,
        padding=before,
        dilation=attributes["dilations"] or 1,
        groups=int(attributes["group"]),
    )
    return np.asarray(result)


class Conv(OpRun):
    def _run(self, *operands: Array, **attributes: Any) -> tuple[Array]:
        return (convolve(functional.conv1d, operands, **attributes),)


class ConvTranspose(OpRun):
    def _run(self, *operands: Array, **attributes: Any) -> tuple[Array]:
        return (convolve(functional.conv_transpose1d, operands, **attributes),)


class GatherElements(OpRun):
    """ONNX's own takes no negative axis."""

    def _run(self, data: Array, indices: Array, axis: int = 0) -> tuple[Array]:
        return (np.take_along_axis(data, indices, axis),)


def retyped(array: Array, old: type, new: type) -> Array:
    return array.astype(new) if array.dtype == old else array


def widen(model: onnx.ModelProto) -> None:
    attributes = [attribute for node in model.graph.node for attribute in node.attribute]
    constants = [attribute.t for attribute in attributes if attribute.HasField("t")]
    for tensor in [*model.graph.initializer, *constants]:
        array = retyped(onnx.numpy_helper.to_array(tensor), np.float32, np.float64)
        tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    for attribute in attributes:
        if attribute.name in ("to", "dtype") and attribute.i == onnx.TensorProto.FLOAT:
            attribute.i = onnx.TensorProto.DOUBLE


def evaluate_in_doubles(path: Path, inputs: Sequence[Array]) -> list[Array]:
    """Takes and gives the model's own types."""
    model = onnx.load(path)
    widen(model)
    evaluator = ReferenceEvaluator(model, new_ops=[Conv, ConvTranspose, GatherElements])
    wide = [retyped(array, np.float32, np.float64) for array in inputs]
    outputs = evaluator.run(None, dict(zip(evaluator.input_names, wide, strict=True)))
    return [retyped(np.asarray(array), np.float64, np.float32) for array in outputs]
