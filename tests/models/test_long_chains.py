"""Models of 20,000 nodes in a row compile, whatever the nodes are, and give the right answer."""

import numpy as np
import pytest
from onnx import numpy_helper

from tests.harness import CompiledModel, one_arch, parse_model

WIDTH = 8

# The nodes of one link. It reads `x` and the weights `w`, and makes `y`; `a` and `b` are its own.
LINKS = {
    "pointwise": ["{a} = Tanh({x})", "{y} = Add({a}, {w})"],
    "products": ["{a} = MatMul({x}, {w})", "{y} = Relu({a})"],
    "views": [
        "{a} = Reshape({x}, split)",
        "{b} = Transpose<perm = [0, 2, 1]>({a})",
        "{y} = Reshape({b}, rows)",
    ],
    "gated": ["{a} = MatMul({x}, {w})", "{b} = Sigmoid({x})", "{y} = Mean({a}, {b}, {x})"],
    "residual": [
        "{a} = MatMul({x}, {w})",
        "{b} = Add({a}, {x})",
        "{y} = LayerNormalization({b}, scale)",
    ],
}


def chain(kind, nodes):
    random = np.random.default_rng(0)
    links = nodes // len(LINKS[kind])
    lines, weights = [], []
    for k in range(links):
        names = {"x": f"x{k}", "y": f"x{k + 1}", "a": f"a{k}", "b": f"b{k}", "w": f"w{k}"}
        lines += [line.format(**names) for line in LINKS[kind]]
        values = random.normal(0, 0.1, WIDTH).astype(np.float32)
        if kind in (
            "products",
            "gated",
            "residual",
        ):  # close to a permutation, so that the input lasts
            values = random.permutation(np.diag(1 + values / 10))
        weights.append(numpy_helper.from_array(values, names["w"]))
    model = parse_model(f"""
        chain (float[N, {WIDTH}] x0) => (float[N, {WIDTH}] x{links})
        <int64[3] split = {{0, 2, {WIDTH // 2}}}, int64[2] rows = {{0, {WIDTH}}},
         float[{WIDTH}] scale = {{{", ".join(["1"] * WIDTH)}}}>
        {{ {" ".join(lines)} }}""")
    model.graph.initializer.extend(weights)
    return model


@pytest.mark.parametrize("nodes", [300, pytest.param(20_000, marks=pytest.mark.full)])
@pytest.mark.parametrize("kind", LINKS)
def test_chain(kind, nodes, target, tmp_path):
    model = CompiledModel(chain(kind, nodes), tmp_path, target, *one_arch(target))
    model.check([np.random.default_rng(1).normal(size=(3, WIDTH)).astype(np.float32)])
