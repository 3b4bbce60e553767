"""The kernels of cumulative, scatter, argsort and suppress, at sizes around their tiles."""

import numpy as np
import pytest

from tests.frontend.nodes import Const, Dynamic, cases, integers, normal, one_node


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
)
def test_agrees_with_onnx_runtime(compile_model, case):
    model, inputs = case
    compile_model(model).check(inputs)


@pytest.mark.parametrize("count", [Const([3]), [3]])
def test_nan_sorts_as_the_largest(compile_model, count):
    model, inputs = one_node("TopK", np.float32([1, np.nan, np.inf, 2, np.nan]), count, outputs=2)
    assert compile_model(model).run(*inputs)[1].tolist() == [1, 4, 2]
