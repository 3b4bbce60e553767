// Ops that cut tensors, join them and pad them.
#include "frontend/ops/shape/slices.h"

#include "frontend/ops/common.h"

namespace tecc {
namespace {

// Exporters write "to the end" as the largest number of 32 or 64 bits.
constexpr int64_t kFarAway = INT32_MAX - 1;

/// A list that was an attribute before it became an input.
Indices list_operand(const OnnxOp& op, int input, const std::string& name) {
  if (op.has_input(input)) return integers_of(op, op.input(input), name);
  const Integers listed = op.integers(name);
  return {listed.begin(), listed.end()};
}

Axes axes_or_first(const OnnxOp& op, int input, int count, int rank) {
  const Integers given = axes_operand(op, input);
  const Axes first = axis_range(0, count);
  return checked_axes(given.empty() ? Integers(first.begin(), first.end()) : given, rank);
}

/// A constant bound of a slice, counted from the start but not yet clamped.
Index constant_bound(Builder& builder, int64_t bound, Index size) {
  if (bound > -kFarAway && bound < kFarAway) return from_start(bound, size);
  if (const auto known = size.constant()) {
    return bound < 0 ? std::max<int64_t>(bound + *known, -1) : std::min(bound, *known);
  }
  if (bound > -(int64_t{1} << 62) && bound < int64_t{1} << 62) {
    require(builder, less(size, Index(kFarAway)),
            cat(size, " is too large for a slice to ", bound));
  }
  return bound < 0 ? -1 : size;
}

bool has_known_sign(Index bound) {
  return always_at_most(-1, bound) || always_at_most(bound, 0);
}

Value slice_by_algebra(Builder& builder, Value x, int axis, const Indices& bounds, int64_t step) {
  const Index size = x.dim(axis);
  const auto place = [&](Index bound) {
    if (bound.constant()) return constant_bound(builder, bound.value(), size);
    if (always_at_most(bound, -1)) return bound + size;
    // As in `x[-count:]`, where a count of 0 means the start.
    if (always_at_most(bound, 0)) return bound + size == 0 ? 0 : max(from_start(bound, size), -1);
    // A bound such as `length - 1` is negative only for an empty input. Taking it not to be keeps
    // the sizes simple.
    require(builder, less_equal(Index(0), bound) || less_equal(size, Index(step > 0 ? 1 : 0)),
            cat("the bound ", bound, " of a slice must not be negative"));
    return max(bound, 0);
  };
  const Index start = max(place(bounds[0]), 0);
  const Index end = place(bounds[1]);
  // A start beyond the end needs no clamping, since nothing is read from it.
  if (step > 0) {
    return slice(builder, x, axis, start, max(ceildiv(min(end, size) - start, step), 0), step);
  }
  const Index first = min(start, size - 1);
  return slice(builder, x, axis, first, max(ceildiv(first - max(end, -1), -step), 0), step);
}

/// For bounds from data, which may be any 64-bit numbers: the host clamps them first.
Value slice_when_running(const OnnxOp& op, Value x, int axis, const Indices& bounds, Index step) {
  const Index size = x.dim(axis);
  require(op, !is_zero(step), cat("the Slice node '", op.name(), "' got a step of 0"));
  const Expr backwards = is_negative(step);
  const Expr shift = cast(DType::kI64, backwards);
  const auto place = [&](Index bound, Expr least) {
    const Expr limited = max(min(bound, size), -size - 1);
    return min(max(select(is_negative(bound), limited + size, limited), least), size - shift);
  };
  const Expr start = place(bounds[0], Index(0));
  const Expr distance = (place(bounds[1], -shift) - start) * (1 - shift * 2);
  const Index stride = step.constant() ? step : max(min(step, size + 1), -size - 1);
  const Expr pace = abs(Expr(stride));
  const Expr count = max(distance + pace - 1, Index(0)) / max(pace, Index(1));
  return slice(op, x, axis, size_from(op, max(start, Index(0)), "slice_start"),
               size_from(op, count, "slice_size"), stride);
}

Value import_slice(const OnnxOp& op) {
  Value x = op.input(0);
  const Indices starts = list_operand(op, 1, "starts");
  const Indices ends = list_operand(op, 2, "ends");
  const Axes axes = axes_or_first(op, 3, static_cast<int>(starts.size()), x.rank());
  const Indices steps = op.has_input(4) ? list_operand(op, 4, "steps") : Indices(axes.size(), 1);
  if (starts.size() != axes.size() || ends.size() != axes.size() || steps.size() != axes.size()) {
    refuse("starts, ends, axes and steps differ in length");
  }
  for (size_t k = 0; k < axes.size(); ++k) {
    const Indices bounds{starts[k], ends[k]};
    Index step = steps[k];
    if (step.constant()) step = max(min(step, kUnbounded >> 24), -(kUnbounded >> 24));
    const bool is_simple =
        step.constant() && step != 0 && has_known_sign(starts[k]) && has_known_sign(ends[k]);
    x = is_simple ? slice_by_algebra(op, x, axes[k], bounds, step.value())
                  : slice_when_running(op, x, axes[k], bounds, step);
  }
  return x;
}

Values import_split(const OnnxOp& op) {
  const Value x = op.input(0);
  const int axis = checked_axis(op.integer("axis", 0), x.rank());
  const int count = op.output_count();
  Indices sizes = list_operand(op, 1, "split");
  if (sizes.empty()) {
    const Index total = x.dim(axis);
    sizes = op.opset() < 18 ? Indices(count, floordiv(total, count))
                            : chunk_sizes(total, ceildiv(total, count), count);
  }
  if (sizes.size() != count || op.integer("num_outputs", count) != count) {
    refuse("the number of parts is not the number of outputs");
  }
  return split(op, x, axis, sizes);
}

Value import_concat(const OnnxOp& op) {
  return concat(op, op.inputs(), checked_axis(op.integer("axis", 1), op.input(0).rank()));
}

/// The position within `size` elements that `position` takes its value from.
Index fold_position(const std::string& mode, Index position, Index size) {
  if (mode == "edge") return min(max(position, 0), size - 1);
  if (mode == "wrap") return mod(position, size);
  const Index period = max(size * 2 - 2, 1);
  const Index phase = mod(position, period);
  return min(phase, period - phase);
}

Value pad_with_own_elements(const OnnxOp& op, const std::string& mode, const Indices& before,
                            const Indices& after) {
  // Negative pads drop elements first, and what is left is repeated.
  const auto drops = [](Indices counts) {
    for (Index& count : counts) count = min(count, 0);
    return counts;
  };
  const Value x = pad(op, op.input(0), drops(before), drops(after));
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    shape.push_back(x.dim(axis) + max(before[axis], 0) + max(after[axis], 0));
    require(op, less(Index(0), x.dim(axis)) || equal(shape[axis], x.dim(axis)),
            cat("the Pad node '", op.name(), "' has no elements to repeat"));
  }
  return compute(op, {x.dtype(), shape}, [&](Indices at, const Reader& read) {
    const Index in_line = at.empty() ? 0 : at.back() - max(before.back(), 0);
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (shape[axis] == x.dim(axis)) continue;
      at[axis] = fold_position(mode, at[axis] - max(before[axis], 0), x.dim(axis));
    }
    if (at.empty()) return read(x, at);
    // The guard marks the part of a line that is a plain copy.
    return if_then_else(in_range(in_line, x.dim(-1)), read(x, replaced(at, x.rank() - 1, in_line)),
                        read(x, at));
  });
}

