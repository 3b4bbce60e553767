"""Small models that reach every family of kernels. Their sizes are unequal and miss whole tiles."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

EVERY_PRECISION = ("fp32", "tf32", "fp16", "bf16")


@dataclass(frozen=True)
class Case:
    name: str
    implementation: str  # which the compiler's report must list
    graph: str  # in ONNX's text syntax
    # A shape stands for random numbers. Inputs that are not given here are random too.
    tensors: Mapping[str, tuple[int, ...] | NDArray[Any]] = field(default_factory=dict)
    precisions: tuple[str, ...] = ("fp32",)
    flags: tuple[str, ...] = ()
    least_sm: int = 75
    error: str = ""  # with which the run must end
    ptx: tuple[str, ...] = ()  # instructions that the library must have
    # For further runs in the same context: each gives tensors that replace those of the first.
    variations: tuple[Mapping[str, tuple[int, ...] | NDArray[Any]], ...] = ()


def _product(name: str, implementation: str, rows: int, depth: int, columns: int, f: str) -> Case:
    graph = f"""g (float[{rows}, {depth}] x) => (float[{rows}, {columns}] y) {{
        sums = Gemm(x, w, bias)  y = {f}(sums) }}"""
    tensors = {"w": (depth, columns), "bias": (columns,)}
    return Case(name, implementation, graph, tensors, ("tf32", "fp16"))


def _products() -> Iterator[Case]:
    small = _product("product", "cuda.gemm", 77, 136, 200, "Relu")
    yield replace(small, precisions=EVERY_PRECISION)
    yield _product("large tiles", "cuda.gemm", 2040, 200, 1016, "Relu")
    yield _product("split depth", "cuda.gemm", 40, 4000, 120, "Tanh")
    yield _product("few rows", "cuda.few_rows", 3, 1001, 37, "Relu")
    yield replace(small, name="PTX of sm_75", precisions=("fp16",), flags=("--arch", "sm_75"))
    tuning = ("--tune", "--tune-budget", "5")
    yield replace(small, name="tuned product", precisions=("fp16",), flags=tuning)
    graph = "g (float[B, M, K] a, float[B, K, N] b) => (float[B, M, N] y) { y = MatMul(a, b) }"
    yield Case(
        "symbolic sizes", "cuda.gemm", graph, {"a": (3, 33, 17), "b": (3, 17, 70)}, ("tf32",)
    )


def _library_products() -> Iterator[Case]:
    two_layers = """g (float[77, 136] x) => (float[77, 40] y) {
        sums = Gemm(x, w1, bias)  hidden = Relu(sums)  y = MatMul(hidden, w2) }"""
    added = """g (float[40, 72] a, float[24, 40] b, float[72, 24] c) => (float[72, 24] y) {
        y = Gemm<transA = 1, transB = 1, alpha = 0.5, beta = 2.0>(a, b, c) }"""
    batches = "g (float[33, 17] a, float[3, 17, 70] b) => (float[3, 33, 70] y) { y = MatMul(a, b) }"
    weights = {"w1": (136, 200), "bias": (200,), "w2": (200, 40)}
    gelu = _product("tanh GELU", "", 77, 136, 200, 'Gelu<approximate = "tanh">')
    for case in (
        Case("bias and ReLU", "", two_layers, weights, EVERY_PRECISION),
        replace(gelu, precisions=("fp32", "fp16")),
        _product("erf GELU", "", 77, 136, 200, "Gelu"),
        Case("transposes and an addend", "", added),
        Case("unaligned batches", "", batches),
    ):
        name = f"cuBLASLt: {case.name}"
        yield replace(case, name=name, implementation="cuda.cublas", flags=("--libs", "cublas"))


def _convolutions() -> Iterator[Case]:
    graph = """g (float[2, 3, 37, 42] x) => (float[2, 24, 19, 21] y) {
        stem = Conv<strides = [2, 2], pads = [3, 3, 3, 3]>(x, w1, bias)
        active = Relu(stem)
        y = Conv<pads = [1, 1, 1, 1], group = 2>(active, w2) }"""
    weights = {"w1": (32, 3, 7, 7), "bias": (32,), "w2": (24, 16, 3, 3)}
    yield Case("convolution", "cuda.conv_gemm", graph, weights, EVERY_PRECISION)
    graph = """g (float[2, 24, 19, 21] x) => (float[2, 24, 19, 11] y) {
        y = Conv<strides = [1, 2], pads = [1, 1, 1, 1], group = 24>(x, w) }"""
    yield Case("depthwise", "cuda.depthwise", graph, {"w": (24, 1, 3, 3)}, ("tf32", "fp16"))


def _quantised() -> Iterator[Case]:
    random = np.random.default_rng(0)
    weights = random.integers(-128, 128, (200, 136), np.int8)
    tensors = {"x": random.integers(0, 256, (77, 200), np.uint8), "zero": np.array(7, np.uint8)}
    graph = "g (uint8[77, 200] x) => (int32[77, 136] y) { y = MatMulInteger(x, w, zero) }"
    yield Case("integer product", "cuda.integer_gemm", graph, tensors | {"w": weights}, least_sm=80)
    for name, rows in (("int8 weights", 77), ("int8 weights, one row", 1)):
        graph = f"""g (float[{rows}, 200] x) => (float[{rows}, 136] y) {{
            floats = DequantizeLinear(w, scale)  y = MatMul(x, floats) }}"""
        codes = {"w": weights, "scale": np.full(136, 2**-10, np.float32)}
        yield Case(name, "cuda.quantized_gemm", graph, codes, ("fp32", "fp16"), least_sm=80)


def _attention_of(name: str, batch: int) -> Case:
    queries, keys = f"float[{batch}, 3, 150, 64]", f"float[{batch}, 1, 170, 64]"
    graph = f"""g ({queries} q, {keys} k, {keys} v, float[150, 170] mask) => ({queries} y) {{
        kt = Transpose<perm = [0, 1, 3, 2]>(k)
        dots = MatMul(q, kt)
        scaled = Mul(dots, scale)
        scores = Add(scaled, mask)
        weights = Softmax(scores)
        y = MatMul(weights, v) }}"""
    mask = np.triu(np.full((150, 170), -np.inf, np.float32), 21)
    tensors = {"mask": mask, "scale": np.array(0.125, np.float32)}
    return Case(name, "cuda.attention", graph, tensors, EVERY_PRECISION)


def _attention() -> Iterator[Case]:
    yield _attention_of("causal attention", 2)


def _sweeps() -> Iterator[Case]:
    for name, shape, body in [
        ("layer norm", [37, 768], "y = LayerNormalization(x, gain)"),
        ("softmax across memory", [600, 40], "y = Softmax<axis = 0>(x)"),
        ("softmax of long rows", [2, 140_001], "y = Softmax(x)"),
    ]:
        graph = f"g (float{shape} x) => (float{shape} y) {{ {body} }}"
        yield Case(name, "rows", graph, {"gain": (shape[1],)})
    graph = "g (float[1027] x) => (float[1027] y) { e = Erf(x)  y = Exp(e) }"
    yield Case("vectors with a tail", "pointwise", graph)
    graph = "g (float[3, 70, 45] x) => (float[3, 45, 70] y) { y = Transpose<perm = [0, 2, 1]>(x) }"
    yield Case("transposition", "pointwise", graph)
    graph = "g (int64[3] ids) => (float[3, 8] y) { y = Gather(table, ids) }"
    good = Case("gather", "pointwise", graph, {"ids": np.array([4, 0, -1]), "table": (5, 8)})
    yield good
    bad_ids = {**good.tensors, "ids": np.array([4, 5, 0])}
    yield replace(good, name="a bad index", tensors=bad_ids, error="out of range")


def _irregular() -> Iterator[Case]:
    graph = "g (float[5, 300] x) => (float[5, 7] y, int64[5, 7] at) { y, at = TopK(x, k) }"
    yield Case("top k", "cuda.radix_select", graph, {"k": np.array([7])})
    yield Case("sort", "cuda.rank_sort", "g (float[300] x) => (float[N] y) { y = Unique(x) }")
    graph = "g (float[5, 120, 2] x) => (float[5, 120, 2] y) { y = DFT(x, , axis) }"
    yield Case("Fourier transform", "cuda.fft", graph, {"axis": np.array(1)})
    for name, units in (("small LSTM", 40), ("large LSTM", 200)):
        graph = f"""g (float[7, 3, 24] x) => (float[7, 1, 3, {units}] y) {{
            y = LSTM<hidden_size = {units}>(x, w, r) }}"""
        weights = {"w": (1, 4 * units, 24), "r": (1, 4 * units, units)}
        yield Case(name, "cuda.recurrent", graph, weights)
    graph = "g (float[5, 300] x) => (float[5, 300] y) { y = CumSum(x, axis) }"
    yield Case("running sum", "cuda.cumulative", graph, {"axis": np.array(1)})
    graph = """g (float[9, 4] x, float[3, 4] z) => (float[9, 4] y) {
        y = ScatterND<reduction = "add">(x, at, z) }"""
    yield Case("scatter", "cuda.scatter", graph, {"at": np.array([[7], [0], [7]])})
    graph = "g (float[9, 40] x) => (int64[2, N] y) { positive = Relu(x)  y = NonZero(positive) }"
    yield Case("a size from the data", "pointwise", graph)
    graph = """g (float[1, 50, 4] boxes, float[1, 2, 50] scores) => (int64[N, 3] y) {
        y = NonMaxSuppression(boxes, scores, most, overlap) }"""
    limits = {"most": np.array([9]), "overlap": np.array([0.3], np.float32)}
    yield Case("suppression", "cuda.suppress", graph, limits)


def _graphs() -> Iterator[Case]:
    graph = """g (float[N, 264] x) => (float[N, 264] y) {
        a = MatMul(x, w1)  b = Softmax(a)  c = MatMul(b, w2)  d = Add(c, x)
        y = LayerNormalization(d, gain) }"""
    tensors = {"x": (700, 264), "w1": (264, 520), "w2": (520, 264), "gain": (264,)}
    sizes = tuple({"x": (rows, 264)} for rows in (699, 130, 129, 17, 16, 2, 1, 700))
    yield Case("changing sizes", "cuda.gemm", graph, tensors, ("fp32", "fp16"), variations=sizes)
    graph = """g (float[9, 40] x, int64 k) => (float[9, 40] y) {
        c = Less(k, limit)
        y = If(c) <then_branch = a () => (float[9, 40] p) { p = Softmax(x) },
                   else_branch = b () => (float[9, 40] q) { q = Tanh(x) }> }"""
    values = tuple({"k": np.array(k)} for k in (9, 0) * 3)
    yield Case(
        "branches", "rows", graph, {"k": np.array(0), "limit": np.array(5)}, variations=values
    )


def _on_hopper(cases: list[Case]) -> Iterator[Case]:
    """Its large kernels use wgmma, so only `--arch sm_90` reaches the code of other GPUs."""
    graph = """g (float[8, 64, 28, 27] x) => (float[8, 136, 28, 27] y) {
        first = Conv<pads = [1, 1, 1, 1]>(x, w1)  active = Relu(first)
        y = Conv<pads = [1, 1, 1, 1]>(active, w2) }"""
    weights = {"w1": (128, 64, 3, 3), "w2": (136, 128, 3, 3)}
    wide = Case("wide convolution", "cuda.conv_gemm", graph, weights)
    many_heads = _attention_of("attention of many heads", 24)
    with_wgmma = ("large tiles", "changing sizes", wide.name, many_heads.name)
    for case in [*cases, wide, many_heads]:
        if "--arch" in case.flags:
            continue
        is_large = case.name in with_wgmma
        if is_large:
            ptx = ("griddepcontrol.wait", "wgmma.mma_async")
            yield replace(case, name=f"sm_90a: {case.name}", precisions=("fp16", "bf16"), ptx=ptx)
        yield replace(
            case,
            name=f"sm_90: {case.name}",
            precisions=case.precisions if is_large else case.precisions[-1:],
            flags=(*case.flags, "--arch", "sm_90"),
        )


def all_cases(is_hopper: bool = False) -> list[Case]:
    cases = [*_products(), *_library_products(), *_convolutions(), *_quantised(), *_attention()]
    cases += [*_sweeps(), *_irregular(), *_graphs()]
    return [*cases, *_on_hopper(cases)] if is_hopper else cases
