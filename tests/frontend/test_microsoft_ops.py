"""The com.microsoft ops, against ONNX Runtime, whose behaviour is their definition."""

import numpy as np
import pytest

from tests.frontend.nodes import Const, Dynamic, cases, integers, normal, one_node
from tests.harness import Refused

BATCH, LENGTH, PAST, HEADS, GROUPS, HEAD = 2, 3, 4, 4, 2, 16
WIDTH = HEADS * HEAD


def node(op, *operands, **attributes):
    return one_node(f"com.microsoft.{op}", *operands, **attributes)


def tokens(width=WIDTH, length=LENGTH, batch=BATCH):
    return Dynamic(normal(batch, length, width), 0, 1)


def weights(*shape):
    return Const(0.2 * normal(*shape))


def cache(heads, length=PAST, batch=BATCH):
    return Dynamic(normal(batch, heads, length, HEAD), 0, 2)


def flags(*shape):
    mask = integers(0, 2, *shape, dtype=np.int32)
    mask[..., 0] = 1
    return Dynamic(mask)


def angles(pairs):
    turns = normal(16, pairs)
    return Const(np.cos(turns)), Const(np.sin(turns))


def attention(*operands, width=3 * WIDTH, **attributes):
    projection = weights(WIDTH, width), weights(width)
    return node("Attention", tokens(), *projection, *operands, num_heads=HEADS, **attributes)


def multi_head(*operands, **attributes):
    return node("MultiHeadAttention", *operands, num_heads=HEADS, **attributes)


def grouped(length, past, ends, *extra, packed=False, **attributes):
    """`ends` has the position of each sample's last token."""
    batch = len(ends)
    widths = [(HEADS + 2 * GROUPS) * HEAD] if packed else [WIDTH, GROUPS * HEAD, GROUPS * HEAD]
    qkv = [tokens(width, length, batch) for width in widths] + [None] * (3 - len(widths))
    caches = [cache(GROUPS, past, batch) if past else None for _ in range(2)]
    lengths = Dynamic(np.int32(ends)), np.int32(max(ends) + 1)
    counts = {"num_heads": HEADS, "kv_num_heads": GROUPS, "outputs": 3}
    return node("GroupQueryAttention", *qkv, *caches, *lengths, *extra, **counts, **attributes)


