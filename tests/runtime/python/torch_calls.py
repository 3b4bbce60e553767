"""Calls a library of y = -x for float32, and one for bfloat16, with PyTorch's tensors."""

import gc
import sys

import torch

import tecc


def main(library, bfloat_library):
    model = tecc.load(library)
    x = torch.tensor([1.0, 2.0, 3.0])
    y = model(x=x)
    assert torch.equal(y, -x)

    buffer = torch.empty(3)
    assert model.run({"x": x}, out={"y": buffer})["y"] is buffer
    assert torch.equal(buffer, -x)
    try:
        model.run({"x": x}, out={"y": x})
        sys.exit("the input or the buffer was copied")
    except tecc.RunError as error:
        assert "overlaps" in str(error)

    lazily_negated = torch.tensor([2j]).conj().imag
    for odd in (x[::2], x[1:], x.clone().requires_grad_(), x[:0], lazily_negated):
        assert torch.equal(model(odd), -odd)

    grown = x.clone()
    model(grown)
    assert torch.equal(model(grown.resize_(100_000).fill_(1)), -grown)

    halves = tecc.load(bfloat_library)(x.bfloat16())
    assert halves.dtype == torch.bfloat16
    del model
    gc.collect()
    assert y.mul_(2).tolist() == [-2, -4, -6]
    assert halves.tolist() == [-1, -2, -3]
    return y  # which then lives until the interpreter ends


if __name__ == "__main__":
    survivor = main(*sys.argv[1:])
