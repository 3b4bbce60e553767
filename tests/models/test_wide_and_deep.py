"""Models whose code would outgrow them: unrolled steps, wide concats and sizes that nest."""

import numpy as np
import pytest

from tests.frontend.nodes import normal
from tests.harness import one_arch


def repeated(template, count, separator=" "):
    """In `template`, {0} is the step and {1} the next one."""
    return separator.join(template.format(k, k + 1) for k in range(count))


def distinct_kernels(model):
    return len({kernel["name"] for kernel in model.report["kernels"]})


@pytest.mark.parametrize(("axis", "shape"), [(0, "40, n, 6"), (1, "n, 40, 6")])
def test_unrolled_steps_share_their_kernels(compile_model, target, axis, shape):
    step = (
        "k{0} = Constant<value_int = {0}>()  a{0} = Gather<axis = AXIS>(x, k{0})"
        "  b{0} = Add(a{0}, h{0})  h{1} = Softmax(b{0})"
    )
    nodes = repeated(step.replace("AXIS", str(axis)), 40)
    graph = f"g (float[{shape}] x, float[n, 6] h0) => (float[n, 6] h40) {{ {nodes} }}"
    model = compile_model(graph, "--max-fusion-depth", 2, "--isolate-tensors", *one_arch(target))
    model.check([np.moveaxis(normal(40, 3, 6), 0, axis), normal(3, 6)])
    assert distinct_kernels(model) <= 4


@pytest.mark.parametrize("after", ["Relu", "Softmax"])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_concat_of_hundreds_of_parts(compile_model, target, axis, after):
    inputs = repeated("float[n, 3] x{0}", 600, ", ")
    nodes = f"all = Concat<axis = {axis}>({repeated('x{0}', 600, ', ')})  y = {after}(all)"
    graph = f"g ({inputs}) => (float[?, ?] y) {{ {nodes} }}"
    model = compile_model(graph, "--isolate-tensors", *one_arch(target))
    model.check(list(normal(600, 5, 3)))
    assert distinct_kernels(model) <= 6


def test_stacked_hourglasses_on_any_image(compile_model, target):
    level = (
        "s{0} = AveragePool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(x{0})"
        '  u{0} = Resize(s{0}, "", scales)  a{0} = Add(x{0}, u{0})  x{1} = Tanh(a{0})'
    )
    graph = f"""g (float[1, 2, h, w] x0) => (float[1, 2, ?, ?] x40)
        <float[4] scales = {{1, 1, 2, 2}}> {{ {repeated(level, 40)} }}"""
    model = compile_model(graph, *one_arch(target))
    model.check([normal(1, 2, 6, 10)], [normal(1, 2, 1, 4)])
    assert distinct_kernels(model) <= 4


def test_sizes_that_double_in_length_inside_and_after_a_loop(compile_model, target):
    step = (
        "Pa{0} = Slice(Pt{0}, zero, end, zero, two)  Pb{0} = Slice(Pt{0}, zero, end, zero, three)"
        "  Pc{0} = Concat<axis = 0>(Pa{0}, Pb{0})  Pt{1} = LogSoftmax(Pc{0})"
    )
    graph = f"""g (float[n] x, int64 trips) => (float[?] out_t70)
        <int64[1] zero = {{0}}, int64[1] two = {{2}}, int64[1] three = {{3}},
         int64[1] end = {{{2**63 - 1}}}> {{
        out_t0 = Loop(trips, "", x) <body = trip (int64 k, bool go, float[?] in_t0)
            => (bool again, float[?] in_t6) {{
            again = Identity(go)  {repeated(step.replace("P", "in_"), 6)}
        }}>
        {repeated(step.replace("P", "out_"), 70)}
    }}"""
    model = compile_model(graph, *one_arch(target))
    model.check([normal(5000), np.int64(2)], [normal(37), np.int64(0)])
    assert distinct_kernels(model) < 40


def test_a_chain_of_channel_shuffles(compile_model, target):
    shuffle = (
        "a{0} = Reshape(x{0}, split)  b{0} = Transpose<perm = [0, 2, 1]>(a{0})"
        "  x{1} = Reshape(b{0}, rows)"
    )
    graph = f"""g (float[n, 30] x0) => (float[n, 30] x300)
        <int64[3] split = {{0, 2, 15}}, int64[2] rows = {{0, 30}}> {{ {repeated(shuffle, 300)} }}"""
    compile_model(graph, *one_arch(target)).check([normal(3, 30)])
