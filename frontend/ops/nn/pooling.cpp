// Reductions over a sliding window.
#include <algorithm>

#include "frontend/ops/nn/window.h"

namespace tecc {
namespace {

// A pass for each axis goes through memory again, so it must save most of the taps.
constexpr int64_t kLeastSaving = 2;

class Pool {
 public:
  explicit Pool(const OnnxOp& op)
      : op_(op),
        x_(op.input_of_rank(0, 3, kMostAxes)),
        image_(trimmed(x_.shape(), 2)),
        window_(Window::over(op, per_axis(op, "kernel_shape", x_.rank() - 2, 1), image_)) {
    if (!op.has("kernel_shape")) refuse("the attribute 'kernel_shape' is missing");
  }

  Value input() const { return x_; }

  Value each_window(DType dtype,
                    const std::function<Expr(const Indices&, const Reader&)>& body) const {
    return compute(op_, {dtype, result_shape()}, body);
  }

  /// `finish` of each window's total of `term`. A wide window is taken an axis at a time.
  Value totals(Fn combiner, const std::function<Expr(Expr)>& term,
               const std::function<Expr(const Indices&, Expr)>& finish) const {
    if (!is_worth_separating()) {
      return each_window(x_.dtype(), [&](const Indices& at, const Reader& read) {
        const auto element = [&](const Indices& source) { return term(read(x_, source)); };
        return finish(at, combine(combiner, at, element));
      });
    }
    Value partial = x_;
    for (int axis = 0; axis < window_.rank(); ++axis) {
      const bool is_last = axis == window_.rank() - 1;
      const TensorType type{is_last ? x_.dtype() : compute_type(x_.dtype()),
                            replaced(partial.shape(), axis + 2, result_shape()[axis + 2])};
      partial = compute(op_, type, [&](const Indices& at, const Reader& read) {
        const Indices taps = make_variables(window_.taps, "tap");
        const Index position = window_.input_position(trimmed(at, 2), taps)[axis];
        const Expr element = read(partial, replaced(at, axis + 2, position));
        const Expr total = reduce_where(combiner, {taps[axis]}, in_range(position, image_[axis]),
                                        axis == 0 ? term(element) : element);
        return is_last ? finish(at, total) : total;
      });
    }
    return partial;
  }

  /// Combines `term` of each input position in the window at `at`, but for those in the padding.
  Expr combine(Fn combiner, const Indices& at,
               const std::function<Expr(const Indices&)>& term) const {
    const Indices taps = make_variables(window_.taps, "tap");
    const Indices position = window_.input_position(trimmed(at, 2), taps);
    return reduce_where(combiner, taps, in_bounds(position, image_),
                        term(concatenated(leading(at, 2), position)));
  }

  Index count_taps(const Indices& at, bool counts_padding) const {
    const Indices starts = window_.input_position(trimmed(at, 2), Indices(window_.rank()));
    Index count = 1;
    for (int axis = 0; axis < window_.rank(); ++axis) {
      const auto taps_before = [&](Index limit) {
        return min(max(ceildiv(limit - starts[axis], window_.dilations[axis]), 0),
                   window_.taps[axis]);
      };
      count = count * (counts_padding ? taps_before(image_[axis] + window_.pads_after[axis])
                                      : taps_before(image_[axis]) - taps_before(0));
    }
    return count;
  }

 private:
  static Expr reduce_where(Fn combiner, const Indices& taps, Expr is_inside, Expr value) {
    const Expr nothing = constant_expr(value.type(), identity_of(combiner, value.type()));
    return reduce(combiner, taps, if_then_else(is_inside, value, nothing));
  }

  Shape result_shape() const {
    const bool rounds_up = op_.flag("ceil_mode") && !auto_pad_of(op_).starts_with("SAME");
    return concatenated(leading(x_.shape(), 2), window_.places(image_, rounds_up));
  }

  /// By the taps for each element of the result.
  bool is_worth_separating() const {
    double together = 1;
    double apart = 0;
    double growth = 1;  // of a pass's result over the last one
    for (int axis = window_.rank(); axis-- > 0;) {
      const auto taps = static_cast<double>(window_.taps[axis].value());
      together *= taps;
      apart += taps * growth;
      growth *= static_cast<double>(window_.strides[axis].value());
    }
    return together > apart * kLeastSaving;
  }

  const OnnxOp& op_;
  Value x_;
  Shape image_;
  Window window_;
};

/// A row-major address as the one that it has when the spatial axes are reversed.
Expr column_major(Expr address, const Shape& shape) {
  const Shape image = trimmed(shape, 2);
  return with_index(address, product(shape), [&](Index place) {
    Indices position = delinearize(mod(place, product(image)), image);
    std::ranges::reverse(position);
    return place - mod(place, product(image)) + linearize(position, {image.rbegin(), image.rend()});
  });
}

Values import_max_pool(const OnnxOp& op) {
  const Pool pool(op);
  const Value x = pool.input();
  const Value peaks =
      pool.totals(Fn::kMax, std::identity(), [](const Indices&, Expr peak) { return peak; });
  if (!op.wants_output(1)) return {peaks};
  const Value places = pool.each_window(DType::kI64, [&](const Indices& at, const Reader& read) {
    const Expr first = pool.combine(Fn::kMin, at, [&](const Indices& source) {
      const Expr is_peak = equal(read(x, source), read(peaks, at)) || is_nan(read(x, source));
      return select(is_peak, linearize(source, x.shape()), Index(kUnbounded));
    });
    return op.flag("storage_order") ? column_major(min(first, product(x.shape()) - 1), x.shape())
                                    : first;
  });
  return {peaks, places};
}

Value import_average_pool(const OnnxOp& op) {
  const Pool pool(op);
  return pool.totals(Fn::kAdd, std::identity(), [&](const Indices& at, Expr total) {
    return total / cast(total.type(), max(pool.count_taps(at, op.flag("count_include_pad")), 1));
  });
}

Value import_lp_pool(const OnnxOp& op) {
  const auto p = static_cast<double>(positive(op, "p"));
  return Pool(op).totals(
      Fn::kAdd, [&](Expr x) { return pow(abs(x), p); },
      [&](const Indices&, Expr total) { return pow(total, 1 / p); });
}

}  // namespace

Importers pooling_importers() {
  return {{"AveragePool", import_average_pool},
          {"LpPool", import_lp_pool},
          {"MaxPool", import_max_pool}};
}

}  // namespace tecc
