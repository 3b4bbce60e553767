"""Small models of many architectures, as each of PyTorch's exporters writes them."""

import itertools

import pytest

from tests.harness import one_arch
from tests.models.exported import check_data_sets, run_with_pytorch

pytestmark = pytest.mark.full

ARCHITECTURES = [
    "convnext",
    "deberta",
    "detector",
    "llama",
    "segformer",
    "shufflenet",
    "swin",
    "t5",
    "vocoder",
    "wav2vec2",
]
CASES = ["-".join(case) for case in itertools.product(ARCHITECTURES, ["dynamo", "torchscript"])]


@pytest.fixture(scope="module", params=CASES)
def onnx_path(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("architectures")
    run_with_pytorch("tests.models.architectures", root, request.param)
    return root / request.param / "model.onnx"


def test_agrees_with_onnx_runtime(onnx_path, compile_model, target):
    check_data_sets(compile_model(onnx_path, *one_arch(target)))
