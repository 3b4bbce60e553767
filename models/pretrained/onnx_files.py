"""Exports PyTorch models to ONNX."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import torch
from transformers import DynamicCache

type Axes = dict[int, str]
type Exporter = Literal["dynamo", "torchscript"]
type Tensors = tuple[torch.Tensor, ...]

TOKENS: Axes = {0: "batch", 1: "sequence"}


class Flattened(torch.nn.Module):  # type: ignore[misc]
    """Makes `call(model, *tensors)` a module, as the exporters take and give only tensors."""

    def __init__(self, model: torch.nn.Module, call: Callable[..., Tensors]) -> None:
        super().__init__()
        self.model = model
        self._call = call

    def forward(self, *tensors: torch.Tensor) -> Tensors:
        return self._call(self.model, *tensors)


def redraw_weights(model: torch.nn.Module) -> None:
    """The libraries start with zeros and tiny weights, which would hide whole branches."""
    for name, weight in model.named_parameters():
        if weight.ndim > 1:
            weight.data.normal_(std=weight[0].numel() ** -0.5)
        else:
            weight.data.normal_(mean=float(name.endswith("weight")), std=0.2)


def write_model(
    folder: Path,
    module: Flattened,
    sample: Tensors,
    inputs: Mapping[str, Axes],
    outputs: Sequence[str],
    exporter: Exporter,
) -> None:
    """`inputs` names each input's dynamic axes, which must be longer than 1 in `sample`."""
    if exporter == "dynamo":
        options: dict[str, Any] = {"dynamo": True, "dynamic_shapes": (tuple(inputs.values()),)}
    else:
        options = {"dynamo": False, "dynamic_axes": inputs, "opset_version": 17}
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(),
            sample,
            folder / "model.onnx",
            input_names=list(inputs),
            output_names=list(outputs),
            verbose=False,
            **options,
        )


def decode_step(model: Any, *inputs: torch.Tensor) -> Tensors:
    """A causal language model's logits and new cache. The mask covers past and new tokens."""
    ids, mask, positions, *past = inputs
    cache = DynamicCache(config=model.config)
    for index, layer in enumerate(cache.layers):
        keys, values = past[2 * index : 2 * index + 2]
        layer.lazy_initialization(keys, values)
        layer.keys, layer.values = keys, values
    result = model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache)
    return result.logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def decoder_signature(layers: int) -> tuple[dict[str, Axes], list[str]]:
    """The inputs and outputs of `decode_step`."""
    parts = [f"{layer}.{kind}" for layer in range(layers) for kind in ("key", "value")]
    inputs = {
        "input_ids": TOKENS,
        "attention_mask": {0: "batch", 1: "total"},
        "position_ids": TOKENS,
    }
    inputs |= {f"past.{part}": {0: "batch", 2: "past"} for part in parts}
    return inputs, ["logits", *(f"present.{part}" for part in parts)]
