"""tecc.load, with NumPy arrays."""

import gc
import json
import pickle
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

import tecc
from tecc import _dlpack
from tests.harness import BUILD, CompiledModel, launcher, parse_model, python_environment, run, tool

AFFINE = """g (float[n, 2] x, float[n, 2] self) => (float[n, 2] sum, int64[2, k] places) {
  sum = Add(x, self)
  places = NonZero(x)
}"""
NEGATE = "g (float[n] x) => (float[n] y) { y = Neg(x) }"
X = np.float32([[1, 0], [0, 4], [5, 6]])
MODEL_WRONG_TYPE = 2


def compile_text(text, output=None, **options):
    return tecc.compile(parse_model(text, opset=23), output, target="cpu", **options)


def is_loaded(library):
    return str(library) in Path("/proc/self/maps").read_text()


@pytest.fixture(scope="module")
def model():
    return compile_text(AFFINE)


@pytest.fixture(scope="module")
def negate():
    return compile_text(NEGATE)


def test_inputs_come_in_order_or_by_name(model):
    for total, places in (model(X, 2 * X), model(X, self=2 * X), model(self=2 * X, x=X)):
        np.testing.assert_array_equal(total, 3 * X, strict=True)
        np.testing.assert_array_equal(places, np.nonzero(X))
    assert list(model.run({"x": X, "self": X})) == ["sum", "places"]


def test_it_describes_itself(model):
    assert model.target == "cpu"
    assert model.inputs[0] == tecc.TensorInfo("x", "float32", ("n", 2))
    assert [output.dtype for output in model.outputs] == ["float32", "int64"]
    assert "x: float32[n, 2]" in repr(model)


def test_inputs_and_buffers_are_used_in_place(negate):
    x = np.float32([1, 2, 3])
    y = np.empty_like(x)
    assert negate.run({"x": x}, out={"y": y})["y"] is y
    np.testing.assert_array_equal(y, -x)
    # The library would see no overlap if either had been copied.
    with pytest.raises(tecc.RunError, match="overlaps input 'x'"):
        negate.run({"x": x}, out={"y": x})


def test_a_large_output_is_the_library_s_memory_and_outlives_its_model(tmp_path):
    library = tmp_path / "negate.so"
    y = compile_text(NEGATE, library)(np.arange(100_000, dtype=np.float32))
    assert y.flags.writeable
    assert not y.flags.owndata
    tail = y[2:4]
    del y
    gc.collect()
    assert is_loaded(library)
    np.testing.assert_array_equal(tail, [-2, -3])
    del tail
    assert not is_loaded(library)


def test_inputs_are_released(negate):
    x = np.float32([1, 2])
    before = sys.getrefcount(x)
    negate(x)
    assert sys.getrefcount(x) == before


@pytest.mark.parametrize(
    "x",
    [
        np.arange(6, dtype=np.float32)[::-2],
        np.broadcast_to(np.float32(2), 3),
        np.arange(3, dtype=">f4"),
        np.frombuffer(b"?" + np.float32([1, 2]).tobytes(), np.float32, offset=1),
        np.frombuffer(np.float32([1, 2]).tobytes(), np.float32),
        np.float32([]),
    ],
    ids=["strided", "broadcast", "big-endian", "misaligned", "read-only", "empty"],
)
def test_any_layout_is_taken(negate, x):
    np.testing.assert_array_equal(negate(x), -x)


def test_a_producer_from_before_dlpack_had_versions(negate):
    class Old:
        def __dlpack__(self, stream=None):
            return X[2].__dlpack__()

        def __dlpack_device__(self):
            return X.__dlpack_device__()

    np.testing.assert_array_equal(negate(Old()), [-5, -6])


def test_scalars_and_the_types_that_numpy_lacks():
    model = compile_text(
        """g (bfloat16[3] a, int4[3] b, bool c) => (bfloat16[3] x, float[3] y, int4[3] z, bool w) {
          x = Neg(a)  y = Cast<to = 1>(b)  z = Cast<to = 22>(a)  w = Not(c)
        }"""
    )
    a, b = np.array([1, -2, 3], ml_dtypes.bfloat16), np.array([-8, 7, -1], ml_dtypes.int4)
    expected = -a, np.float32([-8, 7, -1]), np.array([1, -2, 3], ml_dtypes.int4), np.array(False)
    for actual, wanted in zip(model(a, b, np.True_), expected, strict=True):
        assert (actual.dtype, actual.tolist()) == (wanted.dtype, wanted.tolist())


