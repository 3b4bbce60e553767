// 3x3 convolution by Winograd's minimal filtering: a patch of m x m outputs takes (m + 2)^2
// multiplications for each pair of channels, not 9 m^2.
//
// A task transforms a block of input patches, takes one GEMM for each point of the
// transformed patch, and transforms the results back, all within the cache.
//
// An output's error follows the largest input of its patch, and not just of its window. So a patch
// is computed directly if it holds an infinity or a NaN, or if some window in it may be much
// fainter than the rest, as beside a marker for missing data or at the edge of a mask.

#include <algorithm>
#include <cmath>

#include "codegen/common/matrix_forms.h"
#include "codegen/cpu/kernels/kernels.h"
#include "codegen/cpu/tiles/register_tile.h"
#include "codegen/cpu/tiles/winograd_transforms.h"
#include "ir/eval/evaluator.h"

namespace tecc::cpu {
namespace {

constexpr int64_t kWindow = kWinogradWindow;
constexpr int64_t kMostWidenedWeights = 1 << 16;
// The most that a patch's mean square may be, over that of a pixel in one of its windows. The
// transforms lose about 1e-6 of the former's root, which this keeps under 5e-5 of the latter's.
constexpr double kMostContrast = 1024;

Expr number(double value) {
  return literal(DType::kF32, value);
}

struct Layout {
  int64_t patch;  // m
  Shape patches;  // images, and patches down and across
  int64_t channels;
  int64_t filters;
  TileShape tile;
  RowBlocks blocks;  // of patches
  int64_t block_panels;

  int64_t side() const { return patch + kWindow - 1; }
  int64_t points() const { return side() * side(); }
  int64_t block_filters() const { return block_panels * tile.columns; }
  Index filter_blocks() const { return ceildiv(filters, block_filters()); }
};

Layout choose_layout(const Node& node, const Target& target, int64_t patch) {
  const Shape& shape = node.result().shape();
  Layout layout{patch,
                {shape[0], ceildiv(shape[2], patch), ceildiv(shape[3], patch)},
                node.operands[1].dim(1).value(),
                shape[1].value(),
                choose_tile(target, shape[1])};
  const int64_t panels = ceildiv(layout.filters, layout.tile.columns).value();
  layout.block_panels = largest_divisor(panels, std::max<int64_t>(64 / layout.tile.columns, 1));
  // Filters that stay in L2 suit thin blocks, which stay there too. Others are worth reusing more.
  const int64_t filter_bytes = layout.points() * layout.channels * layout.filters * 4;
  const int64_t tiles = filter_bytes <= target.l2_bytes / 2   ? 2
                        : filter_bytes <= 2 * target.l2_bytes ? 3
                                                              : 9;
  layout.blocks =
      RowBlocks::even(product(layout.patches), tiles * layout.tile.rows, layout.tile.rows);
  return layout;
}

/// Cycles for one image, on a core with two multiply-add units that streams 6 bytes a cycle.
double cycles_of_gemm(double multiply_adds, double weights, const Target& target) {
  return std::max(multiply_adds / (2 * target.lanes), weights * 4 / 6);
}

double estimate_cycles(const Layout& layout, const Target& target) {
  const auto patches = static_cast<double>(typical_value(product(layout.patches)));
  const auto weights = static_cast<double>(layout.points() * layout.channels * layout.filters);
  const Index vectors =
      ceildiv(layout.channels, target.lanes) + ceildiv(layout.filters, target.lanes);
  constexpr int64_t kCyclesPerPoint = 5;
  const auto transforms = static_cast<double>(vectors.value() * layout.points() * kCyclesPerPoint);
  return cycles_of_gemm(patches * weights, weights, target) + patches * transforms;
}

Packing pack_filters(const Layout& layout) {
  const Indices axes = make_variables({layout.filter_blocks(), layout.side(), layout.side(),
                                       layout.block_panels, layout.channels, layout.tile.columns});
  const Index filter = (axes[0] * layout.block_panels + axes[3]) * layout.tile.columns + axes[5];
  const Expr element = transform_filter(layout.patch, axes[1], axes[2], [&](Index y, Index x) {
    return operand_expr(0, DType::kF32, {filter, axes[4], y, x});
  });
  return {DType::kF32, axes, if_then_else(less(filter, Index(layout.filters)), element, number(0))};
}

/// The filters as they are, in panels, for the patches that are computed directly.
Packing pack_taps(const Layout& layout) {
  const Indices axes = make_variables({layout.filter_blocks() * layout.block_panels, kWindow,
                                       kWindow, layout.channels, layout.tile.columns});
  const Index filter = axes[0] * layout.tile.columns + axes[4];
  const Expr tap = operand_expr(0, DType::kF32, {filter, axes[3], axes[1], axes[2]});
  return {DType::kF32, axes, if_then_else(less(filter, Index(layout.filters)), tap, number(0))};
}

class WinogradBuilder {
 public:
  WinogradBuilder(KernelBuilder& kernel, Ports& ports, const Node& node, const Layout& layout,
                  int64_t lanes)
      : kernel_(kernel),
        ports_(ports),
        node_(node),
        layout_(layout),
        lanes_(lanes),
        input_row_(ceildiv(layout.channels, lanes).value() * lanes),
        input_stride_(conflict_free_stride(layout.blocks.block * input_row_)),
        product_stride_(conflict_free_stride(layout.blocks.block * layout.block_filters())) {}

