"""Writes each op as a model of its own, at a size that real models give it.

A model is as slow as its worst kernel, and a mean over whole models hides that.

Usage: python -m models.zoo.single_ops FOLDER [CASE...]
"""

import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray

from models.pretrained.data_sets import write_data_sets
from models.zoo.folders import write_missing

type Array = NDArray[Any]
type Shape = tuple[int, ...]

OPSET = 24


@dataclass(frozen=True)
class Random:
    """Evenly spread numbers: an input of the model, or a weight."""

    shape: Shape
    dtype: DTypeLike = np.float32
    low: float = -2
    high: float = 2
    is_weight: bool = False

    def draw(self, generator: np.random.Generator) -> Array:
        numbers = generator.uniform(self.low, self.high, self.shape)
        return (numbers > 0 if self.dtype is bool else numbers).astype(self.dtype)


@dataclass(frozen=True)
class Fed:
    """An input of the model with these very numbers."""

    numbers: Array


type Operand = Random | Fed | Array | None


@dataclass(frozen=True)
class Case:
    op: str
    operands: tuple[Operand, ...]
    attributes: dict[str, Any] = field(default_factory=dict)
    results: int = 1
    opset: int = OPSET


def case(op: str, *operands: Operand, results: int = 1, opset: int = OPSET, **named: Any) -> Case:
    return Case(op, operands, named, results, opset)


def floats(*shape: int, low: float = -2, high: float = 2) -> Random:
    return Random(shape, np.float32, low, high)


def weight(*shape: int, low: float = -0.1) -> Random:
    return Random(shape, np.float32, low, 0.1, is_weight=True)


def below(end: int, *shape: int, dtype: DTypeLike = np.int64) -> Random:
    return Random(shape, dtype, 0, end)


def ints(*numbers: int) -> Array:
    return np.array(numbers, np.int64)


def reals(*numbers: float) -> Array:
    return np.array(numbers, np.float32)


def scalar(number: float, dtype: DTypeLike = np.float32) -> Array:
    return np.array(number, dtype)


def distinct(end: int, *shape: int) -> Fed:
    return Fed(np.random.default_rng(0).permutation(end)[: np.prod(shape)].reshape(shape))


def boxes(count: int, extent: float, largest: float) -> Array:
    generator = np.random.default_rng(0)
    corners = generator.uniform(0, extent - largest, (count, 2))
    sides = generator.uniform(largest / 8, largest, (count, 2))
    return np.hstack([corners, corners + sides]).astype(np.float32)


IMAGE = floats(1, 64, 112, 112)
FEATURES = floats(1, 256, 28, 28)
TOKENS = floats(4, 256, 768)
POSITIVE = floats(4, 256, 768, low=0.1, high=4)
FRACTIONS = floats(4, 256, 768, low=-0.99, high=0.99)
MASK = Random((4, 256, 768), bool)
WORDS = below(1 << 20, 4, 256, 768, dtype=np.int32)
BYTES = below(256, 1, 64, 112, 112, dtype=np.uint8)
LOGITS = floats(32, 32000)
CHANNELS = weight(64, low=0.01)
STEP = (scalar(0.02), scalar(128, np.uint8))


def by_name(ops: str, *operands: Operand, **attributes: Any) -> dict[str, Case]:
    return {op: case(op, *operands, **attributes) for op in ops.split()}


