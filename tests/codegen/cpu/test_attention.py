"""The cpu target's attention kernels: one for many queries, and one for a few."""

import numpy as np
import pytest

import tecc
from tests.codegen.cpu.small_models import RANDOM, implementations, normal
from tests.harness import CompiledModel


def test_grouped_heads_and_hidden_rows(compile_cpu):
    compiled = compile_cpu("""g (float[b, 3, m, 20] q, float[b, 1, 20, n] k, float[b, 1, n, 37] v,
                                 bool[b, 1, m, n] keep) => (float[b, 3, m, 37] y)
        <float scale = {0.3}, float zero = {0}, float minus_one = {-1}> {
        hidden = Div(minus_one, zero)
        s = MatMul(q, k)  scaled = Mul(s, scale)  masked = Where(keep, scaled, hidden)
        p = Softmax(masked)  is_nan = IsNaN(p)  weights = Where(is_nan, zero, p)
        y = MatMul(weights, v) }""")
    assert "cpu.attention" in implementations(compiled)

    def call(b, m, n):
        keep = RANDOM.random((b, 1, m, n)) < 0.7
        keep[0, 0, 0] = False
        return [normal(b, 3, m, 20), normal(b, 1, 20, n), normal(b, 1, n, 37), keep]

    compiled.check(call(2, 1, 45), call(1, 2, 3), call(2, 31, 70), call(1, 3, 16))


@pytest.mark.parametrize("guard", ["Identity(p)", "Where(is_nan, zero, p)"])
def test_several_blocks_of_keys(compile_cpu, guard):
    """Scores rise from block to block, and some rows see no key in the first, the last or any."""
    compiled = compile_cpu(f"""g (float[2, m, 12] q, float[2, 12, n] k, float[2, n, 9] v,
                                  float[1, m, n] bias) => (float[2, m, 9] y) <float zero = {{0}}> {{
        s = MatMul(q, k)  biased = Add(s, bias)  p = Softmax(biased)
        is_nan = IsNaN(p)  weights = {guard}
        y = MatMul(weights, v) }}""")
    assert implementations(compiled) == {"cpu.attention"}

    def call(m, n):
        bias = np.tile(np.linspace(-200, 10, n, dtype=np.float32), (1, m, 1))
        bias[0, 0::4, :500] = bias[0, 1::4, 300:] = bias[0, 2::4] = -np.inf
        return [normal(2, m, 12), normal(2, 12, n), normal(2, n, 9), bias]

    compiled.check(call(2, 901), call(53, 901), call(5, 768))


@pytest.mark.parametrize("hidden", [-np.inf, np.finfo(np.float32).min])
def test_leaves_out_only_keys_that_the_mask_hides(tmp_path, hidden):
    text = """g (float[2, m, 24] q, float[2, n, 24] k, float[2, n, 72] v, float[m, n] mask)
        => (float[2, m, 72] y) {
        turned = Transpose<perm = [0, 2, 1]>(k)  dots = MatMul(q, turned)  scores = Add(dots, mask)
        weights = Softmax(scores)  y = MatMul(weights, v) }"""
    model = CompiledModel(text, tmp_path, "cpu")
    random = np.random.default_rng(0)
    calls = []
    for m, n in [(130, 130), (60, 450), (1, 33), (2, 400), (8, 800), (9, 17)]:
        mask = np.triu(np.full((m, n), hidden, np.float32), 1 + n - m)
        mask[m // 2] = hidden  # with a finite bias, such a row weighs all keys alike
        shapes = [(2, m, 24), (2, n, 24), (2, n, 72)]
        calls.append([*(random.standard_normal(shape, np.float32) for shape in shapes), mask])
    model.check(*calls)

    q, k, v, mask = calls[0]
    v[:, -1] = np.nan
    assert np.isfinite(model.run(q, k, v, mask)[0][:, 0]).all()


def attention(keys="n", queries="m", element="float"):
    return f"""g ({element}[b, 3, {queries}, 40] q, {element}[b, 3, {keys}, 40] k,
                  {element}[b, 3, {keys}, 21] v, {element}[b, 1, 1, {keys}] mask)
        => ({element}[b, 3, {queries}, 21] y) {{
        turned = Transpose<perm = [0, 1, 3, 2]>(k)  dots = MatMul(q, turned)
        scores = Add(dots, mask)  weights = Softmax(scores)  y = MatMul(weights, v) }}"""


def operands(batch, queries, keys, seen=slice(None)):
    mask = np.full((batch, 1, 1, keys), -np.inf, np.float32)
    mask[..., seen] = 0
    rows = [normal(batch, 3, queries, 40) / 4, normal(batch, 3, keys, 40)]
    return [*rows, normal(batch, 3, keys, 21), mask]


def test_a_few_queries_around_the_edges_of_groups_blocks_and_parts(compile_cpu):
    compiled = compile_cpu(attention(), "--isolate-tensors")
    lengths = [1, 2, 3, 4, 5, 127, 128, 129, 191, 193, 1026, 2051]
    compiled.check(
        *(operands(1, 1 + keys % 8, keys) for keys in lengths),
        operands(9, 8, 131),
        operands(0, 1, 200),
        operands(1, 0, 200),
    )


def test_parts_that_the_mask_hides_have_no_weight(compile_cpu):
    compiled = compile_cpu(attention(keys=700, queries=2))
    spans = [slice(30), slice(300, 303), slice(699, None), slice(0)]
    compiled.check(*(operands(2, 2, 700, seen) for seen in spans))


def test_an_infinite_value_stays_one_in_the_last_group(compile_cpu):
    q, k, v, mask = operands(1, 1, 133)
    v[:, :, -1, 0] = np.inf
    (y,) = compile_cpu(attention()).run(q, k, v, mask)
    assert np.isposinf(y[..., 0]).all()
    assert np.isfinite(y[..., 1:]).all()


def test_a_cache_of_half_floats(compile_cpu):
    call = [operand.astype(np.float16) for operand in operands(1, 3, 301, slice(250))]
    compile_cpu(attention(element="float16")).check(call)


def test_a_long_cache_gives_the_same_bits_on_any_number_of_threads(tmp_path):
    library = CompiledModel(attention(), tmp_path, "cpu").library
    call = operands(1, 2, 5000)
    results = {tecc.load(library, threads=threads)(*call).tobytes() for threads in (1, 2, 5)}
    assert len(results) == 1