  void build() {
    inputs_ =
        kernel_.allocate("patches", DType::kF32, Scope::kScratch, input_stride_ * layout_.points());
    products_ = kernel_.allocate("products", DType::kF32, Scope::kScratch,
                                 product_stride_ * layout_.points());
    is_direct_ = kernel_.allocate("is_direct", DType::kBool, Scope::kScratch, layout_.blocks.block);
    pixels_ = kernel_.allocate("pixels", DType::kF32, Scope::kScratch,
                               layout_.points() * layout_.channels);
    const PreparedOnce once(kernel_);
    const Index blocks = layout_.blocks.count();
    const Index filter_blocks = layout_.filter_blocks();
    kernel_.loop("task", blocks * filter_blocks, LoopKind::kParallel, [&](Index task) {
      block_ = layout_.blocks.open(kernel_, floordiv(task, filter_blocks));
      filter_block_ = filter_blocks == 1
                          ? 0
                          : kernel_.let("filter_block", mod(task, filter_blocks), filter_blocks);
      once(floordiv(task, filter_blocks), [&] { for_each_patch([&] { load_patch(); }); });
      multiply();
      for_each_patch([&] { store_patch(); });
    });
  }

 private:
  using Read = std::function<Expr(Index step, Index lane)>;
  using Write = std::function<void(Index step, Index lane, Expr value)>;

  void for_each_patch(const KernelBuilder::Body& body) {
    kernel_.loop("patch", block_.rows, [&](Index patch) {
      patch_ = patch;
      const Indices place = delinearize(block_.first + patch, layout_.patches);
      image_ = place[0];
      const Index down = kernel_.let("down", place[1], layout_.patches[1]);
      const Index across = kernel_.let("across", place[2], layout_.patches[2]);
      corner_ = {down * layout_.patch, across * layout_.patch};
      body();
    });
  }

  void for_each_lane(Index count, const std::function<void(Index)>& body) {
    kernel_.loop("lane", count, LoopKind::kVector, body);
  }

  /// Transforms one line of a patch, in all lanes. Its squares are added to `energy`, if given.
  void transform_line(Exprs (*transform)(const Exprs&), const Read& read, const Write& write,
                      const Buffer* energy = nullptr) {
    const Buffer* line =
        kernel_.allocate("line", DType::kF32, Scope::kRegister, layout_.side() * lanes_);
    for_each_lane(lanes_, [&](Index lane) {
      Exprs values;
      for (int64_t step = 0; step < layout_.side(); ++step) {
        kernel_.store(line, step * lanes_ + lane, read(step, lane));
        values.push_back(load(line, step * lanes_ + lane));
      }
      int64_t step = 0;
      for (const Expr result : transform(values)) write(step++, lane, result);
      if (energy == nullptr) return;
      Expr squares = values[0] * values[0];
      for (const Expr value : trimmed(values, 1))
        squares = intrinsics::fma({value, value, squares});
      kernel_.accumulate(energy, lane, Fn::kAdd, squares);
    });
  }

