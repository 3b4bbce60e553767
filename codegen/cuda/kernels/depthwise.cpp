// Depthwise convolution. A thread takes a vector of channels at a few neighbouring pixels, and
// loads what their windows share once.
#include "codegen/common/matrix_forms.h"
#include "codegen/cuda/kernels/kernels.h"
#include "codegen/cuda/tiles/warp_mma.h"
#include "ir/eval/evaluator.h"

namespace tecc::cuda {
namespace {

constexpr int64_t kWidestWindow = 32;
constexpr int64_t kMostPixels = 4;
// Enough for the largest GPUs. Tuning files name what follows from it.
constexpr int64_t kWantedThreads = 33 << 10;

class Depthwise {
 public:
  explicit Depthwise(const Node& node)
      : form_(node),
        shape_(node.result().shape()),
        input_size_(trimmed(node.operands[0].shape(), 2)),
        is_packed_(is_constant(node.operands[1])),
        width_(is_multiple(shape_[1], kLanes) ? kLanes : 1) {
    const int64_t vectors = typical_value(product(shape_)) / width_;
    while (pixels_ > 1 && vectors / pixels_ < kWantedThreads) pixels_ /= 2;
  }

  KernelPlan plan() const {
    KernelPlan plan{cat(pixels_, " pixels per thread")};
    plan.result_order = channels_last(static_cast<int>(shape_.size()));
    if (is_packed_) {
      const Indices axes = make_variables(concatenated(form_.window(), {shape_[1]}));
      const Indices weight = concatenated({axes.back(), 0}, trimmed(axes, 0, 1));
      plan.inputs[1].packing = {DType::kF32, axes, operand_expr(0, DType::kF32, weight)};
    }
    plan.build = [*this](KernelBuilder& kernel, Ports& ports) { build(kernel, ports); };
    return plan;
  }

 private:
  /// Where a thread works: the image, its first channel, and its first pixel.
  struct Place {
    Index image;
    Index channel;
    Indices pixel;
  };

  void build(KernelBuilder& kernel, Ports& ports) const {
    Shape domain = concatenated({shape_[0]}, trimmed(shape_, 2));
    domain.back() = ceildiv(domain.back(), pixels_);
    domain.push_back(floordiv(shape_[1], width_));
    kernel.loop("task", product(domain), LoopKind::kParallel, [&](Index task) {
      const Indices at = delinearize(task, domain);
      Place place{at[0], at.back() * width_, trimmed(at, 1, 1)};
      place.pixel.back() = place.pixel.back() * pixels_;

      const Buffer* accumulators =
          kernel.allocate("c", DType::kF32, Scope::kRegister, pixels_ * width_);
      unrolled(kernel, "pixel", pixels_, [&](Index pixel) {
        for_lanes(kernel, [&](Index lane) {
          kernel.store(accumulators, pixel * width_ + lane, literal(DType::kF32, 0));
        });
      });
      const Indices outer_tap = make_variables(trimmed(form_.window(), 0, 1), "tap");
      kernel.loops(outer_tap,
                   [&] { add_window_row(kernel, ports, place, outer_tap, accumulators); });
      write(kernel, ports, place, accumulators);
    });
  }

  void for_lanes(KernelBuilder& kernel, const std::function<void(Index)>& body) const {
    kernel.loop("lane", width_, LoopKind::kVector, body);
  }

  void add_window_row(KernelBuilder& kernel, Ports& ports, const Place& place,
                      const Indices& outer_tap, const Buffer* accumulators) const {
    const ConvGeometry& geometry = form_.geometry();
    // The pixels and taps that need the input at each distance from the first.
    std::map<int64_t, std::vector<std::pair<int64_t, int64_t>>> uses;
    for (int64_t pixel = 0; pixel < pixels_; ++pixel) {
      for (int64_t tap = 0; tap < form_.window().back().value(); ++tap) {
        const Index distance = pixel * geometry.strides.back() + tap * geometry.dilations.back();
        uses[distance.value()].emplace_back(pixel, tap);
      }
    }
    const Buffer* input = kernel.allocate("input", DType::kF32, Scope::kRegister, width_);
    for (const auto& [distance, users] : uses) {
      Indices position = geometry.input_position(place.pixel, concatenated(outer_tap, {0}));
      position.back() = position.back() + distance;
      for_lanes(kernel, [&](Index lane) {
        const Index filter = place.channel + lane;
        const Index channel = floordiv(filter, form_.sizes().n);
        kernel.store(input, lane,
                     if_then_else(in_bounds(position, input_size_),
                                  ports.in(0, concatenated({place.image, channel}, position)),
                                  literal(DType::kF32, 0)));
        for (const auto& [pixel, tap] : users) {
          kernel.multiply_add(accumulators, pixel * width_ + lane, load(input, lane),
                              weight(ports, filter, concatenated(outer_tap, {tap})));
        }
      });
    }
  }

  Expr weight(Ports& ports, Index filter, const Indices& tap) const {
    return ports.in(1, is_packed_ ? concatenated(tap, {filter}) : concatenated({filter, 0}, tap));
  }

  void write(KernelBuilder& kernel, Ports& ports, const Place& place,
             const Buffer* accumulators) const {
    unrolled(kernel, "pixel", pixels_, [&](Index pixel) {
      const Index position = place.pixel.back() + pixel;
      kernel.when(less(position, shape_.back()), [&] {
        Indices at = concatenated({place.image, place.channel}, place.pixel);
        at.back() = kernel.let("x", position, shape_.back());
        for_lanes(kernel, [&](Index lane) {
          at[1] = place.channel + lane;
          ports.out(at, load(accumulators, pixel * width_ + lane));
        });
      });
    });
  }

  ConvForm form_;
  Shape shape_;
  Shape input_size_;
  bool is_packed_;
  int64_t width_;
  int64_t pixels_ = kMostPixels;
};

}  // namespace

std::vector<KernelPlan> plan_depthwise(const Node& node, const Target& target) {
  const ConvForm form(node);
  const auto window_width = form.window().back().constant();
  if (compute_type(node.result().dtype()) != DType::kF32 || form.channels() != 1 ||
      form.geometry().groups == 1 || !window_width || *window_width > kWidestWindow) {
    return {};
  }
  KernelPlan plan = Depthwise(node).plan();
  plan.inputs[0].is_rounded =
      instruction_for(node.result().dtype(), target).operands != DType::kF32;
  return {plan};
}

}  // namespace tecc::cuda
