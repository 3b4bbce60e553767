"""Full-size architectures for the benchmark, each with the input sizes that it is timed at."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torchvision
import transformers as hf
from torch import nn
from transformers.models.whisper.modeling_whisper import WhisperEncoder

from models.pretrained.onnx_files import (
    TOKENS,
    Axes,
    Exporter,
    Tensors,
    decode_step,
    decoder_signature,
)
from models.zoo.networks import Generator, Tagger, UNet

type Sizes = tuple[int, ...]


@dataclass(frozen=True)
class Architecture:
    model: nn.Module
    exporter: Exporter
    inputs: Mapping[str, Axes]
    draw: Callable[..., Tensors]
    """Makes inputs from sizes."""
    workloads: Mapping[str, Sizes]
    """The sizes to time, by what they add to the model's name."""
    export_sizes: Sizes
    call: Callable[..., Tensors] = lambda model, *inputs: (model(*inputs),)
    outputs: Sequence[str] = ("result",)


def draw_normal(*shape: int) -> Tensors:
    return (torch.randn(shape),)


def draw_tokens(batch: int, length: int) -> Tensors:
    return torch.randint(1000, (batch, length)), torch.ones(batch, length, dtype=torch.int64)


def last_states(model: nn.Module, *inputs: torch.Tensor) -> Tensors:
    return (model(*inputs).last_hidden_state,)


def fixed_size(model: nn.Module, exporter: Exporter, *shape: int, **more: Any) -> Architecture:
    return Architecture(model, exporter, {"input": {}}, draw_normal, {"": shape}, shape, **more)


def classifier(name: str, exporter: Exporter) -> Callable[[], Architecture]:
    return lambda: fixed_size(torchvision.models.get_model(name), exporter, 1, 3, 224, 224)


def encoder(model: nn.Module, exporter: Exporter, workloads: Mapping[str, Sizes]) -> Architecture:
    inputs = {"input_ids": TOKENS, "attention_mask": TOKENS}
    return Architecture(model, exporter, inputs, draw_tokens, workloads, (2, 16), last_states)


def decoder(model: Any, cached_heads: int) -> Architecture:
    layers = model.config.num_hidden_layers
    head_size = model.config.hidden_size // model.config.num_attention_heads

    def draw(batch: int, new: int, past: int) -> Tensors:
        positions = torch.arange(past, past + new).repeat(batch, 1)
        cache = [torch.randn(batch, cached_heads, past, head_size) for _ in range(2 * layers)]
        return draw_tokens(batch, new)[0], draw_tokens(batch, past + new)[1], positions, *cache

    inputs, outputs = decoder_signature(layers)
    workloads = {"_decode": (1, 1, 127), "_prefill": (1, 128, 0)}
    return Architecture(model, "dynamo", inputs, draw, workloads, (2, 5, 9), decode_step, outputs)


def bert_base() -> Architecture:
    return encoder(hf.BertModel(hf.BertConfig()), "dynamo", {"": (1, 128)})


def minilm() -> Architecture:
    config = hf.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    return encoder(hf.BertModel(config), "torchscript", {"": (1, 32), "_batch8": (8, 61)})


def t5_small_encoder() -> Architecture:
    return encoder(hf.T5EncoderModel(hf.T5Config()), "dynamo", {"": (1, 64)})


def gpt2() -> Architecture:
    return decoder(hf.GPT2LMHeadModel(hf.GPT2Config()), cached_heads=12)


def llama_135m() -> Architecture:
    config = hf.LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
        tie_word_embeddings=True,
    )
    return decoder(hf.LlamaForCausalLM(config), cached_heads=3)


def whisper_tiny_encoder() -> Architecture:
    config = hf.WhisperConfig(
        d_model=384, encoder_layers=4, encoder_attention_heads=6, encoder_ffn_dim=1536
    )
    return fixed_size(WhisperEncoder(config), "torchscript", 1, 80, 3000, call=last_states)


def wav2vec2_base() -> Architecture:
    model = hf.Wav2Vec2Model(hf.Wav2Vec2Config())
    inputs = {"audio": {0: "batch", 1: "samples"}}
    workloads = {"": (1, 32000)}
    return Architecture(
        model, "torchscript", inputs, draw_normal, workloads, (2, 4000), last_states
    )


def hifigan() -> Architecture:
    model = hf.SpeechT5HifiGan(hf.SpeechT5HifiGanConfig(upsample_initial_channel=256))
    inputs = {"spectrogram": {0: "batch", 1: "frames"}}
    return Architecture(model, "torchscript", inputs, draw_normal, {"": (1, 64, 80)}, (2, 12, 80))


def unet() -> Architecture:
    inputs = {"image": {0: "batch", 2: "height", 3: "width"}}
    workloads = {"": (1, 3, 256, 256)}
    return Architecture(UNet(), "dynamo", inputs, draw_normal, workloads, (2, 3, 64, 96))


def tagger(cell: type[nn.RNNBase]) -> Callable[[], Architecture]:
    def draw(batch: int, length: int) -> Tensors:
        return draw_tokens(batch, length)[:1]

    inputs = {"tokens": TOKENS}
    return lambda: Architecture(Tagger(cell), "torchscript", inputs, draw, {"": (1, 64)}, (1, 16))


ARCHITECTURES: dict[str, Callable[[], Architecture]] = {
    "resnet50": classifier("resnet50", "torchscript"),
    "resnext50": classifier("resnext50_32x4d", "torchscript"),
    "regnet_y_400mf": classifier("regnet_y_400mf", "torchscript"),
    "densenet121": classifier("densenet121", "torchscript"),
    "squeezenet": classifier("squeezenet1_1", "torchscript"),
    "mobilenet_v2": classifier("mobilenet_v2", "torchscript"),
    "mobilenet_v3": classifier("mobilenet_v3_large", "dynamo"),
    "shufflenet_v2": classifier("shufflenet_v2_x1_0", "torchscript"),
    "efficientnet_b0": classifier("efficientnet_b0", "dynamo"),
    "convnext_tiny": classifier("convnext_tiny", "dynamo"),
    "swin_t": classifier("swin_t", "torchscript"),
    "vit_b_16": classifier("vit_b_16", "dynamo"),
    "unet": unet,
    "dcgan": lambda: fixed_size(Generator(), "torchscript", 1, 100, 1, 1),
    "bert_base": bert_base,
    "minilm": minilm,
    "t5_small_encoder": t5_small_encoder,
    "gpt2": gpt2,
    "llama_135m": llama_135m,
    "whisper_tiny_encoder": whisper_tiny_encoder,
    "wav2vec2_base": wav2vec2_base,
    "hifigan": hifigan,
    "lstm_tagger": tagger(nn.LSTM),
    "gru_tagger": tagger(nn.GRU),
}
