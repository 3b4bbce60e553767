"""The benchmark's harness, on a tiny model. No time is judged."""

import sys

import numpy as np
import onnx

from tests.harness import ROOT, CompiledModel, parse_model, python_environment, run
from tests.state import decoders

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def bench(tmp_path, expected, status=0):
    data_set = tmp_path / "doubler/test_data_set_0"
    data_set.mkdir(parents=True)
    model = parse_model("g (float[n, 3] x) => (float[n, 3] y) { y = Add(x, x) }")
    onnx.save(model, data_set.parent / "model.onnx")
    onnx.save_tensor(onnx.numpy_helper.from_array(X), data_set / "input_0.pb")
    onnx.save_tensor(onnx.numpy_helper.from_array(expected), data_set / "output_0.pb")
    flags = ["--engines", "tecc,onnxruntime", "--threads", "1", "--rounds", "1"]
    command = [sys.executable, "-m", "tools.bench", "--work", tmp_path, *flags, data_set.parent]
    return run(*command, cwd=ROOT, env=python_environment(), status=status)


def test_each_engine_gets_a_column(tmp_path):
    lines = bench(tmp_path, 2 * X).stdout.splitlines()
    header = lines.index("| ms, 1 thread | tecc | ONNX Runtime | Speed-up |")
    name, own, peer, speedup = lines[header + 2].strip("| ").split(" | ")
    assert name == "doubler"
    np.testing.assert_allclose(float(speedup), float(peer) / float(own), rtol=0.02, atol=0.01)


def test_a_wrong_answer_is_not_timed(tmp_path):
    assert "tecc failed on doubler: output 0 is wrong" in bench(tmp_path, 3 * X, status=1).stderr


def test_a_workload_may_have_its_own_tolerance(tmp_path):
    (tmp_path / "doubler").mkdir()
    (tmp_path / "doubler/tolerance").write_text("0.1\n")
    assert "| doubler |" in bench(tmp_path, 2.1 * X).stdout


def test_single_ops_are_written_on_demand(tmp_path):
    flags = ["--engines", "tecc", "--threads", "1", "--rounds", "1", "--seconds", "0.01"]
    command = [sys.executable, "-m", "tools.bench", "--work", tmp_path, *flags, "MaxUnpool"]
    assert "| MaxUnpool |" in run(*command, cwd=ROOT, env=python_environment()).stdout


def test_a_token_is_timed_at_each_length(tmp_path):
    decoder = decoders.with_group_query_attention()
    library = CompiledModel(decoder, tmp_path, "cpu", "--state", "auto").library
    flags = ["--threads", "1", "--lengths", "3", "130", "--rounds", "1"]
    command = [sys.executable, "-m", "tools.bench.tokens", library, *flags]
    rows = run(*command, cwd=ROOT, env=python_environment()).stdout.splitlines()[2:]
    figures = np.array([row.strip("| ").split(" | ") for row in rows], float)
    assert figures[:, :2].tolist() == [[1, 3], [1, 130]]
    assert (figures[:, 4] > 0).all()
    assert (figures[:, 5] >= figures[:, 4]).all()
