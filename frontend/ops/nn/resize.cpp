// Resize and Upsample. Positions stay in the integer algebra wherever the scale is a fraction.
#include <algorithm>
#include <cmath>

#include "frontend/ops/nn/interpolation.h"

namespace tecc {
namespace {

// A linear pass of its own goes through memory again, so the next one must grow this much.
constexpr double kLeastSeparatedGrowth = 3;
constexpr int64_t kMostSpelledTaps = 16;

struct Ratio {
  Index top;
  Index bottom;
};

/// Constants such as 2, 1.5 and 0.25, whose products with sizes are exact in floats too.
std::optional<Ratio> as_ratio(double scale) {
  constexpr int64_t kMost = 1024;
  for (int64_t bottom = 1; bottom <= kMost && scale <= kMost; bottom *= 2) {
    const double top = scale * static_cast<double>(bottom);
    if (top == std::floor(top)) return Ratio{static_cast<int64_t>(top), bottom};
  }
  return std::nullopt;
}

struct ResizedAxis {
  int number;
  Index from;
  Index to;
  std::optional<Ratio> ratio;  ///< the scale, if it is exact
  Value scale;                 ///< an f32 scalar
  Value region_start;          ///< scalars, for tf_crop_and_resize
  Value region_end;

  double growth() const {
    return static_cast<double>(typical_value(to)) /
           static_cast<double>(std::max<int64_t>(typical_value(from), 1));
  }
};

using ResizedAxes = std::vector<ResizedAxis>;

Expr real(Expr integer) {
  return cast(DType::kF32, integer);
}

class Resize {
 public:
  explicit Resize(const OnnxOp& op)
      : op_(op),
        x_(op.input(0)),
        is_legacy_(op.type() == "Upsample" || op.opset() < 11),
        mode_(op.choice("mode", {"nearest", "linear", "bilinear", "cubic"})),
        transform_(is_legacy_ ? "asymmetric"
                              : op.choice("coordinate_transformation_mode",
                                          {"half_pixel", "half_pixel_symmetric",
                                           "pytorch_half_pixel", "align_corners", "asymmetric",
                                           "tf_half_pixel_for_nn", "tf_crop_and_resize"})),
        rounding_(is_legacy_ ? "legacy"
                             : op.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil",
                                                          "floor", "ceil"})) {
    const Axes numbers =
        op.has("axes") ? checked_axes(op.integers("axes"), x_.rank()) : axis_range(0, x_.rank());
    for (const int number : numbers) axes_.push_back({number, x_.dim(number)});
    if (is_given(3)) {
      use_sizes(require_shape(op, op.input(3), {std::ssize(axes_)}));
    } else {
      use_scales(require_shape(op, scales(), {std::ssize(axes_)}));
    }
    if (crops()) use_region(require_shape(op, op.input(1), {2 * std::ssize(axes_)}));
    std::erase_if(axes_, [&](const ResizedAxis& axis) {
      return !crops() && axis.ratio && axis.ratio->top == axis.ratio->bottom;
    });
  }

  Value import() const {
    if (axes_.empty()) return x_;
    for (const ResizedAxis& axis : axes_) {
      require(op_, less(Index(0), axis.from) || is_zero(axis.to),
              cat("the node '", op_.name(), "' cannot resize an empty axis"));
    }
    if (!is_worth_separating()) return resized(x_, axes_, x_.dtype());
    // The last axis is gathered, so its turn comes when the tensor is smallest.
    ResizedAxes order = axes_;
    std::ranges::stable_sort(order, {}, [&](const ResizedAxis& axis) {
      return axis.number == x_.rank() - 1 ? 1 : axis.growth() <= 1 ? 0 : 2;
    });
    Value partial = x_;
    for (const ResizedAxis& axis : order) {
      partial = resized(partial, {axis}, &axis == &order.back() ? x_.dtype() : real_type());
    }
    return partial;
  }

