"""The limits of docs/limits.md: what is within one compiles, and what is beyond is refused."""

import numpy as np
import onnx
import pytest
from onnx import helper

from tests.frontend.evaluated import EvaluatedModel
from tests.harness import CompiledModel, Refused, parse_model

X = np.float32([1, -2])


def nested_ifs(depth):
    node = "Neg(x)"
    for level in range(depth):
        inner = f"inner () => (float[2] r{level}) {{ r{level} = {node} }}"
        other = "other () => (float[2] s) { s = Abs(x) }"
        node = f"If<then_branch = {inner}, else_branch = {other}>(c)"
    return f"g (float[2] x, bool c) => (float[2] y) {{ y = {node} }}"


def nested_functions(depth, calls=1):
    """Each function calls the one before it `calls` times, and the first negates."""
    model = parse_model(f"g (float[2] x) => (float[2] y) {{ y = own.F{depth}(x) }}")
    model.opset_import.add(domain="own", version=1)
    for level in range(1, depth + 1):
        op, domain = (f"F{level - 1}", "own") if level > 1 else ("Neg", "")
        nodes = [
            helper.make_node(op, [f"v{k}"], [f"v{k + 1}"], domain=domain) for k in range(calls)
        ]
        ends = ["v0"], [f"v{calls}"]
        model.functions.append(helper.make_function("own", f"F{level}", *ends, nodes, []))
    return model


def of_rank(rank):
    shape = ", ".join(["1"] * (rank - 1) + ["2"])
    return f"g (float[{shape}] x) => (float[{shape}] y) {{ y = Neg(x) }}"


def assert_refused(model, folder, cause):
    with pytest.raises(Refused, match=cause):
        CompiledModel(model, folder, "cpu")


def test_rank(compile_model, tmp_path):
    x = X.reshape([1] * 31 + [2])
    np.testing.assert_array_equal(compile_model(of_rank(32)).run(x)[0], -x)
    assert_refused(of_rank(33), tmp_path, "at most 32 axes")


@pytest.mark.parametrize("op", ["ConstantOfShape(shape)", "Expand(x, shape)", "Reshape(x, shape)"])
def test_rank_from_a_long_shape(op, tmp_path):
    graph = f"g (float[1] x, int64[50000] shape) => (float[] y) {{ y = {op} }}"
    assert_refused(graph, tmp_path, "at most 32 axes")


def test_nested_subgraphs(tmp_path):
    (y,) = CompiledModel(nested_ifs(30), tmp_path, "cpu").run(X, True)
    np.testing.assert_array_equal(y, -X)


def wrap(field, payload):
    """Protobuf's encoding of a message within another, which has no limit on depth."""
    length, size = bytearray(), len(payload)
    while size > 127:
        length.append(size & 127 | 128)
        size >>= 7
    return bytes([field << 3 | 2, *length, size]) + payload


def test_subgraphs_nested_too_deeply(tmp_path):
    graph = b""
    for _ in range(5000):
        graph = wrap(1, wrap(5, wrap(6, graph)))  # a node, its attribute, and that one's graph
    (tmp_path / "deep.onnx").write_bytes(wrap(7, graph))
    assert_refused(tmp_path / "deep.onnx", tmp_path, "nests? .* deep")


@pytest.mark.parametrize(
    "text",
    [
        "g () => () {" + " y = If<then_branch = g () => () {" * 100_000,
        "g (" + "seq(" * 100_000,
    ],
    ids=["graphs", "types"],
)
def test_text_nested_too_deeply(text, tmp_path):
    (tmp_path / "deep.onnxtxt").write_text(text)
    assert_refused(tmp_path / "deep.onnxtxt", tmp_path, "nests? .* deep")


def test_nested_functions(tmp_path):
    np.testing.assert_array_equal(EvaluatedModel(nested_functions(100), tmp_path).run(X)[0], -X)
    assert_refused(nested_functions(101), tmp_path, "nest more than 100 deep")


def test_a_function_that_calls_itself(tmp_path):
    model = nested_functions(2)
    model.functions[1].node[0].op_type = "F2"
    assert_refused(model, tmp_path, "recursive")


def test_functions_that_expand_without_end(tmp_path):
    assert_refused(nested_functions(60, calls=2), tmp_path, "expands to more than 2000000 nodes")


@pytest.mark.parametrize(
    "nodes",
    [
        "big = ConstantOfShape<value = float[1] {1}>(size)",
        "big = Expand(one, size)",
        "big = Tile(one, size)",
        "n = Squeeze(size) count = Range(zero, n, step) big = Cast<to = 1>(count)",
    ],
)
def test_a_huge_constant_is_computed_in_each_run_and_not_stored(nodes, tmp_path):
    graph = f"""g (int64[1] i) => (float[1] y)
      <int64[1] size = {{1000000000000}}, float[1] one = {{1}},
       int64 zero = {{0}}, int64 step = {{1}}>
      {{ {nodes}  y = Gather(big, i) }}"""
    assert CompiledModel(graph, tmp_path, "cpu").library.stat().st_size < 1 << 20


@pytest.mark.full
def test_constants_that_double_again_and_again(tmp_path):
    nodes = " ".join(f"c{k + 1} = Concat<axis = 0>(c{k}, c{k})" for k in range(40))
    graph = f"g (int64[1] i) => (int8[1] y) <int8[1] c0 = {{1}}> {{ {nodes} y = Gather(c40, i) }}"
    assert_refused(graph, tmp_path, "constants fold to more than")


def test_sparse_tensors_that_are_huge_together(tmp_path):
    model = parse_model("g () => (float[] y) { y = Add(a, b) }")
    for name in "ab":
        values = helper.make_tensor(name, onnx.TensorProto.INT8, [1], [1])
        places = helper.make_tensor("", onnx.TensorProto.INT64, [1], [0])
        model.graph.sparse_initializer.append(
            helper.make_sparse_tensor(values, places, [2**30 + 1])
        )
    assert_refused(model, tmp_path, "'b' is too large to store densely")


@pytest.mark.parametrize(
    "step",
    [
        "s{0} = Shape(t{0})  t{1} = Tile(t{0}, s{0})",
        "s{0} = Shape(t{0})  u{0} = Concat<axis = 0>(t{0}, z)  t{1} = Tile(u{0}, s{0})",
    ],
    ids=["degree", "terms"],
)
def test_a_size_whose_formula_doubles_again_and_again(step, tmp_path):
    nodes = " ".join(step.format(k, k + 1) for k in range(40))
    graph = f"g (float[n] t0, float[m] z) => (float[] t40) {{ {nodes} }}"
    assert_refused(graph, tmp_path, "too complex")
