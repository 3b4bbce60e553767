"""The com.microsoft ops, against ONNX Runtime, whose behaviour is their definition."""

import math

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.frontend.nodes import Const, Dynamic, cases, integers, normal, one_node
from tests.harness import CompiledModel, Refused, assert_close, one_arch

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


def grouped(length, past, ends, *extra, packed=False, fresh=None, outputs=3, **attributes):
    """`ends` has the position of each sample's last token."""
    batch = len(ends)
    if packed:
        qkv = [tokens((HEADS + 2 * GROUPS) * HEAD, length, batch), None, None]
    else:
        new = [tokens(GROUPS * HEAD, length if fresh is None else fresh, batch) for _ in range(2)]
        qkv = [tokens(WIDTH, length, batch), *new]
    caches = [cache(GROUPS, past, batch) if past else None for _ in range(2)]
    lengths = Dynamic(np.int32(ends)), np.int32(max(ends) + 1)
    counts = {"num_heads": HEADS, "kv_num_heads": GROUPS, "outputs": outputs}
    return node("GroupQueryAttention", *qkv, *caches, *lengths, *extra, **counts, **attributes)


def experts(count, *extra, fused=1, **attributes):
    first, second = weights(4, 8 * fused, 16), weights(4, 16, 8)
    layers = first, weights(4, 8 * fused), second, weights(4, 16)
    routed = Dynamic(normal(count, 16), 0), Dynamic(normal(count, 4), 0)
    return node("MoE", *routed, *layers, *extra, **attributes)