 private:
  bool crops() const { return transform_ == "tf_crop_and_resize"; }
  /// An axis whose scale comes at run time is mostly left alone.
  bool may_be_unchanged(const ResizedAxis& axis) const {
    return axis.number < 2 && axes_.size() > 2;
  }

  bool is_worth_separating() const {
    const auto is_idle = [&](const ResizedAxis& axis) { return may_be_unchanged(axis); };
    if (mode_ == "nearest" || crops() || std::ranges::any_of(axes_, is_idle)) return false;
    return mode_ == "cubic" || op_.flag("antialias") || axes_[0].growth() >= kLeastSeparatedGrowth;
  }

  Value resized(Value x, const ResizedAxes& axes, DType dtype) const {
    Shape shape = x.shape();
    for (const ResizedAxis& axis : axes) shape[axis.number] = axis.to;
    return compute(op_, {dtype, shape}, [&](const Indices& at, const Reader& read) {
      const Expr value = element(x, axes, at, read);
      return extrapolated(is_float(value.type()) && !is_float(dtype) ? round(value) : value, at,
                          read);
    });
  }

  bool is_given(int input) const {
    return op_.has_input(input) && product(op_.input(input).shape()) != 0;
  }

  Value scales() const {
    if (!op_.has("scales")) return op_.input(is_legacy_ ? 1 : 2);
    const std::vector<double> listed = op_.numbers("scales");
    return op_.builder().constant(Tensor::of(DType::kF32, {std::ssize(listed)}, listed));
  }

  void use_scales(Value scales) {
    for (int k = 0; k < std::ssize(axes_); ++k) {
      ResizedAxis& axis = axes_[k];
      axis.scale = convert(op_, pick(op_, scales, 0, k), DType::kF32);
      const auto known = uniform_number(axis.scale);
      if (known && !(*known > 0)) refuse("a scale cannot be ", *known);
      if (known) axis.ratio = as_ratio(*known);
      if (axis.ratio) {
        axis.to = floordiv(axis.from * axis.ratio->top, axis.ratio->bottom);
        continue;
      }
      const Value size = map(op_, DType::kI64, {axis.scale}, [&](const Exprs& in) {
        return select(less(like(in[0], 0), in[0]), floor(real(axis.from) * in[0]), like(in[0], -1));
      });
      axis.to = sizes_of(op_, size, "resized_size")[0];
    }
  }

  void use_sizes(Value sizes) {
    const Shape wanted = sizes_of(op_, sizes, "sizes");
    const std::string policy =
        op_.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    Expr common;
    for (size_t k = 0; k < axes_.size(); ++k) {
      ResizedAxis& axis = axes_[k];
      const Expr scale = real(wanted[k]) / real(axis.from);
      axis = {axis.number, axis.from, wanted[k], Ratio{wanted[k], axis.from}, scalar(op_, scale)};
      if (const auto whole = divide_exactly(axis.to, axis.from)) axis.ratio = Ratio{*whole, 1};
      common = k == 0 ? scale : policy == "not_larger" ? min(common, scale) : max(common, scale);
    }
    if (policy == "stretch") return;
    for (ResizedAxis& axis : axes_) {
      const Index size = size_from(op_, floor(common * real(axis.from) + 0.5), "resized_size");
      axis = {axis.number, axis.from, size, std::nullopt, scalar(op_, common)};
    }
  }

  void use_region(Value region) {
    const Value bounds = convert(op_, region, DType::kF32);
    for (int k = 0; k < std::ssize(axes_); ++k) {
      axes_[k].region_start = pick(op_, bounds, 0, k);
      axes_[k].region_end = pick(op_, bounds, 0, k + std::ssize(axes_));
    }
  }