POINTWISE = {
    **by_name("Abs Asinh Atan Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid", TOKENS),
    **by_name("HardSwish IsInf IsNaN LeakyRelu Mish Neg Relu Round Selu Shrink Sigmoid", TOKENS),
    **by_name("Sign Sin Sinh Softplus Softsign Swish Tanh ThresholdedRelu", TOKENS),
    **by_name("Log Reciprocal Sqrt", POSITIVE),
    **by_name("Acos Asin Atanh Tan", FRACTIONS),
    **by_name("Add Div Equal Greater GreaterOrEqual Less LessOrEqual Mul Sub", TOKENS, POSITIVE),
    **by_name("Max Mean Min Sum", TOKENS, TOKENS, TOKENS),
    **by_name("And Or Xor", MASK, MASK),
    **by_name("BitwiseAnd BitwiseOr BitwiseXor", WORDS, WORDS),
    "Acosh": case("Acosh", floats(4, 256, 768, low=1, high=9)),
    "Add_int64": case("Add", below(999, 1024, 512), below(999, 512)),
    "BitShift": case("BitShift", BYTES, scalar(4, np.uint8), direction="RIGHT"),
    "BitwiseNot": case("BitwiseNot", WORDS),
    "Cast_bool": case("Cast", MASK, to=onnx.TensorProto.FLOAT),
    "Cast_double": case("Cast", TOKENS, to=onnx.TensorProto.DOUBLE),
    "Cast_half": case("Cast", TOKENS, to=onnx.TensorProto.FLOAT16),
    "Cast_int64": case("Cast", floats(4, 256, 768, high=99), to=onnx.TensorProto.INT64),
    "Clip": case("Clip", IMAGE, scalar(0), scalar(1)),
    "Div_int32": case("Div", WORDS, scalar(91, np.int32)),
    "Mod": case("Mod", below(1 << 20, 1024, 512), scalar(91, np.int64)),
    "Mod_float": case("Mod", TOKENS, POSITIVE, fmod=1),
    "Not": case("Not", MASK),
    "PRelu": case("PRelu", IMAGE, weight(64, 1, 1)),
    "Pow": case("Pow", POSITIVE, TOKENS),
    "Pow_gamma": case("Pow", POSITIVE, scalar(2.2)),
    "Where": case("Where", MASK, TOKENS, TOKENS),
    "QuantizeLinear": case("QuantizeLinear", IMAGE, *STEP),
    "DequantizeLinear": case("DequantizeLinear", BYTES, *STEP),
    "DynamicQuantizeLinear": case("DynamicQuantizeLinear", TOKENS, results=3),
}

REDUCTIONS = {
    **by_name("ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean", TOKENS, ints(-1)),
    **by_name("ReduceMin ReduceSum ReduceSumSquare", TOKENS, ints(-1)),
    **by_name("ArgMax ArgMin Hardmax LogSoftmax Softmax", LOGITS, axis=-1),
    **by_name("GlobalAveragePool GlobalMaxPool MeanVarianceNormalization", IMAGE),
    **by_name("InstanceNormalization", IMAGE, CHANNELS, CHANNELS),
    **by_name("LayerNormalization RMSNormalization", TOKENS, weight(768)),
    "ArgMax_channels": case("ArgMax", floats(1, 19, 256, 256), axis=1),
    "ArgMax_classes": case("ArgMax", floats(1, 8400, 80), axis=2),
    "BatchNormalization": case("BatchNormalization", IMAGE, *[CHANNELS] * 4),
    "CumSum": case("CumSum", TOKENS, scalar(-1, np.int64)),
    "CumSum_columns": case("CumSum", TOKENS, scalar(1, np.int64)),
    "GlobalLpPool": case("GlobalLpPool", IMAGE, opset=21),
    "GroupNormalization": case("GroupNormalization", IMAGE, CHANNELS, CHANNELS, num_groups=8),
    "LRN": case("LRN", floats(1, 96, 55, 55), size=5),
    "LpNormalization": case("LpNormalization", TOKENS),
    "NegativeLogLikelihoodLoss": case("NegativeLogLikelihoodLoss", LOGITS, below(32000, 32)),
    "ReduceLogSum": case("ReduceLogSum", POSITIVE, ints(-1)),
    "ReduceMax_all": case("ReduceMax", TOKENS),
    "ReduceMax_channels": case("ReduceMax", IMAGE, ints(1)),
    "ReduceMean_tokens": case("ReduceMean", TOKENS, ints(1)),
    "ReduceProd": case("ReduceProd", floats(4, 256, 768, low=0.99, high=1.01), ints(-1)),
    "ReduceSum_all": case("ReduceSum", POSITIVE),
    "ReduceSum_short": case("ReduceSum", floats(200000, 3), ints(-1)),
    "Softmax_channels": case("Softmax", floats(1, 19, 256, 256), axis=1),
    "Softmax_short": case("Softmax", floats(4, 8400, 16)),
    "SoftmaxCrossEntropyLoss": case("SoftmaxCrossEntropyLoss", LOGITS, below(32000, 32)),
    "TopK": case("TopK", LOGITS, ints(50), results=2),
    "TopK_neighbours": case("TopK", floats(1024, 1024), ints(20), results=2),
    "TopK_all": case("TopK", Fed(distinct(50000, 50000).numbers * 1.0), ints(50000), results=2),
}

