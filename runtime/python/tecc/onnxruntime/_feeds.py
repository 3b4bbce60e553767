"""Inputs as ONNX Runtime takes them, and outputs as it gives them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tecc import TensorInfo
from tecc._dlpack import Borrowed
from tecc.onnxruntime._description import Declaration, Description, Dims
from tecc.onnxruntime._errors import InvalidArgument
from tecc.onnxruntime._libraries import Variant


def shape_of(tensor: Any) -> tuple[int, ...]:
    if hasattr(tensor, "shape"):
        return tuple(tensor.shape)
    borrowed = Borrowed(tensor)
    return tuple(borrowed.tensor.shape[: borrowed.tensor.ndim])


def as_tensors(feed: Mapping[str, Any], description: Description) -> dict[str, Any]:
    """Lists take their input's type. An array keeps its own, and the library checks that."""
    if missing := [each.name for each in description.inputs if each.name not in feed]:
        raise ValueError(f"Required inputs ({missing}) are missing from input feed ({list(feed)})")
    declared = {each.name: each for each in description.inputs + description.overridable}
    tensors = {}
    for name, value in feed.items():
        if name not in declared:
            raise InvalidArgument(f"there is no input '{name}'; the inputs are {list(declared)}")
        if value is None and declared[name] in description.overridable:
            continue
        if isinstance(value, list | tuple | int | float):
            value = np.array(value, declared[name].dtype)
        elif isinstance(value, np.ndarray | np.generic):
            value = np.asarray(value)
        elif not hasattr(value, "__dlpack__"):
            kind = type(value).__name__
            raise InvalidArgument(f"input '{name}': expected an array or a list, got {kind}")
        tensors[name] = value
    return tensors


def _names_in_conflict(given: Sequence[tuple[Dims, tuple[int, ...]]]) -> set[str]:
    sizes = defaultdict(set)
    for dims, shape in given:
        for dim, size in zip(dims, shape, strict=False):
            if isinstance(dim, str):
                sizes[dim].add(size)
    return {name for name, found in sizes.items() if len(found) > 1 and name != "?"}


def variant_for(tensors: Mapping[str, Any], description: Description, usual: Variant) -> Variant:
    """ONNX Runtime holds a scalar to no rank, and does not tie sizes that have the same name."""
    declared = [d for d in description.inputs + description.overridable if d.name in tensors]
    given = {
        each.name: (usual.shapes.get(each.name, each.dims), shape_of(tensors[each.name]))
        for each in declared
    }
    untied = _names_in_conflict([(dims or [], shape) for dims, shape in given.values()])
    variant = Variant(dict(usual.shapes))
    for name, (dims, shape) in given.items():
        if name in description.axes:
            variant.constants[name] = np.asarray(tensors[name]).tolist()
        elif dims == [] and shape:
            variant.shapes[name] = [1 if size == 1 else None for size in shape]
        elif dims is None:
            variant.shapes[name] = [None] * len(shape)
        elif untied.intersection(dims):
            variant.shapes[name] = [None if dim in untied else dim for dim in dims]
    variant.overrides = [each.name for each in description.overridable if each.name in tensors]
    return variant


def has_labels(declared: Declaration) -> bool:
    return declared.type.startswith("seq(map(") or declared.type == "tensor(string)"


def with_labels(output: Any, declared: Declaration, info: TensorInfo) -> Any:
    """A classifier's library gives plain scores, and numbers in the place of names."""
    if not has_labels(declared):
        return output
    if declared.type == "tensor(string)":
        return np.array(info.labels, object)[output]
    rows = output.reshape(-1, len(info.labels)).tolist()
    return [dict(zip(info.labels, row, strict=True)) for row in rows]