  Index in_patch(Index y, Index x, Index lane) const {
    return (y * layout_.side() + x) * lanes_ + lane;
  }

  const Buffer* allocate_patch() {
    return kernel_.allocate("half_done", DType::kF32, Scope::kRegister, layout_.points() * lanes_);
  }

  Shape image_size() const { return trimmed(node_.operands[0].shape(), 2); }

  /// Where the patch's inputs start, which may be in the padding.
  Indices first_input() const {
    const Indices pads = ConvGeometry::of(node_).pads_before;
    return {corner_[0] - pads[0], corner_[1] - pads[1]};
  }

  Expr padded_input(const Indices& at, Index channel) {
    return if_then_else(in_bounds(at, image_size()),
                        ports_.in(0, concatenated({image_, channel}, at)), number(0));
  }

  const Buffer* allocate_filled(const std::string& name, int64_t size, double value) {
    const Buffer* buffer = kernel_.allocate(name, DType::kF32, Scope::kRegister, size);
    for_each_lane(size, [&](Index lane) { kernel_.store(buffer, lane, number(value)); });
    return buffer;
  }

  void load_patch() {
    const Shape limits = image_size();
    const Indices first = first_input();
    const int64_t side = layout_.side();
    const Buffer* energy = allocate_filled("energy", lanes_, 0);
    kernel_.loop("vector", input_row_ / lanes_, [&](Index vector) {
      const Buffer* half_done = allocate_patch();
      const auto transform_row = [&](Index y, bool near_edge) {
        const Read read = [&](Index x, Index lane) {
          const Indices at{first[0] + y, first[1] + x};
          const Index channel = vector * lanes_ + lane;
          const Expr is_inside = near_edge ? in_bounds(at, limits) : boolean(true);
          return if_then_else(is_inside && less(channel, Index(layout_.channels)),
                              ports_.in(0, concatenated({image_, channel}, at)), number(0));
        };
        const Write write = [&](Index x, Index lane, Expr value) {
          kernel_.store(half_done, in_patch(y, x, lane), value);
        };
        transform_line(transform_input, read, write, energy);
      };
      kernel_.loop("y", side, [&](Index y) {
        const Expr is_clear =
            in_bounds({first[0] + y, first[1]}, limits) && less(first[1] + side - 1, limits[1]);
        kernel_.when(is_clear, [&] { transform_row(y, false); }, [&] { transform_row(y, true); });
      });
      kernel_.loop("x", side, [&](Index x) {
        transform_line(
            transform_input,
            [&](Index y, Index lane) { return load(half_done, in_patch(y, x, lane)); },
            [&](Index y, Index lane, Expr value) {
              kernel_.store(
                  inputs_,
                  (y * side + x) * input_stride_ + patch_ * input_row_ + vector * lanes_ + lane,
                  value);
            });
      });
    });
    judge_patch(energy);
  }

  /// Along an axis, each window holds one of the patch's middle inputs. Where that is padding, the
  /// window holds the nearest pixel, unless it may lie in the padding as a whole.
  Index middle_input(int axis, Index which) const {
    const ConvGeometry geometry = ConvGeometry::of(node_);
    const Index middle = first_input()[axis] + kWindow - 1 + which;
    const Index widest = max(geometry.pads_before[axis], geometry.pads_after[axis]);
    return always_at_most(widest, kWindow - 1) ? min(middle, image_size()[axis] - 1) : middle;
  }

