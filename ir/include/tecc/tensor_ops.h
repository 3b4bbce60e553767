// Adds nodes to a graph: whole-tensor operations with NumPy's conventions.
//
// Sizes that must agree but are not known to get a check at run time. Axes are not negative.
#pragma once

#include "tecc/graph.h"

namespace tecc {

/// The graph under construction.
class Builder;

/// The result of a new node of any op that has one result, such as a plugin's own.
Value add_node(Builder& builder, std::string_view op, Values operands, Attributes attributes = {});

/// Refuses the model if `condition` is false already, and else fails the runs in which it is.
void require(Builder& builder, Expr condition, const std::string& message);
/// `x` with its shape spelled as `shape`, which must be equal to it.
Value require_shape(Builder& builder, Value x, const Shape& shape);

Value reshape(Builder& builder, Value x, const Shape& shape);
/// Axis k of the result is axis `order[k]` of x.
Value transpose(Builder& builder, Value x, const std::vector<int>& order);
Value broadcast_to(Builder& builder, Value x, const Shape& shape);

/// A pointwise function of broadcast operands. `body` gets an element of each in its compute type,
/// and what it gives is cast to the compute type of `dtype`.
Value map(Builder& builder, DType dtype, const Values& operands,
          const std::function<Expr(const Exprs&)>& body);
/// One scalar function of broadcast operands.
Value map(Builder& builder, Fn function, const Values& operands);
/// Rounds or converts each element.
Value convert(Builder& builder, Value x, DType dtype);

/// The reduced axes keep size 1, and half types give f32.
Value reduce(Builder& builder, Fn combiner, Value x, const std::vector<int>& axes);
/// Of stacks of matrices whose leading axes broadcast.
Value matmul(Builder& builder, Value a, Value b);

}  // namespace tecc
