// The table of ops. Each file in this folder defines a family of them.
#pragma once

#include "ir/graph/model.h"
#include "ir/ops/traits.h"

namespace tecc {

/// Refuses a name that is taken.
void register_op(OpDef op);
/// Null if there is none.
const OpDef* find_op(std::string_view name);

std::vector<Op> data_ops();
std::vector<Op> linear_ops();
std::vector<Op> quantized_ops();
std::vector<Op> control_ops();
std::vector<Op> irregular_ops();

/// `indices` into a result, as indices into an operand whose size-1 dimensions broadcast.
Indices broadcast_indices(const Indices& indices, const Shape& operand_shape);
/// The shape of operands of one rank whose sizes are equal or the constant 1.
Shape common_shape(const std::vector<Shape>& shapes);
/// Refuses a node with too few or too many operands.
void expect_operands(const Node& node, size_t least, size_t most);

/// The attribute `combiner` of a cumulative or scatter, or nothing where a scatter overwrites.
std::optional<Fn> combiner_of(const Node& node);

/// An attribute that a conv has if a comparison or a rounding follows it.
inline constexpr const char* kThresholded = "thresholded";
/// An attribute of a matmul that stays in fp32 whatever the target's precision.
inline constexpr const char* kFullPrecision = "full_precision";

/// The attributes of a conv, by spatial axis.
struct ConvGeometry {
  Indices strides;
  Indices dilations;
  Indices pads_before;
  Indices pads_after;
  Index groups = 1;

  static ConvGeometry of(const Node& conv);
  Attributes attributes() const;
  /// The input position, maybe in the padding, under `tap` of the window at `output`.
  Indices input_position(const Indices& output, const Indices& tap) const;
};

/// Of any op whose first two operands and result are shaped as those of a matmul, or of a conv.
Index matmul_multiply_adds(const Node& node);
Index conv_multiply_adds(const Node& node);

/// Whether each of `indices` is within its size.
Expr in_bounds(const Indices& indices, const Shape& shape);

template <typename T>
std::vector<T> concatenated(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// All but the first `front` and the last `back` items.
template <typename T>
std::vector<T> trimmed(const std::vector<T>& items, int front, int back = 0) {
  TECC_ASSERT(front + back <= static_cast<int>(items.size()));
  return {items.begin() + front, items.end() - back};
}

}  // namespace tecc