def quantized_experts(count, bits=4, block=0, has_zero_points=False, shares=None, **attributes):
    """With a SwiGLU whose gate and linear part take turns, as in the files that are published."""
    layers, zero_points = [], []
    for rows, depth in (64, 96), (96, 32):
        shape = (4, rows, depth // block) if block else (4, rows)
        codes = integers(0, 256, 4, rows, depth * bits // 8, dtype=np.uint8)
        layers += Const(codes), Const(normal(*shape) / 2 ** (bits + 2)), weights(4, rows)
        packed = integers(0, 256, *shape[:-1], math.ceil(shape[-1] * bits / 8), dtype=np.uint8)
        zero_points.append(Const(packed) if has_zero_points else None)
    routed = Dynamic(normal(count, 96), 0), Dynamic(normal(count, 4), 0)
    operands = *routed, *layers, None, None, None, *zero_points, None, shares
    attributes |= {"activation_type": "swiglu", "swiglu_fusion": 1, "expert_weight_bits": bits}
    attributes.setdefault("normalize_routing_weights", 1)
    return node("QMoE", *operands, k=2, **attributes, **({"block_size": block} if block else {}))


def multimodal_rotary(x, sections, **attributes):
    positions = Dynamic(integers(0, 16, 3, BATCH, LENGTH), 1, 2)
    tables = angles(sum(sections))
    return node("MRotaryEmbedding", x, positions, *tables, mrope_section=sections, **attributes)


def fused_conv(*extra, **attributes):
    operands = Dynamic(normal(2, 3, 6, 5), 0), weights(4, 3, 3, 3), weights(4)
    return node("FusedConv", *operands, *extra, pads=[1, 1, 1, 1], **attributes)


def linear_attention(queries, keys, values):
    qkv = [tokens(count * 8) for count in (queries, keys, values)]
    gates = Dynamic(-np.abs(normal(BATCH, LENGTH, values)), 0, 1), tokens(values)
    counts = {"q_num_heads": queries, "kv_num_heads": values, "outputs": 2}
    return node("LinearAttention", *qkv, normal(BATCH, values, 8, 8), *gates, **counts)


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
    rotary_in_sections=multimodal_rotary(tokens(), [4, 1, 3], num_heads=HEADS),
    rotary_in_turns=multimodal_rotary(
        cache(HEADS, LENGTH), [4, 2, 1], mrope_layout=1, num_heads=HEADS, rotary_embedding_dim=14
    ),
    attention_negative_flags=attention(Dynamic(np.int32([[1, -1, 2], [1, 1, 0]]))),
    attention_lengths_and_offsets=attention(Dynamic(np.int32([2, 3, 0, 3, 6, 0, 3, 6]))),
    grouped_borrowed_cache=grouped(1, 6, [5, 3], *angles(8), fresh=0, do_rotary=1, outputs=1),
    grouped_borrowed_prompt=grouped(5, 5, [4], *angles(8), fresh=0, do_rotary=1),
    grouped_prompt_positions=grouped(
        3, 0, [2, 2], *angles(8), Dynamic(np.int64([[4, 0, 9], [1, 1, 0]])), do_rotary=1
    ),
    grouped_token_positions=grouped(
        1, PAST, [4, 2], *angles(8), Dynamic(np.int64([[7], [1]])), do_rotary=1
    ),
    grouped_padded_prompt=grouped(5, 0, [4, 2]),
    grouped_both_ways=grouped(4, 0, [3, 3], causal=0),
    grouped_chunks=grouped(3, 9, [6, 4], *[None] * 9, np.int32([3, 3])),
    grouped_stated_defaults=grouped(
        2, 0, [1], sliding_window_cache=0, k_quant_type="NONE", qk_norm_epsilon=1e-6, qk_output=0
    ),
    fused_conv_clip=fused_conv(activation="Clip", activation_params=[-0.1, 0.4]),
    fused_conv_leaky=fused_conv(activation="LeakyRelu", activation_params=[0.3]),
    fused_conv_residual=fused_conv(
        Dynamic(normal(2, 4, 6, 5), 0), activation="HardSigmoid", activation_params=[0.3, 0.4]
    ),
    fused_gemm=node(
        "FusedGemm",
        Dynamic(normal(3, 4), 0),
        weights(5, 4),
        weights(5),
        transB=1,
        alpha=0.5,
        activation="LeakyRelu",
        activation_alpha=0.2,
    ),
    experts_one_token=experts(1, k=2),
    experts_gelu=experts(9, k=2, activation_type="gelu", normalize_routing_weights=1),
    experts_silu=experts(150, k=3, activation_type="silu"),
    experts_swiglu=experts(
        7, fused=2, activation_type="swiglu", swiglu_fusion=1, swiglu_limit=1.0, activation_beta=1.0
    ),
    quantized_experts_by_row=quantized_experts(1),
    quantized_experts_in_blocks=quantized_experts(40, block=32),
    quantized_experts_zero_points_by_row=quantized_experts(5, bits=8, has_zero_points=True),
    quantized_experts_zero_points=quantized_experts(5, block=32, has_zero_points=True),
    quantized_experts_two_bits=quantized_experts(2, bits=2, block=16),
    quantized_experts_given_shares=quantized_experts(
        3, shares=Dynamic(np.abs(normal(3, 4)), 0), normalize_routing_weights=0
    ),
    quantized_experts_normalised_shares=quantized_experts(3, shares=np.abs(normal(3, 4))),
    gated_add=node("GatedAdd", tokens(), tokens(), tokens(1)),
    linear_attention=linear_attention(4, 2, 2),
    linear_attention_more_states=linear_attention(2, 2, 4),
    linear_attention_gate=node(
        "LinearAttentionGate", tokens(4), weights(4), weights(4), tokens(4), outputs=2
    ),
    causal_conv=node(
        "CausalConvWithState",
        Dynamic(normal(2, 3, 5), 0, 2),
        weights(3, 1, 4),
        weights(3),
        Dynamic(normal(2, 3, 3), 0),
        activation="silu",
        outputs=2,
    ),
    gated_rms_norm=node("GatedRMSNorm", tokens(), weights(HEAD), tokens()),
    distances=node("CDist", Dynamic(normal(3, 4), 0), weights(5, 4), metric="euclidean"),
    grid_sample=node("GridSample", normal(1, 2, 4, 5), normal(1, 3, 3, 2), mode="bicubic"),
    range=node("Range", np.int32(2), np.int32(6)),
    expand_dims=node("ExpandDims", tokens(), Const(np.int32(-1))),
    inverse=node("Inverse", Dynamic(normal(2, 3, 5, 5) + np.float32(6 * np.eye(5)[::-1]))),
    inverse_with_zeros_on_the_diagonal=node("Inverse", np.float64([[0, 2], [4, 0]])),
    affine=one_node("Affine", tokens(), opset=9, alpha=0.5, beta=2.0),
    image_scaler=one_node("ImageScaler", cache(2), opset=9, scale=0.5, bias=[1.0, -2.0]),
    crop_borders=one_node("Crop", cache(2, 7), opset=9, border=[1, 2, 4, 3]),
    crop_to_size=one_node("Crop", cache(2, 7), opset=9, border=[1, 2, 0, 0], scale=[3, 5]),
    trilu=node("Trilu", normal(3, 4), upper=0),
)
def test_agrees_with_onnx_runtime(load, case):
    model, inputs = case
    load(model).check(inputs)


def test_one_way_attention_to_another_sequence(load):
    for length in 1, 3:
        operands = tokens(length=length), tokens(length=5), tokens(length=5)
        model, inputs = multi_head(*operands, unidirectional=1)
        load(model).check(inputs)


def test_scores_as_an_output(load):
    model, inputs = multi_head(*[tokens() for _ in range(3)], None, flags(BATCH, LENGTH), outputs=4)
    model.graph.output[3].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    del model.graph.output[1:3]
    load(model).check(inputs)


def test_padding_in_a_chunk_changes_nothing(load):
    model, inputs = grouped(3, 9, [6], *angles(8), *[None] * 7, np.int32([2]), do_rotary=1)
    short = [x[:, :2] for x in inputs[:3]] + inputs[3:]
    (padded, *_), (unpadded, *_) = load(model).run_all(inputs, short)
    assert_close(padded[:, :2], unpadded)


@pytest.mark.parametrize("capacity", [3, 5])
def test_a_sliding_cache_drops_what_left_the_window(load, capacity):
    attributes = {"local_window_size": 3, "sliding_window_cache": 1, "do_rotary": 1}
    steps = [(2, [1, 1]), (9, [8, 8]), (1, [2, 5]), (1, [8, 4]), (2, [6]), (7, [15])]
    made = [grouped(count, capacity, ends, *angles(8), **attributes) for count, ends in steps]
    model, feeds = made[0][0], [inputs for _, inputs in made]
    peer = onnxruntime.InferenceSession(model.SerializeToString())
    names = [declared.name for declared in model.graph.input]
    for (_, ends), inputs, results in zip(steps, feeds, load(model).run_all(*feeds), strict=True):
        expected = peer.run(None, dict(zip(names, inputs, strict=True)))
        assert_close(results[0], expected[0])
        # The cache's rows past those that it holds are unspecified.
        for sample, end in enumerate(ends):
            held = end + 1
            while held > capacity:
                held -= capacity - 2
            for k in 1, 2:
                assert_close(results[k][sample, :, :held], expected[k][sample, :, :held])


def test_heads_are_normalised_before_they_rotate(load):
    scales, tables = (weights(HEAD), weights(HEAD)), angles(8)
    model, inputs = grouped(3, 0, [2], *tables, *[None] * 5, *scales, do_rotary=1)
    plain, _ = grouped(3, 0, [2], *tables, do_rotary=1)
    normalised = list(inputs)
    for k, scale in enumerate(scales):
        x = inputs[k].reshape(-1, HEAD)
        x = x / np.sqrt((x * x).mean(1, keepdims=True) + np.float32(1e-6)) * scale.array
        normalised[k] = x.reshape(inputs[k].shape)
    assert_close(load(model).run(*inputs)[0], load(plain).run(*normalised)[0])


def test_a_gate_with_its_own_weights_equals_a_fused_one(load):
    x, router, both, last = normal(5, 16), normal(5, 4), normal(4, 2, 8, 16), normal(4, 16, 8)
    gate, linear = Const(both[:, 0]), Const(both[:, 1])
    halves = {"activation_type": "swiglu", "swiglu_fusion": 2}
    fused, _ = node("MoE", x, router, both.reshape(4, 16, 16), None, Const(last), **halves)
    apart, _ = node("MoE", x, router, gate, None, Const(last), None, linear, activation_type="silu")
    assert_close(
        load(apart).run(x, router)[0], load(fused).run(x, router, both.reshape(4, 16, 16))[0]
    )


def test_quantised_experts_route_as_those_of_floats_do(load):
    """ONNX Runtime's QMoE for a CPU normalises the shares even if it is told not to."""
    x, router, scales = normal(5, 10), normal(5, 4), normal(4, 10) / 64
    codes = integers(0, 256, 4, 10, 10, dtype=np.uint8)
    packed = Const(codes), Const(scales), None
    unpacked = Const((codes - np.float32(128)) * scales[..., None]), None
    quantized, _ = node("QMoE", x, router, *packed * 3, k=2, expert_weight_bits=8)
    plain, _ = node("MoE", x, router, *unpacked * 3, k=2)
    assert_close(load(quantized).run(x, router)[0], load(plain).run(x, router)[0])


def test_experts_are_multiplied_as_codes(target, tmp_path):
    model, (x, router) = quantized_experts(150, block=32)
    compiled = CompiledModel(model, tmp_path, target, *one_arch(target))
    compiled.check([x, router], [x[:1], router[:1]], [x[:7], router[:7]])
    assert f"{target}.quantized_gemm" in str(compiled.report)


def test_diffusion_ops(load):
    """ONNX Runtime has these only for GPUs."""
    model = load("""m (float[N, 3, 3, 4] x, float[N, 4] skip, float[4] p, float[4, 1, 1, 4] w)
        => (float[] y, float[] total) <int64[3] rows = {0, 9, 4}> {
        normed, total = com.microsoft.SkipGroupNorm<groups = 2, activation = 1>(x, p, p, skip, p)
        mixed = com.microsoft.NhwcConv(normed, w)
        tokens = Reshape(mixed, rows)
        twice = com.microsoft.BiasAdd(tokens, p, tokens)
        y = com.microsoft.BiasSplitGelu(twice, p)
    }""")
    x, skip, p, w = normal(2, 3, 3, 4), normal(2, 4), normal(4), normal(4, 1, 1, 4)
    total = x + skip[:, None, None] + p
    groups = total.reshape(2, 9, 2, 2)
    centred = groups - groups.mean((1, 3), keepdims=True)
    normed = (centred / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)).reshape(2, 9, 4) * p + p
    left, right = np.split(2 * (normed / (1 + np.exp(-normed))) @ w[:, 0, 0].T + 2 * p, 2, 2)
    y = left * right * np.vectorize(math.erfc)(-right / math.sqrt(2)) / 2
    for pair in zip(model.run(x, skip, p, w), [np.float32(y), total], strict=True):
        assert_close(*pair)


