"""Data that an op has no answer for makes the run fail."""

import numpy as np
import pytest

from tests.frontend.nodes import Dynamic, cases, normal, one_node
from tests.harness import ModelError

OUT_OF_RANGE = "index that is out of range"


@cases(
    gather=(OUT_OF_RANGE, one_node("Gather", normal(3, 2), np.int64([0, -4]))),
    gather_nd=(OUT_OF_RANGE, one_node("GatherND", normal(3, 2), np.int64([[0, 2]]))),
    scatter=(OUT_OF_RANGE, one_node("ScatterND", normal(3), np.int64([[3]]), normal(1))),
    division=("divides by zero", one_node("Div", np.int32([4, 5]), np.int32([2, 0]))),
    reshape=("cannot reshape", one_node("Reshape", normal(6), np.int64([4, -1]))),
    reshape_overflow=("invalid shape", one_node("Reshape", normal(0), np.int64([2**32, 2**32]))),
    negative_size=("cannot be -2", one_node("Expand", normal(1), np.int64([-2]))),
    top_k=("more elements than there are", one_node("TopK", normal(3), np.int64([4]), outputs=2)),
    slice_step=("step of 0", one_node("Slice", normal(3), *np.int64([[0], [2]]), None, [0])),
    small_image=(
        "smaller than its window",
        one_node("MaxPool", Dynamic(normal(1, 1, 2)), kernel_shape=[3]),
    ),
)
def test_run_fails(load, case):
    reason, (model, inputs) = case
    with pytest.raises(ModelError, match=reason):
        load(model).run(*inputs)
