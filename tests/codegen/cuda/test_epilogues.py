"""What follows a GEMM's sums: the reads of other tensors, and results in half types."""

import math
import re

import numpy as np
import pytest

from tests.codegen.cuda.small_models import (
    ONE_ARCH,
    has_bank_conflicts,
    normal,
    sector_use,
    with_weights,
)


def residual_layer(rows, depth, columns):
    text = f"""g (float[{rows}, {depth}] x, float[{rows}, {columns}] skip)
        => (float[{rows}, {columns}] y) {{ product = Gemm(x, w, bias)  y = Add(product, skip) }}"""
    graph = with_weights(text, w=(depth, columns), bias=(columns,))
    return graph, [normal(rows, depth), normal(rows, columns)]


def test_a_residual_is_fetched_before_anything_is_stored(compile_model, tmp_path):
    graph, inputs = residual_layer(1000, 64, 512)
    model = compile_model(graph, *ONE_ARCH, "--emit-source", tmp_path / "source", precision="tf32")
    model.check(inputs)
    (ptx,) = tmp_path.glob("source/*.ptx")
    accesses = "".join(re.findall(r"\b([ls])[dt]\.global", ptx.read_text()))
    assert re.fullmatch("l{5,}s{4,}", accesses)


def test_a_block_of_192_columns_is_written_in_strips(compile_model, tmp_path):
    graph, inputs = residual_layer(4000, 64, 764)
    flags = ["--arch", "sm_90a", "--emit-source", tmp_path / "source"]
    model = compile_model(graph, *flags, precision="fp16")
    assert any("wgmma_m64n192k16" in path.read_text() for path in tmp_path.glob("source/*.cu"))
    model.check(inputs)
    assert sector_use(model) >= 0.9
    assert not has_bank_conflicts(model)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


ACTIVATIONS = {
    "y = Gelu(x)": lambda x: x / 2 * np.vectorize(math.erfc)(-x / math.sqrt(2)),
    "y = Sigmoid(x)": sigmoid,
    "s = Sigmoid(x)  y = Mul(x, s)": lambda x: x * sigmoid(x),
    "y = Softsign(x)": lambda x: x / (1 + abs(x)),
}


@pytest.mark.parametrize("nodes", ACTIVATIONS)
def test_quick_forms_miss_by_under_a_last_place_on_every_fp16(compile_model, nodes, tmp_path):
    text = f"g (float16[65536] x) => (float16[65536] y) {{ {nodes} }}"
    model = compile_model(text, *ONE_ARCH, "--emit-source", tmp_path / "source", precision="fp16")
    assert any("quick_" in path.read_text() for path in tmp_path.glob("source/*.cu"))
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    (y,) = model.run(x)
    with np.errstate(all="ignore"):
        exact = ACTIVATIONS[nodes](x.astype(np.float64))
        last_places = abs(y - exact) / np.spacing(abs(exact).astype(np.float16))
    is_finite = np.isfinite(exact)
    np.testing.assert_array_equal(y[~is_finite], exact[~is_finite])
    assert last_places[is_finite].max() < 0.65


def test_fp32_has_no_quick_forms(compile_model, tmp_path):
    text = "g (float16[64] x) => (float16[64] y) { y = Gelu(x) }"
    compile_model(text, *ONE_ARCH, "--emit-source", tmp_path / "source", precision="fp32")
    assert not any("quick_" in path.read_text() for path in tmp_path.glob("source/*.cu"))
