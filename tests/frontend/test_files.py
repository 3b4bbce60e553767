"""Model files and their external data, good and bad."""

import json
import os
import pickle
import struct
import zipfile

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tests.frontend.evaluated import EvaluatedModel
from tests.harness import parse_model, run, tool

WEIGHTS = np.float32([1, 2, 3])
X = np.float32([10, 20, 30])
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"


def adder():
    model = parse_model("m (float[3] x) => (float[3] y) { y = Add(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(WEIGHTS, "w"))
    return model


def write(path, contents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents)
    return path


def write_external(path, **entries):
    model = adder()
    (tensor,) = model.graph.initializer
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    return write(path, model.SerializeToString())


def assert_refused(path, cause):
    library = path.parent / "out.so"
    done = run(tool("tecc-compile"), path, "--target", "cpu", "-o", library, status=1, timeout=60)
    assert cause in done.stderr
    assert not library.exists()


def assert_adds(path):
    np.testing.assert_array_equal(EvaluatedModel(path, path.parent).run(X)[0], X + WEIGHTS)


def safetensors():
    header = json.dumps({"w": {"dtype": "F32", "shape": [3], "data_offsets": [0, 12]}}).encode()
    return struct.pack("<Q", len(header)) + header + WEIGHTS.tobytes()


def with_dims(*dims):
    model = adder()
    model.graph.initializer[0].dims[:] = dims
    return model.SerializeToString()


def of_nodes(nodes):
    return parse_model(f"m (float[3] x) => (float[3] y) {{ {nodes} }}").SerializeToString()


@pytest.mark.parametrize(
    ("cause", "contents"),
    {
        "is empty": b"",
        "Git LFS pointer": LFS_POINTER,
        "a Python pickle": pickle.dumps({}, protocol=2),
        "a safetensors file": safetensors(),
        "is not an ONNX model": b"some notes\n",
        "'w': its shape [4] needs 16 bytes of data, but it has 12": with_dims(4),
        "no tensor can have the shape": with_dims(2**62, 2**62),
        "the shape [-3]": with_dims(-3),
        "a cycle at the node": of_nodes("a = Add(x, y)  y = Neg(a)"),
        "a cycle at the node 'Add_0'": of_nodes("y = Add(x, y)"),
        "defines the value 'absent'": of_nodes("y = Add(x, absent)"),
    }.items(),
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_file(tmp_path, cause, contents):
    assert_refused(write(tmp_path / "model.onnx", contents), cause)


@pytest.mark.parametrize(
    ("cause", "contents"),
    {
        "is empty": b"",
        "Git LFS pointer": LFS_POINTER,
        "is not text": adder().SerializeToString(),
        "line: 1": b"m (float[3] x) => (float[3] y) { y = ",
        "a number that is malformed or out of range": b"m (float[99999999999999999999] x) => () {}",
    }.items(),
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_text_file(tmp_path, cause, contents):
    assert_refused(write(tmp_path / "model.onnxtxt", contents), cause)


@pytest.mark.parametrize("name", ["model.onnx", "model.onnxtxt"])
def test_a_pipe_is_not_waited_for(tmp_path, name):
    os.mkfifo(tmp_path / name)
    assert_refused(tmp_path / name, "not a regular file")


def test_missing_file_and_folder(tmp_path):
    assert_refused(tmp_path / "model.onnx", "No such file")
    (tmp_path / "folder").mkdir()
    assert_refused(tmp_path / "folder", "not a regular file")


def test_pytorch_checkpoint(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.pt", "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps({}))
    assert_refused(tmp_path / "model.pt", "PyTorch checkpoint")


def test_truncated_anywhere(tmp_path):
    whole = adder().SerializeToString()
    # The last cut falls between two fields, so what is left still parses.
    for length in [2, len(whole) // 2, len(whole) - 1, len(whole) - 6]:
        assert_refused(write(tmp_path / "model.onnx", whole[:length]), "truncated")


def test_unaligned_external_data_in_a_subfolder(tmp_path):
    write(tmp_path / "data/w.bin", b"?" + WEIGHTS.tobytes())
    assert_adds(write_external(tmp_path / "model.onnx", location="data/w.bin", offset=1))


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"location": "absent.bin"}, "absent.bin' is missing"),
        ({"location": "w.bin", "offset": 4}, "is truncated"),
        ({"location": "w.bin", "offset": -4}, "is no offset"),
        ({"location": "w.bin", "length": 8}, "needs 12 bytes"),
        ({"location": "pointer.bin"}, "Git LFS pointer"),
        ({"location": "../outside.bin"}, "outside the model's folder"),
        ({"location": "{root}/outside.bin"}, "outside the model's folder"),
        ({"location": "link.bin"}, "outside the model's folder"),
        ({"location": "linked/outside.bin"}, "outside the model's folder"),
        ({"location": "."}, "not a regular file"),
        ({}, "no valid location"),
    ],
)
def test_bad_external_data(tmp_path, entries, cause):
    folder = tmp_path / "model"
    write(folder / "w.bin", WEIGHTS.tobytes())
    write(folder / "pointer.bin", LFS_POINTER)
    (folder / "link.bin").symlink_to(write(tmp_path / "outside.bin", WEIGHTS.tobytes()))
    (folder / "linked").symlink_to(tmp_path)
    entries = {key: str(value).format(root=tmp_path) for key, value in entries.items()}
    assert_refused(write_external(folder / "model.onnx", **entries), cause)


def test_model_and_data_are_links_into_a_cache(tmp_path):
    snapshot = tmp_path / "snapshots/main"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to(write_external(tmp_path / "blobs/a", location="w.bin"))
    (snapshot / "w.bin").symlink_to(write(tmp_path / "blobs/b", WEIGHTS.tobytes()))
    assert_adds(snapshot / "model.onnx")


def test_sparse_initializer(tmp_path):
    model = adder()
    del model.graph.initializer[:]
    values = numpy_helper.from_array(np.float32([3, 1, 2]), "w")
    places = numpy_helper.from_array(np.int64([2, 0, 1]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [3]))
    assert_adds(write(tmp_path / "model.onnx", model.SerializeToString()))
