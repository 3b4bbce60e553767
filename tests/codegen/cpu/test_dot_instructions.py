"""Each dot instruction is exact, on all bytes and at the edges of its tiles."""

import itertools
import platform
import shutil

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from tests.codegen.cpu.other_processors import compiler_for
from tests.codegen.cpu.small_models import implementations, with_weights
from tests.harness import ROOT, CompiledModel, Refused, run

# With the function of the prelude that each must call.
INTEGER_ROWS = {
    "x86-64": "dot_widened",
    "x86-64-v2": "dot_pairs",
    "x86-64-v3": "dot_pairs",
    "x86-64-v3+avxvnni": "dot_vnni",
    "x86-64-v4": "dot_pairs",
    "x86-64-v4+avx512vnni": "dot_vnni",
    "x86-64-v4+avx512vnni+amx-int8": "multiply_tdpbusd",
}
BF16_ROWS = {
    "x86-64-v3": "load_bf16",
    "x86-64-v4+avx512bf16": "dot_bf16",
    "x86-64-v4+avx512bf16+amx-bf16": "multiply_tdpbf16ps",
}
ROW_COUNTS = [*range(1, 10), 31, 32, 33, 129]


@pytest.fixture
def random():
    return np.random.default_rng(0)


def codes(random, dtype, *shape):
    """A third each of the least, the greatest and any."""
    limits = np.iinfo(dtype)
    anything = random.integers(limits.min, limits.max + 1, shape)
    return np.choose(random.integers(0, 3, shape), [limits.min, limits.max, anything]).astype(dtype)


def bell(random, deviation, *shape):
    """Weights as training leaves them, with a few large ones side by side."""
    weights = np.clip(random.normal(0, deviation, shape).round(), -128, 127).astype(np.int8)
    weights[:2, -1], weights[-2:, 0] = 127, -128
    return weights


def kernel_source(folder):
    return "".join(path.read_text() for path in folder.glob("kernels*.c"))


@pytest.mark.parametrize("arch", INTEGER_ROWS)
def test_products_with_weights(arch, random, tmp_path):
    """The spread of the weights decides how many products are added in 16 bits."""
    weights = {
        "extreme": codes(random, np.int8, 65, 33),
        "unsigned": codes(random, np.uint8, 63, 15),
        "small": bell(random, 6, 128, 129),
        "middling": bell(random, 17, 136, 64),
        "large": bell(random, 27, 132, 47),
    }
    zeros = {name: np.zeros(w.shape[1], w.dtype) for name, w in weights.items()}
    zeros["unsigned"] = codes(random, np.uint8, 15)
    inputs = ", ".join(f"uint8[m, {w.shape[0]}] x_{name}" for name, w in weights.items())
    outputs = ", ".join(f"int32[m, {w.shape[1]}] y_{name}" for name, w in weights.items())
    nodes = " ".join(f"y_{n} = MatMulInteger(x_{n}, {n}, zero, z_{n})" for n in weights)
    model = with_weights(
        f"g ({inputs}, uint8 zero) => ({outputs}) {{ {nodes} }}",
        **weights,
        **{f"z_{name}": zero for name, zero in zeros.items()},
    )
    compiled = compiler_for(arch, tmp_path)(model, "--emit-source", tmp_path / "source")
    assert implementations(compiled) == {"cpu.integer_gemm"}
    assert INTEGER_ROWS[arch] in kernel_source(tmp_path / "source")

    calls = [
        [*(codes(random, np.uint8, m, len(w)) for w in weights.values()), np.uint8(m * 37 % 256)]
        for m in ROW_COUNTS
    ]
    calls.append([*(np.full((3, len(w)), 255, np.uint8) for w in weights.values()), np.uint8(0)])
    for (*rows, zero), results in zip(calls, compiled.run_all(*calls), strict=True):
        for x, (name, w), y in zip(rows, weights.items(), results, strict=True):
            expected = (x.astype(np.int64) - zero) @ (w.astype(np.int64) - zeros[name])
            np.testing.assert_array_equal(y, expected, name)


