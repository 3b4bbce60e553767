// What the importers of ONNX Runtime's own ops share. These ops have no schema here, so an input or
// attribute that an importer does not read is refused.
#pragma once

#include "frontend/ops/common.h"

namespace tecc {

inline constexpr const char* kMicrosoft = "com.microsoft";

/// The rows, in ONNX Runtime's domain.
Importers in_microsoft_domain(Importers rows);

/// Refuses all but that value. Files that ONNX Runtime saved state each default.
void accept_only(const OnnxOp& op, const std::string& name, int64_t value);

/// The first output of a standard op on tensors, of which the null ones are left out.
Value standard_op(const OnnxOp& op, const std::string& type, int opset, const Values& inputs,
                  std::optional<OnnxAttributes> attributes = {});

/// An attribute that gives the width of a weight's code.
int bits_attribute(const OnnxOp& op, const std::string& name, int fallback = 4);
/// kRoundsActivations, if the attribute `accuracy_level` allows that.
Attributes rounding_by_accuracy_level(const OnnxOp& op);
/// The first `count` codes along the last axis.
Value unpack_row(Builder& builder, Value bytes, int bits, Index count);

/// From [batch, places..., channel] to ONNX's order, and back.
Value channels_first(Builder& builder, Value x);
Value channels_last(Builder& builder, Value x);

/// Attention and QAttention, from their projection on. `mask`, `past` and `bias` may be null.
Values attend_to_projection(const OnnxOp& op, Value projection, Value mask, Value past, Value bias);

/// EmbedLayerNormalization. `table` gives the rows at some positions of one of its inputs, or
/// with no positions all of that input.
Values embed_and_normalize(const OnnxOp& op, Value positions,
                           const std::function<Value(int input, Value rows)>& table);

}  // namespace tecc
