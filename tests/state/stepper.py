"""Takes actions on a state, in a process of its own that may be under tecc-sim.

Usage: stepper.py LIBRARY FILE. FILE holds a pickled list of actions, and is overwritten with their
results. An action is a step's inputs by name, or the name of a method and its arguments.
"""

import pickle
import sys
from pathlib import Path

import tecc


def act(state, action):
    if isinstance(action, dict):
        return state(**action)
    return getattr(state, action[0])(*action[1:])


def main(library, exchange_path):
    exchange = Path(exchange_path)
    state, results = tecc.load(library).new_state(), []
    for action in pickle.loads(exchange.read_bytes()):
        try:
            if action == ("copy",):
                state = state.copy()
                results.append(None)
            else:
                results.append(act(state, action))
        except tecc.RunError as error:
            results.append(str(error))
    exchange.write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
