"""Writes the benchmark's models with seeded random weights, each workload in ONNX's test layout.

Usage: python -m models.zoo.export FOLDER [ARCHITECTURE...]

FOLDER/ARCHITECTURE/WORKLOAD/ gets model.onnx and test_data_set_0. What is there already is kept.
"""

import shutil
import sys
from pathlib import Path

import torch
from torch import nn

from models.pretrained.data_sets import write_data_sets
from models.pretrained.onnx_files import Flattened, redraw_weights, write_model
from models.zoo.architectures import ARCHITECTURES
from models.zoo.folders import write_missing


def calibrate_norms(module: Flattened, sample: tuple[torch.Tensor, ...]) -> None:
    """Gives each BatchNorm the statistics that it meets, so that activations keep their scale."""
    module.eval()
    norms = [layer for layer in module.modules() if isinstance(layer, nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1.0
        norm.train()
    with torch.no_grad():
        module(*sample)
        for norm in norms:
            # A network whose activations all sit on a ReLU's kink amplifies rounding errors.
            norm.bias += 0.5
            norm.running_var += 0.1 * norm.running_var.mean()


def export(name: str, folder: Path) -> None:
    torch.manual_seed(0)
    architecture = ARCHITECTURES[name]()
    redraw_weights(architecture.model)
    module = Flattened(architecture.model, architecture.call)
    sample = architecture.draw(*architecture.export_sizes)
    calibrate_norms(module, sample)
    write_model(
        folder, module, sample, architecture.inputs, architecture.outputs, architecture.exporter
    )
    files = list(folder.iterdir())
    for suffix, sizes in architecture.workloads.items():
        workload = folder / (name + suffix)
        workload.mkdir()
        for file in files:
            shutil.copy(file, workload)
        write_data_sets(workload, [[tensor.numpy() for tensor in architecture.draw(*sizes)]])
    for file in files:
        file.unlink()


if __name__ == "__main__":
    torch.set_num_threads(1)
    write_missing(Path(sys.argv[1]), sys.argv[2:], ARCHITECTURES, export)
