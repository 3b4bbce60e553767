#pragma once

#include "ir/graph/model.h"

namespace tecc {

/// Makes a matmul or a convolution of dequantised operands work on their codes: in integers if both
/// have 8 bits, and as a quantized_matmul if only the weight is quantised. `is_supported` says
/// whether the target has a kernel for a new node, and `is_claimed` whether a plugin or the user
/// wants the old one.
Graph fuse_quantization(const Graph& graph, const std::function<bool(const Node&)>& is_supported,
                        const std::function<bool(const Node&)>& is_claimed);

/// Whether either factor of a contraction is dequantised.
bool has_quantized_factor(const Node& node);

/// What keeps a matmul or a convolution of floats from running in integers on any target.
std::optional<std::string> why_not_in_integers(const Node& node);

}  // namespace tecc
