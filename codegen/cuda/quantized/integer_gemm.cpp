// Matmuls and convolutions of bytes, on the integer mma.
//
// The instruction multiplies the codes, and the epilogue applies the zero points: the sum of
// (a - a0) (b - b0) is that of a b, less a0 times the column's sum, less b0 times the row's of a -
// a0.
#include "codegen/common/bytes.h"
#include "codegen/cuda/gpus.h"
#include "codegen/cuda/kernels/gemm_variants.h"
#include "codegen/cuda/kernels/kernels.h"
#include "codegen/cuda/kernels/matmul.h"
#include "codegen/cuda/kernels/padded_conv.h"
#include "ir/eval/weights.h"
#include "ir/ops/quantized.h"

namespace tecc::cuda {
namespace {

using enum DType;

constexpr int kAZero = 2;
constexpr int kBZero = 3;

/// A matmul or a convolution, in the types of the instruction.
class IntegerGemm {
 public:
  IntegerGemm(const Node& node, const Target& target)
      : node_(&node), multiprocessors_(typical_multiprocessors(target)) {
    if (node.is("integer_conv")) {
      conv_.emplace(node, kU8);
    } else {
      matmul_.emplace(node);
    }
  }

  GemmForm form() const {
    return {.node = node_,
            .sizes = sizes(),
            .run = sizes().k,
            .is_b_packable = is_packed(),
            .b = std::bind_front(&IntegerGemm::b, *this),
            .connect = std::bind_front(&IntegerGemm::connect, *this)};
  }

 private:
  GemmSizes sizes() const { return conv_ ? conv_->sizes() : matmul_->sizes(); }
  bool is_packed() const { return is_weight(node_->operands[1]) && sizes().batch.constant(); }

  Indices b_indices(Index batch, Index k, Index column) const {
    return conv_ ? conv_->weight_indices(batch, k, column) : matmul_->b_indices(batch, k, column);
  }

  Expr b(Index batch, Index k, Index column) const {
    const DType type = node_->operands[1].dtype();
    const Expr code = in_type(kI8, operand_expr(0, type, b_indices(batch, k, column)));
    return conv_ ? if_then_else(conv_->has_weight(k), code, literal(kI8, 0)) : code;
  }

  Expr zero_point(Ports& ports, int operand, const Indices& at) const {
    const Value given = node_->operands[operand];
    const std::optional<double> common = common_number(given);
    const Expr code = common ? literal(given.dtype(), *common)
                             : ports.in(operand, broadcast_indices(at, given.shape()));
    return in_type(operand == kAZero ? kU8 : kI8, code);
  }

  Expr a_zero(Ports& ports, Index batch, Index row) const {
    const Indices anywhere(node_->result().rank(), 0);
    return zero_point(ports, kAZero, conv_ ? anywhere : matmul_->a_indices(batch, row, 0));
  }

  BatchElement connect_a(KernelBuilder& kernel, Ports& ports) const {
    const auto input = [&ports](const Indices& at) { return in_type(kU8, ports.in(0, at)); };
    if (conv_) return conv_->windows(kernel, input, a_zero(ports, 0, 0));
    return [=, this](Index batch, Index row, Index k) {
      return input(matmul_->a_indices(batch, row, k));
    };
  }

  /// Adds a launch that sums `element(batch, line, k)` along K.
  const Buffer* sum_lines(KernelBuilder& kernel, Index lines, const BatchElement& element) const {
    const Shape shape{sizes().batch, lines};
    const Indices at = make_variables(shape);
    const Index k = Index::variable("k", sizes().k);
    const Expr term = cast(kI32, element(at[0], at[1], k));
    const Buffer* sums = kernel.allocate("sums", kI32, Scope::kGlobal, product(shape));
    const Buffer* total = make_buffer("sum", kI32, Scope::kRegister, 1);
    Sweeps sweeps{.outer = at,
                  .inner = {k},
                  .reductions = {{total, Fn::kAdd, term}},
                  .row_outputs = {{sums, linearize(at, shape), load(total)}}};
    std::erase(sweeps.outer, 0);
    lower_rows(kernel, simplify_domain(std::move(sweeps)), multiprocessors_);
    kernel.next_launch();
    return sums;
  }

  const Buffer* sum_columns(KernelBuilder& kernel, Ports& ports, const BatchElement& read) const {
    if (!is_packed()) {
      return sum_lines(kernel, sizes().n,
                       [&](Index batch, Index column, Index k) { return read(batch, k, column); });
    }
    const Indices at = make_variables({sizes().batch, sizes().n});
    const Index k = Index::variable("k", sizes().k);
    return ports.packed_constant(1, {kI32, at, sum({k}, cast(kI32, b(at[0], k, at[1])))});
  }

  void connect(KernelBuilder& kernel, Ports& ports, GemmOperands& operands) const {
    operands.a = connect_a(kernel, ports);
    operands.b = [this, &ports](Index batch, Index k, Index column) {
      return replace_operands(b(batch, k, column),
                              [&](int, const Indices& at) { return ports.in(1, at); });
    };
    const auto b_zero = [this, &ports](Index batch, Index column) {
      return cast(kI32, zero_point(ports, kBZero, b_indices(batch, 0, column)));
    };
    const Buffer* column_sums =
        as_number(a_zero(ports, 0, 0)) == 0 ? nullptr : sum_columns(kernel, ports, operands.b);
    const Buffer* row_sums =
        as_number(b_zero(0, 0)) == 0 ? nullptr : sum_lines(kernel, sizes().m, operands.a);

    operands.store = [=, this, &ports](Index batch, Index row, Index column, Expr total) {
      const Expr a0 = cast(kI32, a_zero(ports, batch, row));
      if (column_sums != nullptr)
        total = total - a0 * load(column_sums, batch * sizes().n + column);
      if (row_sums != nullptr) {
        const Expr terms = cast(kI32, conv_ ? conv_->form().sizes().k : sizes().k);
        total =
            total - b_zero(batch, column) * (load(row_sums, batch * sizes().m + row) - a0 * terms);
      }
      ports.out(conv_ ? conv_->form().result_indices(batch, row, column)
                      : matmul_->result_indices(batch, row, column),
                total);
    };
  }

  const Node* node_;
  int64_t multiprocessors_;
  std::optional<PaddedConv> conv_;
  std::optional<MatmulForm> matmul_;
};

}  // namespace

std::vector<KernelPlan> plan_integer_gemm(const Node& node, const Target& target) {
  const bool is_conv = node.is("integer_conv");
  const bool is_depthwise = is_conv && node.integer("groups") != 1 && node.operands[1].dim(1) == 1;
  const GemmForm form = IntegerGemm(node, target).form();
  if (!has_feature(target, "sm_80") || is_depthwise || !suits_tiles(node, form.sizes)) return {};
  std::vector<KernelPlan> plans = plan_variants(form, target);
  for (KernelPlan& plan : plans) {
    if (is_conv) plan.result_order = channels_last(node.result().rank());
  }
  return plans;
}

}  // namespace tecc::cuda
