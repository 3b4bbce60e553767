"""Ops against ONNX Runtime, in the forms that ONNX's own cases leave out.

Most have sizes that are known only at run time, and operands that are constants.
"""

import itertools

import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.frontend.nodes import Const, Dynamic, cases, integers, normal, one_node
from tests.harness import assert_close

INT64_MAX = np.iinfo(np.int64).max


def image(*shape):
    return Dynamic(normal(*shape), 0, *range(2, len(shape)))


def weights(*shape):
    return Const(0.4 * normal(*shape))


def recurrent(op, gates, *extra, directions=1, **attributes):
    return one_node(
        op,
        Dynamic(normal(5, 3, 4), 0, 1),
        weights(directions, gates * 6, 4),
        weights(directions, gates * 6, 6),
        weights(directions, gates * 12),
        Dynamic(np.int32([5, 2, 3])),
        Dynamic(normal(directions, 3, 6), 1),
        *extra,
        outputs=3 if op == "LSTM" else 2,
        hidden_size=6,
        direction="bidirectional" if directions == 2 else "reverse",
        **attributes,
    )


def resize(scales=None, sizes=None, **attributes):
    operands = [None, Const([1.0, 1.0, *scales])] if scales else [None, None, Const([2, 3, *sizes])]
    return one_node("Resize", Dynamic(normal(2, 3, 5, 7), 2, 3), *operands, **attributes)


