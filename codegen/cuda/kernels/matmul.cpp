// Matmul and convolution as a schedule of the tiled GEMM.
#include "codegen/cuda/kernels/matmul.h"

#include "codegen/cuda/kernels/gemm_variants.h"
#include "codegen/cuda/kernels/kernels.h"
#include "codegen/cuda/kernels/padded_conv.h"
#include "codegen/cuda/tiles/instructions.h"
#include "codegen/cuda/tiles/tile.h"
#include "ir/eval/evaluator.h"
#include "ir/ops/quantized.h"

namespace tecc::cuda {
namespace {

// GEMMs with a shorter K, such as the angles of a rotary embedding, gain nothing from tiles, and
// keep full precision as plain loops.
constexpr int64_t kLeastK = 8;
constexpr int64_t kTinyMatrix = 32;
// So wide a matrix is likely an embedding table, which other kernels read too.
constexpr int64_t kColumnsOfTable = 16384;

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

}  // namespace

bool suits_tiles(const Node& node, const GemmSizes& sizes) {
  const bool is_tiny =
      (sizes.m * sizes.n).upper_bound() <= kTinyMatrix && sizes.k.upper_bound() <= kTinyMatrix;
  const bool has_instruction =
      compute_type(node.result().dtype()) == DType::kF32 || is_integer_contraction(node);
  return has_instruction && !is_tiny && product(node.result().shape()) != 0 &&
         sizes.k.upper_bound() >= kLeastK;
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
  const auto weight = [conv](Index group, Index k, Index column) {
    const Expr element = operand_expr(0, DType::kF32, conv.weight_indices(group, k, column));
    return if_then_else(conv.has_weight(k), element, literal(DType::kF32, 0));
  };
  const auto connect = [conv](KernelBuilder& kernel, Ports& ports, GemmOperands& operands) {
    const auto input = [&ports](const Indices& at) { return ports.in(0, at); };
    operands.a = conv.windows(kernel, input, literal(DType::kF32, 0));
    operands.store = [&](Index group, Index row, Index column, Expr value) {
      ports.out(conv.form().result_indices(group, row, column), value);
    };
  };
  const GemmForm form{&node,  conv.sizes(), conv.sizes().k, is_constant(node.operands[1]),
                      weight, connect};
  std::vector<KernelPlan> plans = plan_variants(form, target);
  for (KernelPlan& plan : plans) plan.result_order = channels_last(node.result().rank());
  return plans;
}

}  // namespace tecc::cuda
