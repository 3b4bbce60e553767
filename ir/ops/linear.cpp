// The ops that stay whole because their kernels are worth writing by hand.
#include "ir/ops/ops.h"

namespace tecc {
namespace {

using Types = std::vector<TensorType>;

/// The leading dimensions of a stack of matrices.
Shape batch_of(Value matrices) {
  if (matrices.rank() < 2) refuse("expected matrices, not ", matrices.type());
  return trimmed(matrices.shape(), 0, 2);
}

Expr matrix_element(const Node& node, int operand, const Indices& at, Index row, Index column) {
  const Indices indices = concatenated(trimmed(at, 0, 2), {row, column});
  return node.in(operand, broadcast_indices(indices, node.operands[operand].shape()));
}

/// matmul(a[..., m, k], b[..., k, n]): batch sizes that are the constant 1 broadcast.
OpDef matmul_op() {
  const auto infer = [](const Node& node) {
    expect_operands(node, 2, 2);
    const Value a = node.operands[0];
    const Value b = node.operands[1];
    const Shape batch = common_shape({batch_of(a), batch_of(b)});
    if (a.dtype() != b.dtype() || a.dim(-1) != b.dim(-2)) {
      refuse("cannot multiply ", a.type(), " by ", b.type());
    }
    return Types{{a.dtype(), concatenated(batch, {a.dim(-2), b.dim(-1)})}};
  };
  const auto compute = [](const Node& node, const Indices& at) {
    const Index k = Index::variable("k", node.operands[0].dim(-1));
    return sum({k}, matrix_element(node, 0, at, at[at.size() - 2], k) *
                        matrix_element(node, 1, at, k, at.back()));
  };
  return {"matmul", infer, compute};
}

TensorType convolved(const TensorType& x, Value w, const ConvGeometry& geometry) {
  const int rank = w.rank();
  if (rank < 3 || rank != std::ssize(x.shape) || x.dtype != w.dtype() ||
      geometry.groups.value() < 1 || x.shape[1] != w.dim(1) * geometry.groups ||
      !is_multiple(w.dim(0), geometry.groups)) {
    refuse("cannot convolve ", x, " with ", w.type(), " in ", geometry.groups, " groups");
  }
  for (const Indices& list :
       {geometry.strides, geometry.dilations, geometry.pads_before, geometry.pads_after}) {
    if (list.size() + 2 != rank) refuse(list, " needs one entry for each spatial axis");
  }
  Shape shape{x.shape[0], w.dim(0)};
  for (int axis = 0; axis + 2 < rank; ++axis) {
    if (geometry.strides[axis].value() < 1 || geometry.dilations[axis].value() < 1) {
      refuse("strides and dilations must be positive");
    }
    const Index padded = x.shape[axis + 2] + geometry.pads_before[axis] + geometry.pads_after[axis];
    const Index window = (w.dim(axis + 2) - 1) * geometry.dilations[axis] + 1;
    shape.push_back(max(floordiv(padded - window, geometry.strides[axis]) + 1, 0));
  }
  return {x.dtype, shape};
}

Types infer_conv(const Node& node) {
  expect_operands(node, 2, 2);
  return {convolved(node.operands[0].type(), node.operands[1], ConvGeometry::of(node))};
}

/// conv(x[n, c, ...], w[f, c / groups, ...]) strides dilations pads_before pads_after groups
OpDef conv_op() {
  const auto compute = [](const Node& node, const Indices& at) {
    const Value w = node.operands[1];
    const ConvGeometry geometry = ConvGeometry::of(node);
    const Indices taps = make_variables(trimmed(w.shape(), 2), "tap");
    const Index channel = make_variables({w.dim(1)}, "c")[0];
    const Index group = floordiv(at[1], floordiv(w.dim(0), geometry.groups));
    const Indices position = geometry.input_position(trimmed(at, 2), taps);
    const Expr x = node.in(0, concatenated({at[0], group * w.dim(1) + channel}, position));
    const Expr padded = if_then_else(in_bounds(position, trimmed(node.operands[0].shape(), 2)), x,
                                     literal(x.type(), 0));
    return sum(concatenated(taps, {channel}),
               padded * node.in(1, concatenated({at[1], channel}, taps)));
  };
  return {"conv", infer_conv, compute};
}

Types infer_pointwise_depthwise(const Node& node) {
  expect_operands(node, 3, SIZE_MAX);
  const Value mixer = node.operands[1];
  const ConvGeometry geometry = ConvGeometry::of(node);
  const Indices ones(geometry.strides.size(), 1);
  const Indices zeros(geometry.strides.size(), 0);
  const TensorType middle = convolved(node.operands[0].type(), mixer, {ones, ones, zeros, zeros});
  if (trimmed(mixer.shape(), 2) != ones) refuse(mixer.type(), " is not pointwise");
  const TensorType result = convolved(middle, node.operands[2], geometry);
  if (result.shape[1] != geometry.groups || middle.shape[1] != geometry.groups) {
    refuse(node.operands[2].type(), " is not depthwise");
  }
  for (const Value extra : trimmed(node.operands, 3)) {
    const bool fits = common_shape({middle.shape, extra.shape()}) == middle.shape;
    if (!fits || product(extra.shape()) != extra.dim(1)) refuse(extra.type(), " is not by channel");
  }
  visit(node.attribute<Expr>("between"), [&](Expr part) {
    if (part->kind == ExprKind::kOperand && part->number >= std::ssize(node.operands)) {
      refuse("there is no operand ", part->number);
    }
  });
  return {result};
}

/// pointwise_depthwise(x, mixer, w, extras...) between, and the attributes of a depthwise conv:
/// conv(between(conv(x, mixer), extras...), w). In `between`, operand 0 is the first convolution's
/// element. The extras have a value for each channel, or just one.
OpDef pointwise_depthwise_op() {
  const auto compute = [](const Node& node, const Indices& at) {
    const Value x = node.operands[0];
    const Indices taps = make_variables(trimmed(node.operands[2].shape(), 2), "tap");
    const Indices position = ConvGeometry::of(node).input_position(trimmed(at, 2), taps);
    const Index channel = Index::variable("c", x.dim(1));
    const Expr mixed =
        sum({channel}, node.in(0, concatenated({at[0], channel}, position)) *
                           node.in(1, concatenated({at[1], channel}, Indices(taps.size(), 0))));
    const Expr activated =
        replace_operands(node.attribute<Expr>("between"), [&](int operand, const Indices&) {
          if (operand == 0) return mixed;
          return node.in(operand, broadcast_indices(at, node.operands[operand].shape()));
        });
    const Expr padded = if_then_else(in_bounds(position, trimmed(x.shape(), 2)), activated,
                                     literal(activated.type(), 0));
    return sum(taps, padded * node.in(2, concatenated({at[1], 0}, taps)));
  };
  return {"pointwise_depthwise", infer_pointwise_depthwise, compute};
}

Types infer_attention(const Node& node) {
  expect_operands(node, 3, 4);
  const Value q = node.operands[0];
  const Value k = node.operands[1];
  const Value v = node.operands[2];
  std::vector<Shape> batches;
  for (const Value operand : node.operands) batches.push_back(batch_of(operand));
  const Shape batch = common_shape(batches);
  if (q.dim(-1) != k.dim(-1) || k.dim(-2) != v.dim(-2) || !is_float(q.dtype())) {
    refuse("cannot attend with ", q.type(), ", ", k.type(), " and ", v.type());
  }
  const Shape scores = concatenated(batch, {q.dim(-2), k.dim(-2)});
  if (node.operands.size() == 4 && common_shape({scores, node.operands[3].shape()}) != scores) {
    refuse("the bias ", node.operands[3].type(), " does not fit scores of shape ", scores);
  }
  return {{q.dtype(), concatenated(batch, {q.dim(-2), v.dim(-1)})}};
}

/// attention(q[..., m, d], k[..., n, d], v[..., n, e], bias[..., m, n]?) scale zero_nan_rows:
/// softmax(scale * q k' + bias) v. A row whose softmax is NaN, because every key is masked by
/// -infinity, gives zeros if `zero_nan_rows` is 1.
OpDef attention_op() {
  const auto compute = [](const Node& node, const Indices& at) {
    const Index query = at[at.size() - 2];
    const auto new_key = [&] { return Index::variable("key", node.operands[1].dim(-2)); };
    const auto score = [&](Index key) {
      const Index d = Index::variable("d", node.operands[0].dim(-1));
      const Expr dot =
          sum({d}, matrix_element(node, 0, at, query, d) * matrix_element(node, 1, at, key, d));
      const Expr scaled = dot * cast(dot.type(), node.attribute<Expr>("scale"));
      return node.operands.size() == 4 ? scaled + matrix_element(node, 3, at, query, key) : scaled;
    };
    const Indices keys{new_key(), new_key(), new_key()};
    const Expr peak = reduce(Fn::kMax, {keys[0]}, score(keys[0]));
    const auto weight = [&](Index key) { return call(Fn::kExp, {score(key) - peak}); };
    const Expr total = sum({keys[1]}, weight(keys[1]));
    const Expr mixed =
        sum({keys[2]}, weight(keys[2]) * matrix_element(node, 2, at, keys[2], at.back()));
    const Expr zero = literal(total.type(), 0);
    const Expr is_nan_row = boolean(node.integer("zero_nan_rows") != 0) && !equal(total, total);
    return select(is_nan_row || equal(total, zero), zero, mixed / total);
  };
  return {"attention", infer_attention, compute};
}

Index pair_multiply_adds(const Node& node) {
  const Index pointwise = product(node.operands[0].shape()) * node.result().dim(1);
  return pointwise + product(node.result().shape()) * product(trimmed(node.operands[2].shape(), 1));
}

Index attention_multiply_adds(const Node& node) {
  const Index queries = product(trimmed(node.result().shape(), 0, 1));
  return queries * node.operands[1].dim(-2) * (node.operands[1].dim(-1) + node.operands[2].dim(-1));
}

}  // namespace

Index matmul_multiply_adds(const Node& node) {
  return product(node.result().shape()) * node.operands[0].dim(-1);
}

Index conv_multiply_adds(const Node& node) {
  return product(node.result().shape()) * product(trimmed(node.operands[1].shape(), 1));
}

ConvGeometry ConvGeometry::of(const Node& conv) {
  return {conv.attribute<Indices>("strides"), conv.attribute<Indices>("dilations"),
          conv.attribute<Indices>("pads_before"), conv.attribute<Indices>("pads_after"),
          conv.attribute<Index>("groups")};
}

Attributes ConvGeometry::attributes() const {
  return {{"strides", strides},
          {"dilations", dilations},
          {"pads_before", pads_before},
          {"pads_after", pads_after},
          {"groups", groups}};
}

Indices ConvGeometry::input_position(const Indices& output, const Indices& tap) const {
  Indices position;
  for (size_t axis = 0; axis < output.size(); ++axis) {
    position.push_back(output[axis] * strides[axis] + tap[axis] * dilations[axis] -
                       pads_before[axis]);
  }
  return position;
}

std::vector<Op> linear_ops() {
  return {{matmul_op(), {.multiply_adds = matmul_multiply_adds}},
          {conv_op(), {.reads_in_result_order = true, .multiply_adds = conv_multiply_adds}},
          {pointwise_depthwise_op(),
           {.reads_in_result_order = true, .multiply_adds = pair_multiply_adds}},
          {attention_op(), {.multiply_adds = attention_multiply_adds}}};
}

}  // namespace tecc