  /// Where in the input the output's element `at` lies, if that is an exact fraction.
  std::optional<Ratio> exact_position(const ResizedAxis& axis, Index at) const {
    if (transform_ == "align_corners") return Ratio{at * (axis.from - 1), max(axis.to - 1, 1)};
    if (!axis.ratio || crops()) return std::nullopt;
    const auto [top, bottom] = *axis.ratio;
    if (transform_ == "asymmetric") return Ratio{at * bottom, top};
    if (transform_ == "tf_half_pixel_for_nn") return Ratio{(at * 2 + 1) * bottom, top * 2};
    Index twice = (at * 2 + 1) * bottom - top;
    if (transform_ == "half_pixel_symmetric") twice = twice + axis.from * top - axis.to * bottom;
    if (transform_ == "pytorch_half_pixel") twice = twice * min(max(axis.to - 1, 0), 1);
    return Ratio{twice, top * 2};
  }

  Expr real_position(const ResizedAxis& axis, Index at, const Reader& read) const {
    const Expr is_single = less_equal(axis.to, Index(1));
    if (crops()) {
      const Expr last = real(axis.from - 1);
      const Expr start = read(axis.region_start, {});
      const Expr end = read(axis.region_end, {});
      return select(is_single, (start + end) * 0.5 * last,
                    start * last + real(at) * (end - start) * last / real(axis.to - 1));
    }
    const Expr scale = scale_of(axis, read);
    if (transform_ == "asymmetric") return real(at) / scale;
    if (transform_ == "tf_half_pixel_for_nn") return (real(at) + 0.5) / scale;
    const Expr centred = (real(at) + 0.5) / scale - 0.5;
    if (transform_ == "half_pixel_symmetric") {
      return centred + (real(axis.from) - real(axis.to) / scale) * 0.5;
    }
    return transform_ == "pytorch_half_pixel" ? select(is_single, like(centred, 0), centred)
                                              : centred;
  }

  static Expr scale_of(const ResizedAxis& axis, const Reader& read) {
    const auto known = known_elements(axis.scale);
    return known ? known->front() : read(axis.scale, {});
  }

  Expr nearest(const ResizedAxis& axis, Index at, const Reader& read, const Sampler& sample) const {
    // Before opset 11 there was no choice: up when shrinking, and else down.
    const Expr shrinks = less(scale_of(axis, read), literal(DType::kF32, 1));
    const Expr rounds_up = rounding_ == "legacy" ? shrinks : boolean(rounding_ == "ceil");
    const bool to_nearest = rounding_.starts_with("round");
    const bool ties_go_up = rounding_ == "round_prefer_ceil";
    if (const auto exact = exact_position(axis, at); exact && as_number(rounds_up)) {
      const auto [top, bottom] = *exact;
      if (to_nearest) return sample(floordiv(top * 2 + bottom - (ties_go_up ? 0 : 1), bottom * 2));
      return sample(rounds_up == boolean(true) ? ceildiv(top, bottom) : floordiv(top, bottom));
    }
    const Expr position = real_position(axis, at, read);
    Expr rounded = select(rounds_up, ceil(position), floor(position));
    if (to_nearest) rounded = ties_go_up ? floor(position + 0.5) : ceil(position - 0.5);
    return with_floor(rounded, [&](Index whole, Expr) { return sample(whole); });
  }

  /// The few taps of one axis are spelled out, so that a target can work out their weights once.
  Expr over_taps(Index count, const Sampler& term) const {
    if (!is_worth_separating() || count.upper_bound() > kMostSpelledTaps || !count.constant()) {
      const Index tap = Index::variable("tap", count);
      return sum({tap}, term(tap));
    }
    Expr total = term(0);
    for (int64_t tap = 1; tap < count.value(); ++tap) total = total + term(tap);
    return total;
  }

