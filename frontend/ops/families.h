#pragma once

#include <array>

#include "frontend/importers.h"

namespace tecc {

Importers activation_importers();
Importers attention_importers();
Importers block_format_importers();
Importers cast_importers();
Importers contrib_attention_importers();
Importers contrib_fused_importers();
Importers contrib_norm_importers();
Importers contrib_quantized_importers();
Importers control_importers();
Importers convolution_importers();
Importers einsum_importers();
Importers elimination_importers();
Importers experimental_importers();
Importers feature_importers();
Importers gather_importers();
Importers generator_importers();
Importers group_query_attention_importers();
Importers linear_attention_importers();
Importers linear_importers();
Importers linear_model_importers();
Importers mixture_of_experts_importers();
Importers ngram_importers();
Importers normalization_importers();
Importers packing_importers();
Importers pointwise_importers();
Importers pooling_importers();
Importers quantization_importers();
Importers quantized_weight_importers();
Importers random_importers();
Importers recurrent_importers();
Importers reduction_importers();
Importers resize_importers();
Importers sampling_importers();
Importers scatter_importers();
Importers selection_importers();
Importers sequence_importers();
Importers shape_importers();
Importers signal_importers();
Importers slice_importers();
Importers tree_ensemble_importers();

inline constexpr std::array kFamilies = {
    activation_importers,
    attention_importers,
    block_format_importers,
    cast_importers,
    contrib_attention_importers,
    contrib_fused_importers,
    contrib_norm_importers,
    contrib_quantized_importers,
    control_importers,
    convolution_importers,
    einsum_importers,
    elimination_importers,
    experimental_importers,
    feature_importers,
    gather_importers,
    generator_importers,
    group_query_attention_importers,
    linear_attention_importers,
    linear_importers,
    linear_model_importers,
    mixture_of_experts_importers,
    ngram_importers,
    normalization_importers,
    packing_importers,
    pointwise_importers,
    pooling_importers,
    quantization_importers,
    quantized_weight_importers,
    random_importers,
    recurrent_importers,
    reduction_importers,
    resize_importers,
    sampling_importers,
    scatter_importers,
    selection_importers,
    sequence_importers,
    shape_importers,
    signal_importers,
    slice_importers,
    tree_ensemble_importers,
};

}  // namespace tecc
