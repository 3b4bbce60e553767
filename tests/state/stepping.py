"""Runs stepper.py on a compiled model, and compares it with the stateless reference."""

import json
import pickle
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.harness import assert_close
from tests.harness.build import launcher, python_environment, run
from tests.harness.model import TOLERANCES
from tests.state.stepper import act


@dataclass
class Fails:
    """An action that must fail with a message that has `words`, and so change nothing."""

    action: object
    words: str


def take_actions(model, actions, *simulator_flags):
    """Gives the results, and on cuda the simulator's report."""
    exchange, report = (model.library.with_name(name) for name in ("actions.pickle", "steps.json"))
    exchange.write_bytes(pickle.dumps([getattr(action, "action", action) for action in actions]))
    simulator = launcher(model.target, "--report", report, *simulator_flags)
    stepper = [sys.executable, Path(__file__).with_name("stepper.py")]
    run(*simulator, *stepper, model.library, exchange, env=python_environment())
    return pickle.loads(exchange.read_bytes()), json.loads(
        report.read_text()
    ) if simulator else None


def check_steps(model, reference, actions, *simulator_flags, view=lambda output: output):
    results, report = take_actions(model, actions, *simulator_flags)
    for number, (action, result) in enumerate(zip(actions, results, strict=True)):
        if isinstance(action, Fails):
            assert action.words in str(result), number
            continue
        assert not isinstance(result, str), f"action {number}: {result}"
        expected = None if action == ("copy",) else act(reference, action)
        if expected is not None:
            expected = view(expected) if isinstance(action, dict) else expected
            assert_close(result, expected, TOLERANCES[model.precision])
    return report
