"""The package with PyTorch's tensors, in the environment that has it."""

import pytest

from tests.harness import BUILD, CompiledModel
from tests.models.exported import run_with_pytorch

pytestmark = pytest.mark.full

NEGATE = "g ({0}[n] x) => ({0}[n] y) {{ y = Neg(x) }}"


def test_tensors_in_and_out(tmp_path):
    models = [CompiledModel(NEGATE.format(t), tmp_path / t, "cpu") for t in ("float", "bfloat16")]
    run_with_pytorch("tests.runtime.python.torch_calls", *(model.library for model in models))


def test_the_batched_matmul_example(target):
    plugin = BUILD / "models/plugins/batched_matmul.so"
    output = run_with_pytorch("models.call_batched_matmul", target, plugin, target=target)
    assert output.count("agrees with torch.bmm") == 2