  /// `energy` has the sums of the patch's squares, by lane.
  void judge_patch(const Buffer* energy) {
    const Buffer* total = allocate_filled("total", 1, 0);
    for_each_lane(lanes_,
                  [&](Index lane) { kernel_.accumulate(total, 0, Fn::kAdd, load(energy, lane)); });
    const Buffer* faintest = allocate_filled("faintest", 1, HUGE_VAL);
    const int64_t middles = layout_.patch / 2;
    kernel_.loop("middle", middles * middles, [&](Index middle) {
      const Indices at{middle_input(0, floordiv(middle, middles)),
                       middle_input(1, mod(middle, middles))};
      const Buffer* squares = allocate_filled("squares", 1, 0);
      for_each_lane(layout_.channels, [&](Index channel) {
        const Expr value = padded_input(at, channel);
        kernel_.multiply_add(squares, 0, value, value);
      });
      kernel_.accumulate(faintest, 0, Fn::kMin, load(squares));
    });
    const Expr most =
        load(faintest) * number(kMostContrast * static_cast<double>(layout_.points()));
    const Expr is_even = less_equal(load(total), most) && less(load(total), number(HUGE_VAL));
    kernel_.store(is_direct_, patch_, !is_even);
  }

  void multiply() {
    kernel_.loop("point", layout_.points(), [&](Index point) {
      kernel_.loop("panel", layout_.block_panels, [&](Index panel) {
        PanelGemm gemm{layout_.blocks, block_.rows, layout_.channels};
        gemm.a = [&](Index patch, Index channel) {
          return load(inputs_, point * input_stride_ + patch * input_row_ + channel);
        };
        gemm.b = [&](Index channel, Index column) {
          return ports_.in(1, {filter_block_, floordiv(point, layout_.side()),
                               mod(point, layout_.side()), panel, channel, column});
        };
        gemm.store = [&](Index patch, Index column, Expr value) {
          kernel_.store(products_,
                        point * product_stride_ + patch * layout_.block_filters() +
                            panel * layout_.tile.columns + column,
                        value);
        };
        gemm.prefetches = true;
        multiply_panel(kernel_, layout_.tile, gemm);
      });
    });
  }

  Index result_at(Index y, Index x, Index filter) const {
    return (y * layout_.patch + x) * layout_.block_filters() + filter;
  }

  /// One GEMM for each row of outputs, whose K runs over the taps and channels.
  void convolve_directly(const Buffer* results) {
    const int64_t side = layout_.side();
    const int64_t channels = layout_.channels;
    const Indices first = first_input();
    kernel_.loop("pixel", layout_.points(), [&](Index pixel) {
      const Indices at{first[0] + floordiv(pixel, side), first[1] + mod(pixel, side)};
      for_each_lane(channels, [&](Index channel) {
        kernel_.store(pixels_, pixel * channels + channel, padded_input(at, channel));
      });
    });
    const Buffer* taps = ports_.packed_constant(1, pack_taps(layout_));
    const int64_t width = layout_.tile.columns;
    const int64_t run = kWindow * channels;
    kernel_.loop("panel", layout_.block_panels, [&](Index panel) {
      const Index first_tap = (filter_block_ * layout_.block_panels + panel) * kWindow * run;
      kernel_.loop("y", layout_.patch, [&](Index y) {
        PanelGemm gemm{{layout_.patch, layout_.patch}, layout_.patch, kWindow * run};
        gemm.a = [&](Index x, Index k) {
          return load(pixels_, ((y + floordiv(k, run)) * side + x) * channels + mod(k, run));
        };
        gemm.b = [&](Index k, Index column) {
          return load(taps, (first_tap + k) * width + column);
        };
        gemm.store = [&](Index x, Index column, Expr value) {
          kernel_.store(results, result_at(y, x, panel * width + column), value);
        };
        gemm.run = run;
        multiply_panel(kernel_, layout_.tile, gemm);
      });
    });
  }

  void transform_back(const Buffer* results, Index filters) {
    kernel_.loop("vector", ceildiv(filters, lanes_), [&](Index vector) {
      const Buffer* half_done = allocate_patch();
      kernel_.loop("x", layout_.side(), [&](Index x) {
        const Read read = [&](Index y, Index lane) {
          return load(products_, (y * layout_.side() + x) * product_stride_ +
                                     patch_ * layout_.block_filters() + vector * lanes_ + lane);
        };
        transform_line(transform_output, read, [&](Index y, Index lane, Expr value) {
          kernel_.store(half_done, in_patch(y, x, lane), value);
        });
      });
      kernel_.loop("y", layout_.patch, [&](Index y) {
        transform_line(
            transform_output,
            [&](Index x, Index lane) { return load(half_done, in_patch(y, x, lane)); },
            [&](Index x, Index lane, Expr value) {
              kernel_.store(results, result_at(y, x, vector * lanes_ + lane), value);
            });
      });
    });
  }

