"""Convolutions of random shapes against ONNX Runtime, whichever kernel each gets."""

import numpy as np
import pytest

from tests.codegen.cpu.small_models import normal, with_weights
from tests.harness import CompiledModel


def random_convolution(random, number, is_symbolic):
    """Gives its input, its nodes, its weights and the input's shape."""
    rank = random.choice([1, 2, 2, 2, 3])
    window, strides = random.integers(1, 5, rank), random.integers(1, 4, rank)
    dilations = random.choice([1, 1, 1, 2], rank)
    span = (window - 1) * dilations + 1
    pads = random.integers(0, np.tile(window, 2))
    groups, inputs, filters = random.choice(
        [
            (1, 3, 21),
            (1, 1, 8),
            (13, 1, 1),
            (24, 1, 1),
            (5, 1, 4),
            (3, 8, 8),
            (2, 5, 2),
            (1, 70, 24),
        ]
    )
    op = random.choice(["Conv", "Conv", "ConvTranspose"])
    shape = [2, groups * inputs, *(span + random.integers(1, [3, 6, 27][-rank:]))]
    channels = (groups * filters, inputs) if op == "Conv" else (groups * inputs, filters)
    sizes = [f"s{number}_{k}" if is_symbolic and k != 1 else size for k, size in enumerate(shape)]
    nodes = f"""r{number} = Relu(x{number})
        y{number} = {op}<group = {groups}, strides = {strides.tolist()}, pads = {pads.tolist()},
                         dilations = {dilations.tolist()}>(r{number}, w{number})"""
    return ", ".join(map(str, sizes)), nodes, normal(*channels, *window), shape


SLOW_SEEDS = [pytest.param(seed, marks=pytest.mark.full) for seed in range(1, 10)]


@pytest.mark.parametrize("seed", [0, *SLOW_SEEDS])
def test_random_convolutions(seed, tmp_path):
    random = np.random.default_rng(seed)
    cases = [random_convolution(random, number, number % 3 == 0) for number in range(9)]
    sizes, nodes, weights, shapes = zip(*cases, strict=True)
    inputs = ", ".join(f"float[{text}] x{number}" for number, text in enumerate(sizes))
    outputs = ", ".join(f"float[{', '.join('?' * len(s))}] y{k}" for k, s in enumerate(shapes))
    named = {f"w{number}": weight for number, weight in enumerate(weights)}
    model = with_weights(f"g ({inputs}) => ({outputs}) {{ {' '.join(nodes)} }}", **named)
    CompiledModel(model, tmp_path, "cpu").check([normal(*shape) for shape in shapes])
