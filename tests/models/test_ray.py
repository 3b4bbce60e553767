"""models/ray_batch_inference.py, on a local cluster."""

import os

import numpy as np
import pytest
from onnx import numpy_helper

import tecc
from tests.harness import ROOT, parse_model, python_environment, run

pytestmark = pytest.mark.full

CLASSIFIER = """g (float[n, 4, 16] image) => (float[n, 10] scores, int64[n] label) {
  flat = Flatten(image)
  logits = MatMul(flat, weights)
  scores = Softmax(logits)
  label = ArgMax<axis = 1, keepdims = 0>(scores)
}"""
ROWS = 1000
BATCH_SIZE = 32
BATCHES = -(-ROWS // BATCH_SIZE)


def run_with_ray(module, *arguments):
    python = os.environ.get("TECC_RAY_PYTHON")
    if python is None:
        pytest.fail("TECC_RAY_PYTHON is not set: use ./dev test --full")
    run(python, "-m", module, *arguments, cwd=ROOT, env=python_environment(), timeout=600)


@pytest.fixture
def check_results(tmp_path):
    """Writes model.so and rows.npy. Gives a check of results.npz against a single process."""
    random = np.random.default_rng(0)
    source = parse_model(CLASSIFIER)
    weights = random.standard_normal((64, 10), np.float32)
    source.graph.initializer.append(numpy_helper.from_array(weights, "weights"))
    model = tecc.compile(source, tmp_path / "model.so", target="cpu")
    rows = random.standard_normal((ROWS, 4, 16), np.float32)
    np.save(tmp_path / "rows.npy", rows)
    batches = [model(rows[start : start + BATCH_SIZE]) for start in range(0, ROWS, BATCH_SIZE)]

    def check():
        results = np.load(tmp_path / "results.npz")
        for name, parts in zip(["scores", "label"], zip(*batches, strict=True), strict=True):
            np.testing.assert_array_equal(results[name], np.concatenate(parts), strict=True)

    return check


def test_a_pool_gives_the_results_of_one_process(check_results, tmp_path):
    files = [tmp_path / name for name in ("model.so", "rows.npy", "results.npz")]
    run_with_ray("models.ray_batch_inference", *files, "--batch-size", BATCH_SIZE)
    check_results()


def test_a_killed_actor_changes_nothing(check_results, tmp_path):
    run_with_ray("tests.models.ray_with_a_kill", tmp_path)
    check_results()
    assert (tmp_path / "killed").exists()
    process_ids = (tmp_path / "calls").read_text().split()
    assert len(process_ids) > BATCHES  # the lost batch ran again
    assert len(set(process_ids)) == 3  # the pool of two, and the replacement


@pytest.mark.cuda
def test_each_cuda_actor_needs_a_gpu(tmp_path):
    source = parse_model("g (float[n] x) => (float[n] y) { y = Neg(x) }")
    tecc.compile(source, tmp_path / "model.so", target="cuda", arch="sm_80")
    np.save(tmp_path / "rows.npy", np.ones(4, np.float32))
    files = [tmp_path / name for name in ("model.so", "rows.npy", "results.npz")]
    with pytest.raises(AssertionError, match="each of the 99 actors needs a GPU"):
        run_with_ray("models.ray_batch_inference", *files, "--actors", 99)