def n_bits(bits, zero_points=None, bias=None):
    codes = Const(integers(0, 256, 5, 3, 16 * bits // 8, dtype=np.uint8))
    sizes = {"K": 40, "N": 5, "bits": bits, "block_size": 16}
    return node("MatMulNBits", tokens(40), codes, weights(15), zero_points, None, bias, **sizes)


@cases(
    gelu=node("Gelu", tokens()),
    fast_gelu=node("FastGelu", tokens(), weights(WIDTH)),
    bias_gelu=node("BiasGelu", tokens(), weights(WIDTH)),
    quick_gelu=node("QuickGelu", tokens()),
    fused_matmul=node(
        "FusedMatMul", normal(2, 4, 3), normal(2, 5, 4), transA=1, transB=1, alpha=0.5
    ),
    fused_matmul_batch=node("FusedMatMul", normal(3, 2, 4), normal(2, 4, 5), transBatchA=1),
    skip_norm=node(
        "SkipLayerNormalization",
        tokens(),
        tokens(),
        *[weights(WIDTH) for _ in range(3)],
        outputs=["y", "", "", "total"],
    ),
    rms_norm=one_node("SimplifiedLayerNormalization", tokens(), weights(WIDTH), epsilon=0.1),
    skip_rms_norm=node(
        "SkipSimplifiedLayerNormalization",
        tokens(),
        tokens(),
        weights(WIDTH),
        weights(WIDTH),
        outputs=["y", "", "", "total"],
        epsilon=0.1,
    ),
    embed_norm=node(
        "EmbedLayerNormalization",
        Dynamic(integers(0, 9, BATCH, LENGTH, dtype=np.int32)),
        Dynamic(integers(0, 2, BATCH, LENGTH, dtype=np.int32)),
        *[weights(rows, 8) for rows in (9, 5, 2)],
        weights(8),
        weights(8),
        Dynamic(np.int32([[1, 1, 0], [1, 1, 1]])),
        outputs=3,
    ),
    attention_lengths=attention(Dynamic(np.int32([2, 3]))),
    attention_ends_and_starts=attention(Dynamic(np.int32([2, 3, 0, 1]))),
    attention_flags=attention(flags(BATCH, LENGTH), None, normal(1, HEADS, LENGTH, LENGTH)),
    attention_flags_per_query=attention(flags(BATCH, LENGTH, LENGTH), scale=0.1),
    attention_narrow_values=attention(width=2 * WIDTH + 32, qkv_hidden_sizes=[WIDTH, WIDTH, 32]),
    attention_past=attention(
        flags(BATCH, PAST + LENGTH),
        Dynamic(normal(2, BATCH, HEADS, PAST, HEAD), 1, 3),
        unidirectional=1,
        outputs=2,
    ),
    multi_head_cross=multi_head(
        tokens(), tokens(length=5), tokens(32, 5), weights(2 * WIDTH + 32), flags(BATCH, 5)
    ),
    multi_head_split_keys=multi_head(tokens(), cache(HEADS), cache(HEADS), weights(3 * WIDTH)),
    multi_head_past=multi_head(
        *[tokens() for _ in range(3)],
        None,
        None,
        normal(BATCH, 1, LENGTH, PAST + LENGTH),
        cache(HEADS),
        cache(HEADS),
        unidirectional=1,
        outputs=3,
    ),
    grouped_prompt=grouped(5, 0, [4, 4], softcap=1.5),
    grouped_next_token=grouped(1, PAST, [4, 2], *angles(8), do_rotary=1),
    grouped_continuation=grouped(
        3, PAST, [6], *angles(8), packed=True, do_rotary=1, rotary_interleaved=1
    ),
    grouped_roomy_cache=grouped(1, 9, [3, 5]),
    grouped_window=grouped(6, 0, [5], local_window_size=2),
    grouped_smooth=grouped(4, 0, [3], smooth_softmax=1),
    grouped_sinks=grouped(4, 0, [3], None, None, None, normal(1, 1, 4, 4), weights(HEADS)),
    rotary=node("RotaryEmbedding", tokens(), Dynamic(integers(0, 16, BATCH, LENGTH)), *angles(8)),
    rotary_partial=node(
        "RotaryEmbedding",
        cache(HEADS),
        np.int64([5]),
        *angles(4),
        interleaved=1,
        num_heads=HEADS,
        rotary_embedding_dim=8,
    ),
    four_bits=n_bits(4),
    four_bits_zero_points=n_bits(4, Const(integers(0, 256, 10, dtype=np.uint8)), weights(5)),
    four_bits_real_zero_points=n_bits(4, weights(15)),
    eight_bits=n_bits(8, Const(integers(0, 256, 15, dtype=np.uint8))),
    dynamic_quantize_matmul=node(
        "DynamicQuantizeMatMul",
        tokens(),
        Const(integers(0, 256, WIDTH, 5, dtype=np.uint8)),
        weights(5),
        Const(integers(0, 256, 5, dtype=np.uint8)),
        weights(5),
    ),
    integer_matmul_to_float=node(
        "MatMulIntegerToFloat",
        integers(0, 256, 3, 9, dtype=np.uint8),
        Const(integers(0, 256, 9, 5, dtype=np.uint8)),
        np.float32([0.1]),
        weights(5),
        np.uint8([7]),
    ),
)
def test_agrees_with_onnx_runtime(load, case):
    model, inputs = case
    load(model).check(inputs)


def test_packed_heads_equal_separate_ones(load):
    packed = normal(BATCH, LENGTH, HEADS, 3, HEAD)
    separate = [packed[:, :, :, k].reshape(BATCH, LENGTH, WIDTH) for k in range(3)]
    forms = multi_head(*separate), multi_head(packed), multi_head(separate[0], packed[..., 1:, :])
    expected, *others = [load(model).run(*inputs)[0] for model, inputs in forms]
    for actual in others:
        np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (node("Gelu", tokens(), sharpness=2), "the attribute 'sharpness' is not supported"),
        (node("QuickGelu", tokens(), tokens()), "input 1 is not supported"),
        (attention(do_rotary=1), "the attribute 'do_rotary' is not supported"),
    ],
)
def test_refuses_what_it_would_ignore(load, case, reason):
    model, inputs = case
    with pytest.raises(Refused, match=reason):
        load(model).run(*inputs)