MOVES = {
    **by_name("Flatten Identity", IMAGE),
    "CenterCropPad": case("CenterCropPad", IMAGE, ints(96, 128), axes=[2, 3]),
    "Col2Im": case("Col2Im", floats(1, 288, 4096), ints(64, 64), ints(3, 3), pads=[1] * 4),
    "Compress": case("Compress", floats(25200, 85), Random((25200,), bool), axis=0),
    "Concat": case("Concat", IMAGE, IMAGE, axis=1),
    "Concat_last": case("Concat", floats(25200, 4), floats(25200, 81), axis=1),
    "DepthToSpace": case("DepthToSpace", IMAGE, blocksize=2),
    "Expand": case("Expand", floats(4, 1, 768), ints(4, 256, 768)),
    "Gather": case("Gather", weight(30000, 768), below(30000, 4, 256)),
    "Gather_last": case("Gather", TOKENS, below(768, 512), axis=2),
    "GatherElements": case("GatherElements", TOKENS, below(768, 4, 256, 256), axis=2),
    "GatherND": case("GatherND", floats(256, 256, 16), below(256, 30000, 2)),
    "NonZero": case("NonZero", Random((512, 512), bool)),
    "OneHot": case("OneHot", below(1000, 1024), scalar(1000, np.int64), reals(0, 1)),
    "Pad": case("Pad", IMAGE, ints(0, 0, 3, 3, 0, 0, 3, 3)),
    "Pad_edge": case("Pad", IMAGE, ints(0, 0, 3, 3, 0, 0, 3, 3), mode="edge"),
    "Pad_reflect": case("Pad", IMAGE, ints(0, 0, 3, 3, 0, 0, 3, 3), mode="reflect"),
    "Pad_wrap": case("Pad", IMAGE, ints(0, 0, 3, 3, 0, 0, 3, 3), mode="wrap"),
    "ReverseSequence": case("ReverseSequence", floats(128, 16, 256), Random((16,), int, 1, 128)),
    "ScatterElements": case(
        "ScatterElements",
        floats(5000, 64),
        below(5000, 8000, 64),
        floats(8000, 64),
        reduction="add",
    ),
    "ScatterND": case("ScatterND", floats(30000, 64), distinct(30000, 8000, 1), floats(8000, 64)),
    "Slice": case("Slice", TOKENS, ints(256), ints(512), ints(2)),
    "Slice_reversed": case("Slice", TOKENS, ints(-1), ints(-999), ints(2), ints(-1)),
    "Slice_strided": case("Slice", IMAGE, ints(0, 1), ints(112, 112), ints(2, 3), ints(2, 2)),
    "SpaceToDepth": case("SpaceToDepth", IMAGE, blocksize=2),
    "Split": case("Split", TOKENS, axis=2, num_outputs=3, results=3),
    "TensorScatter": case(
        "TensorScatter", floats(2, 8, 1024, 64), floats(2, 8, 16, 64), below(1000, 2)
    ),
    "Tile": case("Tile", floats(64, 28, 28), ints(1, 4, 4)),
    "Transpose": case("Transpose", floats(1024, 1024)),
    "Transpose_heads": case("Transpose", floats(4, 256, 12, 64), perm=[0, 2, 1, 3]),
    "Transpose_to_channels_first": case("Transpose", floats(1, 112, 112, 64), perm=[0, 3, 1, 2]),
    "Transpose_to_channels_last": case("Transpose", IMAGE, perm=[0, 2, 3, 1]),
    "Trilu": case("Trilu", floats(1024, 1024)),
    "Unique": case("Unique", below(5000, 50000)),
}

