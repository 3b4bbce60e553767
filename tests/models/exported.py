"""Runs the tools that need PyTorch, and checks the models that they write."""

import os

import pytest

from tests.harness import ROOT, launcher, python_environment, run, tool


def run_with_pytorch(module, *arguments, target="cpu"):
    python = os.environ.get("TECC_PYTORCH_PYTHON")
    if python is None:
        pytest.fail("TECC_PYTORCH_PYTHON is not set: use ./dev test --full")
    command = [*launcher(target), python, "-m", module, *arguments]
    return run(*command, cwd=ROOT, env=python_environment()).stdout


def check_data_sets(model):
    """Compares the outputs with the stored ones, at the tolerance of the model's precision."""
    data_sets = sorted(model.onnx_path.parent.glob("test_data_set_*"))
    assert len(data_sets) >= 2
    for data_set in data_sets:
        run(*launcher(model.target), tool("tecc-run"), model.library, "--data-set", data_set)
