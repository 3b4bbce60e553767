import itertools
from pathlib import Path

import onnx
import pytest

from tests.frontend.evaluated import EvaluatedModel
from tests.harness import CompiledModel, parse_model

ON_CUDA = pytest.param("cuda", marks=[pytest.mark.cuda, pytest.mark.full])


@pytest.fixture(params=["evaluator", "cpu", ON_CUDA])
def load(request, tmp_path):
    """Makes a runnable model from a ModelProto, a path or the text of a graph, once per engine."""
    numbers = itertools.count()

    def load_for_engine(model, opset=21):
        if not isinstance(model, onnx.ModelProto | Path):
            model = parse_model(model, opset)
            model.opset_import.add(domain="com.microsoft", version=1)
        folder = tmp_path / f"model{next(numbers)}"
        if request.param == "evaluator":
            return EvaluatedModel(model, folder)
        return CompiledModel(model, folder, request.param)

    return load_for_engine
