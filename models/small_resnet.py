"""Writes a narrow ResNet-18 with seeded weights, an input for it, and the expected output.

The folder gets model.onnx, and input.bin and expected.bin as raw float32. The expected output
comes from ONNX Runtime.
"""

import argparse
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

IMAGE_SHAPE = (1, 3, 64, 64)
STAGE_WIDTHS = (16, 32, 64, 128)
BLOCKS_PER_STAGE = 2
CLASSES = 10
SEED = 18


class ResNetBuilder:
    """Collects nodes and weights. Each layer takes and returns the names of tensors."""

    def __init__(self, random: np.random.Generator) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self._random = random

    def node(self, op: str, *inputs: str, **attributes: int | list[int]) -> str:
        name = f"{op.lower()}_{len(self.nodes)}"
        node = helper.make_node(op, inputs, [name], name)
        node.attribute.extend(helper.make_attribute(*entry) for entry in attributes.items())
        self.nodes.append(node)
        return name

    def weight(self, values: NDArray[np.float64]) -> str:
        name = f"weight_{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(values.astype(np.float32), name))
        return name

    def normal(self, deviation: float, *shape: int) -> str:
        return self.weight(self._random.normal(0, deviation, shape))

    def conv_norm(self, x: str, inputs: int, outputs: int, size: int, stride: int) -> str:
        kernel = self.normal((inputs * size * size) ** -0.5, outputs, inputs, size, size)
        x = self.node("Conv", x, kernel, strides=[stride] * 2, pads=[size // 2] * 4)
        scale, variance = (self.weight(self._random.uniform(0.5, 1.5, outputs)) for _ in range(2))
        bias, mean = (self.normal(0.1, outputs) for _ in range(2))
        return self.node("BatchNormalization", x, scale, bias, mean, variance)

    def block(self, x: str, inputs: int, outputs: int) -> str:
        stride = 1 if inputs == outputs else 2
        y = self.node("Relu", self.conv_norm(x, inputs, outputs, 3, stride))
        y = self.conv_norm(y, outputs, outputs, 3, 1)
        shortcut = x if inputs == outputs else self.conv_norm(x, inputs, outputs, 1, stride)
        return self.node("Relu", self.node("Add", y, shortcut))

    def network(self, image: str, logits: str) -> None:
        width = STAGE_WIDTHS[0]
        x = self.node("Relu", self.conv_norm(image, IMAGE_SHAPE[1], width, 7, 2))
        x = self.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for stage_width in STAGE_WIDTHS:
            for _ in range(BLOCKS_PER_STAGE):
                x = self.block(x, width, stage_width)
                width = stage_width
        x = self.node("Flatten", self.node("GlobalAveragePool", x))
        classifier = self.normal(width**-0.5, CLASSES, width)
        self.node("Gemm", x, classifier, self.normal(0.1, CLASSES), transB=1)
        self.nodes[-1].output[0] = logits


def small_resnet(random: np.random.Generator) -> onnx.ModelProto:
    builder = ResNetBuilder(random)
    builder.network("image", "logits")
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", *IMAGE_SHAPE[1:]])
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", CLASSES])
    graph = helper.make_graph(builder.nodes, "small_resnet", [image], [logits], builder.weights)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    onnx.checker.check_model(model, full_check=True)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)

    random = np.random.default_rng(SEED)
    onnx.save(small_resnet(random), folder / "model.onnx")
    image = random.standard_normal(IMAGE_SHAPE, dtype=np.float32)
    (logits,) = onnxruntime.InferenceSession(folder / "model.onnx").run(None, {"image": image})
    image.tofile(folder / "input.bin")
    logits.tofile(folder / "expected.bin")


if __name__ == "__main__":
    main()
