#include "codegen/cpu/tiles/direct_line.h"

#include <algorithm>

#include "codegen/cpu/tiles/register_tile.h"
#include "ir/eval/weights.h"

namespace tecc::cpu {
namespace {

constexpr int64_t kLongestUnrolledWindow = 31;
constexpr int64_t kMostGroupsInVector = 4;
// Each run at an edge has code of its own, with no test in it, if there are no more than this.
constexpr int64_t kMostEdgeRuns = 3;

Expr zero() {
  return literal(DType::kF32, 0);
}

/// Eight accumulators keep two multiply-add units busy, so a shorter run takes as long.
int64_t choose_run(Index width) {
  constexpr int64_t kLongest = 8;
  constexpr int64_t kShortest = 5;
  if (!width.constant()) return kLongest;
  const Index runs = max(ceildiv(width, kLongest), 1);
  return std::max(ceildiv(width, runs).value(), width.value() <= kLongest ? 1 : kShortest);
}

class LineConvolver {
 public:
  LineConvolver(KernelBuilder& kernel, const DirectConv& conv, const DirectOperands& operands,
                const Indices& line, IndexRange vectors)
      : kernel_(kernel),
        conv_(conv),
        operands_(operands),
        line_(line),
        vectors_(vectors),
        width_(conv.result.back()),
        taps_(conv.weights.back().value()),
        run_pixels_(choose_run(width_)) {}

  void convolve(IndexRange pixels) {
    const Index runs = ceildiv(pixels.count, run_pixels_);
    if (pixels.count == width_ && convolve_with_own_edges(runs)) return;
    kernel_.loop("run", runs, [&](Index run) {
      const Index first = pixels.first + run * run_pixels_;
      kernel_.when(
          is_clear(first), [&] { convolve_run(first, false); }, [&] { convolve_run(first, true); });
    });
  }

 private:
  /// Whether the run is whole, and can read all its windows.
  Expr is_clear(Index first_pixel) const {
    const Expr is_whole = less_equal(first_pixel + run_pixels_, width_);
    if (operands_.is_padded) return is_whole;
    const Index first = first_column(first_pixel);
    return is_whole && less_equal(Index(0), first) &&
           less(first + offset_of(run_pixels_ - 1, taps_ - 1), conv_.input.back());
  }

  bool convolve_with_own_edges(Index runs) {
    if (!runs.constant() || !conv_.input.back().constant()) return false;
    const auto is_edge = [&](int64_t run) { return is_clear(run * run_pixels_) != boolean(true); };
    int64_t first = 0;
    int64_t end = runs.value();
    while (first < end && is_edge(first)) ++first;
    while (first < end && is_edge(end - 1)) --end;
    if (first + runs.value() - end > kMostEdgeRuns) return false;
    for (int64_t run = 0; run < first; ++run) convolve_run(run * run_pixels_, true);
    kernel_.loop("run", end - first,
                 [&](Index run) { convolve_run((first + run) * run_pixels_, false); });
    for (int64_t run = end; run < runs.value(); ++run) convolve_run(run * run_pixels_, true);
    return true;
  }

  Index first_column(Index pixel) const {
    return pixel * conv_.geometry.strides.back() - conv_.geometry.pads_before.back();
  }

  int64_t offset_of(int64_t pixel, int64_t tap) const {
    return (pixel * conv_.geometry.strides.back() + tap * conv_.geometry.dilations.back()).value();
  }

  void for_each_lane(const std::function<void(Index)>& body) {
    kernel_.loop("lane", std::min(conv_.lanes, conv_.filters()), LoopKind::kVector, body);
  }

  void convolve_run(Index first_pixel, bool near_edge) {
    first_pixel_ = first_pixel;
    near_edge_ = near_edge;
    const int64_t lanes = conv_.lanes;
    kernel_.loop("vector", vectors_.count, [&](Index number) {
      vector_ = vectors_.first + number;
      accumulators_ = kernel_.allocate("c", DType::kF32, Scope::kRegister, run_pixels_ * lanes);
      kernel_.loop("pixel", run_pixels_, LoopKind::kUnrolled, [&](Index pixel) {
        for_each_lane(
            [&](Index lane) { kernel_.store(accumulators_, pixel * lanes + lane, zero()); });
      });
      const Indices outer_taps = make_variables(trimmed(conv_.window(), 0, 1), "tap");
      kernel_.loops(outer_taps, [&] {
        const Indices rows = conv_.geometry.input_position(trimmed(line_, 1), outer_taps);
        const Expr is_inside = in_bounds(rows, trimmed(conv_.input, 2, 1));
        kernel_.when(boolean(operands_.is_padded) || is_inside, [&] {
          kernel_.loop("channel", conv_.group_channels(),
                       [&](Index channel) { add_window_row(outer_taps, rows, channel); });
        });
      });
      store_run();
    });
  }

