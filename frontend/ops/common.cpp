#include "frontend/ops/common.h"

#include <algorithm>
#include <numeric>

namespace tecc {
namespace {

// A list of sizes is short, unless it splits a tensor into many parts.
constexpr int64_t kMostIntegers = 1 << 16;
// Products of a few such attributes still fit in 64 bits.
constexpr int64_t kLargestCount = INT32_MAX;

}  // namespace

int checked_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) refuse("there is no axis ", axis, " among ", rank, " axes");
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Axes checked_axes(const Integers& axes, int rank) {
  Axes checked;
  for (const int64_t axis : axes) {
    checked.push_back(checked_axis(axis, rank));
    if (std::ranges::count(checked, checked.back()) > 1) refuse("the axes ", axes, " repeat");
  }
  return checked;
}

Axes axis_range(int first, int end) {
  Axes axes(std::max(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Integers axes_operand(const OnnxOp& op, int input) {
  return op.has_input(input) ? constants_of(op, op.input(input), "axes") : op.integers("axes");
}

int64_t positive(const OnnxOp& op, const std::string& name, std::optional<int64_t> fallback) {
  const int64_t value = op.integer(name, fallback);
  if (value < 1 || value > kLargestCount) refuse("the attribute '", name, "' cannot be ", value);
  return value;
}

DType plain_type(const OnnxOp& op, const std::string& name) {
  const ElementType type = element_type(op.integer(name));
  if (type.coding != Coding::kNone) refuse("the attribute '", name, "' cannot be ", type);
  return type.dtype;
}

Indices integers_of(Builder& builder, Value x, const std::string& name, int64_t least) {
  const auto count = product(x.shape()).constant();
  if (!count || *count > kMostIntegers) refuse("'", name, "' must be a short list of known length");
  if (!is_produced_by(x, "concat") || x.rank() != 1) return as_indices(builder, x, name, least);
  // Part by part, so that what is known stays known beside what depends on data.
  Indices indices;
  for (const Value part : x.producer()->operands) {
    indices = concatenated(std::move(indices), integers_of(builder, part, name, least));
  }
  return indices;
}

Index integer_of(Builder& builder, Value x, const std::string& name, int64_t least) {
  return as_indices(builder, as_scalar(builder, x), name, least)[0];
}

Shape sizes_of(Builder& builder, Value x, const std::string& name) {
  Shape sizes = integers_of(builder, x, name, 0);
  for (Index& size : sizes) size = max(size, 0);
  return sizes;
}

Integers constants_of(Builder& builder, Value x, const std::string& name) {
  Integers constants;
  for (const Index index : integers_of(builder, x, name)) {
    if (!index.constant()) refuse("'", name, "' must be a constant");
    constants.push_back(index.value());
  }
  return constants;
}

Index size_from(Builder& builder, Expr formula, const std::string& name) {
  return max(integer_of(builder, scalar(builder, cast(DType::kI64, formula)), name, 0), 0);
}

Value as_scalar(Builder& builder, Value x) {
  return reshape(builder, x, {});
}

Expr truth_of(Builder& builder, Value x, const std::string& name) {
  const Value truth = convert(builder, as_scalar(builder, x), DType::kBool);
  if (const auto known = known_elements(truth)) return known->front();
  return less(Index(0), integer_of(builder, truth, name));
}

Value integer_vector(Builder& builder, const Indices& elements) {
  return builder.symbolic({DType::kI64, {std::ssize(elements)}},
                          Exprs(elements.begin(), elements.end()));
}

Index from_start(Index position, Index size) {
  return position - size * max(min(position, 0), -1);
}

Expr with_position(Expr position, Index size, const std::string& message,
                   const std::function<Expr(Index)>& body) {
  if (is_float(position.type())) refuse("indices must be integers");
  const Expr wide = cast(DType::kI64, position);
  return with_checked_index(select(is_negative(wide), wide + size, wide), size, message, body);
}

std::string index_message(const OnnxOp& op) {
  return cat("the ", op.type(), " node '", op.name(), "' got an index that is out of range");
}

Indices inserted(Indices items, int place, Index item) {
  TECC_ASSERT(place >= 0 && place <= std::ssize(items));
  items.insert(items.begin() + place, item);
  return items;
}

Indices erased(Indices items, int place) {
  TECC_ASSERT(place >= 0 && place < std::ssize(items));
  items.erase(items.begin() + place);
  return items;
}

Indices leading(const Indices& items, int count) {
  return trimmed(items, 0, static_cast<int>(items.size()) - count);
}

Value filled(Builder& builder, Expr element, const Shape& shape) {
  return broadcast_to(builder, scalar(builder, element), shape);
}

Value zeros(Builder& builder, DType dtype, const Shape& shape) {
  return filled(builder, literal(dtype, 0), shape);
}

Value iota(Builder& builder, Index count, int axis, int rank) {
  return compute(builder, {DType::kI64, replaced(Shape(rank, 1), axis, count)},
                 [&](const Indices& at, const Reader&) { return at[axis]; });
}

Value unsqueeze(Builder& builder, Value x, int axis) {
  return reshape(builder, x, inserted(x.shape(), axis, 1));
}

Value flatten(Builder& builder, Value x) {
  return reshape(builder, x, {product(x.shape())});
}

Value pick(Builder& builder, Value x, int axis, Index position) {
  return reshape(builder, slice(builder, x, axis, position, 1), erased(x.shape(), axis));
}

Value flip(Builder& builder, Value x, int axis) {
  return slice(builder, x, axis, x.dim(axis) - 1, x.dim(axis), -1);
}

Value move_axis(Builder& builder, Value x, int from, int to) {
  Axes order = axis_range(0, x.rank());
  std::erase(order, from);
  order.insert(order.begin() + to, from);
  return transpose(builder, x, order);
}

Value along_axis(Builder& builder, Value x, int axis, int rank) {
  return reshape(builder, x, replaced(Shape(rank, 1), axis, product(x.shape())));
}

Value broadcast_along(Builder& builder, Value x, Shape shape) {
  const Value aligned = with_rank(builder, x, static_cast<int>(shape.size()));
  for (int axis = 0; axis < aligned.rank(); ++axis) {
    if (aligned.dim(axis) == 1) shape[axis] = 1;
  }
  return broadcast_to(builder, aligned, shape);
}

Value stack(Builder& builder, const Values& parts, int axis) {
  Values slices;
  for (const Value part : parts) {
    if (part.rank() != parts[0].rank()) refuse("cannot stack tensors of different ranks");
    slices.push_back(unsqueeze(builder, part, axis));
  }
  return concat(builder, slices, axis);
}

Value gather(const OnnxOp& op, Value x, Value positions, int axis) {
  const auto splice = [&](const Indices& outer, const Indices& middle, int replaced_count) {
    return concatenated(concatenated(leading(outer, axis), middle),
                        trimmed(outer, axis + replaced_count));
  };
  const Shape shape = splice(x.shape(), positions.shape(), 1);
  const auto known = product(positions.shape()) == 1 ? known_elements(positions) : std::nullopt;
  if (const auto single = known ? as_index(known->front()) : std::nullopt) {
    const Index position = from_start(*single, x.dim(axis));
    require(op, in_range(position, x.dim(axis)), index_message(op));
    return reshape(op, slice(op, x, axis, position, 1), shape);
  }
  return compute(op, {x.dtype(), shape}, [&](const Indices& at, const Reader& read) {
    const Expr position = read(positions, leading(trimmed(at, axis), positions.rank()));
    return with_position(position, x.dim(axis), index_message(op), [&](Index chosen) {
      return read(x, splice(at, {chosen}, positions.rank()));
    });
  });
}

Value pad(Builder& builder, Value x, const Indices& before, const Indices& after, Value fill) {
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Index size = x.dim(axis) + before.at(axis) + after.at(axis);
    require(builder, less_equal(Index(0), size), "the pads remove more elements than there are");
    shape.push_back(max(size, 0));
  }
  const auto only_drops = [](Index count) { return always_at_most(count, 0); };
  if (std::ranges::all_of(concatenated(before, after), only_drops)) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      x = slice(builder, x, axis, -before[axis], shape[axis]);
    }
    return x;
  }
  const auto known_fill = fill ? known_elements(fill) : Exprs{literal(compute_type(x.dtype()), 0)};
  return compute(builder, {x.dtype(), shape}, [&](Indices at, const Reader& read) {
    for (int axis = 0; axis < x.rank(); ++axis) at[axis] = at[axis] - before[axis];
    const Expr inside = read(x, at);
    return if_then_else(in_bounds(at, x.shape()), inside,
                        known_fill ? known_fill->front() : read(fill, {}));
  });
}

