"""The Python API as it was first released. Usage: script.py FOLDER_FOR_LIBRARIES"""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import tecc
import tecc.backend

source = Path(__file__).with_name("affine.onnxtxt")
library = Path(sys.argv[1], "affine.so")
x = np.float32([[1, 0], [0, 1], [1, 1]])
picks = np.int64([2])
expected = [[1, 2], [3, 4], [4, 6]]

compiled = tecc.compile(
    source,
    library,
    target="cpu",
    precision="fp32",
    arch="native",
    input_shapes={"picks": (1,)},
    dims={"rows": (1, 8)},
    plugins=[],
    flags=["--max-fusion-depth", "1"],
)
assert isinstance(compiled, tecc.Model)

model = tecc.load(library, threads=2)
assert (model.target, model.path) == ("cpu", library)
assert isinstance(model.inputs[0], tecc.TensorInfo)
assert [(entry.name, entry.dtype, entry.shape) for entry in model.outputs] == [
    ("y", "float32", ("rows", 2)),
    ("picked", "float32", (1, 2)),
]
y, picked = model(x, picks=picks)
assert (y.tolist(), picked.tolist()) == (expected, [[1, 1]])
buffer = np.empty((3, 2), np.float32)
assert list(model.run({"x": x, "picks": picks}, out={"y": buffer})) == ["y", "picked"]
assert buffer.tolist() == expected

with pytest.raises(tecc.RunError) as refusal:
    model(x, np.int64([3]))
assert isinstance(refusal.value, tecc.Error)
assert refusal.value.status == 4
with pytest.raises(tecc.CompileError):
    tecc.compile(source, target="cpu", dims={"columns": 1})
assert (tecc.installation_prefix() / "include/tecc/plugin.h").exists()
assert isinstance(tecc.__version__, str)

proto = onnx.parser.parse_model(source.read_text())
assert tecc.backend.supports_device("CPU")
assert tecc.backend.is_compatible(proto, "CPU")
assert tecc.backend.prepare(proto, "CPU").run([x, picks])[0].tolist() == expected
assert tecc.backend.run_model(proto, [x, picks])[0].tolist() == expected
negate = onnx.helper.make_node("Neg", ["x"], ["y"])
assert tecc.backend.run_node(negate, [x])[0].tolist() == (-x).tolist()