  /// Each column of the input is loaded once, for all the pixels whose windows cover it.
  void add_window_row(const Indices& outer_taps, const Indices& rows, Index channel) {
    std::map<int64_t, std::vector<std::pair<int64_t, int64_t>>> uses;
    for (int64_t pixel = 0; pixel < run_pixels_; ++pixel) {
      for (int64_t tap = 0; tap < taps_; ++tap)
        uses[offset_of(pixel, tap)].emplace_back(pixel, tap);
    }
    const Index row_number = linearize(outer_taps, trimmed(conv_.window(), 0, 1));
    const Buffer* x = kernel_.allocate("x", DType::kF32, Scope::kRegister, conv_.lanes);
    for (const auto& [offset, pixels_and_taps] : uses) {
      const Index column = first_column(first_pixel_) + offset;
      for_each_lane([&](Index lane) {
        const Expr element = read(channel, concatenated(rows, {column}), lane);
        kernel_.store(x, lane, if_then_else(may_read(column), element, zero()));
        for (const auto& [pixel, tap] : pixels_and_taps) {
          const Expr weight = operands_.weights({vector_, row_number, channel, tap, lane});
          kernel_.multiply_add(accumulators_, pixel * conv_.lanes + lane, load(x, lane), weight);
        }
      });
    }
  }

  Expr may_read(Index column) const {
    if (!near_edge_) return boolean(true);
    if (!operands_.is_padded) return in_range(column, conv_.input.back());
    return less(column, conv_.input.back() + conv_.geometry.pads_after.back());
  }

  /// The input for a lane's filter: `channel` counts within its group.
  Expr read(Index channel, const Indices& position, Index lane) const {
    const auto of_group = [&](Index group) {
      const Indices at{line_[0], group * conv_.group_channels() + channel};
      return operands_.input(concatenated(at, position));
    };
    if (conv_.geometry.groups == 1) return of_group(0);
    const Index first_filter = conv_.first_filter(vector_);
    if (conv_.is_depthwise()) return of_group(first_filter + lane);
    const int64_t filters = conv_.group_filters();
    const Index first_group = floordiv(first_filter, filters);
    Expr element = of_group(first_group);
    for (int64_t group = 1; group < std::min(conv_.lanes, conv_.filters()) / filters; ++group) {
      element = select(less(lane, Index(group * filters)), element, of_group(first_group + group));
    }
    return element;
  }

  void store_run() {
    kernel_.loop("pixel", run_pixels_, LoopKind::kUnrolled, [&](Index pixel) {
      kernel_.when(boolean(!near_edge_) || less(first_pixel_ + pixel, width_), [&] {
        for_each_lane([&](Index lane) {
          const Indices position = concatenated(trimmed(line_, 1), {first_pixel_ + pixel});
          operands_.store(concatenated({line_[0], conv_.first_filter(vector_) + lane}, position),
                          load(accumulators_, pixel * conv_.lanes + lane));
        });
      });
    });
  }

  KernelBuilder& kernel_;
  const DirectConv& conv_;
  const DirectOperands& operands_;
  const Indices& line_;
  IndexRange vectors_;
  Index width_;
  int64_t taps_;
  int64_t run_pixels_;

  // The run and the vector in hand.
  Index first_pixel_;
  bool near_edge_ = false;
  Index vector_;
  const Buffer* accumulators_ = nullptr;
};

}  // namespace

bool DirectConv::fits_lanes() const {
  if (product(weights) == 0 || weights.back().value() > kLongestUnrolledWindow) return false;
  if (geometry.groups == 1 || is_depthwise() || group_filters() % lanes == 0) return true;
  return lanes % group_filters() == 0 && lanes / group_filters() <= kMostGroupsInVector;
}

Index DirectConv::first_filter(Index vector) const {
  if (filters() % lanes == 0) return vector * lanes;
  return min(vector * lanes, std::max<int64_t>(filters() - lanes, 0));
}

Packing DirectConv::pack_weights(Value given) const {
  const Shape outer_window = trimmed(window(), 0, 1);
  const Indices axes =
      make_variables({vectors(), product(outer_window), weights[1], weights.back(), lanes});
  const Index filter = first_filter(axes[0]) + axes[4];
  const Indices taps = concatenated(delinearize(axes[1], outer_window), {axes[3]});
  const DType type = compute_type(given.dtype());
  const Expr weight = operand_expr(0, type, concatenated({filter, axes[2]}, taps));
  return {exact_float_type(given).value_or(type), axes,
          if_then_else(less(filter, weights[0]), weight, literal(type, 0))};
}

void convolve_line(KernelBuilder& kernel, const DirectConv& conv, const DirectOperands& operands,
                   const Indices& line, IndexRange pixels, IndexRange vectors) {
  LineConvolver(kernel, conv, operands, line, vectors).convolve(pixels);
}

}  // namespace tecc::cpu
