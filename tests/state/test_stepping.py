"""Stepping a state equals passing it in and out of the stateless model."""

import numpy as np
import pytest

from tests.harness import Refused, one_arch
from tests.state import decoders
from tests.state.decoders import HEADS, SIZE, WIDTH, WORDS, Stateless
from tests.state.stepping import Fails, check_steps, take_actions

KEY, VALUE = "past_key_values.0.key", "past_key_values.0.value"
RANDOM = np.random.default_rng(0)


def words(batch, count):
    return RANDOM.integers(0, WORDS, (batch, count))


def empty_caches(names, heads=HEADS):
    return lambda batch: {name: np.zeros((batch, heads, 0, SIZE), np.float32) for name in names}


def reference_for(model, names=(KEY, VALUE), heads=HEADS):
    return Stateless(model, empty_caches(names, heads), names)


class Text:
    """The steps of a batch, and its mask."""

    def __init__(self, padding):
        self.mask = np.zeros((len(padding), 0), np.int64)
        self._padding = np.array(padding)

    def step(self, count, pads_right=False):
        fresh = np.ones((len(self.mask), count), np.int64)
        if self.mask.size == 0:
            fresh = (np.arange(count) >= self._padding[:, None]).astype(np.int64)
        self.mask = np.hstack([self.mask, fresh[:, ::-1] if pads_right else fresh])
        return {"ids": words(*fresh.shape), "mask": self.mask}

    def truncate(self, length):
        self.mask = self.mask[:, :length]
        return ("truncate", length)

    def reorder(self, samples):
        self.mask = self.mask[samples]
        return ("reorder", samples)


def last_position(logits):
    return logits[:, -1:]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_padded_batch_over_several_doublings(compile_model, target, precision):
    if (target, precision) == ("cpu", "fp16"):
        pytest.skip("the cpu target has no fp16")
    graph = decoders.with_concat()
    flags = ["--state", "auto", "--last", "logits:1", *one_arch(target)]
    model = compile_model(graph, *flags, precision=precision)
    assert "state: present.0.key = past_key_values.0.key, growing in place" in model.messages
    text = Text([0, 3])
    actions = [text.step(62), *(text.step(1) for _ in range(4)), ("__getitem__", KEY)]
    actions += [text.reorder([1, 1, 0]), text.step(1), text.step(70), text.truncate(100), ("copy",)]
    actions += [
        text.step(1),
        text.reorder([2]),
        text.step(200),
        text.step(1),
        ("__getitem__", VALUE),
    ]
    given = RANDOM.standard_normal((1, HEADS, text.mask.shape[1], SIZE), np.float32)
    actions += [("__setitem__", KEY, given), text.step(1), ("reset",), Text([1]).step(5)]
    check_steps(model, reference_for(graph), actions, view=last_position)


def test_a_sliding_cache_starts_empty_and_keeps_one_window(compile_model, target):
    graph = decoders.with_sliding_cache(5)
    model = compile_model(graph, "--state", "auto", *one_arch(target))
    text = Text([0])
    windows = {
        name.replace(".0.", ".1."): np.zeros((1, 1, 5, SIZE), np.float32) for name in (KEY, VALUE)
    }
    fresh = empty_caches((KEY, VALUE), heads=1)(1) | windows
    actions = [text.step(count) for count in (3, 1, 1, 1, 9, 1)]
    actions += [("__getitem__", name) for name in windows]
    check_steps(model, Stateless(graph, lambda _: fresh), actions)


def test_sliding_caches_alone_make_no_state(compile_model):
    with pytest.raises(Refused, match="would not know its length"):
        compile_model(decoders.with_sliding_cache(5, has_whole_cache=False), "--state", "auto")


def test_group_query_attention_writes_each_sample_at_its_own_length(compile_model, target):
    graph = decoders.with_group_query_attention()
    model = compile_model(graph, "--state", "auto", "--last", "logits:-2", *one_arch(target))
    assert model.messages.count("growing in place") == 2
    text = Text([0, 0])
    actions = [text.step(63), text.step(1), text.step(1), text.truncate(30), text.reorder([1])]
    actions += [text.step(100), text.step(1), ("__getitem__", KEY)]
    check_steps(model, reference_for(graph, heads=1), actions, view=last_position)

    padded = Text([5, 0])
    actions = [padded.step(62, pads_right=True), *(padded.step(1) for _ in range(7))]
    results, _ = take_actions(model, actions)
    reference = reference_for(graph, heads=1)
    expected = [reference(**action) for action in actions]
    np.testing.assert_allclose(results[1:], expected[1:], atol=1e-4)


