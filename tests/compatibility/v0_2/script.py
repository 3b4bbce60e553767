"""What the second release added to the Python API."""

from pathlib import Path

import numpy as np
import onnx

import tecc

here = Path(__file__).parent
proto = onnx.parser.parse_model((here / "decoder.onnxtxt").read_text())
model = tecc.compile(
    proto,
    target="cpu",
    arch="x86-64",
    input_values={"gain": 2},
    state={"present": "past"},
    last={"y": 1},
    base_dir=here,
)
model.check_hardware()
assert (model.arch, model.metadata) == ("x86-64", {"alphabet": "abc"})
assert [(entry.name, entry.dtype) for entry in model.states] == [("past", "float32")]

prompt, token = np.ones((1, 3, 2), np.float32), np.ones((1, 1, 2), np.float32)
assert model(prompt).tolist() == [[[8, 8]]]
state = model.new_state()
assert isinstance(state, tecc.State)
assert state(x=prompt).tolist() == [[[8, 8]]]
assert state.run({"x": token})["y"].tolist() == [[[10, 10]]]
branch = state.copy()
state.truncate(1)
assert (state.length, branch.length) == (1, 4)
state.reset()
assert state.length == 0
state["past"] = np.float32([[[1, 2]], [[3, 4]]])
state.reorder([1, 1, 0])
assert state["past"].tolist() == [[[3, 4]], [[3, 4]], [[1, 2]]]

classifier = tecc.compile(here / "classifier.onnxtxt", target="cpu")
assert list(classifier.outputs[0].labels or ()) == ["left", "right"]
