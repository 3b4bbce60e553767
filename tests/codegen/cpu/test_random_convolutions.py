"""Convolutions of random shapes against ONNX Runtime, whichever kernel each gets."""

import re

import numpy as np
import pytest

from tests.codegen.cpu.other_processors import compiler_for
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


def random_model(seed):
    """Gives its text, its weights and the shapes of its inputs."""
    random = np.random.default_rng(seed)
    cases = [random_convolution(random, number, number % 3 == 0) for number in range(9)]
    sizes, nodes, weights, shapes = zip(*cases, strict=True)
    inputs = ", ".join(f"float[{text}] x{number}" for number, text in enumerate(sizes))
    outputs = ", ".join(f"float[{', '.join('?' * len(s))}] y{k}" for k, s in enumerate(shapes))
    named = {f"w{number}": weight for number, weight in enumerate(weights)}
    return f"g ({inputs}) => ({outputs}) {{ {' '.join(nodes)} }}", named, shapes


@pytest.mark.parametrize("seed", [0, *SLOW_SEEDS])
def test_random_convolutions(seed, tmp_path):
    text, weights, shapes = random_model(seed)
    compiled = CompiledModel(with_weights(text, **weights), tmp_path, "cpu")
    compiled.check([normal(*shape) for shape in shapes])


@pytest.mark.parametrize("arch", ["x86-64-v3", "x86-64-v4+avx512vnni+amx-int8"])
@pytest.mark.parametrize("seed", [0, *SLOW_SEEDS])
def test_random_quantised_convolutions(seed, arch, tmp_path):
    text, floats, shapes = random_model(seed)
    text = re.sub(
        r"r(\d+) = Relu\(x\d+\)",
        r"""q\1 = QuantizeLinear(x\1, scale, zero)  r\1 = DequantizeLinear(q\1, scale, zero)
        w\1 = DequantizeLinear<axis = 0>(w\1_codes, w\1_scales, w\1_zeros)""",
        text,
    )
    random = np.random.default_rng(seed)
    weights = {"scale": np.float32(1 / 32), "zero": np.int8(-20)}
    for name, w in floats.items():
        weights[f"{name}_codes"] = np.clip(w * 35 + 128, 0, 255).astype(np.uint8)
        weights[f"{name}_scales"] = random.uniform(0.5, 2, len(w)).astype(np.float32)
        weights[f"{name}_zeros"] = random.integers(120, 136, len(w), np.uint8)
    compiled = compiler_for(arch, tmp_path)(with_weights(text, **weights))
    compiled.check([normal(*shape) for shape in shapes])
