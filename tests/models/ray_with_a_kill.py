"""Runs the Ray example with actors that log their batches. One is killed in the middle of its work.

Usage: ray_with_a_kill.py FOLDER, which has model.so and rows.npy, and gets results.npz and calls.
"""

import os
import signal
import sys
from pathlib import Path

import numpy as np

from models.ray_batch_inference import Predictor, infer, local_cluster


class Mortal(Predictor):
    def __init__(self, library):
        super().__init__(library)
        self.folder = library.parent
        self.calls = 0

    def __call__(self, batch):
        results = super().__call__(batch)
        with (self.folder / "calls").open("a") as log:
            print(os.getpid(), file=log)
        self.calls += 1
        if self.calls == 3:
            try:
                (self.folder / "killed").touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)
            except FileExistsError:
                pass
        return results


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    with local_cluster(3):
        results = infer(folder / "model.so", np.load(folder / "rows.npy"), 2, 32, Mortal)
    np.savez(folder / "results.npz", **results)
