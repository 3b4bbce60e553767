// The whole-tensor operations that only tecc itself uses, beside the public ones.
#pragma once

#include "ir/graph/builder.h"
#include "tecc/tensor_ops.h"

namespace tecc {

/// A tensor of rank 0.
Value scalar(Builder& builder, Expr value);
/// The elements of an integer or bool tensor of static shape as indices. Those that depend on
/// data become new symbols, and a run in which one is below `least` fails.
Indices as_indices(Builder& builder, Value x, const std::string& name, int64_t least = -kUnbounded);

Value swap_last_axes(Builder& builder, Value x);
/// `count` elements along `axis` from `start` on. The caller keeps them in range.
Value slice(Builder& builder, Value x, int axis, Index start, Index count, Index step = 1);
/// Puts axes of size 1 in front.
Value with_rank(Builder& builder, Value x, int rank);
Shape broadcast_shapes(Builder& builder, const Shape& a, const Shape& b);
/// `x` with as many axes as `shape`, each of the size there or else the constant 1.
Value align_for_broadcast(Builder& builder, Value x, const Shape& shape);
/// The two stacks of matrices, shaped as the operands of a matmul.
Values align_factors(Builder& builder, Value a, Value b);
/// As `map`, for any pointwise op.
Value pointwise(Builder& builder, std::string_view op, DType dtype, const Values& operands,
                const std::function<Expr(const Exprs&)>& body, Attributes attributes = {});
Value concat(Builder& builder, const Values& parts, int axis);

/// Reads an element of a tensor, in its compute type, from the body of a compute.
using Reader = std::function<Expr(Value, const Indices&)>;
/// A tensor whose element at any indices is what `body` gives. Its reads must stay in range.
Value compute(Builder& builder, const TensorType& type,
              const std::function<Expr(const Indices&, const Reader&)>& body);
/// A node that changes nothing, and that is not folded away.
Value copy(Builder& builder, Value x);

}  // namespace tecc
