"""Calls a compiled model from a process of its own, which may be under tecc-sim.

Usage: caller.py LIBRARY FILE. FILE holds a pickled list of calls, each a list of arrays. It is
overwritten with each call's outputs, or with its tecc.RunError.
"""

import pickle
import sys
from pathlib import Path

import tecc


def call(model, inputs):
    try:
        outputs = model(*inputs)
    except tecc.RunError as error:
        return error.with_traceback(None)  # whose frames would keep the model loaded
    return list(outputs) if isinstance(outputs, tuple) else [outputs]


def main(library, exchange_path):
    model = tecc.load(library)
    exchange = Path(exchange_path)
    calls = pickle.loads(exchange.read_bytes())
    exchange.write_bytes(pickle.dumps([call(model, inputs) for inputs in calls]))


if __name__ == "__main__":
    main(*sys.argv[1:])