@cases(
    conv_same_strided=one_node(
        "Conv", image(2, 3, 9, 8), weights(4, 3, 3, 4), auto_pad="SAME_LOWER", strides=[2, 3]
    ),
    conv_transpose_grouped=one_node(
        "ConvTranspose",
        image(2, 4, 5, 4),
        weights(4, 3, 4, 3),
        weights(6),
        group=2,
        strides=[2, 3],
        pads=[1, 0, 2, 1],
        output_padding=[1, 2],
    ),
    conv_transpose_dilated=one_node(
        "ConvTranspose", image(1, 2, 4, 5), weights(2, 3, 3, 2), strides=[1, 2], dilations=[2, 3]
    ),
    conv_transpose_cropped_beyond_its_kernel=one_node(
        "ConvTranspose", image(1, 2, 9), weights(2, 3, 2), strides=[3], pads=[7, 4]
    ),
    conv_transpose_same=one_node(
        "ConvTranspose", image(1, 2, 5), weights(2, 3, 5), strides=[2], auto_pad="SAME_UPPER"
    ),
    max_pool_indices=one_node(
        "MaxPool",
        image(2, 3, 7, 6),
        outputs=2,
        kernel_shape=[3, 2],
        strides=[2, 2],
        pads=[1, 0, 1, 1],
        storage_order=1,
    ),
    average_pool_dilated=one_node(
        "AveragePool", image(1, 2, 9, 8), kernel_shape=[3, 2], dilations=[2, 3], pads=[2, 1, 1, 0]
    ),
    max_pool_wide=one_node(
        "MaxPool",
        image(1, 2, 14, 11),
        kernel_shape=[7, 6],
        strides=[1, 2],
        pads=[3, 0, 1, 2],
        ceil_mode=1,
        outputs=2,
    ),
    average_pool_wide=one_node(
        "AveragePool", image(2, 2, 5, 6, 7), kernel_shape=[3, 3, 4], pads=[1, 1, 2, 0, 1, 1]
    ),
    lp_pool_wide=one_node("LpPool", image(1, 2, 9, 8), kernel_shape=[5, 5], pads=[2] * 4, p=3),
    max_roi_pool=one_node(
        "MaxRoiPool",
        normal(2, 3, 9, 8),
        np.float32([[1, 1, 2, 12, 14], [0, 0, 0, 3, 3], [0, 30, 30, 40, 40]]),
        pooled_shape=[2, 3],
        spatial_scale=0.5,
    ),
    roi_align_adaptive=one_node(
        "RoiAlign",
        image(2, 3, 9, 8),
        Dynamic(np.float32([[1, 2, 12, 14], [-3, 0, 3, 30]]), 0),
        Dynamic(np.int64([1, 0])),
        output_height=2,
        output_width=3,
        spatial_scale=0.5,
    ),
    grid_sample_far_outside=one_node(
        "GridSample", image(2, 2, 4, 5), 4 * normal(2, 3, 6, 2), padding_mode="reflection"
    ),
    resize_nearest=resize([2.0, 1.5], coordinate_transformation_mode="asymmetric"),
    resize_nearest_inexact_scale=resize([0.7, 1.3], nearest_mode="ceil"),
    resize_linear=resize([2.0, 0.75], mode="linear"),
    resize_linear_sizes=resize(
        sizes=[9, 1], mode="linear", coordinate_transformation_mode="pytorch_half_pixel"
    ),
    resize_symmetric=resize(
        [1.5, 0.5], mode="linear", coordinate_transformation_mode="half_pixel_symmetric"
    ),
    resize_cubic=resize(sizes=[8, 9], mode="cubic", coordinate_transformation_mode="align_corners"),
    resize_opset10=one_node("Resize", image(1, 2, 8, 5), Const([1, 1, 0.625, 1.5]), opset=10),
    pad_reflect=one_node("Pad", Dynamic(normal(4, 5)), Const([2, 0, 3, 4]), mode="reflect"),
    pad_crops=one_node("Pad", Dynamic(normal(4, 5)), np.int64([-1, 2, 1, -3]), np.float32(7)),
    tile=one_node("Tile", Dynamic(normal(2, 3)), np.int64([3, 2])),
    split_uneven=one_node("Split", Dynamic(normal(2, 8)), outputs=3, num_outputs=3, axis=1),
    einsum_chain=one_node(
        "Einsum",
        Dynamic(normal(2, 3, 4, 5)),
        normal(1, 3, 5, 6),
        normal(6, 6, 2),
        equation="...ij,...jk,kkl->...li",
    ),
    einsum_implicit=one_node("Einsum", normal(3, 4), normal(2, 5), equation="cb,ad"),
    determinant=one_node("Det", Dynamic(normal(3, 6, 6))),
    padded_dft=one_node("DFT", Dynamic(normal(2, 11, 1), 0, 1), Const(16), onesided=1),
    stft=one_node("STFT", Dynamic(normal(2, 50, 1), 0, 1), Const(4), weights(12)),
    lstm=recurrent("LSTM", 4, Dynamic(normal(2, 3, 6), 1), weights(2, 18), directions=2),
    lstm_coupled=recurrent("LSTM", 4, input_forget=1, clip=0.7),
    gru=recurrent("GRU", 3, directions=2),
    gru_linear_first=recurrent("GRU", 3, linear_before_reset=1),
    gru_activations=recurrent(
        "GRU",
        3,
        activations=["HardSigmoid", "LeakyRelu"],
        activation_alpha=[0.3, 0.1],
        activation_beta=[0.4],
    ),
    rnn=recurrent("RNN", 1, directions=2),
    blocked_dequantize=one_node(
        "DequantizeLinear",
        integers(-128, 128, 3, 10, dtype=np.int8),
        normal(3, 3),
        integers(-9, 9, 3, 3, dtype=np.int8),
        block_size=4,
    ),
    dynamic_quantize_zeros=one_node("DynamicQuantizeLinear", np.zeros(5, np.float32), outputs=3),
    matmul_integer=one_node(
        "MatMulInteger",
        Dynamic(integers(0, 256, 2, 5, 70, dtype=np.uint8), 0, 1),
        Const(integers(0, 256, 70, 6, dtype=np.uint8)),
        np.uint8(3),
        Const(integers(0, 256, 6, dtype=np.uint8)),
    ),
    one_hot_out_of_range=one_node("OneHot", np.int64([[0, -1, 9]]), Const(4), np.float32([2, 5])),
    float_range=one_node("Range", np.float32(0.5), np.float32(-2), np.float32(-0.3)),
    shift_past_the_width=one_node(
        "BitShift", np.uint8([200, 200]), np.uint8([7, 9]), direction="RIGHT"
    ),
    grouped_attention=one_node(
        "Attention",
        Dynamic(normal(2, 4, 3, 8), 0, 2),
        Dynamic(normal(2, 2, 3, 8), 0, 2),
        Dynamic(normal(2, 2, 3, 8), 0, 2),
        None,
        Dynamic(normal(2, 2, 5, 8), 0, 2),
        Dynamic(normal(2, 2, 5, 8), 0, 2),
        outputs=3,
        opset=23,
        is_causal=1,
    ),
)
def test_agrees_with_onnx_runtime(load, case):
    model, inputs = case
    load(model).check(inputs)


def test_causal_convolution(load):
    x, filters, past = normal(2, 3, 5), normal(3, 1, 4), normal(2, 3, 3)
    model, inputs = one_node("CausalConvWithState", x, filters, None, past, outputs=2, opset=27)
    y, state = load(model).run(*inputs)
    whole = np.concatenate([past, x], axis=2)
    windows = np.lib.stride_tricks.sliding_window_view(whole, 4, axis=2)
    assert_close(y, (windows * filters).sum(axis=3))
    assert_close(state, whole[..., -3:])


def test_linear_attention(load):
    q, k, v = (normal(1, 5, 4) for _ in range(3))
    settings = {"q_num_heads": 1, "kv_num_heads": 1, "update_rule": "linear", "scale": 0.5}
    model, inputs = one_node("LinearAttention", q, k, v, outputs=2, opset=27, **settings)
    assert_close(load(model).run(*inputs)[0], 0.5 * np.tril(q @ k.swapaxes(1, 2)) @ v)


