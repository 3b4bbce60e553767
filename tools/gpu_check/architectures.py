"""The timed models in plain PyTorch, with seeded random weights."""
# mypy: allow-subclassing-any

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

WIDTH, HEADS, LAYERS = 768, 12, 12
STACKED = 12
BERT_WORDS, GPT2_WORDS = 30522, 50257


def convolution(inputs: int, outputs: int, size: int, stride: int, gain: float = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    norm = nn.BatchNorm2d(outputs)
    nn.init.kaiming_normal_(conv.weight)
    nn.init.constant_(norm.weight, gain)
    nn.init.normal_(norm.bias, std=0.1)
    return nn.Sequential(conv, norm)


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        outputs = 4 * width
        self.branch = nn.Sequential(
            convolution(inputs, width, 1, 1),
            nn.ReLU(),
            convolution(width, width, 3, stride),
            nn.ReLU(),
            convolution(width, outputs, 1, 1, gain=0.3),  # so that sums stay in fp16's range
        )
        self.shortcut = convolution(inputs, outputs, 1, stride) if inputs != outputs else None

    def forward(self, x: Tensor) -> Tensor:
        return (self.branch(x) + (x if self.shortcut is None else self.shortcut(x))).relu()


class ResNet50(nn.Module):
    def __init__(self, is_small: bool) -> None:
        super().__init__()
        layers = [convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
        channels = 64
        for stage, blocks in enumerate([2, 1] if is_small else [3, 4, 6, 3]):
            for block in range(blocks):
                layers.append(Bottleneck(channels, 64 << stage, 2 if stage and not block else 1))
                channels = 256 << stage
        self.features = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.classifier = nn.Linear(channels, 1000)

    def forward(self, image: Tensor) -> Tensor:
        return self.classifier(self.features(image.to(self.classifier.weight.dtype))).float()


def additive_mask(visible: Tensor | None, tokens: int, dtype: torch.dtype) -> Tensor:
    """The exporter would make its own in fp32, and with it everything after it."""
    if visible is None:
        visible = torch.arange(tokens) <= torch.arange(tokens)[:, None]
    return torch.where(visible, 0.0, -torch.inf).to(dtype)


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.projection = nn.Linear(WIDTH, 3 * WIDTH)
        self.output = nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        """With no mask, it is causal."""
        batch, tokens, _ = x.shape
        query, key, value = (
            part.view(batch, tokens, HEADS, WIDTH // HEADS).transpose(1, 2)
            for part in self.projection(x).split(WIDTH, dim=2)
        )
        if x.dtype == torch.half and torch.onnx.is_in_onnx_export():
            mask = additive_mask(mask, tokens, x.dtype)
        mixed = functional.scaled_dot_product_attention(
            query, key, value, mask, is_causal=mask is None
        )
        return self.output(mixed.transpose(1, 2).reshape(batch, tokens, WIDTH))


class Layer(nn.Module):
    def __init__(self, gelu: str) -> None:
        super().__init__()
        self.attention = Attention()
        self.mlp = nn.Sequential(
            nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(gelu), nn.Linear(4 * WIDTH, WIDTH)
        )
        self.first_norm, self.second_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)


class Transformer(nn.Module):
    def __init__(self, words: int, positions: int, gelu: str, is_small: bool) -> None:
        super().__init__()
        self.words = nn.Embedding(1000 if is_small else words, WIDTH)
        self.positions = nn.Parameter(0.02 * torch.randn(positions, WIDTH))
        self.layers = nn.ModuleList(Layer(gelu) for _ in range(1 if is_small else LAYERS))
        self.norm = nn.LayerNorm(WIDTH)
        nn.init.normal_(self.words.weight, std=0.02)

    def embed(self, ids: Tensor) -> Tensor:
        return self.words(ids) + self.positions[: ids.shape[1]]


class BertBase(Transformer):
    """Gives every token's last hidden state."""

    def __init__(self, is_small: bool) -> None:
        super().__init__(BERT_WORDS, 512, "none", is_small)

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        x = self.norm(self.embed(ids))
        visible = mask[:, None, None, :] != 0
        for layer in self.layers:
            x = layer.first_norm(x + layer.attention(x, visible))
            x = layer.second_norm(x + layer.mlp(x))
        return x.float()


class Gpt2(Transformer):
    """Reads a prompt, and gives the logits of the token after it."""

    def __init__(self, is_small: bool) -> None:
        super().__init__(GPT2_WORDS, 1024, "tanh", is_small)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.embed(ids)
        for layer in self.layers:
            x = x + layer.attention(layer.first_norm(x), None)
            x = x + layer.mlp(layer.second_norm(x))
        return functional.linear(self.norm(x[:, -1]), self.words.weight).float()


class Stack(nn.Module):
    """One op over and over, so that PyTorch's time is that of cuBLAS or of cuDNN."""

    def __init__(self, make_layer: Callable[[], nn.Module], is_small: bool) -> None:
        super().__init__()
        self.layers = nn.Sequential(*(make_layer() for _ in range(2 if is_small else STACKED)))
        for layer in self.layers:
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x.to(self.layers[0].weight.dtype)).float()


def stack_width(is_small: bool) -> int:
    return 256 if is_small else 2048


def matmuls(is_small: bool) -> nn.Module:
    width = stack_width(is_small)
    return Stack(lambda: nn.Linear(width, width, bias=False), is_small)


def convolutions(is_small: bool) -> nn.Module:
    channels = stack_width(is_small) // 8
    return Stack(lambda: nn.Conv2d(channels, channels, 3, padding=1, bias=False), is_small)


def build_model(name: str, is_small: bool) -> nn.Module:
    """Whatever type it is converted to, its inputs and its output keep theirs."""
    torch.manual_seed(0)
    networks = {"resnet50": ResNet50, "bert_base": BertBase, "gpt2": Gpt2}
    model: nn.Module = (networks | {"matmuls": matmuls, "convolutions": convolutions})[name](
        is_small
    )
    return model.eval().requires_grad_(False)


def example_inputs(name: str, is_small: bool, batch: int) -> dict[str, Tensor]:
    torch.manual_seed(1)
    pixels, tokens = (32, 16) if is_small else (224, 128)
    if name == "resnet50":
        return {"image": torch.randn(batch, 3, pixels, pixels)}
    if name == "matmuls":
        return {"x": torch.randn(batch, tokens, stack_width(is_small))}
    if name == "convolutions":
        return {"x": torch.randn(batch, stack_width(is_small) // 8, pixels // 8, pixels // 8)}
    ids = torch.randint(1000 if is_small else BERT_WORDS, (batch, tokens))
    if name == "gpt2":
        return {"ids": ids}
    lengths = tokens - torch.arange(batch) % (tokens // 2)
    return {"ids": ids, "mask": (torch.arange(tokens) < lengths[:, None]).long()}
