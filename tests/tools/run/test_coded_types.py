"""tecc-run on the types that NumPy lacks, through a compiled model."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from tests.harness import run, tool


@pytest.mark.parametrize("target", ["cpu"])
def test_packed_inputs_and_outputs(compile_model, tmp_path):
    model = compile_model(
        """widen (int4[3] x) => (float[3] y, int4[3] z) {
            y = Cast<to = 1>(x)
            z = Cast<to = 22>(y)
        }"""
    )
    files = {
        "x": helper.make_tensor("", TensorProto.INT4, [3], [-8, 7, -1]),
        "y": helper.make_tensor("", TensorProto.FLOAT, [3], [-8, 7, -1]),
        "unsigned": helper.make_tensor("", TensorProto.UINT4, [3], [8, 7, 15]),
    }
    for name, tensor in files.items():
        (tmp_path / f"{name}.pb").write_bytes(tensor.SerializeToString())

    tecc_run = [tool("tecc-run"), model.library]
    run(*tecc_run, "-i", "x.pb", "-e", "y.pb", "-e", "x.pb", "--save", ".", cwd=tmp_path)
    assert np.load(tmp_path / "output_1.npy").tolist() == [8, 7, 15]
    assert "not int4" in run(*tecc_run, "-i", "unsigned.pb", cwd=tmp_path, status=1).stderr
