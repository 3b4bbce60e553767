"""Exports narrow, shallow models of many architectures, with seeded weights. Needs PyTorch.

Usage: python -m tests.models.architectures FOLDER NAME-EXPORTER...
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
import torchvision
import transformers as hf
from torch import nn

from models.pretrained.data_sets import write_data_sets
from models.pretrained.onnx_files import (
    TOKENS,
    Flattened,
    decode_step,
    decoder_signature,
    redraw_weights,
    write_model,
)

IMAGES = {0: "batch", 2: "height", 3: "width"}
VOCABULARY = 97
SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}


@dataclass
class Architecture:
    model: nn.Module
    call: Callable
    inputs: dict
    outputs: list
    draw: Callable  # makes inputs from sizes
    sizes: list  # the model is exported with the first


def draw_images(batch, height, width):
    return (torch.randn(batch, 3, height, width),)


def draw_tokens(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[1:, length - length // 3 :] = 0
    return torch.randint(VOCABULARY, (batch, length)), mask


def image_model(model, sizes, axes=IMAGES, call=lambda model, image: (model(image),)):
    return Architecture(model, call, {"image": axes}, ["result"], draw_images, sizes)


class Detector(nn.Module):
    """Two stages: proposals from a grid, thinned by NMS, then classified from their corners."""

    STRIDE = 8

    def __init__(self):
        super().__init__()
        block = torchvision.ops.Conv2dNormActivation
        self.backbone = nn.Sequential(block(3, 8, stride=2), block(8, 16, 5, stride=4))
        self.proposals = nn.Conv2d(16, 5, 3, padding=1)
        self.classes = nn.Linear(16 * 2, 6)

    def forward(self, image):
        features = self.backbone(image)
        height, width = features.shape[2:]
        rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
        centres = (torch.stack([columns, rows], -1).reshape(-1, 2) + 0.5) * self.STRIDE
        raw = self.proposals(features)[0].flatten(1).T
        reach = raw[:, :4].clamp(max=2).exp() * self.STRIDE
        boxes = torch.cat([centres - reach[:, :2], centres + reach[:, 2:]], 1)
        scores = raw[:, 4].sigmoid()
        likely = scores > scores.mean()
        boxes, scores = boxes[likely], scores[likely]
        kept = torchvision.ops.nms(boxes, scores, 0.3)[:20]
        corners = boxes[kept].reshape(1, -1, 2, 2) / 48 - 1
        samples = nn.functional.grid_sample(features, corners, align_corners=False)
        confidence, labels = self.classes(samples[0].permute(1, 0, 2).flatten(1)).softmax(1).max(1)
        return boxes[kept], scores[kept] * confidence, labels


def detector():
    return Architecture(
        Detector(),
        lambda model, image: model(image),
        {"image": {2: "height", 3: "width"}},
        ["boxes", "scores", "labels"],
        draw_images,
        [(1, 64, 96), (1, 75, 41)],
    )


def swin():
    model = torchvision.models.SwinTransformer([4, 4], 16, [2, 2], [2, 4], [4, 4], num_classes=10)
    return image_model(model, [(2, 56, 56), (1, 56, 56)], {0: "batch"})


def convnext():
    config = hf.ConvNextV2Config(num_stages=2, hidden_sizes=[16, 32], depths=[1, 1])
    return image_model(
        hf.ConvNextV2Model(config),
        [(2, 48, 64), (1, 37, 50)],
        call=lambda model, image: (model(image).pooler_output,),
    )


def segformer():
    config = hf.SegformerConfig(
        num_encoder_blocks=2,
        depths=[1, 1],
        sr_ratios=[4, 2],
        hidden_sizes=[16, 32],
        patch_sizes=[7, 3],
        strides=[4, 2],
        num_attention_heads=[1, 2],
        mlp_ratios=[2, 2],
        decoder_hidden_size=16,
    )
    return image_model(
        hf.SegformerForSemanticSegmentation(config),
        [(2, 64, 96), (1, 48, 32)],
        call=lambda model, image: (model(image).logits,),
    )


def shufflenet():
    model = torchvision.models.ShuffleNetV2([2, 2, 1], [8, 12, 20, 36, 48], num_classes=10)
    for layer in model.modules():
        # Without biases, dynamo's optimiser gives some of these one of the wrong size.
        if isinstance(layer, nn.Conv2d):
            layer.bias = nn.Parameter(torch.empty(layer.out_channels))
    return image_model(model, [(2, 96, 128), (1, 45, 70)])


def llama():
    config = hf.LlamaConfig(
        vocab_size=VOCABULARY, intermediate_size=48, num_key_value_heads=2, **SMALL
    )

    def draw(batch, new, past):
        mask = draw_tokens(batch, past + new)[1].flip(1)
        cache = [torch.randn(batch, 2, past, 8) for _ in range(4)]
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, past:].clone()
        return draw_tokens(batch, new)[0], mask, positions, *cache

    sizes = [(2, 5, 9), (1, 7, 0), (3, 1, 20)]
    return Architecture(
        hf.LlamaForCausalLM(config), decode_step, *decoder_signature(2), draw, sizes
    )


def t5():
    config = hf.T5Config(
        vocab_size=VOCABULARY, d_model=32, d_kv=8, d_ff=48, num_layers=1, num_heads=4
    )

    def call(model, ids, mask, targets):
        return (model(ids, mask, decoder_input_ids=targets, use_cache=False).logits,)

    return Architecture(
        hf.T5ForConditionalGeneration(config),
        call,
        {"ids": TOKENS, "mask": TOKENS, "targets": {0: "batch", 1: "target_length"}},
        ["logits"],
        lambda batch, length, targets: (
            *draw_tokens(batch, length),
            draw_tokens(batch, targets)[0],
        ),
        [(2, 9, 5), (1, 40, 1)],
    )


def deberta():
    config = hf.DebertaV2Config(
        vocab_size=VOCABULARY,
        intermediate_size=48,
        relative_attention=True,
        position_buckets=8,
        pos_att_type=["p2c", "c2p"],
        **SMALL,
    )
    return Architecture(
        hf.DebertaV2Model(config),
        lambda model, ids, mask: (model(ids, mask).last_hidden_state,),
        {"ids": TOKENS, "mask": TOKENS},
        ["states"],
        draw_tokens,
        [(2, 9), (3, 21)],
    )


def wav2vec2():
    config = hf.Wav2Vec2Config(
        intermediate_size=48,
        conv_dim=[16, 16, 16],
        conv_stride=[5, 2, 2],
        conv_kernel=[10, 3, 2],
        num_conv_pos_embeddings=16,
        num_conv_pos_embedding_groups=4,
        **SMALL,
    )
    return Architecture(
        hf.Wav2Vec2ForCTC(config),
        lambda model, audio: (model(audio).logits,),
        {"audio": {0: "batch", 1: "samples"}},
        ["logits"],
        lambda *shape: (torch.randn(shape),),
        [(2, 800), (1, 1333)],
    )


def vocoder():
    config = hf.SpeechT5HifiGanConfig(
        model_in_dim=20,
        upsample_initial_channel=32,
        upsample_rates=[4, 2],
        upsample_kernel_sizes=[8, 4],
        resblock_kernel_sizes=[3, 7],
        resblock_dilation_sizes=[[1, 3], [1, 5]],
    )
    return Architecture(
        hf.SpeechT5HifiGan(config),
        lambda model, spectrogram: (model(spectrogram),),
        {"spectrogram": {0: "batch", 1: "frames"}},
        ["audio"],
        lambda *shape: (torch.randn(*shape, 20),),
        [(2, 12), (1, 31)],
    )


def main(root, *cases):
    torch.set_num_threads(1)
    for case in cases:
        name, exporter = case.split("-")
        torch.manual_seed(0)
        architecture = globals()[name]()
        redraw_weights(architecture.model)
        calls = [architecture.draw(*sizes) for sizes in architecture.sizes]
        folder = Path(root, case)
        folder.mkdir(parents=True, exist_ok=True)
        module = Flattened(architecture.model, architecture.call)
        write_model(folder, module, calls[0], architecture.inputs, architecture.outputs, exporter)
        write_data_sets(folder, [[tensor.numpy() for tensor in call] for call in calls])


if __name__ == "__main__":
    main(*sys.argv[1:])
