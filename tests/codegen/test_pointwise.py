"""Pointwise kernels whose loops are cut into pieces, or that fill tables, beside ONNX Runtime."""

import numpy as np
import pytest

from tests.frontend.nodes import Const, Dynamic, cases, integers, normal, one_node
from tests.harness import one_arch


def resize(x, scales, mode, **attributes):
    return one_node("Resize", x, None, Const(np.float32(scales)), mode=mode, **attributes)


def grid_sample(mode, padding, known=np.asarray):
    grid = 0.8 * normal(2, 30, 37, 2)
    return one_node(
        "GridSample", known(normal(2, 35, 7, 9)), known(grid), mode=mode, padding_mode=padding
    )


@cases(
    linear_in_one_pass=resize(normal(2, 5, 7, 11), [1, 1, 2, 1.5], "linear"),
    linear_in_two=resize(Dynamic(normal(1, 3, 12, 300), 2, 3), [1, 1, 3, 4], "linear"),
    linear_by_an_inexact_scale=resize(normal(1, 6, 9, 13), [1, 1, 1.3, 2.7], "linear"),
    cubic_smaller=resize(normal(1, 3, 40, 50), [1, 1, 0.75, 0.5], "cubic"),
    antialiased=resize(normal(1, 3, 40, 50), [1, 1, 0.25, 0.5], "linear", antialias=1),
    sampled_linearly=grid_sample("linear", "zeros"),
    sampled_at_any_size=grid_sample("linear", "border", Dynamic),
    sampled_cubically=grid_sample("cubic", "zeros"),
    sampled_nearest=grid_sample("nearest", "reflection"),
    gathered=one_node("Gather", normal(9, 50), integers(-50, 50, 21), axis=1),
)
def test_tables(compile_model, target, case):
    model, inputs = case
    compile_model(model, "--isolate-tensors", *one_arch(target)).check(inputs)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_borders_of_lines_that_span_several_tasks(compile_model, target, mode):
    model, _ = one_node("Pad", Dynamic(normal(3, 6)), Const([1, 5, 2, 3]), mode=mode)
    compiled = compile_model(model, "--isolate-tensors", *one_arch(target))
    calls = [[normal(3, width)] for width in (2, 6, 2041, 2043, 4100)]
    for (x,), (y,) in zip(calls, compiled.run_all(*calls), strict=True):
        np.testing.assert_array_equal(y, np.pad(x, [(1, 2), (5, 3)], mode))