def test_calls_that_reuse_their_structs_follow_each_array():
    model = compile_text("g (float[n, m] x) => (float[n, m] y) { y = Neg(x) }")
    square = np.arange(9, dtype=np.float32).reshape(3, 3)
    frozen = np.frombuffer(square.tobytes(), np.float32).reshape(3, 3)
    arrays = [square, square + 1, square.T, frozen, square.astype(">f4"), square[:2], square[:0]]
    results = [model(array) for array in arrays]
    assert [result.tolist() for result in results] == [(-array).tolist() for array in arrays]
    model(square)
    with pytest.raises(tecc.RunError, match="expected float32, got int32"):
        model(square.astype(np.int32))
    with pytest.raises(ValueError, match="cannot be written in place"):
        model.run({"x": square}, out={"y": frozen})


class PaddedUint4:
    """Exports a uint8 array as uint4 with DLPack's flag for one element to a byte."""

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        capsule = self.array.__dlpack__(**options)
        address = _dlpack._address_in(capsule, b"dltensor_versioned")
        managed = _dlpack._VersionedTensor.from_address(address)
        managed.flags |= 0b100
        managed.tensor.dtype.bits = 4
        return capsule


def test_padded_sub_byte_tensors():
    model = compile_text(
        "g (uint4[n] a) => (float[n] y, uint4[n] z) { y = Cast<to = 1>(a)  z = Identity(a) }"
    )
    codes = np.uint8([1, 2, 3, 4, 15])
    for array in codes, codes[::2]:
        assert model(PaddedUint4(array))[0].tolist() == array.tolist()
    with pytest.raises(ValueError, match="cannot be written in place"):
        model.run({"a": PaddedUint4(codes)}, out={"z": PaddedUint4(codes.copy())})


def test_mistakes_in_a_call_are_named(model):
    calls = {
        r"inputs \['self'\] are missing": lambda: model(X),
        "got 3 inputs": lambda: model(X, X, X),
        "'x' is given twice": lambda: model(X, x=X),
        "no input 'z'": lambda: model(X, X, z=X),
        "no output 'z'": lambda: model.run({"x": X, "self": X}, out={"z": X}),
        "input 'x': expected an array .* got list": lambda: model([[1, 2]], X),
        "input 'x': DLPack": lambda: model(np.array(["text"]), X),
    }
    for message, call in calls.items():
        with pytest.raises(TypeError, match=message):
            call()


def test_a_refused_call_has_a_status_and_the_next_one_works(negate):
    with pytest.raises(tecc.RunError, match=r"'x'.*float32.*float64") as failure:
        negate(np.float64([1]))
    copy = pickle.loads(pickle.dumps(failure.value))
    assert (copy.status, str(copy)) == (MODEL_WRONG_TYPE, str(failure.value))
    assert negate(np.float32([1])) == -1


def test_a_buffer_that_cannot_be_written_in_place_is_refused(negate):
    x = np.float32([1, 2])
    with pytest.raises(ValueError, match="cannot be written"):
        negate.run({"x": x}, out={"y": np.frombuffer(bytes(8), np.float32)})
    with pytest.raises(tecc.RunError, match="dense row-major"):
        negate.run({"x": x}, out={"y": np.empty(4, np.float32)[::2]})


def test_other_files_are_not_loaded(negate, tmp_path):
    with pytest.raises(FileNotFoundError):
        tecc.load(tmp_path / "absent.so")
    files = {
        "not a shared library": parse_model(NEGATE).SerializeToString(),
        "truncated": negate.path.read_bytes()[:5000],
        "not a model": Path(np._core._multiarray_umath.__file__).read_bytes(),
    }
    for message, contents in files.items():
        (tmp_path / "other.so").write_bytes(contents)
        with pytest.raises(tecc.Error, match=message):
            tecc.load(tmp_path / "other.so")


def test_a_recompiled_library_is_not_taken_for_the_loaded_one(tmp_path):
    texts = [NEGATE.replace("Neg", op) for op in ("Neg", "Sqrt", "Reciprocal")]
    models = [compile_text(text, tmp_path / "model.so") for text in texts]
    assert [model(np.float32([4])).item() for model in models] == [-4, 2, 0.25]


def test_a_symbol_prefix_is_found():
    assert compile_text(NEGATE, flags=["--symbol-prefix", "own_name"])(np.float32([1])) == -1