POOL = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
DOUBLED = (None, reals(1, 1, 2, 2))
REGIONS = boxes(100, 28, 14)

WINDOWS = {
    **by_name("AveragePool LpPool MaxPool", IMAGE, **POOL),
    "AffineGrid": case("AffineGrid", floats(4, 2, 3), ints(4, 3, 256, 256)),
    "AveragePool_same": case("AveragePool", FEATURES, kernel_shape=[3, 3], pads=[1] * 4),
    "DeformConv": case(
        "DeformConv", floats(1, 64, 56, 56), weight(64, 64, 3, 3), floats(1, 18, 54, 54)
    ),
    "GridSample": case("GridSample", IMAGE, floats(1, 112, 112, 2, low=-1, high=1)),
    "MaxPool_halving": case("MaxPool", IMAGE, kernel_shape=[2, 2], strides=[2, 2]),
    "MaxPool_indices": case("MaxPool", IMAGE, kernel_shape=[2, 2], strides=[2, 2], results=2),
    "MaxRoiPool": case(
        "MaxRoiPool",
        FEATURES,
        Fed(np.pad(REGIONS, [(0, 0), (1, 0)])),
        pooled_shape=[7, 7],
        opset=21,
    ),
    "MaxUnpool": case(
        "MaxUnpool",
        floats(1, 64, 56, 56),
        Fed(4 * np.arange(64 * 56 * 56).reshape(1, 64, 56, 56)),
        kernel_shape=[2, 2],
        strides=[2, 2],
    ),
    "NonMaxSuppression": case(
        "NonMaxSuppression",
        Fed(boxes(8400, 640, 160)[None]),
        floats(1, 20, 8400, low=-9, high=1),
        *(ints(100), reals(0.5), reals(0.25)),
    ),
    "Resize_cubic": case("Resize", floats(1, 3, 256, 256), *DOUBLED, mode="cubic"),
    "Resize_linear": case("Resize", FEATURES, *DOUBLED, mode="linear"),
    "Resize_nearest": case("Resize", FEATURES, *DOUBLED),
    "Resize_antialias": case(
        "Resize",
        floats(1, 3, 480, 640),
        None,
        None,
        ints(1, 3, 224, 224),
        mode="linear",
        antialias=1,
    ),
    "RoiAlign": case(
        "RoiAlign",
        FEATURES,
        Fed(REGIONS),
        below(1, 100),
        output_height=7,
        output_width=7,
        sampling_ratio=2,
        opset=21,
    ),
}


def recurrent(op: str, gates: int) -> Case:
    weights = [weight(1, gates * 256, 256)] * 2
    return case(op, floats(100, 1, 256, low=-1, high=1), *weights, hidden_size=256)


HEADS = floats(1, 12, 512, 64)
CODES = Random((768, 768), np.int8, -64, 64, is_weight=True)
CODE_STEP = (scalar(0.002), scalar(0, np.int8))
CODE_FILTERS = Random((64, 64, 3, 3), np.int8, -64, 64, is_weight=True)
TOKEN_BYTES = below(256, 256, 768, dtype=np.uint8)

