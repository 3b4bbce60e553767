"""Hands an `onnx.ModelProto` to the compiler, with its external data."""

import copy
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

from tecc._errors import CompileError
from tecc._model import StrPath

_LARGEST_MESSAGE = 2**31 - 1
_ALIGNMENT = 64


class ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


def save_model(model: ModelProto, path: Path, base_dir: StrPath | None) -> None:
    """Leaves `model` as it is. Its external data, if any, goes into one file beside `path`."""
    from google.protobuf.message import EncodeError  # type: ignore[import-untyped]

    try:
        serialized = model.SerializeToString()
    except (EncodeError, ValueError):  # how protobuf's implementations refuse over 2 GB
        serialized = None
    # Every external tensor has the key "location", so most models need no closer look.
    if serialized is None or len(serialized) > _LARGEST_MESSAGE or b"location" in serialized:
        serialized = _with_data_in(path.with_suffix(".data"), model, base_dir).SerializeToString()
    path.write_bytes(serialized)


def axes_among(names: Sequence[str], model: Any) -> list[str]:
    """The values that are an op's `axis` or `axes`, which tecc must know while it compiles."""
    import onnx

    axes = set()
    for node in model.graph.node:
        if onnx.defs.has(node.op_type, node.domain):
            formals = onnx.defs.get_schema(node.op_type, node.domain).inputs
            pairs = zip(node.input, formals, strict=False)
            axes |= {name for name, formal in pairs if formal.name in ("axis", "axes")}
    return [name for name in names if name in axes]


def tensors_in(message: Any) -> Iterator[Any]:
    if message.DESCRIPTOR.name == "TensorProto":
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if hasattr(value, "DESCRIPTOR") else value:
                yield from tensors_in(child)


def _load(tensor: Any, base_dir: StrPath | None) -> None:
    import onnx

    entries = {entry.key: entry.value for entry in tensor.external_data}
    folder = Path(entries.get("basepath", "") if base_dir is None else base_dir).resolve()
    try:
        onnx.external_data_helper.load_external_data_for_tensor(tensor, str(folder))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise CompileError(
            f"cannot read the external data '{entries.get('location')}' in {folder}: give its "
            f"folder as base_dir, or the model as a path ({error})"
        ) from None


def _with_data_in(path: Path, model: ModelProto, base_dir: StrPath | None) -> ModelProto:
    from onnx import external_data_helper

    model = copy.deepcopy(model)
    with path.open("wb") as file:
        for tensor in tensors_in(model):
            if external_data_helper.uses_external_data(tensor) and not tensor.HasField("raw_data"):
                _load(tensor, base_dir)
            if not tensor.HasField("raw_data"):
                continue
            file.write(bytes(-file.tell() % _ALIGNMENT))
            offset = file.tell()
            length = file.write(tensor.raw_data)
            external_data_helper.set_external_data(tensor, path.name, offset, length)
            tensor.ClearField("raw_data")
    return model