def test_external_weights_are_found_and_a_missing_file_is_an_error(tmp_path):
    text = "g (float[n, 2] x) => (float[n, 2] y) <float[2] w = {%d, 2}> { y = Mul(x, w) }"
    library, flags = tmp_path / "model.so", ["--weights", "external"]
    models = [compile_text(text % scale, library, flags=flags) for scale in (3, 4)]
    assert [model(X[2:]).tolist() for model in models] == [[[15, 12]], [[20, 12]]]
    with pytest.raises(tecc.RunError, match=r"moved\.weights"):
        tecc.load(shutil.copy(library, tmp_path / "moved.so"))(X)


@pytest.mark.parametrize("threads", [None, 2])
def test_many_threads_share_a_model(negate, threads):
    model = tecc.load(negate.path, threads=threads)
    inputs = [np.arange(1000 * size, dtype=np.float32) for size in range(200)]
    with ThreadPoolExecutor(8) as pool:
        for x, y in zip(inputs, pool.map(model, inputs), strict=True):
            np.testing.assert_array_equal(y, -x)


def test_a_run_releases_the_gil(negate):
    inputs, out = {"x": np.ones(1 << 20, np.float32)}, {"y": np.empty(1 << 20, np.float32)}
    events = []

    def call_until_interrupted():
        for _ in range(10_000):
            if not events:
                negate.run(inputs, out=out)
        events.append("worker")

    # The worker is never made to yield, so this thread goes on only if a run lets it.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        worker = threading.Thread(target=call_until_interrupted)
        worker.start()
        events.append("main")
        worker.join()
    finally:
        sys.setswitchinterval(interval)
    assert events == ["main", "worker"]


@pytest.mark.cuda
def test_gpu_tensors_stay_on_the_gpu_and_nothing_leaks(tmp_path):
    library = CompiledModel(NEGATE, tmp_path, "cuda", "--arch", "sm_80").library
    report = tmp_path / "simulated.json"
    script = [sys.executable, Path(__file__).with_name("gpu_calls.py"), library]
    run(*launcher("cuda", "--report", report), *script, env=python_environment())
    simulated = json.loads(report.read_text())
    assert len(simulated["launches"]) == 5
    assert simulated["leaks"] == {}


def test_metadata_reaches_python_and_tecc_run(tmp_path):
    source = parse_model("g (float[n] x) => (float[n] y) { y = Neg(x) }")
    metadata = {"character": "a\n\u4e2d\0*/??/" * 3000, "": "", "author": 'a "b"'}
    onnx.helper.set_model_props(source, metadata)
    assert tecc.compile(source, tmp_path / "model.so", target="cpu").metadata == metadata
    listing = run(tool("tecc-run"), tmp_path / "model.so").stdout
    assert 'metadata author: a "b"\nmetadata character: a... (33000 bytes)\n' in listing


def test_a_library_says_whether_it_can_run_here():
    tecc.load(BUILD / "tests/programs/lookup_cpu.so").check_hardware()
    with pytest.raises(tecc.RunError, match=r"lacks .*avx1024"):
        tecc.load(BUILD / "tests/programs/lookup_future_cpu.so").check_hardware()


@pytest.mark.cuda
def test_a_cuda_library_says_so_for_each_gpu_and_loads_nothing(tmp_path):
    script = f"""import tecc
for device in range(3):
    try:
        tecc.load("{BUILD}/tests/programs/lookup_cuda.so", device=device).check_hardware()
    except tecc.RunError as error:
        print(device, error.status)"""
    simulator = launcher("cuda", "--device", "sm_75,sm_86", "--report", tmp_path / "report.json")
    done = run(*simulator, sys.executable, "-c", script, env=python_environment())
    assert done.stdout == "0 6\n2 1\n"
    assert "Retain" not in (tmp_path / "report.json").read_text()


def test_outputs_stay_whole_as_their_sizes_and_their_owners_change():
    text = "g (float[n] x) => (float[n] y, int64[1, ?] at) { y = Neg(x)  at = NonZero(x) }"
    model = tecc.compile(parse_model(text), target="cpu")
    inputs = [np.arange(n, dtype=np.float32) for n in (3, 90_000, 1, 0, 80_000, 90_000, 3) * 2]
    kept = [model(x) for x in inputs[:7]]
    for x in inputs:
        buffer = np.empty_like(x)
        assert model.run({"x": x}, out={"y": buffer})["y"] is buffer
        model(x)[0][:] = 7
    kept += map(model, inputs[7:])
    del model
    for x, (y, at) in zip(inputs, kept, strict=True):
        np.testing.assert_array_equal(y, -x, strict=True)
        np.testing.assert_array_equal(at, np.nonzero(x), strict=True)
