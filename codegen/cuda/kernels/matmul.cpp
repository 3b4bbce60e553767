// Matmul and convolution as a schedule of the tiled GEMM.
#include "codegen/cuda/kernels/matmul.h"

#include <numeric>

#include "codegen/cuda/kernels/gemm_variants.h"
#include "codegen/cuda/kernels/kernels.h"
#include "codegen/cuda/tiles/instructions.h"
#include "codegen/cuda/tiles/tile.h"
#include "ir/eval/evaluator.h"

namespace tecc::cuda {
namespace {

// GEMMs with a shorter K, such as the angles of a rotary embedding, gain nothing from tiles, and
// keep full precision as plain loops.
constexpr int64_t kLeastK = 8;
constexpr int64_t kTinyMatrix = 32;
// So wide a matrix is likely an embedding table, which other kernels read too.
constexpr int64_t kColumnsOfTable = 16384;

Expr or_zero(const Element& element) {
  return if_then_else(element.exists, element.value, literal(DType::kF32, 0));
}

/// Whether b is a transposed table that tiles can be copied from, so that it is stored only once.
bool is_readable_table(Value b, const Instruction& instruction) {
  if (b.dtype() != instruction.operands || !is_produced_by(b, "view") ||
      b.dim(-1).lower_bound() < kColumnsOfTable) {
    return false;
  }
  const std::vector<Factor> contiguous{{b.dim(-2), 1}};
  return view_of(*b.producer()).dims[b.rank() - 2] == contiguous &&
         is_multiple(b.dim(-2), chunk_of(b.dtype()));
}

/// Lets runs with a few rows read the GEMM's own weights with the kernel for those.
void add_few_rows(KernelPlan& plan, const Node& node) {
  const Expr has_few = has_few_rows(node);
  if (has_few == boolean(false) || has_few == boolean(true)) return;
  const auto weight = [form = MatmulForm(node), packing = plan.inputs[1].packing](
                          Ports& ports, Index batch, Index k, Index column) {
    if (!packing) return ports.in(1, form.b_indices(batch, k, column));
    const Index line = packing->axes.back().extent();
    const Indices at{floordiv(k, line), column, mod(k, line)};
    return ports.in(1, packing->axes.size() == at.size() ? at : concatenated({batch}, at));
  };
  plan.config = kChosenInEachRun;
  plan.build = dispatch({{has_few, build_few_rows(node, weight)}, {boolean(true), plan.build}});
}

/// A convolution whose K has each tap's channels padded to whole chunks.
class PaddedConv {
 public:
  PaddedConv(const Node& node, DType type) : node_(&node), form_(node), type_(type) {
    const bool has_window = product(form_.window()) != 1 && form_.channels().constant();
    channels_ = has_window ? round_up(form_.channels(), chunk_of(type)) : form_.channels();
    may_rearrange_ = has_window;
  }

  GemmSizes sizes() const {
    GemmSizes sizes = form_.sizes();
    sizes.k = product(form_.window()) * channels_;
    return sizes;
  }

  Expr weight(Index group, Index k, Index column) const {
    const Index filter = group * form_.sizes().n + column;
    const Indices at = concatenated({filter, channel_of(k)}, tap_of(k));
    return or_zero({is_channel(channel_of(k)), operand_expr(0, DType::kF32, at)});
  }

  void connect(KernelBuilder& kernel, Ports& ports, GemmOperands& operands) const {
    const Buffer* rearranged =
        may_rearrange_ && !can_copy(ports) ? rearrange(kernel, ports) : nullptr;
    operands.a = [this, &ports, rearranged](Index group, Index row, Index k) {
      const Indices at = form_.input_indices(group, row, tap_of(k), channel_of(k));
      const Expr exists = is_inside(row, tap_of(k));
      if (rearranged == nullptr) return or_zero({exists, ports.in(0, at)});
      const Index pixel = linearize(concatenated({at[0]}, trimmed(at, 2)), pixel_shape());
      const Index address = (pixel * form_.geometry().groups + group) * channels_ + channel_of(k);
      return or_zero({exists, cast(DType::kF32, load(rearranged, address))});
    };
    operands.store = [this, &ports](Index group, Index row, Index column, Expr value) {
      ports.out(form_.result_indices(group, row, column), value);
    };
  }

 private:
  Index channel_of(Index k) const { return product(form_.window()) == 1 ? k : mod(k, channels_); }
  Indices tap_of(Index k) const { return delinearize(floordiv(k, channels_), form_.window()); }
  Expr is_channel(Index channel) const {
    return channels_ == form_.channels() ? boolean(true) : less(channel, form_.channels());
  }

