#pragma once

#include "ir/graph/model.h"

namespace tecc {

/// Lets views, concats, pads, lookups and max pools work on codes, where they stand between a
/// dequantize and a quantize that undoes it. If there is a `code_type`, all 8-bit activations get
/// that sign, and their zero points move by 128.
Graph move_quantization(const Graph& graph, std::optional<DType> code_type);

}  // namespace tecc
