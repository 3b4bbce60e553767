"""What a model's file says of itself. It is kept in the cache, so a later start parses nothing."""

from dataclasses import dataclass, field
from typing import Any, TypeAlias

from tecc._proto import axes_among, tensors_in

Dims: TypeAlias = list[int | str | None]

_FIRST_IR_WITH_OVERRIDES = 4
_NO_VERSION = 2**63 - 1


@dataclass
class NodeArg:
    name: str
    type: str
    shape: Dims


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


@dataclass
class Declaration:
    """An input or an output. `dims` is None if the file gives it no shape."""

    name: str
    type: str
    dtype: str = ""
    dims: Dims | None = None
    denotations: list[str] = field(default_factory=list)

    def as_node_arg(self) -> NodeArg:
        return NodeArg(self.name, self.type, list(self.dims or ()))


@dataclass
class Description:
    inputs: list[Declaration]
    overridable: list[Declaration]
    outputs: list[Declaration]
    metadata: ModelMetadata
    axes: list[str]
    """The inputs whose values tecc must know while it compiles."""
    external_files: list[str]

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Description":
        for role in ("inputs", "overridable", "outputs"):
            fields[role] = [Declaration(**each) for each in fields[role]]
        fields["metadata"] = ModelMetadata(**fields["metadata"])
        return cls(**fields)


def _text(text: str | bytes) -> str:
    """Protobuf gives bytes for what is not UTF-8."""
    return text if isinstance(text, str) else text.decode(errors="surrogateescape")


def _element_name(code: int) -> str:
    import onnx

    return str(onnx.TensorProto.DataType.Name(code)).lower()


def _type_name(declared: Any) -> str:
    match declared.WhichOneof("value"):
        case "tensor_type":
            return f"tensor({_element_name(declared.tensor_type.elem_type)})"
        case "sequence_type":
            return f"seq({_type_name(declared.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_type_name(declared.optional_type.elem_type)})"
        case "map_type":
            keys, values = declared.map_type.key_type, declared.map_type.value_type
            return f"map({_element_name(keys)},{_type_name(values)})"
    return ""


def _size(dim: Any) -> int | str | None:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return int(dim.dim_value)
    return _text(dim.dim_param) or None


def _declare(value: Any) -> Declaration:
    import onnx

    declaration = Declaration(_text(value.name), _type_name(value.type))
    tensor = value.type.tensor_type
    if tensor.elem_type:
        declaration.dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    if tensor.HasField("shape"):
        declaration.dims = [_size(dim) for dim in tensor.shape.dim]
        declaration.denotations = [_text(dim.denotation).upper() for dim in tensor.shape.dim]
    return declaration


def describe(model: Any) -> Description:
    """`model` is an `onnx.ModelProto`."""
    graph = model.graph
    constants = {tensor.name for tensor in graph.initializer}
    constants |= {tensor.values.name for tensor in graph.sparse_initializer}
    inputs = [_declare(value) for value in graph.input if value.name not in constants]
    has_overrides = model.ir_version >= _FIRST_IR_WITH_OVERRIDES
    overridable = [_declare(v) for v in graph.input if has_overrides and v.name in constants]
    entries = [entry for tensor in tensors_in(model) for entry in tensor.external_data]
    texts = model.producer_name, graph.name, graph.doc_string, model.domain, model.doc_string
    producer, name, graph_description, domain, description = map(_text, texts)
    return Description(
        inputs,
        overridable,
        [_declare(value) for value in graph.output],
        ModelMetadata(
            producer,
            name,
            graph_description,
            domain,
            description,
            model.model_version if model.HasField("model_version") else _NO_VERSION,
            {_text(entry.key): _text(entry.value) for entry in model.metadata_props},
        ),
        axes_among([each.name for each in inputs + overridable], model),
        sorted({_text(entry.value) for entry in entries if entry.key == "location"}),
    )
