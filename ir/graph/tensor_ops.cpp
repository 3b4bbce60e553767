#include "ir/graph/tensor_ops.h"

#include <algorithm>
#include <numeric>

#include "ir/ops/ops.h"

namespace tecc {
namespace {

Expr is_one(Index size) {
  return equal(size, Index(1));
}

/// Whether `cut` is `min(size, limit)` with a limit above 1, as when a table of positions is
/// sliced to a length. Then neither can be 1 alone, and they broadcast only if they are equal.
bool is_cut_from(Index cut, Index size) {
  const Atom* atom = as_atom(cut);
  if (atom == nullptr || atom->kind != AtomKind::kMin) return false;
  const Indices& operands = atom->operands;
  return (operands[0] == size && operands[1].lower_bound() > 1) ||
         (operands[1] == size && operands[0].lower_bound() > 1);
}

}  // namespace

Value add_node(Builder& builder, std::string_view op, Values operands, Attributes attributes) {
  const Values results = builder.add(op, std::move(operands), std::move(attributes));
  if (results.size() != 1) refuse(op, " has ", results.size(), " results, and not one");
  return results[0];
}

void require(Builder& builder, Expr condition, const std::string& message) {
  if (condition == boolean(false)) refuse(message);
  builder.add("require", {}, {{"condition", condition}, {"message", message}});
}

Value require_shape(Builder& builder, Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  const std::string message = cat("a tensor of shape ", x.shape(), " must have the shape ", shape);
  if (x.rank() != shape.size()) refuse(message);
  for (int axis = 0; axis < x.rank(); ++axis) {
    require(builder, equal(x.dim(axis), shape[axis]), message);
  }
  return builder.view(x, View::strided(shape, dense_strides(x.shape())));
}

Value scalar(Builder& builder, Expr value) {
  return builder.symbolic({value.type(), {}}, {cast(compute_type(value.type()), value)});
}

Indices as_indices(Builder& builder, Value x, const std::string& name, int64_t least) {
  const int64_t count = product(x.shape()).value();
  const Value wide = reshape(builder, convert(builder, x, DType::kI64), {count});
  const auto known = known_elements(wide);
  Indices indices;
  for (int64_t k = 0; k < count; ++k) {
    const auto index = known ? as_index((*known)[k]) : std::nullopt;
    if (index && least != -kUnbounded) {
      require(builder, less_equal(Index(least), *index), cat(name, " must be at least ", least));
    }
    indices.push_back(index ? *index : Index::symbol(count == 1 ? name : cat(name, k), least));
    if (!index && known) {
      builder.add("bind_symbol", {scalar(builder, (*known)[k])},
                  {{"binds", Indices{indices.back()}}});
    }
  }
  if (!known) builder.add("bind_symbol", {wide}, {{"binds", indices}});
  return indices;
}

Value reshape(Builder& builder, Value x, const Shape& shape) {
  require(builder, equal(product(x.shape()), product(shape)),
          cat("cannot reshape ", x.shape(), " to ", shape));
  return builder.view(x, View::dense(shape));
}

Value transpose(Builder& builder, Value x, const std::vector<int>& order) {
  std::vector<int> axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  if (!std::ranges::is_permutation(order, axes)) {
    refuse(order, " is no order of ", x.rank(), " axes");
  }
  const View dense = View::dense(x.shape());
  View view;
  for (const int axis : order) view.dims.push_back(dense.dims[axis]);
  return builder.view(x, view);
}

Value swap_last_axes(Builder& builder, Value x) {
  if (x.rank() < 2) refuse("expected matrices, not ", x.type());
  View view = View::dense(x.shape());
  std::swap(view.dims[x.rank() - 2], view.dims[x.rank() - 1]);
  return builder.view(x, view);
}

Value slice(Builder& builder, Value x, int axis, Index start, Index count, Index step) {
  Shape shape = x.shape();
  Indices strides = dense_strides(shape);
  const Index offset = start * strides.at(axis);
  shape[axis] = count;
  if (count != 1) strides[axis] = strides[axis] * step;
  return builder.view(x, View::strided(shape, strides, offset));
}

Value with_rank(Builder& builder, Value x, int rank) {
  if (rank < x.rank()) refuse("a tensor of shape ", x.shape(), " has more than ", rank, " axes");
  return rank == x.rank() ? x
                          : reshape(builder, x, concatenated(Shape(rank - x.rank(), 1), x.shape()));
}

Shape broadcast_shapes(Builder& builder, const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shapes(builder, b, a);
  Shape shape = a;
  for (size_t axis = 0; axis < b.size(); ++axis) {
    Index& size = shape[a.size() - b.size() + axis];
    const Index other = b[axis];
    if (size == other || other == 1) continue;
    const bool must_be_equal = is_cut_from(size, other) || is_cut_from(other, size);
    const Expr broadcasts = must_be_equal ? boolean(false) : is_one(size) || is_one(other);
    require(builder, equal(size, other) || broadcasts,
            cat("the shapes ", a, " and ", b, " do not broadcast"));
    if (is_cut_from(size, other)) size = other;
    if (!must_be_equal) size = broadcast_size(size, other);
  }
  return shape;
}

Value broadcast_to(Builder& builder, Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  const Value aligned = with_rank(builder, x, static_cast<int>(shape.size()));
  Indices strides = dense_strides(aligned.shape());
  for (int axis = 0; axis < aligned.rank(); ++axis) {
    const Index size = aligned.dim(axis);
    if (size == shape[axis]) continue;
    require(builder, equal(size, shape[axis]) || is_one(size),
            cat("cannot broadcast ", x.shape(), " to ", shape));

    if (!is_cut_from(size, shape[axis])) strides[axis] = strides[axis] * broadcast_step(size);
  }
  return builder.view(aligned, View::strided(shape, strides));
}

Value align_for_broadcast(Builder& builder, Value x, const Shape& shape) {
  Shape target = shape;
  const Shape own = with_rank(builder, x, static_cast<int>(shape.size())).shape();
  for (size_t axis = 0; axis < own.size(); ++axis) {
    if (own[axis] == 1) target[axis] = 1;
  }
  return broadcast_to(builder, x, target);
}

Value concat(Builder& builder, const Values& parts, int axis) {
  Shape shape = parts.at(0).shape();
  for (const Value part : parts) {
    if (part.rank() != shape.size() || axis >= part.rank()) {
      refuse("cannot join ", parts[0].type(), " and ", part.type(), " along axis ", axis);
    }
    for (int k = 0; k < part.rank(); ++k) {
      if (part.dim(k).constant()) shape[k] = part.dim(k);
    }
  }
  Values operands;
  for (const Value part : parts) {
    shape[axis] = part.dim(axis);
    operands.push_back(require_shape(builder, part, shape));
  }
  return builder.add("concat", operands, {{"axis", Index(axis)}})[0];
}

Value map(Builder& builder, DType dtype, const Values& operands,
          const std::function<Expr(const Exprs&)>& body) {
  return pointwise(builder, "map", dtype, operands, body);
}

Value pointwise(Builder& builder, std::string_view op, DType dtype, const Values& operands,
                const std::function<Expr(const Exprs&)>& body, Attributes attributes) {
  Shape shape;
  Exprs elements;
  for (const Value operand : operands) {
    shape = broadcast_shapes(builder, shape, operand.shape());
    elements.push_back(
        operand_expr(static_cast<int>(elements.size()), compute_type(operand.dtype())));
  }
  Values aligned;
  for (const Value operand : operands) {
    aligned.push_back(align_for_broadcast(builder, operand, shape));
  }
  attributes["dtype"] = to_string(dtype);
  attributes["body"] = cast(compute_type(dtype), body(elements));
  return builder.add(op, aligned, std::move(attributes))[0];
}

Value map(Builder& builder, Fn function, const Values& operands) {
  const bool compares = function >= Fn::kEqual && function <= Fn::kLessEqual;
  return map(builder, compares ? DType::kBool : operands.back().dtype(), operands,
             [&](const Exprs& elements) { return call(function, elements); });
}

Value convert(Builder& builder, Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return map(builder, dtype, {x}, [&](const Exprs& elements) { return cast(dtype, elements[0]); });
}

Value copy(Builder& builder, Value x) {
  const Attributes identity{{"dtype", to_string(x.dtype())},
                            {"body", operand_expr(0, compute_type(x.dtype()))}};
  return builder.append("map", {x}, identity)[0];
}

Value compute(Builder& builder, const TensorType& type,
              const std::function<Expr(const Indices&, const Reader&)>& body) {
  Values operands;
  const Reader read = [&](Value value, const Indices& indices) {
    const auto number = std::ranges::find(operands, value) - operands.begin();
    if (number == std::ssize(operands)) operands.push_back(value);
    return operand_expr(static_cast<int>(number), compute_type(value.dtype()), indices);
  };
  const Indices axes = make_variables(type.shape);
  const Expr element = cast(compute_type(type.dtype), body(axes, read));
  return builder.add("compute", operands,
                     {{"dtype", to_string(type.dtype)}, {"axes", axes}, {"body", element}})[0];
}

Value reduce(Builder& builder, Fn combiner, Value x, const std::vector<int>& axes) {
  Indices sorted;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(axes, axis) != 0) sorted.emplace_back(axis);
  }
  if (sorted.size() != axes.size()) refuse("cannot reduce ", x.type(), " along ", axes);
  return builder.add("reduce", {x},
                     {{"axes", sorted}, {"combiner", std::string(info_of(combiner).name)}})[0];
}

Values align_factors(Builder& builder, Value a, Value b) {
  if (a.rank() < 2 || b.rank() < 2) refuse("cannot multiply ", a.type(), " by ", b.type());
  const Shape batch = broadcast_shapes(builder, trimmed(a.shape(), 0, 2), trimmed(b.shape(), 0, 2));
  const Index depth = b.dim(-2).constant() ? b.dim(-2) : a.dim(-1);
  require(builder, equal(a.dim(-1), b.dim(-2)),
          cat("cannot multiply ", a.shape(), " by ", b.shape()));
  const auto align = [&](Value x, const Shape& matrix) {
    const Value exact = require_shape(builder, x, concatenated(trimmed(x.shape(), 0, 2), matrix));
    return align_for_broadcast(builder, exact, concatenated(batch, matrix));
  };
  return {align(a, {a.dim(-2), depth}), align(b, {depth, b.dim(-1)})};
}

Value matmul(Builder& builder, Value a, Value b) {
  return builder.add("matmul", align_factors(builder, a, b))[0];
}

}  // namespace tecc