def test_the_attention_op(compile_model, target):
    graph = decoders.with_attention_op()
    model = compile_model(graph, "--state", "auto", *one_arch(target))
    assert model.messages.count("growing in place") == 2
    actions = [{"ids": words(2, count)} for count in (5, 1, 70, 1)]
    check_steps(model, reference_for(graph, ("past_key", "past_value")), actions)
    first = actions[0]["ids"]
    np.testing.assert_array_equal(model.run(first)[0], take_actions(model, actions[:1])[0][0])


@pytest.mark.parametrize("rows", ["count", "total"])
def test_a_slice_from_the_end_leaves_the_cache_in_place(compile_model, target, rows):
    graph = decoders.with_positions_from_the_end(rows)
    model = compile_model(graph, "--state", "auto", *one_arch(target))
    assert "growing in place" in model.messages
    actions = [{"ids": words(2, count)} for count in (5, 1, 2)]
    actions += [("truncate", 3), {"ids": words(2, 1)}]
    check_steps(model, reference_for(graph, [KEY]), actions)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_merged_decoder_fills_its_cross_cache_once(compile_model, target, precision):
    graph = decoders.merged(passes_cross_cache_on=precision == "bf16")
    flags = ["--state", "auto", "--last", "logits:1", *one_arch(target)]
    model = compile_model(graph, *flags, precision=precision)
    assert model.messages.count("growing in place") == 1
    names = [f"past_key_values.0.{part}.key" for part in ("decoder", "encoder")]

    def step(batch, count, is_first=False, frames=9):
        encoded = RANDOM.standard_normal((batch, frames, WIDTH), np.float32)
        return {
            "ids": words(batch, count),
            "encoded": encoded,
            "use_cache_branch": np.array([not is_first]),
        }

    actions = [step(2, 63, is_first=True), step(2, 1), step(2, 1), ("truncate", 20), step(2, 1)]
    actions += [("reorder", [1, 0, 1]), step(3, 1), ("__getitem__", names[1])]
    actions += [
        step(1, 130, is_first=True, frames=4),
        step(1, 1, frames=4),
        ("__getitem__", names[0]),
    ]
    check_steps(
        model, Stateless(graph, empty_caches(names), names[:1]), actions, view=last_position
    )


def test_an_lstm_starts_from_zeros(compile_model, target):
    graph = decoders.recurrent()
    model = compile_model(graph, "--state", "auto", *one_arch(target))

    def fresh(batch):
        return {name: np.zeros((1, batch, 8), np.float32) for name in ("h0", "c0")}

    def step(count, batch):
        return {"x": RANDOM.standard_normal((count, batch, 5), np.float32)}

    actions = [step(3, 2), step(1, 2), Fails(("truncate", 0), "replaced in each step"), ("copy",)]
    actions += [("reorder", [1, 1, 0]), step(2, 3), ("__getitem__", "c0"), ("reset",), step(1, 4)]
    check_steps(model, Stateless(graph, fresh, batch_axis=1), actions)


@pytest.mark.parametrize("build", [decoders.with_concat, decoders.with_group_query_attention])
def test_a_failed_call_leaves_the_state_as_it_was(compile_model, target, build):
    graph = build()
    model = compile_model(graph, "--state", "auto", *one_arch(target))
    text = Text([0])
    prompt, ones = text.step(64), np.ones((2, 65), np.int64)
    actions = [
        prompt,
        Fails({"ids": words(2, 1), "mask": ones}, "with batch = 2 as in input 'ids', got [1, "),
        Fails({"ids": np.array([[WORDS]]), "mask": ones[:1]}, "out of range"),
        Fails({"ids": words(1, 1), "mask": ones[:1, :30]}, "total = 30"),
        Fails(("truncate", 65), "from 0 to 64, got 65"),
        Fails(("reorder", [0, 1]), "from 0 to 0, got 1"),
        Fails(("__setitem__", KEY, np.zeros((1, 2, 3, SIZE))), "expected float32, got float64"),
        ("__getitem__", KEY),
        text.step(1),
    ]
    heads = HEADS if build is decoders.with_concat else 1
    check_steps(model, reference_for(graph, heads=heads), actions)
