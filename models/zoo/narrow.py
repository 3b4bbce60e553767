"""Writes the benchmark's models with narrow weights, as ONNX Runtime's tools make them.

Usage: python -m models.zoo.narrow FOLDER [MODEL...]
"""

import logging
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import onnx
from numpy.typing import NDArray

from models.zoo.folders import write_missing

type Feed = dict[str, NDArray[Any]]


def quantize_statically(source: Path, target: Path, feed: Feed, layout: str) -> None:
    from onnxruntime import quantization

    class Samples:
        get_next = partial(next, iter([feed]), None)

    onnx.save(onnx.load(source), target)  # the next step loses external data
    quantization.quant_pre_process(target, target, skip_symbolic_shape=True)
    quantization.quantize_static(
        target,
        target,
        Samples(),
        quant_format=quantization.QuantFormat[layout],
        activation_type=quantization.QuantType.QUInt8,
        per_channel=True,
        reduce_range=True,  # without VNNI, ONNX Runtime's sums of larger weights saturate
    )


def quantize_dynamically(source: Path, target: Path, _feed: Feed) -> None:
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(source, target, per_channel=True, reduce_range=True)


def to_four_bits(source: Path, target: Path, _feed: Feed) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(
        onnx.load(source), block_size=32, is_symmetric=True, accuracy_level=4
    )
    quantizer.process()
    onnx.save(quantizer.model.model, target)


def to_half(source: Path, target: Path, _feed: Feed) -> None:
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), target)


@dataclass(frozen=True)
class Recipe:
    architecture: str
    convert: Callable[[Path, Path, Feed], None]
    tolerance: float = 0.15
    """One value that rounds the other way changes many after it, so right answers lie far apart."""


MODELS = {
    "resnet50_qdq": Recipe("resnet50", partial(quantize_statically, layout="QDQ")),
    "efficientnet_b0_qdq": Recipe("efficientnet_b0", partial(quantize_statically, layout="QDQ")),
    "mobilenet_v2_qoperator": Recipe(
        "mobilenet_v2", partial(quantize_statically, layout="QOperator")
    ),
    "bert_base_dynamic": Recipe("bert_base", quantize_dynamically),
    "minilm_dynamic": Recipe("minilm", quantize_dynamically),
    "llama_135m_int4": Recipe("llama_135m", to_four_bits),
    "gpt2_fp16": Recipe("gpt2", to_half, tolerance=1e-2),
}


def export(name: str, folder: Path) -> None:
    from models.pretrained.data_sets import write_data_sets
    from models.zoo.export import export as export_floats

    recipe = MODELS[name]
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        export_floats(recipe.architecture, Path(scratch))
        for source in Path(scratch).iterdir():
            workload = folder / source.name.replace(recipe.architecture, name)
            workload.mkdir()
            declared = onnx.load(source / "model.onnx", load_external_data=False).graph.input
            feed = {
                entry.name: onnx.numpy_helper.to_array(
                    onnx.load_tensor(source / f"test_data_set_0/input_{index}.pb")
                )
                for index, entry in enumerate(declared)
            }
            recipe.convert(source / "model.onnx", workload / "model.onnx", feed)
            write_data_sets(workload, [list(feed.values())])
            (workload / "tolerance").write_text(f"{recipe.tolerance}\n")


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # the quantisers report on every node
    write_missing(Path(sys.argv[1]), sys.argv[2:], MODELS, export)
