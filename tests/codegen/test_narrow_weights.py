"""Weights stay as narrow as the model has them, and give the results of their widened form."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tests.codegen.cpu.other_processors import compiler_for
from tests.codegen.cpu.small_models import implementations
from tests.harness import assert_close

DEPTH, COLUMNS = 1024, 1000


@pytest.fixture
def random():
    return np.random.default_rng(0)


def make_model(text, **weights):
    header = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>'
    model = onnx.parser.parse_model(f"{header}\n{text}")
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in weights.items())
    return model


def packed(codes, bits):
    """Along the last axis, lowest bits first."""
    per_byte = 8 // bits
    padding = [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % per_byte)]
    parts = np.pad(codes, padding).reshape(*codes.shape[:-1], -1, per_byte)
    return (parts << np.arange(0, 8, bits)).sum(-1).astype(np.uint8)


def powers_of_two(random, *shape):
    return np.exp2(random.integers(-3, 1, shape)).astype(np.float32)


def n_bits(random, name, depth, columns, bits=4, block=32, has_zeros=False, level=0):
    """A MatMulNBits from x_NAME to y_NAME, its initializers, and the matrix that it stands for."""
    blocks = -(-depth // block)
    codes = random.integers(0, 2**bits, (columns, blocks, block))
    zeros = random.integers(0, 2**bits, (columns, blocks)) if has_zeros else 2 ** (bits - 1)
    scales = powers_of_two(random, columns, blocks)
    weights = {f"w_{name}": packed(codes, bits), f"s_{name}": scales}
    if has_zeros:
        weights[f"z_{name}"] = packed(zeros, bits)
    node = f"""y_{name} = com.microsoft.MatMulNBits<K = {depth}, N = {columns}, bits = {bits},
        block_size = {block}, accuracy_level = {level}>(x_{name}, {", ".join(weights)})"""
    matrix = (codes - np.expand_dims(zeros, -1)) * scales[..., None]
    return node, weights, matrix.reshape(columns, -1)[:, :depth].T


def stored_forms(random):
    """Nodes from x to y, their initializers, and the matrix that they stand for."""
    signed = random.integers(-8, 8, (DEPTH, COLUMNS))
    by_column = powers_of_two(random, COLUMNS)
    by_block = powers_of_two(random, DEPTH // 64, COLUMNS)
    node, weights, matrix = n_bits(random, "a", DEPTH, COLUMNS)
    return {
        "n_bits": (f"x_a = Identity(x) {node} y = Identity(y_a)", weights, matrix),
        "int8": (
            "v = DequantizeLinear<axis = 1>(w, s)  y = MatMul(x, v)",
            {"w": signed.astype(np.int8), "s": by_column},
            signed * by_column,
        ),
        "int4": (
            "v = DequantizeLinear<axis = 0, block_size = 64>(w, s)  y = MatMul(x, v)",
            {"w": signed.astype(ml_dtypes.int4), "s": by_block},
            signed * by_block.repeat(64, axis=0),
        ),
        "float8": (
            "v = DequantizeLinear<axis = 1>(w, s)  y = MatMul(x, v)",
            {"w": signed.astype(ml_dtypes.float8_e4m3fn), "s": by_column},
            signed * by_column,
        ),
        "cast": ("v = Cast<to = 1>(w)  y = MatMul(x, v)", {"w": signed.astype(np.float16)}, signed),
        "convolution": (
            """v = DequantizeLinear<axis = 0>(w, s)  last = Constant<value_ints = [2]>()
            image = Unsqueeze(x, last)  wide = Concat<axis = 2>(image, image)
            both = Conv(wide, v)  y = ReduceMax<keepdims = 0>(both, last)""",
            {"w": signed.T[..., None].astype(np.int8), "s": by_column},
            signed * by_column,
        ),
    }


def compile_small(compile_model, model):
    """The weights get a file of their own, so that the size of the code does not count."""
    compiled = compile_model(model, "--weights", "external")
    weights = compiled.library.with_suffix(".weights")
    assert weights.stat().st_size < 1.1 * compiled.onnx_path.stat().st_size
    return compiled


@pytest.mark.parametrize("form", ["n_bits", "int8", "int4", "float8", "cast", "convolution"])
def test_a_library_is_as_small_as_its_model(compile_model, random, form):
    nodes, weights, matrix = stored_forms(random)[form]
    text = f"g (float[2, {DEPTH}] x) => (float[2, {COLUMNS}] y) {{ {nodes} }}"
    compiled = compile_small(compile_model, make_model(text, **weights))
    x = random.integers(-3, 4, (2, DEPTH)).astype(np.float32)
    np.testing.assert_array_equal(compiled.run(x)[0], x @ matrix)


def test_a_narrow_weight_may_stand_wherever_a_constant_may(compile_model, random):
    codes = random.integers(-8, 8, (80, 80))
    text = """g (bool flag, int64 trips, float[1, 80] x)
        => (float[80, 80] v, float[80, 80] chosen, float[80, 80] sum,
            float[1, 80] y, float[80, 1] top) {
        v = DequantizeLinear(w, s)  u = Cast<to = 1>(halves)
        chosen = If<then_branch = a () => (float[80, 80] p) { p = Identity(v) },
                    else_branch = b () => (float[80, 80] q) { q = Transpose(u) }>(flag)
        sum = Loop<body = c (int64 i, bool go, float[80, 80] old) => (bool on, float[80, 80] new) {
            on = Identity(go)  new = Add(old, u) }>(trips, "", v)
        both = Concat<axis = 0>(v, u)  twice = Concat<axis = 1>(x, x)  y = MatMul(twice, both)
        one = Constant<value_ints = [1]>()  top, places = TopK(v, one) }"""
    weights = {"w": codes.astype(ml_dtypes.int4), "halves": codes.astype(np.float16)}
    compiled = compile_model(make_model(text, **weights, s=np.float32(0.5)))
    x = random.integers(-3, 4, (1, 80)).astype(np.float32)
    v = codes / 2
    for flag in (True, False):
        expected = [v, v if flag else codes.T, v + 3 * codes, x @ (v + codes), v.max(1)[:, None]]
        results = compiled.run(np.bool_(flag), np.int64(3), x)
        for actual, wanted in zip(results, expected, strict=True):
            np.testing.assert_array_equal(actual, wanted)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_tied_table_of_halves_is_stored_once(random, tmp_path, dtype):
    table = random.integers(-1, 2, (COLUMNS, 256)).astype(dtype)
    text = f"""g (int64[n] tokens) => ({np.dtype(dtype).name}[n, {COLUMNS}] y) {{
        x = Gather(w, tokens)  v = Transpose(w)  y = MatMul(x, v) }}"""
    compiled = compile_small(compiler_for("x86-64-v3", tmp_path), make_model(text, w=table))
    tokens = np.array([0, 17, COLUMNS - 1])
    wide = table.astype(np.float32)
    np.testing.assert_array_equal(compiled.run(tokens)[0].astype(np.float32), wide[tokens] @ wide.T)


@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_floats_are_stored_as_halves_only_if_that_changes_none(random, tmp_path, half):
    text = f"""g (int64[n] tokens, float[m, 512] x)
        => (float[n, 512] rows, float[m, {COLUMNS}] y) {{
        rows = Gather(w, tokens)  v = Transpose(w)  y = MatMul(x, v) }}"""
    exact = random.standard_normal((COLUMNS, 512)).astype(half).astype(np.float32)
    exact[0, :2] = [ml_dtypes.finfo(half).smallest_subnormal, -0.0]
    inexact = exact.copy()
    inexact[-1, -1] = 2.0**-25 * 1.0009765625  # too small for one, and too long for the other
    tokens = np.array([0, COLUMNS - 1])
    sizes = []
    for table in exact, inexact:
        compiled = compiler_for("x86-64-v3", tmp_path)(make_model(text, w=table))
        sizes.append(compiled.library.stat().st_size)
        calls = [[tokens, np.eye(512, dtype=np.float32)[-rows:]] for rows in (1, 2, 3, 7, 512)]
        for (_, x), (rows, y) in zip(calls, compiled.run_all(*calls), strict=True):
            assert rows.tobytes() == table[tokens].tobytes()
            np.testing.assert_array_equal(y, x @ table.T)
    assert sizes[0] < 0.6 * sizes[1] < exact.nbytes


def test_a_tied_table_of_four_bits_is_stored_once(compile_model, random):
    node, weights, matrix = n_bits(random, "a", DEPTH, 3 * COLUMNS)
    text = f"""g (int64[n] tokens) => (float[n, {DEPTH}] x_a, float[n, {3 * COLUMNS}] y_a) {{
        shape = Constant<value_ints = [0, -1]>()  table = Reshape(w_a, shape)
        x_a = com.microsoft.GatherBlockQuantized<block_size = 32>(table, tokens, s_a)  {node} }}"""
    compiled = compile_small(compile_model, make_model(text, **weights))
    tokens = np.array([0, 17, -1])
    rows, y = compiled.run(tokens)
    np.testing.assert_array_equal(rows, matrix.T[tokens])
    assert_close(y, (matrix.T[tokens] @ matrix).astype(np.float32))


@pytest.mark.parametrize(
    "arch", ["x86-64", "x86-64-v3", "x86-64-v3+avxvnni", "x86-64-v4", "x86-64-v4+avx512vnni"]
)
def test_each_format_at_the_edges_of_its_tiles(arch, random, tmp_path):
    forms = {
        "plain": n_bits(random, "plain", 300, 65),
        "two": n_bits(random, "two", 48, 17, bits=2, block=16, has_zeros=True),
        "eight": n_bits(random, "eight", 130, 7, bits=8, block=128, has_zeros=True),
        "rounded": n_bits(random, "rounded", 96, 129, level=4),
        "pairs": n_bits(random, "pairs", 80, 9, bits=2, level=4),
        "bytes": n_bits(random, "bytes", 70, 18, bits=8, has_zeros=True, level=4),
        "short": n_bits(random, "short", 40, 31, block=16, has_zeros=True, level=4),
    }
    inputs = ", ".join(f"float[m, {len(form[2])}] x_{name}" for name, form in forms.items())
    outputs = ", ".join(f"float[m, {form[2].shape[1]}] y_{name}" for name, form in forms.items())
    nodes = " ".join(form[0] for form in forms.values())
    weights = {name: data for form in forms.values() for name, data in form[1].items()}
    model = make_model(f"g ({inputs}) => ({outputs}) {{ {nodes} }}", **weights)
    compiled = compiler_for(arch, tmp_path)(model)
    assert implementations(compiled) == {"cpu.quantized_gemm"}

    def bytes_as_floats(rows, depth):
        """Each group has a 127, so rounding it to 8 bits changes nothing."""
        x = random.choice([-127, 127, *range(-5, 6)], (rows, depth)).astype(np.float32)
        x[:, ::16] = 127
        return x

    calls = [
        [bytes_as_floats(m, len(f[2])) for f in forms.values()]
        for m in [*range(1, 10), 15, 16, 17, 130]
    ]
    for inputs, results in zip(calls, compiled.run_all(*calls), strict=True):
        for x, (_, _, matrix), y in zip(inputs, forms.values(), results, strict=True):
            np.testing.assert_array_equal(y, x @ matrix)