PRODUCTS = {
    "Attention": case("Attention", HEADS, HEADS, HEADS),
    "Attention_causal": case("Attention", HEADS, HEADS, HEADS, is_causal=1),
    "Conv": case("Conv", floats(1, 64, 56, 56), weight(64, 64, 3, 3), pads=[1] * 4),
    "Conv_1d": case("Conv", floats(1, 128, 2048), weight(128, 128, 7), pads=[3, 3]),
    "Conv_depthwise": case("Conv", IMAGE, weight(64, 1, 3, 3), pads=[1] * 4, group=64),
    "Conv_first": case("Conv", floats(1, 3, 224, 224), weight(64, 3, 7, 7), strides=[2, 2]),
    "Conv_last": case("Conv", IMAGE, weight(3, 64, 3, 3), pads=[1] * 4),
    "Conv_pointwise": case("Conv", FEATURES, weight(256, 256, 1, 1)),
    "ConvInteger": case("ConvInteger", BYTES, CODE_FILTERS, STEP[1]),
    "ConvTranspose": case("ConvTranspose", FEATURES, weight(256, 64, 4, 4), strides=[2, 2]),
    "DFT": case("DFT", floats(256, 1024, 1)),
    "Det": case("Det", floats(10000, 3, 3)),
    "Einsum": case("Einsum", HEADS, HEADS, equation="bhqd,bhkd->bhqk"),
    "GRU": recurrent("GRU", 3),
    "Gemm": case("Gemm", floats(1, 2048), weight(1000, 2048), weight(1000), transB=1),
    "LSTM": recurrent("LSTM", 4),
    "MatMul": case("MatMul", TOKENS, weight(768, 768)),
    "MatMul_inputs": case("MatMul", floats(512, 512), floats(512, 512)),
    "MatMul_small": case("MatMul", floats(20000, 4, 4), floats(20000, 4, 4)),
    "MatMul_double": case("MatMul", Random((256, 256), float), Random((256, 256), float)),
    "MatMulInteger": case("MatMulInteger", TOKEN_BYTES, CODES, STEP[1]),
    "QLinearConv": case("QLinearConv", BYTES, *STEP, CODE_FILTERS, *CODE_STEP, *STEP),
    "QLinearMatMul": case("QLinearMatMul", TOKEN_BYTES, *STEP, CODES, *CODE_STEP, *STEP),
    "RNN": recurrent("RNN", 1),
    "RotaryEmbedding": case("RotaryEmbedding", HEADS, *[weight(512, 32)] * 2, below(512, 1, 512)),
    "STFT": case("STFT", floats(1, 160000, 1), scalar(160, np.int64), weight(400)),
}

CASES = POINTWISE | REDUCTIONS | MOVES | WINDOWS | PRODUCTS


def export(name: str, folder: Path) -> None:
    spec = CASES[name]
    generator = np.random.default_rng(0)
    feed: dict[str, Array] = {}
    weights = []
    names = ["" if operand is None else f"x{place}" for place, operand in enumerate(spec.operands)]
    for operand_name, operand in zip(names, spec.operands, strict=True):
        match operand:
            case Fed():
                feed[operand_name] = operand.numbers
            case Random(is_weight=False):
                feed[operand_name] = operand.draw(generator)
            case Random():
                weights.append(onnx.numpy_helper.from_array(operand.draw(generator), operand_name))
            case np.ndarray():
                weights.append(onnx.numpy_helper.from_array(operand, operand_name))
    results = [f"y{place}" for place in range(spec.results)]
    helper = onnx.helper
    inputs = [
        helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(data.dtype), data.shape)
        for key, data in feed.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(result) for result in results]
    node = helper.make_node(spec.op, names, results, **spec.attributes)
    graph = helper.make_graph([node], name, inputs, outputs, weights)
    model = helper.make_model_gen_version(
        graph, opset_imports=[helper.make_opsetid("", spec.opset)]
    )
    onnx.save(onnx.shape_inference.infer_shapes(model), folder / "model.onnx")
    write_data_sets(folder, [list(feed.values())])


if __name__ == "__main__":
    write_missing(Path(sys.argv[1]), sys.argv[2:], CASES, export)
