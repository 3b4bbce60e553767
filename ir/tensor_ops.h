// Whole-tensor operations with NumPy's conventions, on top of the primitive ops.
//
// Sizes that must agree but are not known to get a check at run time. Axes are not negative.
#pragma once

#include "ir/builder.h"

namespace tecc {

/// Refuses the model if `condition` is false already, and else fails the runs in which it is.
void require(Builder& builder, Expr condition, const std::string& message);
/// `x` with its shape spelled as `shape`, which must be equal to it.
Value require_shape(Builder& builder, Value x, const Shape& shape);

/// A tensor of rank 0.
Value scalar(Builder& builder, Expr value);
/// The elements of an integer or bool tensor of static shape as indices. Those that depend on
/// data become new symbols, and a run in which one is below `least` fails.
Indices as_indices(Builder& builder, Value x, const std::string& name, int64_t least = -kUnbounded);

Value reshape(Builder& builder, Value x, const Shape& shape);
/// Axis k of the result is axis `order[k]` of x.
Value transpose(Builder& builder, Value x, const std::vector<int>& order);
Value swap_last_axes(Builder& builder, Value x);
/// `count` elements along `axis` from `start` on. The caller keeps them in range.
Value slice(Builder& builder, Value x, int axis, Index start, Index count, Index step = 1);
/// Puts axes of size 1 in front.
Value with_rank(Builder& builder, Value x, int rank);
Shape broadcast_shapes(Builder& builder, const Shape& a, const Shape& b);
Value broadcast_to(Builder& builder, Value x, const Shape& shape);
Value concat(Builder& builder, const Values& parts, int axis);

/// A pointwise function of broadcast operands. `body` gets an element of each in its compute type,
/// and what it gives is cast to the compute type of `dtype`.
Value map(Builder& builder, DType dtype, const Values& operands,
          const std::function<Expr(const Exprs&)>& body);
/// One scalar function of broadcast operands.
Value map(Builder& builder, Fn function, const Values& operands);
/// Rounds or converts each element.
Value convert(Builder& builder, Value x, DType dtype);

/// Reads an element of a tensor, in its compute type, from the body of a compute.
using Reader = std::function<Expr(Value, const Indices&)>;
/// A tensor whose element at any indices is what `body` gives. Its reads must stay in range.
Value compute(Builder& builder, const TensorType& type,
              const std::function<Expr(const Indices&, const Reader&)>& body);

/// The reduced axes keep size 1, and half types give f32.
Value reduce(Builder& builder, Fn combiner, Value x, const std::vector<int>& axes);
/// Of stacks of matrices whose leading axes broadcast.
Value matmul(Builder& builder, Value a, Value b);

}  // namespace tecc
