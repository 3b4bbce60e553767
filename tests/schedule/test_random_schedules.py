"""Whatever schedule tecc accepts gives the reference evaluator's results, with no race."""

import numpy as np
import pytest

from tests.codegen.cpu.small_models import architectures
from tests.frontend.evaluated import EvaluatedModel
from tests.harness import BUILD, assert_close, one_arch, parse_model

PLUGIN = BUILD / "tests/schedule/random_schedules.so"

# Each node has an implementation, and so a schedule of its own. Some have neighbours to fuse.
MODEL = """
mixed (float[m, k] a, float[k, n] b, float[2, 9, 6] c, float[2, 6, 19] d, float[1, 3, 7, w] image,
       float[4, 3, 3, 2] filters, int64[5] picks)
  => (float[m, n] product, float[2, 9, 19] stacked, float[1, 4, ?, ?] convolved,
      float[1, 1, 19] peaks, float[m, 1] sums, float[1, 3, ?, ?] pooled, float[2, 5, 19] picked,
      float[2, 15, 6] joined, float[2, 9, 19] attended, int64[1] total) {
  negated = Neg(a)
  raw = MatMul(negated, b)
  product = Relu(raw)
  stacked = MatMul(c, d)
  convolved = Conv<pads = [1, 1, 1, 0], strides = [2, 1]>(image, filters)
  peaks = ReduceMax<axes = [0, 1]>(d)
  sums = ReduceMean<axes = [1]>(a)
  pooled = AveragePool<kernel_shape = [2, 3], pads = [0, 1, 1, 1]>(image)
  picked = Gather<axis = 1>(d, picks)
  square = Einsum<equation = "bij,bkj->bik">(d, d)
  joined = Concat<axis = 1>(c, square)
  keys = Transpose<perm = [0, 2, 1]>(square)
  scores = MatMul(c, keys)
  weights = Softmax(scores)
  attended = MatMul(weights, d)
  total = ReduceSum(picks)
}
"""
SIZES = [(13, 21, 37, 6), (1, 1, 1, 2), (8, 0, 4, 9)]
FEATURES = {
    "cpu": {"inline", "rfactor", "local", "parallel", "vector", "unrolled"},
    "cuda": {"inline", "rfactor", "local", "shared", "all-reduce", "vector", "blockIdx.y"},
}
QUICK_SEEDS = 3


def inputs_for(random, m, k, n, w):
    shapes = [(m, k), (k, n), (2, 9, 6), (2, 6, 19), (1, 3, 7, w), (4, 3, 3, 2)]
    tensors = [random.uniform(-1, 1, shape).astype(np.float32) for shape in shapes]
    return [*tensors, random.integers(0, 6, 5)]


def check_seed(seed, compile_model, target, monkeypatch):
    """Gives the features that the schedules used."""
    monkeypatch.setenv("SCHEDULE_SEED", str(seed))
    model = compile_model(parse_model(MODEL, opset=17), "--plugin", PLUGIN, *one_arch(target))
    assert sum(kernel["implementation"] == "random" for kernel in model.report["kernels"]) >= 10
    calls = [inputs_for(np.random.default_rng(seed), *sizes) for sizes in SIZES]
    reference = EvaluatedModel(model.onnx_path, None).run_all(*calls)
    for outputs, expected in zip(model.run_all(*calls), reference, strict=True):
        for actual, wanted in zip(outputs, expected, strict=True):
            assert_close(actual, wanted)
    return {line.removeprefix("uses ") for line in model.messages.splitlines()}


def test_a_few_seeds_cover_every_decision(compile_model, target, monkeypatch):
    features = [check_seed(seed, compile_model, target, monkeypatch) for seed in range(QUICK_SEEDS)]
    assert FEATURES[target] <= set().union(*features)


@pytest.mark.skipif("x86-64-v4" not in architectures(), reason="needs AVX-512")
@pytest.mark.parametrize("target", ["cpu"])
def test_a_local_array_that_gcc_12_would_misalign(compile_model, target, monkeypatch):
    check_seed(21, compile_model, target, monkeypatch)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(QUICK_SEEDS, 40))
def test_many_seeds(seed, compile_model, target, monkeypatch):
    check_seed(seed, compile_model, target, monkeypatch)
