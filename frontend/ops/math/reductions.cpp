// Reductions along axes, and the ops that are made of them: softmax, ArgMax and global pools.
#include <algorithm>
#include <cmath>

#include "frontend/ops/common.h"

namespace tecc {
namespace {

/// Keeps the reduced axes, and may give a wider type.
using Reduction = std::function<Value(Builder&, Value, const Axes&)>;

Reduction by(Fn combiner) {
  return [=](Builder& builder, Value x, const Axes& axes) {
    const Value numbers = x.dtype() == DType::kBool ? convert(builder, x, DType::kU8) : x;
    return reduce(builder, combiner, numbers, axes);
  };
}

Value as_reals(Builder& builder, Value x) {
  return is_float(x.dtype()) ? widened(builder, x) : convert(builder, x, DType::kF64);
}

Value sum_of_magnitudes(Builder& builder, Value x, const Axes& axes) {
  return reduce(builder, Fn::kAdd, map(builder, Fn::kAbs, {x}), axes);
}

Value sum_of_squares(Builder& builder, Value x, const Axes& axes) {
  const Value squares =
      map(builder, compute_type(x.dtype()), {x}, [](const Exprs& in) { return in[0] * in[0]; });
  return reduce(builder, Fn::kAdd, squares, axes);
}

Value l2_norm(Builder& builder, Value x, const Axes& axes) {
  return map(builder, Fn::kSqrt, {sum_of_squares(builder, as_reals(builder, x), axes)});
}

Value lp_norm(Builder& builder, Value x, const Axes& axes, double p) {
  const Value powers =
      unary(builder, widened(builder, x), [&](Expr element) { return pow(abs(element), p); });
  return unary(builder, reduce(builder, Fn::kAdd, powers, axes),
               [&](Expr total) { return pow(total, 1 / p); });
}

Value log_of_sum(Builder& builder, Value x, const Axes& axes) {
  return map(builder, Fn::kLog, {reduce(builder, Fn::kAdd, as_reals(builder, x), axes)});
}

/// log(sum(exp(x))) where the largest x is 0. The terms that are 1 are counted apart, since the
/// others may be far too small to show in a sum with them.
Value log_sum_exp_of_centred(Builder& builder, Value x, const Axes& axes) {
  const auto total = [&](const std::function<Expr(Expr)>& term) {
    return reduce(builder, Fn::kAdd, unary(builder, x, term), axes);
  };
  const Value peaks = total([](Expr a) { return select(is_zero(a), like(a, 1), like(a, 0)); });
  const Value rest = total([](Expr a) { return select(is_zero(a), like(a, 0), exp(a)); });
  return map(builder, x.dtype(), {peaks, rest},
             [](const Exprs& in) { return call(Fn::kLog1p, {in[0] - 1 + in[1]}); });
}

Value log_sum_exp(Builder& builder, Value x, const Axes& axes) {
  const Value reals = as_reals(builder, x);
  const Value shift = unary(builder, reduce(builder, Fn::kMax, reals, axes), [](Expr peak) {
    return select(less(abs(peak), like(peak, INFINITY)), peak, like(peak, 0));
  });
  const Value centred = map(builder, Fn::kSub, {reals, shift});
  return map(builder, Fn::kAdd, {log_sum_exp_of_centred(builder, centred, axes), shift});
}

Value drop_axes_unless_kept(const OnnxOp& op, Value x, const Axes& axes) {
  if (op.flag("keepdims")) return x;
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) shape.push_back(x.dim(axis));
  }
  return reshape(op, x, shape);
}

Importer reduce_op(std::string name, const Reduction& reduction) {
  return {std::move(name), [=](const OnnxOp& op) {
            const Value x = op.input(0);
            Axes axes = checked_axes(axes_operand(op, 1), x.rank());
            if (axes.empty() && !op.flag("noop_with_empty_axes")) axes = axis_range(0, x.rank());
            return drop_axes_unless_kept(op, convert(op, reduction(op, x, axes), x.dtype()), axes);
          }};
}

Value pool_globally(const OnnxOp& op, const Reduction& reduction) {
  const Value x = op.input_of_rank(0, 2, kMostAxes);
  return convert(op, reduction(op, x, axis_range(2, x.rank())), x.dtype());
}

Importer global_pool(std::string name, const Reduction& reduction) {
  return {std::move(name), [=](const OnnxOp& op) { return pool_globally(op, reduction); }};
}

Value import_global_lp_pool(const OnnxOp& op) {
  return pool_globally(op, [&](Builder& builder, Value x, const Axes& axes) {
    return lp_norm(builder, x, axes, static_cast<double>(positive(op, "p")));
  });
}