def test_long_dft(load):
    model, (x,) = one_node("DFT", normal(2, 1200, 2), inverse=1)
    spectrum = np.fft.ifft(x[..., 0] + 1j * x[..., 1].astype(np.float64))
    assert_close(load(model).run(x)[0], np.float32(np.stack([spectrum.real, spectrum.imag], 2)))


def numpy_slice(x, start, end, step):
    # Going backwards from before the start, ONNX begins at the first element and NumPy at none.
    return x[max(start, -len(x)) : end : step]


def test_slice_bounds_from_data(load):
    model = load("""m (float[N] x, int64[1] start, int64[1] end, int64[1] step) => (float[M] y)
                    <int64[1] axis = {0}> { y = Slice(x, start, end, axis, step) }""")
    x = np.arange(5, dtype=np.float32)
    bounds = [-INT64_MAX - 1, -2, 3, INT64_MAX]
    trials = list(itertools.product(bounds, bounds, [2, -1, INT64_MAX]))
    results = model.run_all(*[[x, *np.int64(trial)[:, None]] for trial in trials])
    for trial, (y,) in zip(trials, results, strict=True):
        np.testing.assert_array_equal(y, numpy_slice(x, *trial), str(trial))


@pytest.mark.parametrize("count_of", ["x", "other"])
def test_a_slice_bound_that_is_minus_a_size(load, count_of):
    model = load(f"""m (float[N] x, float[M] other)
        => (float[] tail, float[] head, float[] back, float[] down)
        <int64[1] zero = {{0}}, int64[1] far = {{{INT64_MAX}}}, int64[1] before = {{{-INT64_MAX}}},
         int64[1] step = {{-1}}> {{
      count = Shape({count_of})  bound = Neg(count)
      tail = Slice(x, bound, far)  head = Slice(x, zero, bound)
      back = Slice(x, far, bound, zero, step)  down = Slice(x, bound, before, zero, step) }}""")
    lengths = itertools.product([0, 1, 3], [0, 1, 3, 5])
    trials = [[np.arange(length, dtype=np.float32) for length in pair] for pair in lengths]
    for (x, other), results in zip(trials, model.run_all(*trials), strict=True):
        bound = -len(x if count_of == "x" else other)
        cuts = [
            (bound, INT64_MAX, 1),
            (0, bound, 1),
            (INT64_MAX, bound, -1),
            (bound, -INT64_MAX, -1),
        ]
        for cut, y in zip(cuts, results, strict=True):
            np.testing.assert_array_equal(y, numpy_slice(x, *cut), f"{cut} of {len(x)}")


def test_constant_slice_bounds_at_every_length(load):
    trials = list(itertools.product([-4, 0, 2, INT64_MAX], [-INT64_MAX, -1, 3], [2, -1]))
    lines = [
        f"{name}{k} = Constant<value_ints = [{number}]>()"
        for k, trial in enumerate(trials)
        for name, number in zip("abc", trial, strict=True)
    ]
    lines += [f'y{k} = Slice(x, a{k}, b{k}, "", c{k})' for k in range(len(trials))]
    outputs = ", ".join(f"float[] y{k}" for k in range(len(trials)))
    model = load(f"m (float[N] x) => ({outputs}) {{ {' '.join(lines)} }}")
    inputs = [np.arange(length, dtype=np.float32) for length in (0, 1, 3, 6)]
    for x, results in zip(inputs, model.run_all(*[[x] for x in inputs]), strict=True):
        for trial, y in zip(trials, results, strict=True):
            np.testing.assert_array_equal(y, numpy_slice(x, *trial), f"{trial} of {len(x)}")


@pytest.mark.parametrize("name", ["FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ"])
def test_float8_rounds_like_ml_dtypes(load, name):
    code = TensorProto.DataType.Value(name)
    dtype = helper.tensor_dtype_to_np_dtype(code)
    every = np.arange(256, dtype=np.uint8).view(dtype)
    values = np.sort(every.astype(np.float32))
    ties = (values[1:] + values[:-1]) / 2
    x = np.concatenate([values, ties, np.nextafter(ties, np.float32(0)), values * 1.1])
    model, inputs = one_node("Cast", x, to=code, saturate=0)
    (encoded,) = load(model).run(*inputs)
    np.testing.assert_array_equal(encoded.astype(np.float32), x.astype(dtype).astype(np.float32))
    model, inputs = one_node("Cast", every, to=TensorProto.FLOAT)
    np.testing.assert_array_equal(load(model).run(*inputs)[0], every.astype(np.float32))


def test_broadcast_of_opset_6(load):
    a, b = normal(2, 3, 4), normal(3)
    model, inputs = one_node("Add", a, b, opset=6, broadcast=1, axis=1)
    assert_close(load(model).run(*inputs)[0], a + b[:, None])


def test_slopes_of_opset_6_go_by_channel(load):
    x, slopes = normal(2, 3, 4), normal(3)
    model, inputs = one_node("PRelu", x, slopes, opset=6)
    assert_close(load(model).run(*inputs)[0], np.where(x < 0, x * slopes[:, None], x))
