"""The user's say in fusion, and the two views of what came of it."""

import re

import numpy as np
import pytest

from tests.harness import BUILD, CompiledModel, Refused, one_arch

MODEL = """block (float[2, m, 16] x, float[2, 16, 16] w) => (float[2, m, 16] y) {
  [product] p = MatMul(x, w)
  [residual] q = Add(p, x)
  [relu] r = Relu(q)
  [square] s = Mul(r, r)
  [softmax] y = Softmax(s)
}"""
CALL = [
    np.random.default_rng(1).uniform(-1, 1, shape).astype(np.float32)
    for shape in [(2, 5, 16), (2, 16, 16)]
]
PLUGIN = ("--plugin", BUILD / "models/plugins/batched_matmul.so")


def nodes_of(model):
    """Of each kernel. Its variants count as one."""
    groups = dict.fromkeys(tuple(kernel["nodes"]) for kernel in model.report["kernels"])
    return [sorted(nodes) for nodes in groups]


def test_less_depth_gives_more_kernels_and_the_same_results(compile_model, target):
    counts = []
    for flags in (["--max-fusion-depth", 1], ["--max-fusion-depth", 2], []):
        model = compile_model(MODEL, *flags, *one_arch(target))
        model.check(CALL)
        counts.append(len(nodes_of(model)))
    assert counts == [5, 3, 2]


def test_an_unfused_node_has_a_kernel_of_its_own_and_the_explanation_says_so(tmp_path):
    model = CompiledModel(MODEL, tmp_path, "cpu", "--unfuse", "relu", "--explain-fusion")
    model.check(CALL)
    assert nodes_of(model) == [["product", "residual"], ["relu"], ["softmax", "square"]]
    for number, kernel in enumerate(model.report["kernels"], 1):
        assert f"{number}. {kernel['name']} ({kernel['implementation']})" in model.messages
    reasons = re.findall(r"apart from (\d): (.*)", model.messages)
    assert [number for number, _ in reasons] == ["1", "2"]
    assert all("'relu' is kept unfused" in reason for _, reason in reasons)


def test_a_forced_implementation_beats_a_higher_priority(tmp_path):
    forced = ("--node-implementation", "product=cpu.gemm")
    for flags, expected in [(PLUGIN, "example.batched_matmul.cpu"), (PLUGIN + forced, "cpu.gemm")]:
        model = CompiledModel(MODEL, tmp_path, "cpu", *flags)
        assert model.report["kernels"][0]["implementation"] == expected
        model.check(CALL)


@pytest.mark.cuda
def test_a_node_forced_to_fp32_leaves_the_tensor_cores_to_the_others(tmp_path):
    chain = """chain (float[64, 64] x, float[64, 64] w) => (float[64, 64] y) {
      [exact] h = MatMul(x, w)
      [rounded] y = MatMul(h, w)
    }"""
    flags = ("--node-precision", "exact=fp32", *one_arch("cuda"))
    model = CompiledModel(chain, tmp_path, "cuda", *flags, precision="tf32")
    model.check(list(np.random.default_rng(2).uniform(-1, 1, (2, 64, 64)).astype(np.float32)))
    uses_tensor_cores = [launch["tensor_multiply_adds"] > 0 for launch in model.launches]
    assert (uses_tensor_cores[0], any(uses_tensor_cores)) == (False, True)


def test_a_node_with_its_own_precision_is_not_merged_with_its_siblings(tmp_path):
    v, w = (", ".join([value] * 256) for value in ("0.5", "0.25"))
    siblings = f"""siblings (float[m, 16] x) => (float[m, 16] y)
      <float[16, 16] v = {{{v}}}, float[16, 16] w = {{{w}}}> {{
      [first] q = MatMul(x, v)
      [second] k = MatMul(x, w)
      kt = Transpose(k)
      scores = MatMul(q, kt)
      weights = Softmax(scores)
      y = MatMul(weights, x)
    }}"""
    for flags, is_merged in [((), True), (("--node-precision", "first=fp32"), False)]:
        kernels = nodes_of(CompiledModel(siblings, tmp_path, "cpu", *flags))
        assert any({"first", "second"} <= set(nodes) for nodes in kernels) == is_merged


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--unfuse", "rellu"], "no node 'rellu'.*the nearest name is 'relu'"),
        (["--node-precision", "prod=fp32"], "no node 'prod'"),
        (
            ["--node-implementation", "product=fast"],
            "'fast' on cpu; those that take it: .*cpu.gemm",
        ),
        (["--node-implementation", "relu=cpu.gemm"], "those that take it: none"),
    ],
)
def test_a_wish_that_cannot_be_met_is_refused(flags, message, tmp_path):
    with pytest.raises(Refused, match=message):
        CompiledModel(MODEL, tmp_path, "cpu", *flags)


def test_the_picture_has_each_kernel_and_the_tensors_between_them(tmp_path):
    picture = tmp_path / "graph.dot"
    model = CompiledModel(
        MODEL.replace("[relu]", '["a \\"b\\""]'), tmp_path, "cpu", "--emit-graph", picture
    )
    text = picture.read_text()
    labels = dict(re.findall(r'(n\d+) \[shape=\w+, label="(\w+)', text))
    edges = {(labels[a], labels[b]) for a, b in re.findall(r"(n\d+) -> (n\d+)", text)}
    first, second = (kernel["name"] for kernel in model.report["kernels"])
    assert edges == {("x", first), ("w", first), (first, second), (second, "y")}
    assert r"\na \"b\"" in text
    assert 'label="f32[2, m, 16]"' in text