Value unary(Builder& builder, Value x, const std::function<Expr(Expr)>& function) {
  return map(builder, x.dtype(), {x}, [&](const Exprs& in) { return function(in[0]); });
}

Value add_bias(Builder& builder, Value x, Value bias) {
  return bias ? map(builder, Fn::kAdd, {x, bias}) : x;
}

Value scaled(Builder& builder, Value x, double factor) {
  return unary(builder, x, [&](Expr element) {
    const bool is_exact = is_float(element.type()) || factor == 1;
    return (is_exact ? element : cast(DType::kF64, element)) * factor;
  });
}

Value widened(Builder& builder, Value x) {
  return convert(builder, x, compute_type(x.dtype()));
}

Value mean(Builder& builder, Value x, const Axes& axes) {
  Index count = 1;
  for (const int axis : axes) count = count * x.dim(axis);
  return unary(builder, reduce(builder, Fn::kAdd, x, axes),
               [&](Expr total) { return total / cast(total.type(), count); });
}

Value softmax(Builder& builder, Value x, const Axes& axes) {
  const Value centred = map(builder, Fn::kSub, {x, reduce(builder, Fn::kMax, x, axes)});
  const Value weights = map(builder, Fn::kExp, {centred});
  return map(builder, x.dtype(), {weights, reduce(builder, Fn::kAdd, weights, axes)},
             [](const Exprs& in) { return in[0] / in[1]; });
}

}  // namespace tecc
