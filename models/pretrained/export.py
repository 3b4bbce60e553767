"""Fetches trained models from Hugging Face, and writes each as ONNX with real inputs.

FOLDER/NAME gets model.onnx, and test_data_set_N folders with ONNX Runtime's outputs.
"""

import argparse
import json
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import skimage.data
import timm
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM

from models.pretrained import generate, similarity
from models.pretrained.data_sets import write_data_sets
from models.pretrained.in_doubles import evaluate_in_doubles
from models.pretrained.onnx_files import (
    Flattened,
    Tensors,
    decode_step,
    decoder_signature,
    write_model,
)

# "Hello world." and "The compiler writes one library.", in the phonemes that Piper's voices take.
PHONEMES = ("həlˈoʊ wˈɜːld.", "ðə kəmpˈaɪlɚ ɹˈaɪts wˈʌn lˈaɪbɹɛɹi.")  # noqa: RUF001


def fetch(repository: str, name: str, destination: Path) -> Path:
    shutil.copyfile(hf_hub_download(repository, name), destination)
    return destination


def export_resnet50(folder: Path) -> None:
    model = timm.create_model("hf-hub:timm/resnet50.a1_in1k", pretrained=True)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    photographs = skimage.data.chelsea(), skimage.data.coffee()
    images = torch.stack([prepare(Image.fromarray(pixels)) for pixels in photographs])
    module = Flattened(model, lambda network, image: (network(image),))
    write_model(folder, module, (images,), {"image": {0: "batch"}}, ["logits"], "torchscript")
    write_data_sets(folder, [[images[:1].numpy()], [images.numpy()]])


def export_minilm(folder: Path, published_file: str) -> None:
    repository = "Xenova/all-MiniLM-L6-v2"
    fetch(repository, f"onnx/{published_file}", folder / "model.onnx")
    vocabulary = fetch(repository, "tokenizer.json", folder / "tokenizer.json")
    batches = similarity.SENTENCES[:1], similarity.SENTENCES
    write_data_sets(folder, [similarity.encode(vocabulary, batch) for batch in batches])


def export_distilgpt2(folder: Path) -> None:
    repository = "distilbert/distilgpt2"
    model = AutoModelForCausalLM.from_pretrained(repository).eval()
    config = model.config
    fetch(repository, "config.json", folder / "config.json")
    vocabulary = fetch(repository, "tokenizer.json", folder / "tokenizer.json")
    ids = torch.tensor([Tokenizer.from_file(str(vocabulary)).encode(generate.PROMPT).ids])
    mask, positions = torch.ones_like(ids), torch.arange(ids.shape[1])[None]
    empty = (torch.zeros(1, config.n_head, 0, config.n_embd // config.n_head),) * 2 * config.n_layer

    def continuing(past: int) -> Tensors:
        start = (tensor[:, :past] for tensor in (ids, mask, positions))
        with torch.no_grad():
            _, *cache = decode_step(model, *start, *empty)
        return ids[:, past:], mask, positions[:, past:], *cache

    sample = tuple(torch.cat([tensor, tensor]) for tensor in continuing(3))
    inputs, outputs = decoder_signature(config.n_layer)
    write_model(folder, Flattened(model, decode_step), sample, inputs, outputs, "dynamo")
    calls = continuing(ids.shape[1] - 1), (ids, mask, positions, *empty), sample
    write_data_sets(folder, [[tensor.numpy() for tensor in call] for call in calls])


def export_piper(folder: Path) -> None:
    repository, voice = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium"
    fetch(repository, f"{voice}.onnx", folder / "model.onnx")
    config = fetch(repository, f"{voice}.onnx.json", folder / "config.json")
    ids_of = json.loads(config.read_text(encoding="utf-8"))["phoneme_id_map"]
    no_noise = np.array([0, 1, 0], np.float32)  # the scales of noise, length and duration noise
    calls = []
    for phonemes in PHONEMES:
        ids = [ids_of[symbol][0] for symbol in "_".join(f"^{phonemes}$")]
        calls.append([np.array([ids]), np.array([len(ids)]), no_noise])
    # The voice amplifies rounding so much that ONNX Runtime's own error nearly fills the tolerance.
    write_data_sets(folder, calls, evaluate_in_doubles)


EXPORTS: dict[str, Callable[[Path], None]] = {
    "resnet50": export_resnet50,
    "minilm": partial(export_minilm, published_file="model.onnx"),
    "minilm-int8": partial(export_minilm, published_file="model_quantized.onnx"),
    "distilgpt2": export_distilgpt2,
    "piper": export_piper,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", choices=list(EXPORTS), help="by default, all")
    options = parser.parse_args()
    for name in options.names or EXPORTS:
        folder = options.folder / name
        folder.mkdir(parents=True, exist_ok=True)
        EXPORTS[name](folder)
        print(f"wrote {folder}", flush=True)


if __name__ == "__main__":
    main()