  void store_patch() {
    const Index filters = part_size(layout_.filters, layout_.block_filters(), filter_block_);
    const int64_t patch = layout_.patch;
    const Buffer* results = kernel_.allocate("results", DType::kF32, Scope::kRegister,
                                             patch * patch * layout_.block_filters());
    kernel_.when(
        load(is_direct_, patch_), [&] { convolve_directly(results); },
        [&] { transform_back(results, filters); });
    const auto extent = [&](int axis) {
      return part_size(node_.result().dim(2 + axis), patch, floordiv(corner_[axis], patch));
    };
    kernel_.loop("y", extent(0), [&](Index y) {
      kernel_.loop("x", extent(1), [&](Index x) {
        for_each_lane(filters, [&](Index filter) {
          const Indices at{image_, filter_block_ * layout_.block_filters() + filter, corner_[0] + y,
                           corner_[1] + x};
          ports_.out(at, load(results, result_at(y, x, filter)));
        });
      });
    });
  }

  KernelBuilder& kernel_;
  Ports& ports_;
  const Node& node_;
  const Layout& layout_;
  int64_t lanes_;
  int64_t input_row_;
  // Between the matrices of neighbouring points.
  Index input_stride_;
  Index product_stride_;
  const Buffer* inputs_ = nullptr;
  const Buffer* products_ = nullptr;
  const Buffer* is_direct_ = nullptr;  // for each patch of the block
  const Buffer* pixels_ = nullptr;     // the inputs of a patch that is

  // The task and the patch in hand.
  RowBlocks::Block block_;
  Index filter_block_;
  Index patch_;
  Index image_;
  Indices corner_;
};

}  // namespace

std::vector<KernelPlan> plan_winograd(const Node& node, const Target& target) {
  const ConvForm form(node);
  const ConvGeometry& geometry = form.geometry();
  if (compute_type(node.result().dtype()) != DType::kF32 || !is_constant(node.operands[1]) ||
      form.window() != Shape{kWindow, kWindow} || geometry.groups != 1 ||
      geometry.strides != Indices{1, 1} || geometry.dilations != Indices{1, 1} ||
      form.channels().value() < target.lanes) {
    return {};
  }
  // Transformed filters are floats, and up to 8 times as large as half ones.
  const Value filters = node.operands[1];
  const bool would_widen =
      filters.dtype() != DType::kF32 && product(filters.shape()).value() > kMostWidenedWeights;
  if (would_widen || node.attributes.contains(kThresholded) ||
      !has_learned_filters(constant_data(filters))) {
    return {};
  }
  std::vector<Layout> layouts{choose_layout(node, target, 4), choose_layout(node, target, 2)};
  std::ranges::stable_sort(layouts, {},
                           [&](const Layout& layout) { return estimate_cycles(layout, target); });
  const auto weights = static_cast<double>(product(node.operands[1].shape()).value());
  const double direct =
      cycles_of_gemm(static_cast<double>(typical_value(form.sizes().m)) * weights, weights, target);

  std::vector<KernelPlan> plans;
  for (const Layout& layout : layouts) {
    constexpr double kWorthwhile = 0.85;
    if (estimate_cycles(layout, target) > kWorthwhile * direct) continue;
    KernelPlan& plan = plans.emplace_back(cat("patch ", layout.patch, "x", layout.patch));
    plan.inputs[0].takes_expression = true;
    plan.inputs[1].packing = pack_filters(layout);
    plan.result_order = channels_last(4);
    plan.build = [&node, layout, lanes = target.lanes](KernelBuilder& kernel, Ports& ports) {
      WinogradBuilder(kernel, ports, node, layout, lanes).build();
    };
  }
  return plans;
}

}  // namespace tecc::cpu
