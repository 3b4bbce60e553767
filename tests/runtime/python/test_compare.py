"""python -m tecc.compare."""

import sys

import numpy as np
import onnx

from tecc.compare import Comparison
from tests.harness import parse_model, python_environment, run

X = np.random.default_rng(0).uniform(0.1, 2, 5000).astype(np.float32)


def compare(text, folder, *arguments, status):
    model = parse_model(text)
    for node in model.graph.node:
        node.name = f"make_{node.output[0]}"
    onnx.save(model, folder / "model.onnx")
    np.save(folder / "x.npy", X)
    np.savez(folder / "all.npz", x=X)
    command = [sys.executable, "-m", "tecc.compare", "model.onnx", *arguments]
    done = run(*command, cwd=folder, env=python_environment(), status=status)
    return done.stdout + done.stderr


def test_results_that_agree(tmp_path):
    text = "g (float[n] x) => (float[n] y) { y = Tanh(x) }"
    assert "'y' agrees" in compare(text, tmp_path, "all.npz", status=0)
    assert "the inputs ['x'] are missing" in compare(text, tmp_path, status=2)


def test_a_node_that_amplifies_rounding_is_named(tmp_path):
    text = """g (float[n] x) => (float[n] y, float[n] other) <float large = {1e6}> {
        other = Neg(x)  t = Tanh(x)  scaled = Mul(t, large)  wave = Sin(scaled)  y = Abs(wave) }"""
    report = compare(text, tmp_path, "x=x.npy", status=1)
    assert "'y' DIFFERS" in report and "'other' agrees" in report
    assert "first part at the node 'make_wave' (Sin)" in report
    assert "It is ill-conditioned" in report and "'scaled' is" in report


def test_a_wrong_result_is_not_put_down_to_conditioning(tmp_path):
    model = parse_model("g (float[n] x) => (float[n] y) { y = Neg(x) }")
    ours, theirs = {"x": X, "y": -X * np.float32(1.01)}, {"x": X, "y": -X}
    verdict = Comparison(model, tmp_path, "cpu", None).judge(model.graph.node[0], "y", ours, theirs)
    assert "well-conditioned" in verdict and "one of the engines is wrong" in verdict
