// Matmul and convolution on the blocked matrix product.
#include "codegen/cpu/gemm.h"
#include "codegen/cpu/kernels.h"
#include "ir/evaluator.h"

namespace tecc::cpu {
namespace {

bool is_float_product(const Node& node) {
  return compute_type(node.result().dtype()) == DType::kF32;
}

/// The plan of a product whose second operand has the element `b_indices(batch, k, column)`.
/// `connect` supplies the first operand and the result.
KernelPlan plan_gemm(const Node& node, const Target& target, const GemmSizes& sizes,
                     const std::function<Indices(Index, Index, Index)>& b_indices,
                     const std::function<void(KernelBuilder&, Ports&, GemmOperands&)>& connect) {
  const GemmBlocking blocking = GemmBlocking::choose(sizes, target);
  KernelPlan plan{blocking.describe()};
  plan.inputs[0].takes_expression = true;
  const bool is_packed = is_constant(node.operands[1]) && sizes.batch.constant();
  if (is_packed) {
    plan.inputs[1].packing =
        pack_for_gemm(sizes, blocking, [&](Index batch, Index k, Index column) {
          return operand_expr(0, DType::kF32, b_indices(batch, k, column));
        });
  } else {
    plan.inputs[1].takes_expression = true;
  }
  plan.build = [=](KernelBuilder& kernel, Ports& ports) {
    GemmOperands operands;
    if (is_packed) {
      operands.packed_b = [&](const Indices& indices) { return ports.in(1, indices); };
    } else {
      operands.b = [&](Index batch, Index k, Index column) {
        return ports.in(1, b_indices(batch, k, column));
      };
    }
    connect(kernel, ports, operands);
    build_gemm(kernel, sizes, blocking, operands);
  };
  return plan;
}

/// Whether the kernel can read the rows of a where they are.
bool can_read_in_place(const GemmSizes& sizes, const BatchElement& a) {
  const Indices at = make_variables({sizes.batch, sizes.rows});
  const Index k = Index::variable("k", sizes.depth);
  return is_contiguous_load(a(at[0], at[1], k), k);
}

void copy_run(KernelBuilder& kernel, const Buffer* buffer, Index offset, Index count,
              const std::function<Expr(Index)>& element) {
  kernel.loop("k", count, LoopKind::kVector,
              [&](Index k) { kernel.store(buffer, offset + k, element(k)); });
}

/// Copies the window of one output pixel, with zeros for the padding.
void copy_window(KernelBuilder& kernel, Ports& ports, const ConvForm& form, Index group, Index row,
                 const Buffer* buffer, Index offset) {
  const Indices tap = make_variables(form.window(), "tap");
  kernel.loops(tap, [&] {
    const Index start = offset + linearize(tap, form.window()) * form.channels();
    const auto input = [&](Index channel) {
      return ports.in(0, form.input_indices(group, row, tap, channel));
    };
    kernel.when(
        form.is_inside(form.input_indices(group, row, tap, 0)),
        [&] { copy_run(kernel, buffer, start, form.channels(), input); },
        [&] {
          copy_run(kernel, buffer, start, form.channels(),
                   [](Index) { return literal(DType::kF32, 0); });
        });
  });
}

}  // namespace

std::vector<KernelPlan> plan_matmul(const Node& node, const Target& target) {
  if (!is_float_product(node)) return {};
  const MatmulForm form(node);
  const auto b_indices = [=](Index batch, Index k, Index column) {
    return form.b_indices(batch, k, column);
  };
  const auto connect = [=](KernelBuilder& kernel, Ports& ports, GemmOperands& operands) {
    operands.a = [&](Index batch, Index row, Index k) {
      return ports.in(0, form.a_indices(batch, row, k));
    };
    operands.store = [&](Index batch, Index row, Index column, Expr value) {
      ports.out(form.result_indices(batch, row, column), value);
    };
    if (can_read_in_place(form.sizes(), operands.a)) return;
    operands.copy_row = [&](Index batch, Index row, const Buffer* buffer, Index offset) {
      copy_run(kernel, buffer, offset, form.sizes().depth,
               [&](Index k) { return operands.a(batch, row, k); });
    };
  };
  return {plan_gemm(node, target, form.sizes(), b_indices, connect)};
}

std::vector<KernelPlan> plan_conv(const Node& node, const Target& target) {
  if (!is_float_product(node)) return {};
  const ConvForm form(node);
  const auto b_indices = [=](Index group, Index k, Index column) {
    return form.weight_indices(group, k, column);
  };
  const auto connect = [=](KernelBuilder& kernel, Ports& ports, GemmOperands& operands) {
    operands.store = [&](Index group, Index row, Index column, Expr value) {
      ports.out(form.result_indices(group, row, column), value);
    };
    operands.a = [&](Index group, Index row, Index channel) {
      const Indices indices =
          form.input_indices(group, row, Indices(form.window().size(), 0), channel);
      return if_then_else(form.is_inside(indices), ports.in(0, indices), literal(DType::kF32, 0));
    };
    if (product(form.window()) == 1 && can_read_in_place(form.sizes(), operands.a)) return;
    operands.copy_row = [&](Index group, Index row, const Buffer* buffer, Index offset) {
      copy_window(kernel, ports, form, group, row, buffer, offset);
    };
  };
  KernelPlan plan = plan_gemm(node, target, form.sizes(), b_indices, connect);
  // A larger window would compute each element of a fused producer once per tap.
  plan.inputs[0].takes_expression = product(form.window()) == 1;
  plan.result_order = channels_last(node.result().rank());
  return {plan};
}

}  // namespace tecc::cpu