  /// Whether a row's tap lies in the input. A mask with a bit for each position along each axis of
  /// the window is worked out before the main loop, which then needs one instruction for a copy.
  Expr is_inside(Index row, const Indices& tap) const {
    const Shape& window = form_.window();
    const Expr plainly = form_.is_inside(form_.input_indices(0, row, tap, 0));
    const Index positions = std::accumulate(window.begin(), window.end(), Index(0));
    if (plainly == boolean(true) || !product(window).constant() || positions.value() > 32) {
      return plainly;
    }
    const auto word = [](int64_t bits) { return integer_literal(DType::kU32, bits); };
    Expr outside = word(0);
    Expr wanted = word(0);
    int64_t bit = 1;
    for (size_t axis = 0; axis < window.size(); ++axis) {
      wanted = bitwise_or(wanted, shift_left(word(bit), cast(DType::kU32, tap[axis])));
      for (int64_t position = 0; position < window[axis].value(); ++position, bit *= 2) {
        const Index at = form_.input_indices(0, row, Indices(tap.size(), position), 0)[axis + 2];
        const Expr fits = less_equal(Index(0), at) && less(at, pixel_shape()[axis + 1]);
        outside = bitwise_or(outside, select(fits, word(0), word(bit)));
      }
    }
    return equal(bitwise_and(outside, wanted), word(0));
  }

  Shape pixel_shape() const {
    const Shape& input = node_->operands[0].shape();
    return concatenated({input[0]}, trimmed(input, 2));
  }

  Element input(Ports& ports, const Indices& pixel, Index group, Index channel) const {
    const Indices at{pixel[0], group * form_.channels() + channel};
    return {is_channel(channel), ports.in(0, concatenated(at, trimmed(pixel, 1)))};
  }

  bool can_copy(Ports& ports) const {
    const Indices pixel = make_variables(pixel_shape());
    const Index group = make_variables({form_.geometry().groups})[0];
    return lies_in_chunks(type_, channels_,
                          [&](Index channel) { return input(ports, pixel, group, channel); });
  }

  /// Each input is read once per tap, so a launch that first puts it in chunks pays for itself.
  const Buffer* rearrange(KernelBuilder& kernel, Ports& ports) const {
    const int64_t chunk = chunk_of(type_);
    const Index groups = form_.geometry().groups;
    const Index pixels = product(pixel_shape());
    const Buffer* buffer =
        kernel.allocate("channels_last", type_, Scope::kGlobal, pixels * groups * channels_);
    const Shape domain{groups, floordiv(channels_, chunk), pixels, chunk / kLanes};
    kernel.loop("run", product(domain), LoopKind::kParallel, [&](Index run) {
      const Indices at = delinearize(run, domain);
      kernel.loop("lane", kLanes, LoopKind::kVector, [&](Index lane) {
        const Index channel = at[1] * chunk + at[3] * kLanes + lane;
        const Element element = input(ports, delinearize(at[2], pixel_shape()), at[0], channel);
        kernel.store(buffer, (at[2] * groups + at[0]) * channels_ + channel, or_zero(element));
      });
    });
    kernel.next_launch();
    return buffer;
  }

  const Node* node_;
  ConvForm form_;
  DType type_;
  Index channels_;
  bool may_rearrange_;
};

}  // namespace

bool suits_tiles(const Node& node, const GemmSizes& sizes) {
  const bool is_tiny =
      (sizes.m * sizes.n).upper_bound() <= kTinyMatrix && sizes.k.upper_bound() <= kTinyMatrix;
  return compute_type(node.result().dtype()) == DType::kF32 && !is_tiny &&
         product(node.result().shape()) != 0 && sizes.k.upper_bound() >= kLeastK;
}

bool is_worth_packing(Value b, const GemmSizes& sizes, const Instruction& instruction) {
  return is_constant(b) && sizes.batch.constant() && !is_readable_table(b, instruction);
}

std::vector<KernelPlan> plan_matmul(const Node& node, const Target& target) {
  const GemmSizes sizes = MatmulForm(node).sizes();
  if (!suits_tiles(node, sizes)) return {};
  const Instruction& instruction = instruction_for(node.result().dtype(), target);
  const bool is_packed = is_worth_packing(node.operands[1], sizes, instruction);
  std::vector<KernelPlan> plans = plan_variants(matmul_as_gemm(node, is_packed), target);
  add_few_rows(plans[0], node);
  return plans;
}

std::vector<KernelPlan> plan_conv(const Node& node, const Target& target) {
  if (!suits_tiles(node, ConvForm(node).sizes())) return {};
  const Instruction& instruction = instruction_for(node.result().dtype(), target);
  const PaddedConv conv(node, instruction.operands);
  const GemmForm form{.node = &node,
                      .sizes = conv.sizes(),
                      .run = conv.sizes().k,
                      .is_b_packable = is_constant(node.operands[1]),
                      .b = std::bind_front(&PaddedConv::weight, conv),
                      .connect = std::bind_front(&PaddedConv::connect, conv)};
  std::vector<KernelPlan> plans = plan_variants(form, target);
  for (KernelPlan& plan : plans) plan.result_order = channels_last(node.result().rank());
  return plans;
}

}  // namespace tecc::cuda
