"""Trained models from Hugging Face, and the examples that call them."""

import functools
import json

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.harness import CompiledModel
from tests.models.exported import check_data_sets, run_with_pytorch

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    root = tmp_path_factory.mktemp("pretrained")

    @functools.cache
    def export_and_compile(name):
        run_with_pytorch("models.pretrained.export", root, name)
        return CompiledModel(root / name / "model.onnx", root / name, "cpu")

    return export_and_compile


def run_example(name, model, *arguments):
    module = f"models.pretrained.{name}"
    return run_with_pytorch(module, model.onnx_path.parent, model.library, *arguments)


def read_input(model, data_set, index):
    path = model.onnx_path.parent / f"test_data_set_{data_set}/input_{index}.pb"
    return onnx.numpy_helper.to_array(onnx.load_tensor(path))


@pytest.mark.parametrize("name", ["resnet50", "minilm", "minilm-int8", "distilgpt2", "piper"])
def test_gives_the_expected_outputs(compiled, name):
    check_data_sets(compiled(name))


def test_resnet50_sees_the_cat(compiled):
    model = compiled("resnet50")
    (logits,) = model.run(read_input(model, 0, 0))
    assert logits.argmax() in range(281, 286)  # ImageNet's house cats


@pytest.mark.parametrize("name", ["minilm", "minilm-int8"])
def test_the_paraphrase_is_the_most_similar(compiled, name):
    sentences = ["How old are you?", "The train is late.", "What is your age?", "How are you?"]
    lines = run_example("similarity", compiled(name), *sentences).splitlines()
    assert [line.split(maxsplit=1)[1] for line in lines] == [sentences[k] for k in (0, 2, 3, 1)]


def test_distilgpt2_generates_the_tokens_of_onnx_runtime(compiled):
    model = compiled("distilgpt2")
    session = onnxruntime.InferenceSession(model.onnx_path)
    names = [entry.name for entry in session.get_inputs()]
    # The reference reads the whole text each time, which also checks the example's cache.
    feed = {name: read_input(model, 1, index) for index, name in enumerate(names)}
    ids = feed["input_ids"]
    for _ in range(32):
        positions = np.arange(ids.size)[None]
        feed |= {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": positions}
        (logits,) = session.run(["logits"], feed)
        ids = np.append(ids, [[logits[0, -1].argmax()]], axis=1)
    assert json.loads(run_example("generate", model, "--ids")) == ids[0].tolist()
