// Norms. Each centres before it squares, and keeps its statistics in the compute type.
#include "frontend/ops/nn/normalization.h"

namespace tecc {
namespace {

struct Statistics {
  Value mean;  ///< null for a norm that does not centre
  Value centred;
  Value variance;
};

Statistics statistics_of(Builder& builder, Value x, const Axes& axes, bool centres = true) {
  const Value centre = centres ? mean(builder, x, axes) : Value();
  const Value centred = centres ? map(builder, Fn::kSub, {x, centre}) : widened(builder, x);
  const Value squares = unary(builder, centred, [](Expr element) { return element * element; });
  return {centre, centred, mean(builder, squares, axes)};
}

Value inverse_deviation(Builder& builder, Value variance, double epsilon) {
  return unary(builder, widened(builder, variance),
               [&](Expr element) { return 1 / sqrt(element + epsilon); });
}

/// `x * inverse * scale + bias`, where the bias may be null.
Value rescale(Builder& builder, DType dtype, Value x, Value inverse, Value scale, Value bias) {
  Values operands{x, inverse, broadcast_along(builder, scale, x.shape())};
  if (bias) operands.push_back(broadcast_along(builder, bias, x.shape()));
  return map(builder, dtype, operands, [](const Exprs& in) {
    const Expr product = in[0] * in[1] * cast(in[0].type(), in[2]);
    return in.size() > 3 ? product + cast(in[0].type(), in[3]) : product;
  });
}

Axes trailing_axes(const OnnxOp& op) {
  const int rank = op.input(0).rank();
  return axis_range(checked_axis(op.integer("axis", -1), rank), rank);
}

Values import_layer_norm(const OnnxOp& op) {
  const RowNorm norm = normalize(op, op.input(0), trailing_axes(op), op.number("epsilon"),
                                 op.input(1), op.optional_input(2));
  const DType stash = plain_type(op, "stash_type");
  return {norm.result, convert(op, norm.mean, stash), convert(op, norm.inverse_deviation, stash)};
}

Values import_rms_norm(const OnnxOp& op) {
  const Value scale = op.input(1);
  const RowNorm norm =
      normalize(op, op.input(0), trailing_axes(op), op.number("epsilon"), scale, {}, false);
  return {convert(op, norm.result, scale.dtype()),
          convert(op, norm.inverse_deviation, DType::kF32)};
}

Value import_instance_norm(const OnnxOp& op) {
  const Value x = op.input_of_rank(0, 2, kMostAxes);
  const auto per_channel = [&](int input) { return along_axis(op, op.input(input), 1, x.rank()); };
  return normalize(op, x, axis_range(2, x.rank()), op.number("epsilon"), per_channel(1),
                   per_channel(2))
      .result;
}

Value import_group_norm(const OnnxOp& op) {
  const Value x = op.input_of_rank(0, 2, kMostAxes);
  const Index groups = positive(op, "num_groups");
  const Index members = floordiv(x.dim(1), groups);
  const Value grouped = reshape(op, x, {x.dim(0), groups, members, product(trimmed(x.shape(), 2))});
  // Opset 18 has a scale and a bias for each group, and later ones for each channel.
  const auto parameter = [&](int input) {
    const bool is_per_group = product(op.input(input).shape()) == groups;
    return reshape(op, op.input(input), {groups, is_per_group ? 1 : members, 1});
  };
  const RowNorm norm =
      normalize(op, grouped, {2, 3}, op.number("epsilon"), parameter(1), parameter(2));
  return reshape(op, norm.result, x.shape());
}

/// An operand of BatchNormalization: per channel, or in early opsets per element of a sample.
Value batch_norm_operand(const OnnxOp& op, int input) {
  const int rank = op.input(0).rank();
  const Value operand = op.input(input);
  return operand.rank() > 1 || rank < 2 ? operand : along_axis(op, operand, 1, rank);
}

Values train_batch_norm(const OnnxOp& op) {
  const Value x = op.input_of_rank(0, 2, kMostAxes);
  const Statistics batch = statistics_of(op, x, concatenated({0}, axis_range(2, x.rank())));
  const Value inverse = inverse_deviation(op, batch.variance, op.number("epsilon"));
  const double momentum = op.number("momentum");
  const auto running = [&](int input, Value current) {
    return map(op, op.input(input).dtype(), {op.input(input), flatten(op, current)},
               [&](const Exprs& in) {
                 return in[0] * momentum + cast(in[0].type(), in[1]) * (1 - momentum);
               });
  };
  return {rescale(op, x.dtype(), batch.centred, inverse, batch_norm_operand(op, 1),
                  batch_norm_operand(op, 2)),
          running(3, batch.mean), running(4, batch.variance)};
}

Values import_batch_norm(const OnnxOp& op) {
  if (op.flag("training_mode")) return train_batch_norm(op);
  const Value x = op.input(0);
  const auto operand = [&](int input) {
    return convert(op, broadcast_along(op, batch_norm_operand(op, input), x.shape()),
                   compute_type(x.dtype()));
  };
  const Value gain =
      map(op, Fn::kMul, {operand(1), inverse_deviation(op, operand(4), op.number("epsilon"))});
  const Value shift = map(op, Fn::kSub, {operand(2), map(op, Fn::kMul, {operand(3), gain})});
  return {
      map(op, x.dtype(), {x, gain, shift}, [](const Exprs& in) { return in[0] * in[1] + in[2]; })};
}

Value import_mean_variance_norm(const OnnxOp& op) {
  const Value x = op.input(0);
  const Axes axes = checked_axes(op.integers("axes"), x.rank());
  const Statistics statistics = statistics_of(op, x, axes.empty() ? axis_range(0, x.rank()) : axes);
  return map(op, x.dtype(), {statistics.centred, statistics.variance},
             [&](const Exprs& in) { return in[0] / (sqrt(in[1]) + op.number("epsilon", 1e-9)); });
}

Value import_lrn(const OnnxOp& op) {
  const Value x = op.input_of_rank(0, 2, kMostAxes);
  const int64_t size = positive(op, "size");
  return compute(op, x.type(), [&](const Indices& at, const Reader& read) {
    const Index tap = Index::variable("tap", size);
    const Index channel = at[1] + tap - (size - 1) / 2;
    const Expr neighbour = read(x, replaced(at, 1, channel));
    const Expr squares = sum({tap}, if_then_else(in_range(channel, x.dim(1)), neighbour * neighbour,
                                                 like(neighbour, 0)));
    const Expr base =
        squares * (op.number("alpha") / static_cast<double>(size)) + op.number("bias");
    const double beta = op.number("beta");
    // The usual exponent takes only two square roots.
    return read(x, at) / (beta == 0.75 ? sqrt(base) * sqrt(sqrt(base)) : pow(base, beta));
  });
}

}  // namespace

RowNorm normalize(Builder& builder, Value x, const Axes& axes, double epsilon, Value scale,
                  Value bias, bool centres) {
  const Statistics statistics = statistics_of(builder, x, axes, centres);
  const Value inverse = inverse_deviation(builder, statistics.variance, epsilon);
  return {rescale(builder, x.dtype(), statistics.centred, inverse, scale, bias), statistics.mean,
          inverse};
}

Importers normalization_importers() {
  return {
      {"BatchNormalization", import_batch_norm},
      {"GroupNormalization", import_group_norm},
      {"InstanceNormalization", import_instance_norm},
      {"LRN", import_lrn},
      {"LayerNormalization", import_layer_norm},
      {"MeanVarianceNormalization", import_mean_variance_norm},
      {"RMSNormalization", import_rms_norm},
  };
}

}  // namespace tecc
