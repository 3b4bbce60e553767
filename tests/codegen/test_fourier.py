"""DFT and STFT against NumPy in double precision, for each way in which a length is taken."""

import numpy as np
import pytest

from tests.frontend.nodes import Const, Dynamic, normal, one_node
from tests.harness import CompiledModel, assert_close, one_arch


def spectrum(x, is_onesided=False, is_inverse=False):
    numbers = x.astype(np.float64) @ np.array([1, 1j])[: x.shape[-1]]
    result = (np.fft.ifft if is_inverse else np.fft.fft)(numbers)
    if is_onesided:
        result = result[..., : x.shape[-2] // 2 + 1]
    return np.stack([result.real, result.imag], axis=-1).astype(x.dtype)


@pytest.mark.parametrize(
    ("rows", "length", "parts", "form"),
    [
        (3, 2, 1, {}),
        (1, 16, 2, {"is_inverse": True}),
        (19, 400, 1, {"is_onesided": True}),
        (9, 3 * 7 * 13, 1, {}),
        (5, 2 * 11 * 4, 1, {"is_inverse": True}),
        (2, 4096, 1, {"is_onesided": True}),
        (2, 4410, 2, {}),
        (1, 10000, 1, {"is_onesided": True}),
        (3, 17, 2, {}),
        (3, 257, 1, {"is_onesided": True}),
        (1, 2 * 1031, 2, {"is_inverse": True}),
    ],
)
def test_a_known_length(compile_model, target, rows, length, parts, form):
    x = normal(rows, length, parts)
    flags = {name.removeprefix("is_"): 1 for name in form}
    model, _ = one_node("DFT", x, **flags)
    compiled = compile_model(model, "--isolate-tensors", *one_arch(target))
    assert_close(compiled.run(x)[0], spectrum(x, **form), 2e-6)


def test_one_library_takes_any_length(compile_model, target):
    signals = [normal(2, length, 1) for length in (1, 128, 129, 256, 257, 1500)]
    model, _ = one_node("DFT", Dynamic(signals[0], 0, 1), onesided=1)
    compiled = compile_model(model, "--isolate-tensors", *one_arch(target))
    for x, (actual,) in zip(signals, compiled.run_all(*([x] for x in signals)), strict=True):
        assert_close(actual, spectrum(x, is_onesided=True), 2e-6)


def test_doubles_keep_their_digits(compile_model, target):
    x = normal(3, 2048, 2).astype(np.float64)
    compiled = compile_model(one_node("DFT", x)[0], *one_arch(target))
    assert_close(compiled.run(x)[0], spectrum(x), 1e-14)


def test_a_loud_frame_leaves_the_others_alone(compile_model, target):
    x, window = normal(2, 640, 1), np.hanning(64).astype(np.float32)
    x[:, 64:128] *= 1e20
    x[1, 130] = np.nan
    model, _ = one_node("STFT", Dynamic(x, 0, 1), Const(64), Const(window))
    (actual,) = compile_model(model, *one_arch(target)).run(x)
    expected = spectrum(x.reshape(2, 10, 64, 1) * window[:, None], is_onesided=True)
    for frame in (0, 1, *range(3, 10)):
        assert_close(actual[:, frame], expected[:, frame], 2e-6)


@pytest.mark.cuda
def test_a_spectrogram_is_one_launch_in_full_precision(tmp_path):
    x, window = normal(1, 4000, 1), np.hanning(512).astype(np.float32)
    model, _ = one_node("STFT", x, Const(160), Const(window))
    compiled = CompiledModel(model, tmp_path, "cuda", *one_arch("cuda"), precision="fp16")
    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], 512, axis=1)[:, ::160] * window
    (actual,) = compiled.run(x)
    assert_close(actual, spectrum(frames[..., None], is_onesided=True), 2e-6)
    (launch,) = compiled.launches
    assert launch["global_bytes_written"] == actual.nbytes
