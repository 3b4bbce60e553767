"""Compiles scenarios/batched_matmul.onnxtxt with its plugin's schedule, and calls it from PyTorch.

No strides or launch sizes are passed: only the tensors, through DLPack.
"""

import argparse
from pathlib import Path

import torch

import tecc

MODEL = Path(__file__).parent / "scenarios/batched_matmul.onnxtxt"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=["cpu", "cuda"])
    parser.add_argument("plugin", type=Path, help="built from plugins/batched_matmul.cpp")
    options = parser.parse_args()

    matmul = tecc.compile(MODEL, target=options.target, precision="fp32", plugins=[options.plugin])
    # A cuda model takes host tensors too, so this also runs under tecc-sim with a CPU-only PyTorch.
    device = "cuda" if options.target == "cuda" and torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    for batch, m, k, n in [(2, 128, 32, 64), (3, 65, 17, 67)]:
        a = torch.randn(batch, m, k, device=device)
        b = torch.randn(batch, k, n, device=device)
        r = matmul(a=a, b=b)
        torch.testing.assert_close(r, torch.bmm(a, b))
        print(f"{list(a.shape)} @ {list(b.shape)} on {matmul.target} agrees with torch.bmm")


if __name__ == "__main__":
    main()
