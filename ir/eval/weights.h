// Weights: constants, and what is computed from constants but stays as narrow as they are.
//
// A node that would widen a large constant, such as a cast or a dequantisation, is not folded. It
// is marked `kLazy`, and is computed wherever it is read or packed.
#pragma once

#include "ir/graph/model.h"

namespace tecc {

/// Whether `value` is a constant, a lazy node's result, or a view of one with no symbol in it.
bool is_weight(Value value);

/// How many bits each element of a weight takes in its largest constant.
int stored_bits(Value weight);

/// The narrowest float type that holds a weight exactly, if that is no wider than it is stored.
std::optional<DType> exact_float_type(Value weight);

/// Whether all numbers of a constant of floats are exact in `half`, as they are in a model that was
/// trained or published in that type.
bool is_exact_in(DType half, Value weight);

/// An expression in terms of the constants behind the weights that it reads.
struct WeightExpr {
  Expr element;
  std::vector<Tensor> sources;  // by operand, each of one axis
};

/// `element` reads `weights` as its operands.
WeightExpr expand_weights(Expr element, const Values& weights);

/// The tensor whose element at the variables `axes` is `element`. No weight is widened on the way.
Tensor evaluate_weights(DType dtype, const Indices& axes, Expr element, const Values& weights);

/// All elements of a weight.
Tensor weight_data(Value weight);

/// The number in every element of a weight, if they are all equal.
std::optional<double> common_number(Value weight);

}  // namespace tecc