Value import_lp_normalization(const OnnxOp& op) {
  const Value x = op.input(0);
  const Axes axes{checked_axis(op.integer("axis"), x.rank())};
  const Value norm = lp_norm(op, x, axes, static_cast<double>(positive(op, "p")));
  return map(op, x.dtype(), {x, norm},
             [](const Exprs& in) { return select(is_zero(in[1]), in[1], in[0] / in[1]); });
}

/// The positions along `axis`. Floats have vectors, and count exactly up to 2^24.
Value positions_along(Builder& builder, Value x, int axis) {
  const DType type = x.dim(axis).upper_bound() <= (1 << 24) ? DType::kF32 : DType::kI64;
  return convert(builder, iota(builder, x.dim(axis), axis, x.rank()), type);
}

/// Which of those the first or last extreme has. A NaN counts as one.
Value find_extreme(Builder& builder, Fn combiner, Value x, int axis, bool takes_last) {
  const Value positions = positions_along(builder, x, axis);
  const DType type = positions.dtype();
  const Values operands{x, reduce(builder, combiner, x, {axis}), positions};
  const Value candidates = map(builder, type, operands, [&](const Exprs& in) {
    return select(equal(in[0], in[1]) || is_nan(in[0]), in[2],
                  cast(type, takes_last ? Index(0) : x.dim(axis)));
  });
  return reduce(builder, takes_last ? Fn::kMax : Fn::kMin, candidates, {axis});
}

Importer arg_op(std::string name, Fn combiner) {
  return {std::move(name), [=](const OnnxOp& op) {
            const Value x = op.input(0);
            const int axis = checked_axis(op.integer("axis"), x.rank());
            require(op, less(Index(0), x.dim(axis)) || is_zero(product(erased(x.shape(), axis))),
                    cat("the ", op.type(), " node '", op.name(), "' got an empty axis"));
            const Value found = find_extreme(op, combiner, x, axis, op.flag("select_last_index"));
            return drop_axes_unless_kept(op, convert(op, found, DType::kI64), {axis});
          }};
}

/// Before opset 13, a row took in all the axes from `axis` on.
Axes row_axes(const OnnxOp& op) {
  const int rank = op.input(0).rank();
  const int axis = checked_axis(op.integer("axis"), rank);
  return axis_range(axis, op.opset() < 13 ? rank : axis + 1);
}

Value import_softmax(const OnnxOp& op) {
  return softmax(op, op.input(0), row_axes(op));
}

Value import_log_softmax(const OnnxOp& op) {
  const Value x = op.input(0);
  const Axes axes = row_axes(op);
  const Value centred = map(op, Fn::kSub, {x, reduce(op, Fn::kMax, x, axes)});
  return map(op, x.dtype(), {centred, log_sum_exp_of_centred(op, centred, axes)},
             [](const Exprs& in) { return in[0] - in[1]; });
}

Value import_hardmax(const OnnxOp& op) {
  const Value x = op.input(0);
  const Axes axes = row_axes(op);
  const Shape through_row = leading(x.shape(), axes.back() + 1);
  const Index length = product(trimmed(through_row, axes[0]));
  const Value rows = reshape(
      op, x,
      {product(leading(x.shape(), axes[0])), length, product(trimmed(x.shape(), axes.back() + 1))});
  const Value first = find_extreme(op, Fn::kMax, rows, 1, false);
  const Value marks = map(op, x.dtype(), {first, positions_along(op, rows, 1)},
                          [](const Exprs& in) { return equal(in[0], in[1]); });
  return reshape(op, marks, x.shape());
}

}  // namespace

Importers reduction_importers() {
  return {
      reduce_op("ReduceL1", sum_of_magnitudes),
      reduce_op("ReduceL2", l2_norm),
      reduce_op("ReduceLogSum", log_of_sum),
      reduce_op("ReduceLogSumExp", log_sum_exp),
      reduce_op("ReduceMax", by(Fn::kMax)),
      reduce_op("ReduceMean", mean),
      reduce_op("ReduceMin", by(Fn::kMin)),
      reduce_op("ReduceProd", by(Fn::kMul)),
      reduce_op("ReduceSum", by(Fn::kAdd)),
      reduce_op("ReduceSumSquare", sum_of_squares),
      global_pool("GlobalAveragePool", mean),
      global_pool("GlobalMaxPool", by(Fn::kMax)),
      arg_op("ArgMax", Fn::kMax),
      arg_op("ArgMin", Fn::kMin),
      {"GlobalLpPool", import_global_lp_pool},
      {"Hardmax", import_hardmax},
      {"LogSoftmax", import_log_softmax},
      {"LpNormalization", import_lp_normalization},
      {"Softmax", import_softmax},
  };
}

}  // namespace tecc
