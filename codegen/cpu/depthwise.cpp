// Convolution of each channel with a window of its own. Lanes are channels, and a few
// neighbouring pixels share their loads of weights and inputs.
#include "codegen/cpu/kernels.h"
#include "codegen/cpu/register_tile.h"
#include "codegen/matrix_forms.h"
#include "ir/evaluator.h"

namespace tecc::cpu {
namespace {

constexpr int64_t kLongestUnrolledWindow = 31;

class DepthwiseBuilder {
 public:
  DepthwiseBuilder(KernelBuilder& kernel, Ports& ports, const Node& node, int64_t lanes)
      : kernel_(kernel),
        ports_(ports),
        form_(node),
        lanes_(lanes),
        shape_(node.result().shape()),
        input_shape_(node.operands[0].shape()) {
    // The widest run that divides the row, if there is one.
    for (const int64_t pixels : {5, 6, 7, 8}) {
      if (is_multiple(shape_.back(), pixels)) run_pixels_ = pixels;
    }
  }

  void build() {
    const Shape line_shape = concatenated({shape_[0]}, trimmed(shape_, 2, 1));
    kernel_.loop("line", product(line_shape), LoopKind::kParallel, [&](Index line) {
      line_ = delinearize(line, line_shape);
      kernel_.loop("run", ceildiv(shape_.back(), run_pixels_), [&](Index run) {
        first_pixel_ = run * run_pixels_;
        pixels_ = part_size(shape_.back(), run_pixels_, run);
        const Index last_tap = form_.window().back() - 1;
        const Expr is_clear = less_equal(Index(0), input_column(0, 0)) &&
                              less(input_column(run_pixels_ - 1, last_tap), input_shape_.back());
        kernel_.when(is_clear, [&] { convolve_run(false); }, [&] { convolve_run(true); });
      });
    });
  }

 private:
  Index input_column(Index pixel, Index tap) const {
    const ConvGeometry& geometry = form_.geometry();
    return (first_pixel_ + pixel) * geometry.strides.back() + tap * geometry.dilations.back() -
           geometry.pads_before.back();
  }

  void convolve_run(bool near_edge) {
    kernel_.loop("vector", ceildiv(shape_[1], lanes_), [&](Index vector) {
      const Buffer* sums =
          kernel_.allocate("sums", DType::kF32, Scope::kRegister, run_pixels_ * lanes_);
      kernel_.loop("pixel", run_pixels_, LoopKind::kUnrolled, [&](Index pixel) {
        kernel_.loop("lane", lanes_, LoopKind::kVector, [&](Index lane) {
          kernel_.store(sums, pixel * lanes_ + lane, literal(DType::kF32, 0));
        });
      });
      const Indices outer_taps = make_variables(trimmed(form_.window(), 0, 1), "tap");
      kernel_.loops(outer_taps, [&] { add_window_row(sums, vector, outer_taps, near_edge); });
      kernel_.loop("pixel", run_pixels_, LoopKind::kUnrolled, [&](Index pixel) {
        kernel_.when(less(pixel, pixels_), [&] {
          for_each_channel(vector, [&](Index lane, Index channel) {
            const Indices at = concatenated(
                {line_[0], channel}, concatenated(trimmed(line_, 1), {first_pixel_ + pixel}));
            ports_.out(at, load(sums, pixel * lanes_ + lane));
          });
        });
      });
    });
  }

  void for_each_channel(Index vector, const std::function<void(Index lane, Index channel)>& body) {
    kernel_.loop("lane", part_size(shape_[1], lanes_, vector), LoopKind::kVector,
                 [&](Index lane) { body(lane, vector * lanes_ + lane); });
  }

  void add_window_row(const Buffer* sums, Index vector, const Indices& outer_taps, bool near_edge) {
    const Indices rows = form_.geometry().input_position(trimmed(line_, 1), outer_taps);
    const auto input_at = [&](Index channel, Index column) {
      return concatenated(concatenated({line_[0], channel}, rows), {column});
    };
    kernel_.when(in_bounds(rows, trimmed(input_shape_, 2, 1)), [&] {
      kernel_.loop("tap", form_.window().back(), LoopKind::kUnrolled, [&](Index tap) {
        const Index tap_number = linearize(concatenated(outer_taps, {tap}), form_.window());
        kernel_.loop("pixel", run_pixels_, LoopKind::kUnrolled, [&](Index pixel) {
          const Index column = input_column(pixel, tap);
          for_each_channel(vector, [&](Index lane, Index channel) {
            const Expr is_inside =
                near_edge ? in_range(column, input_shape_.back()) : boolean(true);
            const Expr x = if_then_else(is_inside, ports_.in(0, input_at(channel, column)),
                                        literal(DType::kF32, 0));
            kernel_.accumulate(sums, pixel * lanes_ + lane, Fn::kAdd,
                               x * ports_.in(1, {vector, tap_number, lane}));
          });
        });
      });
    });
  }

  KernelBuilder& kernel_;
  Ports& ports_;
  ConvForm form_;
  int64_t lanes_;
  Shape shape_;
  Shape input_shape_;
  int64_t run_pixels_ = 4;

  // The run in hand.
  Indices line_;
  Index first_pixel_;
  Index pixels_;
};

}  // namespace

std::vector<KernelPlan> plan_depthwise(const Node& node, const Target& target) {
  const ConvForm form(node);
  const Value weights = node.operands[1];
  if (compute_type(weights.dtype()) != DType::kF32 || !is_constant(weights) ||
      form.channels() != 1 || form.sizes().columns != 1 ||
      form.window().back().value() > kLongestUnrolledWindow) {
    return {};
  }
  const Indices axes =
      make_variables({ceildiv(weights.dim(0), target.lanes), product(form.window()), target.lanes});
  const Index channel = axes[0] * target.lanes + axes[2];
  const Expr weight = operand_expr(0, DType::kF32, form.weight_indices(channel, axes[1], 0));
  KernelPlan plan;
  plan.inputs[1].packing = {
      DType::kF32, axes,
      if_then_else(less(channel, weights.dim(0)), weight, literal(DType::kF32, 0))};
  plan.result_order = channels_last(weights.rank());
  plan.build = [&node, lanes = target.lanes](KernelBuilder& kernel, Ports& ports) {
    DepthwiseBuilder(kernel, ports, node, lanes).build();
  };
  return {plan};
}

}  // namespace tecc::cpu