def check_products_of_two_inputs(compile_text, random, sizes):
    compiled = compile_text("""
        g (int8[2, m, k] a, uint8[2, k, n] b, int8[2, m, 1] a0, uint8 b0) => (int32[2, m, n] y) {
          y = MatMulInteger(a, b, a0, b0) }""")
    calls = [
        [
            codes(random, np.int8, 2, m, k),
            codes(random, np.uint8, 2, k, n),
            codes(random, np.int8, 2, m, 1),
            codes(random, np.uint8),
        ]
        for m, k, n in sizes
    ]
    for (a, b, a0, b0), (y,) in zip(calls, compiled.run_all(*calls), strict=True):
        np.testing.assert_array_equal(y, (a.astype(np.int64) - a0) @ (b.astype(np.int64) - b0))


@pytest.mark.parametrize("arch", INTEGER_ROWS)
def test_products_of_two_inputs_at_every_size(arch, random, tmp_path):
    edges = [1, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129]
    sizes = [(m, 20, 20) for m in ROW_COUNTS]
    sizes += [(5, k, n) for k, n in itertools.product([0, *edges], edges)]
    check_products_of_two_inputs(compiler_for(arch, tmp_path), random, sizes)


def convolutions(random, image):
    """Nodes from x and the zero point x0 to y0, y1 and so on, and their weights."""
    channels = image[1]
    kinds = [
        ((33, channels, 3, 3), "pads = [1, 0, 2, 1], strides = [1, 2]", np.int8),
        ((17, channels, 1, 1), "strides = [2, 2]", np.uint8),
        ((34, channels // 2, 2, 3), "group = 2, dilations = [2, 2]", np.uint8),
        ((channels, 1, 3, 3), f"group = {channels}, pads = [1, 1, 1, 1]", np.int8),
    ]
    nodes, weights = "", {}
    for k, (shape, attributes, dtype) in enumerate(kinds):
        nodes += f" y{k} = ConvInteger<{attributes}>(x, w{k}, x0, z{k})"
        weights |= {f"w{k}": codes(random, dtype, *shape), f"z{k}": codes(random, dtype)}
    return nodes, weights


@pytest.mark.parametrize("arch", INTEGER_ROWS)
def test_convolutions(arch, random, tmp_path):
    image = (2, 18, 7, 9)
    nodes, weights = convolutions(random, image)
    outputs = ", ".join(f"int32[2, c{k}, h{k}, w{k}] y{k}" for k in range(4))
    model = with_weights(
        f"g (int8{list(image)} x, int8 x0) => ({outputs}) {{ {nodes} }}", **weights
    )
    compiled = compiler_for(arch, tmp_path)(model)
    assert {"cpu.integer_conv", "cpu.direct_conv"} <= implementations(compiled)
    calls = [[codes(random, np.int8, *image), np.int8(zero)] for zero in (-128, 5, 127)]
    for (x, x0), results in zip(calls, compiled.run_all(*calls), strict=True):
        expected = ReferenceEvaluator(model).run(None, {"x": x, "x0": x0})
        for actual, wanted in zip(results, expected, strict=True):
            np.testing.assert_array_equal(actual, wanted)


@pytest.mark.parametrize("arch", ["aarch64", "aarch64+dotprod"])
def test_arm_under_qemu(arch, random, tmp_path):
    """models/deploy.c expects floats, so the model itself counts the sums that are wrong."""
    compiler, qemu = shutil.which("aarch64-linux-gnu-gcc"), shutil.which("qemu-aarch64")
    if not (compiler and qemu):
        pytest.skip("needs Debian's gcc-aarch64-linux-gnu and qemu-user")
    image = (1, 12, 32, 32)
    nodes, weights = convolutions(random, image)
    weights |= {"x0": np.uint8(131), "w4": codes(random, np.int8, 32, 35)}
    nodes += " y4 = MatMulInteger(x, w4, x0)"
    x = codes(random, np.uint8, *image)
    outputs = ", ".join(f"int32[a, b, c, d] y{k}" for k in range(5))
    sums = with_weights(f"g (uint8{list(image)} x) => ({outputs}) {{ {nodes} }}", **weights)
    for k, expected in enumerate(ReferenceEvaluator(sums).run(None, {"x": x})):
        weights[f"e{k}"] = expected
        nodes += f""" d{k} = Sub(y{k}, e{k})  a{k} = Abs(d{k})  f{k} = Cast<to = 1>(a{k})
            m{k} = ReduceMax<keepdims = 0>(f{k})"""
    text = f"""g (float[1, 3, 64, 64] given) => (float[1, 10] y) {{
        bytes = Cast<to = 2>(given)  x = Reshape(bytes, shape) {nodes}
        y = Sum(ones, m0, m1, m2, m3, m4) }}"""
    ones = np.ones((1, 10), np.float32)
    model = with_weights(text, **weights, shape=np.array(image), ones=ones)
    flags = ["--arch", arch, "--cc", compiler, "--emit-source", tmp_path / "source"]
    compiled = CompiledModel(model, tmp_path, "cpu", *flags)
    assert ("dot_signed" in kernel_source(tmp_path / "source")) == arch.endswith("dotprod")

    x.astype(np.float32).tofile(tmp_path / "input.bin")
    ones.tofile(tmp_path / "expected.bin")
    deploy = tmp_path / "deploy"
    run(compiler, "-I", ROOT / "runtime", ROOT / "models/deploy.c", "-lm", "-o", deploy)
    files = [compiled.library, tmp_path / "input.bin", tmp_path / "expected.bin"]
    run(qemu, "-L", "/usr/aarch64-linux-gnu", deploy, *files)


@pytest.mark.parametrize("arch", BF16_ROWS)
def test_bf16_is_exact_on_small_whole_numbers(arch, random, tmp_path):
    def whole(*shape):
        return random.integers(-4, 5, shape).astype(np.float32)

    text = """g (float[m, 66] a, float[m, 33] odd, float[66, 17] b, float[1, 6, 7, 9] x)
        => (float[m, 33] y, float[m, 47] z, float[m, 17] both, float[1, 35, 7, 9] image) {
        y = MatMul(a, w)  z = MatMul(odd, v)  both = MatMul(a, b)
        image = Conv<pads = [1, 1, 1, 1]>(x, filters) }"""
    model = with_weights(text, w=whole(66, 33), v=whole(33, 47), filters=whole(35, 6, 3, 3))
    flags = ["--emit-source", tmp_path / "source"]
    compiled = compiler_for(arch, tmp_path)(model, *flags, precision="bf16")
    assert BF16_ROWS[arch] in kernel_source(tmp_path / "source")
    calls = [[whole(m, 66), whole(m, 33), whole(66, 17), whole(1, 6, 7, 9)] for m in ROW_COUNTS]
    for inputs, results in zip(calls, compiled.run_all(*calls), strict=True):
        feed = dict(zip(["a", "odd", "b", "x"], inputs, strict=True))
        for actual, wanted in zip(results, ReferenceEvaluator(model).run(None, feed), strict=True):
            np.testing.assert_array_equal(actual, wanted)


def test_an_infinity_after_an_odd_run_of_bf16_stays_out_of_its_sum(tmp_path):
    text = "g (float[1, 3, 4, 9] x) => (float[1, 20, 2, 7] y) { y = Conv(x, filters) }"
    model = with_weights(text, filters=np.ones((20, 3, 3, 3), np.float32))
    compiled = compiler_for("x86-64-v4+avx512bf16", tmp_path)(model, precision="bf16")
    assert implementations(compiled) == {"cpu.bf16_conv"}
    x = np.ones((1, 3, 4, 9), np.float32)
    x[0, 0, 0, 3] = np.inf
    expected = np.full((1, 20, 2, 7), 27, np.float32)
    expected[0, :, 0, 1:4] = np.inf
    np.testing.assert_array_equal(compiled.run(x)[0], expected)


def test_a_node_may_keep_fp32_beside_bf16(tmp_path):
    text = """g (float[4, 32] x, float[32, 32] w) => (float[4, 32] y) {
        [rounded] h = MatMul(x, w)  [exact] y = MatMul(h, w) }"""
    flags = ["--node-precision", "exact=fp32"]
    compiled = compiler_for("x86-64-v4+avx512bf16", tmp_path)(text, *flags, precision="bf16")
    by_node = {k["nodes"][0]: k["implementation"] for k in compiled.report["kernels"]}
    assert by_node == {"rounded": "cpu.bf16_gemm", "exact": "cpu.gemm"}


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 compiler")
def test_a_library_asks_only_for_the_extensions_that_it_uses(tmp_path):
    def features(model):
        source = tmp_path / "source"
        shutil.rmtree(source, ignore_errors=True)
        CompiledModel(
            model, tmp_path, "cpu", "--arch", "x86-64-v3+avxvnni", "--emit-source", source
        )
        return (source / "host.c").read_text()

    assert "avxvnni" not in features("g (float[n] x) => (float[n] y) { y = Neg(x) }")
    assert "avxvnni" in features("g (uint8[4, 4] a) => (int32[4, 4] y) { y = MatMulInteger(a, a) }")
    with pytest.raises(
        Refused, match=r"'amx-int8' is no extension of x86-64-v3, which has avxvnni"
    ):
        CompiledModel(
            "g (float x) => (float y) { y = Neg(x) }",
            tmp_path,
            "cpu",
            "--arch",
            "x86-64-v3+amx-int8",
        )


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 compiler")
@pytest.mark.parametrize(
    ("lanes", "flags", "ours", "theirs"),
    [
        (8, "-mavx2 -mavxvnni", "dot_vnni_vi32(c, a, b)", "_mm256_dpbusd_avx_epi32(c, a, b)"),
        (16, "-mavx512vnni", "dot_vnni_vi32(c, a, b)", "_mm512_dpbusd_epi32(c, a, b)"),
        (16, "-mavx512bw", "dot_pairs_vi32((vi32){0}, a, b)", "_mm512_maddubs_epi16(a, b)"),
        (
            16,
            "-mavx512bf16",
            "dot_bf16_vf32((vf32)c, a, b)",
            "_mm512_dpbf16_ps((__m512)c, (__m512bh)a, (__m512bh)b)",
        ),
        (
            16,
            "-mamx-int8",
            "({ TECC_TILE_DOT(tdpbusd, 0, 4, 6); c; })",
            "({ _tile_dpbusd(0, 4, 6); c; })",
        ),
        (
            16,
            "-mamx-bf16",
            "({ TECC_TILE_DOT(tdpbf16ps, 0, 4, 6); c; })",
            "({ _tile_dpbf16ps(0, 4, 6); c; })",
        ),
        (16, "-mamx-int8", "({ TECC_TILE_LOAD(4, p, n); c; })", "({ _tile_loadd(4, p, n); c; })"),
        (16, "-mamx-int8", "({ TECC_TILE_STORE(1, p, n); c; })", "({ _tile_stored(1, p, n); c; })"),
    ],
)
def test_the_assembly_is_what_intels_intrinsic_gives(lanes, flags, ours, theirs, tmp_path):
    """The plain models cannot tell whether the real instructions get their operands in order."""
    vector = f"__m{lanes * 32}i"
    (tmp_path / "both.c").write_text(f"""#include <immintrin.h>
        #define TECC_LANES {lanes}
        #include "runtime/kernel/cpu.h"
        #define DEFINE(name, V, ...) V name(V c, V a, V b, char* p, long n) \\
            {{ return (V)__VA_ARGS__; }}
        DEFINE(ours, vi32, {ours})
        DEFINE(theirs, {vector}, {theirs})""")
    level = "-march=x86-64-v4" if lanes == 16 else "-march=x86-64-v3"
    options = ["-O2", "-ffunction-sections", "-I", ROOT, level, *flags.split()]
    run("cc", *options, "-c", tmp_path / "both.c", "-o", tmp_path / "both.o")
    for name in ("ours", "theirs"):
        run("objcopy", "-Obinary", f"-j.text.{name}", tmp_path / "both.o", tmp_path / name)
    assert (tmp_path / "ours").read_bytes() == (tmp_path / "theirs").read_bytes() != b""
