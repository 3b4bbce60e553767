"""LSTM, GRU and RNN, at sizes on both sides of what one block of a GPU holds."""

import numpy as np
import pytest

from tests.frontend.evaluated import EvaluatedModel
from tests.frontend.nodes import Const, Dynamic, cases, normal, one_node
from tests.harness import CompiledModel, assert_close, one_arch

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
STEPS = 4


def layer(op, hidden, batch=3, directions=2, is_plain=False, weight=Const, **attributes):
    """Unless it is plain, it has every optional input, and sizes that only the run knows."""
    width, scale = GATES[op] * hidden, np.float32(hidden**-0.5)
    x = normal(STEPS, batch, 5)
    operands = [x if is_plain else Dynamic(x, 0, 1), Const(0.5 * normal(directions, width, 5))]
    operands.append(weight(scale * normal(directions, width, hidden)))
    if not is_plain:
        lengths = np.int32([STEPS - sample % STEPS for sample in range(batch)])
        operands += [Const(normal(directions, 2 * width)), Dynamic(lengths)]
        operands.append(Dynamic(normal(directions, batch, hidden), 1))
        if op == "LSTM":
            operands.append(Dynamic(normal(directions, batch, hidden), 1))
            operands.append(Const(normal(directions, 3 * hidden)))
    attributes.setdefault("direction", "bidirectional" if directions == 2 else "forward")
    outputs = 3 if op == "LSTM" else 2
    return one_node(op, *operands, outputs=outputs, hidden_size=hidden, **attributes)


@cases(
    one_unit=layer("LSTM", 1, directions=1, direction="reverse"),
    lstm_in_registers=layer("LSTM", 37),
    lstm_partly_in_registers=layer("LSTM", 128, batch=1, is_plain=True),
    lstm_large=layer("LSTM", 203, batch=9),
    lstm_large_of_inputs=layer("LSTM", 150, directions=1, is_plain=True, weight=np.asarray),
    gru=layer("GRU", 50),
    gru_large=layer("GRU", 190),
    gru_linear_first=layer("GRU", 21, linear_before_reset=1, weight=np.asarray),
    gru_linear_first_large=layer("GRU", 190, directions=1, linear_before_reset=1),
    rnn_of_two_kinds=layer("RNN", 70, activations=["Relu", "Tanh"]),
    rnn_large=layer("RNN", 530, batch=2, directions=1, direction="reverse"),
)
def test_agrees_with_onnx_runtime(compile_model, target, case):
    model, inputs = case
    compile_model(model, "--isolate-tensors", *one_arch(target)).check(inputs)


@cases(small=layer("LSTM", 8), large=layer("GRU", 190))
def test_no_steps_leave_the_initial_states(compile_model, target, case, tmp_path):
    model, (x, lengths, *states) = case
    inputs = [x[:0], lengths * 0, *states]
    for runner in (compile_model(model, *one_arch(target)), EvaluatedModel(model, tmp_path)):
        outputs, *last = runner.run(*inputs)
        assert outputs.shape == (0, *states[0].shape)
        for actual, expected in zip(last, states, strict=True):
            assert_close(actual, expected, 0)


@pytest.mark.cuda
@pytest.mark.parametrize(("hidden", "launches"), [(128, 1), (256, STEPS)])
def test_launches_of_both_directions(tmp_path, hidden, launches):
    model, inputs = layer("LSTM", hidden, is_plain=True)
    compiled = CompiledModel(model, tmp_path, "cuda", *one_arch("cuda"), precision="fp16")
    compiled.check(inputs)
    projection, *steps = compiled.launches
    assert projection["kernel"].startswith("matmul")
    assert [step["kernel"].split("_")[0] for step in steps] == ["recurrent"] * launches
