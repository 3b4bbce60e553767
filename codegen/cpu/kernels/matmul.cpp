// Matmul and convolution as a schedule of the blocked GEMM.

#include "codegen/common/matrix_forms.h"
#include "codegen/common/scheduled_gemm.h"
#include "codegen/cpu/kernels/gemm_blocking.h"
#include "codegen/cpu/kernels/kernels.h"
#include "codegen/cpu/tiles/gemm.h"
#include "codegen/cpu/tiles/padded_input.h"
#include "ir/eval/weights.h"

namespace tecc::cpu {
namespace {

/// A task for each block of the result. Neighbouring tasks share their rows of a.
void schedule_gemm(Schedule& schedule, const GemmBlocking& blocking) {
  const Stage out = schedule.output();
  const auto [row_block, row] = out.split(out.axis(1), blocking.block_m);
  const auto [column_block, column] = out.split(out.axis(2), blocking.block_n);
  out.reorder({row_block, column_block, row, column});
  out.parallel(out.fuse({out.axis(0), row_block, column_block}));
  const Loop step = out.tensorize(row, column, blocking.tile);
  if (blocking.streams_b) out.pipeline(step, 2);
  schedule.pack(1);
}

bool suits_gemm(const Node& node, const GemmSizes& sizes) {
  return compute_type(node.result().dtype()) == DType::kF32 && sizes.k != 0 &&
         product(node.result().shape()) != 0;
}

bool can_pack(const Node& node, const GemmSizes& sizes) {
  return exact_float_type(node.operands[1]) && sizes.batch.constant();
}

/// Half floats are widened as they are read. Weights that come from memory are worth that wherever
/// it changes none of them.
DType choose_stored_type(const GemmForm& form, const Target& target) {
  const Value weights = form.node->operands[1];
  const DType type = exact_float_type(weights).value_or(DType::kF32);
  if (type != DType::kF32 || !form.is_b_packable) return type;
  if (target.precision == Precision::kBf16) return DType::kBF16;
  if (stays_in_l2(form.sizes, target.lanes, target)) return type;
  if (is_exact_in(DType::kBF16, weights)) return DType::kBF16;
  const bool converts_f16 = target.lanes >= 8 || target.archs[0] == "aarch64";
  return converts_f16 && is_exact_in(DType::kF16, weights) ? DType::kF16 : type;
}

std::vector<KernelPlan> plan_blockings(const GemmForm& form, const Target& target) {
  const DType stored = choose_stored_type(form, target);
  std::vector<KernelPlan> plans;
  for (const auto& blocking :
       GemmBlocking::candidates(form.sizes, form.run, form.is_b_packable, target)) {
    const auto decide = [&](Schedule& schedule) { schedule_gemm(schedule, blocking); };
    KernelPlan& plan = plans.emplace_back(plan_gemm(form, target, decide, tensorize));
    plan.config = blocking.describe();
    if (plan.inputs[1].packing) plan.inputs[1].packing->dtype = stored;
  }
  return plans;
}

bool needs_padded_copy(const ConvForm& form, const ConvInput& input) {
  const Indices at = make_variables({form.sizes().batch, form.sizes().m});
  if (reads_padding(form)) return true;
  const Index k = Index::variable("k", run_in_window(form));
  return product(form.window()) != 1 &&
         !is_contiguous_load(windows_of(form, input)(at[0], at[1], k), k);
}

}  // namespace

std::vector<KernelPlan> plan_matmul(const Node& node, const Target& target) {
  const GemmSizes sizes = MatmulForm(node).sizes();
  if (!suits_gemm(node, sizes)) return {};
  return plan_blockings(matmul_as_gemm(node, can_pack(node, sizes)), target);
}

std::vector<KernelPlan> plan_conv(const Node& node, const Target& target) {
  const ConvForm form(node);
  const GemmSizes sizes = form.sizes();
  if (!suits_gemm(node, sizes)) return {};
  const auto b = [form](Index group, Index k, Index column) {
    return operand_expr(0, DType::kF32, form.weight_indices(group, k, column));
  };
  const auto connect = [form, &node](KernelBuilder& kernel, Ports& ports, GemmOperands& operands) {
    ConvInput input = [&](const Indices& at) { return ports.in(0, at); };
    if (needs_padded_copy(form, input)) {
      input = copy_with_padding(kernel, input, node.operands[0].shape(),
                                form.geometry().pads_before, form.geometry().pads_after);
    }
    operands.a = windows_of(form, input);
    operands.store = [&](Index group, Index row, Index column, Expr value) {
      ports.out(form.result_indices(group, row, column), value);
    };
  };
  std::vector<KernelPlan> plans = plan_blockings(
      {&node, sizes, run_in_window(form), can_pack(node, sizes), b, connect}, target);
  for (KernelPlan& plan : plans) plan.result_order = channels_last(node.result().rank());
  return plans;
}

}  // namespace tecc::cpu
