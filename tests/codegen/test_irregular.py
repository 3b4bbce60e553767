"""The kernels of cumulative, scatter, argsort and suppress, at sizes around their tiles."""

import numpy as np
import pytest

from tests.frontend.nodes import Const, Dynamic, cases, integers, normal, one_node
from tests.harness import CompiledModel, one_arch


def with_ties(*shape):
    return integers(-40, 40, *shape, dtype=np.float32)


def boxes(count):
    corners = np.abs(normal(2, count, 2))
    return Dynamic(np.concatenate([corners + 1, corners], axis=2), 0, 1)


@cases(
    long_sum=one_node("CumSum", Dynamic(integers(-9, 9, 2, 700, 3)), Const(1), reverse=1),
    wide_sum=one_node("CumSum", normal(5, 70), Const(0), exclusive=1),
    scatter_adds=one_node(
        "ScatterElements", normal(4, 70), integers(-4, 4, 9, 70), normal(9, 70), reduction="add"
    ),
    scatter_part=one_node(
        "ScatterElements", Dynamic(normal(4, 5)), integers(0, 5, 2, 9), normal(2, 9), axis=1
    ),
    scatter_rows=one_node(
        "ScatterND", normal(3, 2, 70), integers(0, 2, 6, 2), normal(6, 70), reduction="max"
    ),
    non_zero=one_node("NonZero", Dynamic(integers(0, 2, 3, 200))),
    all_zero=one_node("NonZero", Dynamic(np.zeros((3, 2), np.float32))),
    few_of_many=one_node("TopK", with_ties(2, 300), Const([5]), outputs=2),
    most_of_many=one_node("TopK", Dynamic(with_ties(300, 2)), [290], outputs=2, axis=0, largest=0),
    unique=one_node("Unique", Dynamic(with_ties(90)), outputs=4, sorted=0),
    unique_rows=one_node("Unique", Dynamic(integers(0, 2, 3, 20)), outputs=4, axis=1),
    suppression=one_node(
        "NonMaxSuppression", boxes(40), Dynamic(normal(2, 2, 40)), [6], *np.float32([[0.3], [-0.5]])
    ),
    suppression_of_many=one_node(
        "NonMaxSuppression", boxes(900), normal(2, 3, 900), [200], *np.float32([[0.9], [0.5]])
    ),
    no_box_passes=one_node(
        "NonMaxSuppression", boxes(40), normal(2, 2, 40), [6], *np.float32([[0.3], [9]])
    ),
    many_sums=one_node("CumSum", integers(-9, 9, 17, 300), Const(1)),
)
def test_agrees_with_onnx_runtime(compile_model, case):
    model, inputs = case
    compile_model(model).check(inputs)


@pytest.mark.parametrize("count", [Const([3]), [3]])
def test_nan_sorts_as_the_largest(compile_model, count):
    model, inputs = one_node("TopK", np.float32([1, np.nan, np.inf, 2, np.nan]), count, outputs=2)
    assert compile_model(model).run(*inputs)[1].tolist() == [1, 4, 2]


def awkward(dtype, *shape):
    """Many ties, the type's extremes, and for floats both zeros and both NaNs."""
    x = integers(0, 120, *shape).astype(dtype)
    if np.issubdtype(dtype, np.floating):
        x = np.where(x < 60, normal(*shape), x - 90).astype(dtype)
        special = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0]
    else:
        special = [np.iinfo(dtype).min, np.iinfo(dtype).max]
    x[..., 5::97] = np.resize(np.array(special, dtype), x[..., 5::97].shape)
    return x


def stable_top(x, count, largest):
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)  # one NaN, and that the last
    return np.argsort(-ranks if largest else ranks, kind="stable")[..., :count]


@pytest.mark.parametrize(
    ("dtype", "shape", "count", "largest"),
    [
        (np.float32, (5, 64), 9, 1),
        (np.float32, (3, 65), 1, 0),
        (np.float32, (2, 16385), 300, 1),
        (np.float32, (1, 250000), 512, 0),
        (np.float16, (2, 5000), 513, 1),
        (np.float64, (2, 1000), 100, 0),
        (np.int64, (1, 20000), 40, 1),
        (np.int8, (2, 700), 650, 0),
        (np.uint32, (2, 700), 20, 1),
        (np.float32, (2, 300), 300, 1),
    ],
)
def test_top_k_of_a_known_size(compile_model, target, dtype, shape, count, largest):
    x = awkward(dtype, *shape)
    model, _ = one_node("TopK", x, Const([count]), outputs=2, largest=largest)
    compiled = compile_model(model, "--isolate-tensors", *one_arch(target))
    arrangements = [x, np.sort(x), np.sort(x)[:, ::-1], np.ones_like(x)]
    results = compiled.run_all(*([rows] for rows in arrangements))
    for rows, (_, places) in zip(arrangements, results, strict=True):
        np.testing.assert_array_equal(places, stable_top(rows, count, largest))


def test_top_k_of_any_size(compile_model, target):
    sizes = [(0, 0), (1, 1), (7, 0), (100, 100), (4096, 5), (4097, 512), (9000, 513), (5000, 4200)]
    calls = [[awkward(np.float32, 2, length), np.int64([count])] for length, count in sizes]
    model, _ = one_node("TopK", Dynamic(calls[0][0]), calls[0][1], outputs=2)
    compiled = compile_model(model, "--isolate-tensors", *one_arch(target))
    for (x, count), (_, places) in zip(calls, compiled.run_all(*calls), strict=True):
        np.testing.assert_array_equal(places, stable_top(x, count[0], largest=True))


@pytest.mark.cuda
def test_top_k_reads_a_long_row_about_once(tmp_path):
    model, (x,) = one_node("TopK", normal(1, 200000), Const([100]), outputs=2)
    compiled = CompiledModel(model, tmp_path, "cuda", *one_arch("cuda"))
    compiled.check([x])
    assert sum(launch["global_bytes_read"] for launch in compiled.launches) < 1.1 * x.nbytes