  /// The general filter: it may be widened against aliasing, or cut off at the edges.
  Expr filter(const ResizedAxis& axis, Index whole, Expr fraction, const Reader& read,
              const Sampler& sample) const {
    const Expr one = like(fraction, 1);
    const Expr squeeze =
        op_.flag("antialias") ? min(cast(one.type(), scale_of(axis, read)), one) : one;
    const Expr reach =
        min(cast(DType::kI64, ceil((mode_ == "cubic" ? 2 : 1) / squeeze)), Index(INT32_MAX / 4));
    const auto within = [&](Index radius) {
      const auto weighted_sum = [&](const Sampler& term) {
        return over_taps(radius * 2, [&](Index tap) {
          const Index offset = tap + 1 - radius;
          const Expr distance = (cast(one.type(), offset) - fraction) * squeeze;
          const Expr weight = mode_ == "cubic" ? cubic_weight(distance, op_.number("cubic_coeff_a"))
                                               : linear_weight(distance);
          const Expr is_excluded =
              boolean(op_.flag("exclude_outside")) && !in_range(whole + offset, axis.from);
          const Expr is_skipped = is_excluded || is_zero(weight);
          const Expr product = weight * term(whole + offset);
          return may_be_unchanged(axis) ? if_then_else(is_skipped, like(one, 0), product)
                                        : select(is_skipped, like(one, 0), product);
        });
      };
      return weighted_sum(sample) / weighted_sum([&](Index) { return one; });
    };
    const auto known = as_index(reach);
    return known ? within(*known) : with_index(reach, INT32_MAX / 2, within);
  }

  Expr interpolate(const ResizedAxis& axis, Index at, const Reader& read,
                   const Sampler& sample) const {
    // The filter skips zero weights.
    const bool is_plain =
        !op_.flag("antialias") && !op_.flag("exclude_outside") && !may_be_unchanged(axis);
    const auto blend = [&](Index whole, Expr fraction) {
      if (!is_plain) return filter(axis, whole, cast(real_type(), fraction), read, sample);
      if (mode_ != "cubic") return interpolate_linearly(whole, fraction, sample);
      return interpolate_cubically(whole, fraction, op_.number("cubic_coeff_a"), sample);
    };
    const auto exact = exact_position(axis, at);
    if (!exact) return with_floor(real_position(axis, at, read), blend);
    return blend(
        floordiv(exact->top, exact->bottom),
        cast(real_type(), mod(exact->top, exact->bottom)) / cast(real_type(), exact->bottom));
  }

  DType real_type() const { return x_.dtype() == DType::kF64 ? DType::kF64 : DType::kF32; }

  Expr element(Value x, const ResizedAxes& axes, const Indices& at, const Reader& read) const {
    const bool blends = mode_ != "nearest";
    const auto along = [&](int k, const Sampler& sample) {
      const ResizedAxis& axis = axes[k];
      return blends ? interpolate(axis, at[axis.number], read, sample)
                    : nearest(axis, at[axis.number], read, sample);
    };
    return along_each_axis(static_cast<int>(axes.size()), along, [&](const Indices& chosen) {
      Indices source = at;
      for (size_t k = 0; k < axes.size(); ++k) {
        source[axes[k].number] = min(max(chosen[k], 0), axes[k].from - 1);
      }
      return blends ? cast(real_type(), read(x, source)) : read(x, source);
    });
  }

  Expr extrapolated(Expr value, const Indices& at, const Reader& read) const {
    for (size_t k = 0; crops() && k < axes_.size(); ++k) {
      const Expr position = real_position(axes_[k], at[axes_[k].number], read);
      const Expr is_outside = is_negative(position) || less(real(axes_[k].from - 1), position);
      value = select(is_outside, like(value, op_.number("extrapolation_value")), value);
    }
    return value;
  }

  const OnnxOp& op_;
  Value x_;
  bool is_legacy_;
  std::string mode_;
  std::string transform_;
  std::string rounding_;
  ResizedAxes axes_;
};

Value import_resize(const OnnxOp& op) {
  return Resize(op).import();
}

}  // namespace

Importers resize_importers() {
  return {{"Resize", import_resize}, {"Upsample", import_resize}};
}

}  // namespace tecc
