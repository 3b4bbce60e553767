"""Models that branch: the CUDA graphs that they get, and --input-value."""

import json

import numpy as np
import pytest

import tecc
from tests.harness import CompiledModel, Refused, one_arch, parse_model, run, tool


def branching(declaration, condition):
    return f"""g (float[n] x, {declaration}) => (float[n] y) <int64 rate = {{16000}}> {{
      {condition}
      y = If(c) <then_branch = a () => (float[n] p) {{ p = Softmax(x) }},
                 else_branch = b () => (float[n] q) {{ q = Neg(x) }}> }}"""


ON_RATE = branching("int64 sr", "c = Equal(sr, rate)")
X = np.float32([1, 2, 3])


def driver_calls(model):
    return json.loads((model.library.parent / "launches.json").read_text())["calls"]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        (ON_RATE, np.int64([16000, 8000])),
        (branching("bool flag", "c = Not(flag)"), np.array([True, False])),
        (
            branching("int8[1] k", "w = Cast<to = 7>(k)  m = Mul(w, w)  c = Less(m, rate)"),
            np.int8([[-128], [3]]),
        ),
    ],
)
def test_each_branch_on_an_input_is_one_graph_and_no_wait(text, values, compile_model, target):
    model = compile_model(text, *one_arch(target))
    model.check(*[[X, value] for value in values] * 4)
    if target == "cuda":
        calls = driver_calls(model)
        assert (calls["cuGraphInstantiateWithFlags"], calls["cuGraphLaunch"]) == (2, 6)
        assert all(launch["from_graph"] for launch in model.launches[-4:])


@pytest.mark.cuda
def test_a_branch_on_data_has_a_graph_before_it_and_one_for_each_side(tmp_path):
    text = branching("float limit", "top = ReduceMax<keepdims = 0>(x)  c = Less(top, limit)")
    model = CompiledModel(text, tmp_path, "cuda", *one_arch("cuda"))
    model.check(*[[X, limit] for limit in np.float32([0, 9])] * 5)
    assert all(launch["from_graph"] for launch in model.launches[len(model.launches) // 2 :])
    assert driver_calls(model)["cuGraphInstantiateWithFlags"] == 3


@pytest.mark.parametrize("spelling", ["16000", "+16000", "16000.0", "1.6e4", " 16000 "])
def test_a_fixed_input_leaves_the_signature_with_its_branch(spelling, tmp_path):
    model = CompiledModel(ON_RATE, tmp_path, "cpu", "--input-value", f"sr={spelling}")
    assert len(model.report["kernels"]) == 1
    assert model.run(X)[0].sum() == pytest.approx(1)


def test_a_value_comes_from_a_config_or_from_python(tmp_path):
    text = """g (float[3] x, float[1] gain, bool flag) => (float[3] y) {
        m = Mul(x, gain)  y = Where(flag, m, x) }"""
    source = CompiledModel(text, tmp_path, "cpu").onnx_path
    config = tmp_path / "build.yaml"
    config.write_text(
        "model: model.onnx\ntarget: cpu\noutput: c.so\ninput-value: {gain: -0.5, flag: Yes}"
    )
    run(tool("tecc-compile"), "--config", config)
    from_python = tecc.compile(source, target="cpu", input_values={"gain": -0.5, "flag": True})
    for model in tecc.load(tmp_path / "c.so"), from_python:
        assert model(X).tolist() == [-0.5, -1, -1.5]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("rate=1", "there is no input 'rate'"),
        ("x=1", "exactly one element"),
        ("k=128", "'128' is no value of its type, int8"),
        ("k=1.5", "'1.5' is no value"),
        ("k=true", "'true' is no value"),
        ("flag=2", "'2' is no value"),
        ("h=1e6", "'1e6' is no value"),
        ("u=-1", "'-1' is no value"),
    ],
)
def test_a_bad_value_is_refused(setting, message, tmp_path):
    text = "g (float[n] x, int8 k, bool flag, float16 h, uint64 u) => (float[n] y) { y = Neg(x) }"
    with pytest.raises(Refused, match=message):
        CompiledModel(parse_model(text), tmp_path, "cpu", "--input-value", setting)
