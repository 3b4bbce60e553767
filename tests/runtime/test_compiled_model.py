"""The runtime behind the compiler's own code, on the ONNX twin of programs/lookup.c."""

import numpy as np
import pytest

from tests.harness import ModelError, launcher, run
from tests.runtime.test_deployment import build_every_call

LOOKUP = """
lookup (float[rows, 4] x, float[rows, 4] y, int64[count] indices)
    => (float[rows, 4] sum, float[count] picked)
    <float[4] weights = {1, 2, 3, 4}, int64[1] flat_shape = {-1}>
{
    scaled = Mul(x, weights)
    sum = Add(scaled, y)
    flat = Reshape(sum, flat_shape)
    picked = Gather(flat, indices)
}
"""
MODEL_BAD_DATA = 4


def lookup_inputs(rows, indices):
    x, y = np.random.default_rng(rows).standard_normal((2, rows, 4), dtype=np.float32)
    return [x, y, np.int64(indices)]


def test_every_call_with_two_contexts(compile_model, target, tmp_path):
    model = compile_model(LOOKUP)
    run(*launcher(target), build_every_call(tmp_path, model.library))


def test_changing_shapes_and_a_bad_index(compile_model):
    model = compile_model(LOOKUP)
    model.check(lookup_inputs(3, [11, 0]), lookup_inputs(70, [5]), lookup_inputs(3, [2, 2]))
    with pytest.raises(ModelError) as failure:
        model.run(*lookup_inputs(3, [12]))
    assert failure.value.status == MODEL_BAD_DATA