Value import_pad(const OnnxOp& op) {
  const Value x = op.input(0);
  const Indices pads = list_operand(op, 1, "pads");
  const Axes axes = axes_or_first(op, 3, x.rank(), x.rank());
  if (pads.size() != 2 * axes.size()) refuse("'pads' needs two entries for each axis");
  Indices before(x.rank());
  Indices after(x.rank());
  for (size_t k = 0; k < axes.size(); ++k) {
    before[axes[k]] = pads[k];
    after[axes[k]] = pads[axes.size() + k];
  }
  const std::string mode = op.choice("mode", {"constant", "reflect", "edge", "wrap"});
  if (mode != "constant") return pad_with_own_elements(op, mode, before, after);
  const Value fill = op.has_input(2) ? as_scalar(op, op.input(2))
                                     : scalar(op, literal(x.dtype(), op.number("value", 0)));
  return pad(op, x, before, after, fill);
}

Value import_trilu(const OnnxOp& op) {
  const Value x = op.input_of_rank(0, 2, kMostAxes);
  const Value diagonal = op.has_input(1) ? as_scalar(op, op.input(1)) : scalar(op, Index(0));
  const Values operands{x, iota(op, x.dim(-2), 0, 2), iota(op, x.dim(-1)), diagonal};
  return map(op, x.dtype(), operands, [&](const Exprs& in) {
    const Expr offset = in[2] - in[1];
    const Expr is_kept = op.flag("upper") ? less_equal(in[3], offset) : less_equal(offset, in[3]);
    return select(is_kept, in[0], like(in[0], 0));
  });
}

}  // namespace

Values split(Builder& builder, Value x, int axis, const Indices& sizes) {
  const std::string message = cat("cannot split ", x.dim(axis), " elements into parts of ", sizes);
  Indices starts{0};
  for (const Index size : sizes) {
    require(builder, in_range(size, x.dim(axis) + 1), message);
    starts.push_back(starts.back() + size);
  }
  require(builder, equal(starts.back(), x.dim(axis)), message);
  Values parts;
  for (size_t k = 0; k < sizes.size(); ++k) {
    parts.push_back(slice(builder, x, axis, starts[k], max(sizes[k], 0)));
  }
  return parts;
}

Indices chunk_sizes(Index total, Index chunk, int64_t count) {
  Indices sizes(count, chunk);
  if (count > 0) sizes.back() = total - chunk * (count - 1);
  return sizes;
}

Importers slice_importers() {
  return {{"Concat", import_concat},
          {"Pad", import_pad},
          {"Slice", import_slice},
          {"Split", import_split},
          {"Trilu", import_trilu}};
}

}  // namespace tecc
