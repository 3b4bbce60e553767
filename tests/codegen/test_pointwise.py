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
    doubled=resize(Dynamic(normal(1, 3, 9, 37), 2), [1, 1, 2, 2], "linear"),
    antialiased_by_many_taps=resize(normal(1, 2, 9, 90), [1, 1, 1, 0.1], "cubic", antialias=1),
    pooled_at_the_borders=one_node(
        "MaxPool", normal(1, 3, 21, 45), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4
    ),
    averaged_at_the_borders=one_node(
        "AveragePool", Dynamic(normal(1, 3, 9, 27), 3), kernel_shape=[3, 3], pads=[1] * 4
    ),
    regions=one_node(
        "RoiAlign",
        normal(2, 19, 9, 11),
        np.float32([[0, 1, 8, 7], [3, 2, 12, 4]]),
        np.int64([1, 0]),
        output_height=3,
        output_width=4,
    ),
    one_hot=one_node("OneHot", np.int64([-38, -37, -1, 0, 8, 36, 37]), Const(37), Const([2.0, 5])),
    gathered=one_node("Gather", normal(9, 50), integers(-50, 50, 21), axis=1),
)
def test_pieces_and_tables(compile_model, target, case):
    model, inputs = case
    compile_model(model, "--isolate-tensors", *one_arch(target)).check(inputs)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_borders_of_lines_that_span_several_tasks(compile_model, target, mode):
    model, _ = one_node("Pad", Dynamic(normal(3, 6)), Const([1, 5, 2, 3]), mode=mode)
    compiled = compile_model(model, "--isolate-tensors", *one_arch(target))
    calls = [[normal(3, width)] for width in (2, 6, 2041, 2043, 4100)]
    for (x,), (y,) in zip(calls, compiled.run_all(*calls), strict=True):
        np.testing.assert_array_equal(y, np.pad(x, [(1, 2), (5, 3)], mode))


@pytest.mark.parametrize("kind", ["float", "float16", "uint8", "int64"])
def test_transposes_around_the_edges_of_their_tiles(compile_model, target, kind):
    text = f"""g ({kind}[2, m, n] x, {kind}[2, n, m] other)
        => ({kind}[2, n, m] y, {kind}[2, n, m] z) {{
        y = Transpose<perm = [0, 2, 1]>(x)  z = Max(y, other) }}"""
    dtype = np.float32 if kind == "float" else kind
    sizes = [(0, 3), (1, 1), (7, 3), (8, 4), (9, 17), (65, 15), (130, 67)]
    calls = [
        [integers(0, 200, 2, m, n, dtype=dtype), integers(0, 200, 2, n, m, dtype=dtype)]
        for m, n in sizes
    ]
    compiled = compile_model(text, "--isolate-tensors", *one_arch(target))
    for (x, other), (y, z) in zip(calls, compiled.run_all(*calls), strict=True):
        np.testing.assert_array_equal(y, x.mT)
        np.testing.assert_array_equal(z, np.maximum(x.mT, other))


def test_positions_are_compared_with_limits_of_any_size(compile_model, target):
    text = """g (float[n] x, int64[m, 1] limits) => (float[m, n] below, float[m, n] at)
        <int64 zero = {0}, int64 one = {1}, float none = {0}> {
        n = Size(x)  positions = Range(zero, n, one)
        is_below = Less(positions, limits)  below = Where(is_below, x, none)
        is_at = Equal(limits, positions)  at = Where(is_at, x, none) }"""
    limits = np.int64([-(2**63), -1, 0, 1, 7, 8, 9, 36, 37, 2**32 + 3, 2**63 - 1])[:, None]
    compile_model(text, *one_arch(target)).check([normal(37), limits])