def test_a_file_that_onnx_runtime_optimised_and_saved(load, tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 21]>
        m (float[N, 2, 4, 4] x, float[3, 2, 3, 3] filters, float[12, 5] w) => (float[N, N] y) {
        features = Conv(x, filters)
        active = LeakyRelu(features)
        rows = Flatten(active)
        hidden = Gemm(rows, w)
        soft = Elu<alpha = 0.5>(hidden)
        gate = Sigmoid(soft)
        gated = Mul(soft, gate)
        turned = Transpose(gated)
        y = MatMul(gated, turned)
    }""")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    saved = onnx.load(tmp_path / "optimised.onnx")
    assert {"FusedConv", "FusedGemm"} <= {entry.op_type for entry in saved.graph.node}
    load(saved).check([normal(2, 2, 4, 4), normal(3, 2, 3, 3), normal(12, 5)])


def test_weights_for_one_processor_are_refused_with_advice(load):
    model, inputs = node("nchwc.ReorderInput", normal(1, 8, 2, 2))
    with pytest.raises(Refused, match="saved with ORT_ENABLE_EXTENDED"):
        load(model).run(*inputs)


def test_experts_that_are_prepacked_for_a_gpu_are_refused(load):
    model, inputs = quantized_experts(1)
    model.graph.initializer[0].dims[1:] = 96, 32
    with pytest.raises(Refused, match="prepacked for a GPU"):
        load(model).run(*inputs)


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
        (grouped(1, 4, [4], qk_output=1), "'qk_output' is not supported"),
        (quantized_experts(1, quant_type="fp4"), "'quant_type' is 'fp4'"),
        (quantized_experts(1, weights_prepacked=1), "'weights_prepacked' is not supported"),
        (experts(1, use_sparse_mixer=1), "'use_sparse_mixer' is not supported"),
        (fused_conv(activation="Cos"), "'activation' is 'Cos'"),
    ],
)
def test_refuses_what_it_would_ignore(load, case, reason):
    model, inputs = case
    with pytest.raises(Refused, match=reason):
        load(model).run(*inputs)
