#include "codegen/cuda/quantized/code_gemm.h"

#include "codegen/common/matrix_forms.h"
#include "codegen/cuda/quantized/code_layout.h"
#include "codegen/cuda/tiles/gemm.h"
#include "ir/ops/ops.h"

namespace tecc::cuda {
namespace {

/// The launch, with a block for each tile and each share of K.
void launch_blocks(KernelBuilder& kernel, Ports& ports, const GemmForm& form,
                   const GemmTiling& tiling, const TileCode& code) {
  GemmOperands operands;
  form.connect(kernel, ports, operands);
  const Shape tiles{ceildiv(form.sizes.m, tiling.block_m), ceildiv(form.sizes.n, tiling.block_n)};
  const Indices grid = make_variables({code.splits(), form.sizes.batch, product(tiles)}, "block");
  const Index batch = grid[1];
  const Indices place = delinearize(grid[2], tiles);
  GemmBlock block{.batch = batch,
                  .row_block = place[0],
                  .column_block = place[1],
                  .a = std::bind_front(operands.a, batch),
                  .b = std::bind_front(operands.b, batch),
                  .store = std::bind_front(operands.store, batch),
                  .any_a = operands.a,
                  .any_b = operands.b,
                  .thread = Index::variable("thread", code.threads()),
                  .split = grid[0]};
  if (form.is_b_packable) {
    block.packed_b = [&](const Indices& at) { return ports.in(1, concatenated({batch}, at)); };
  }
  const KernelBuilder::Body body = code.prepare(kernel, block);
  const auto bind = [&](Index variable, LoopKind kind, const KernelBuilder::Body& inner) {
    variable == 0 ? inner() : kernel.loop(variable, kind, inner);
  };
  bind(block.split, LoopKind::kBlockZ, [&] {
    bind(batch, LoopKind::kBlockY, [&] {
      bind(grid[2], LoopKind::kBlockX, [&] { bind(block.thread, LoopKind::kThreadX, body); });
    });
  });
}

KernelPlan plan_integers(const GemmForm& form, const GemmTiling& tiling, const Target& target) {
  const std::shared_ptr<const TileCode> code = tensorize(block_gemm(form, tiling), target);
  KernelPlan plan{tiling.describe()};
  if (form.is_b_packable) {
    const Index batch = make_variables({form.sizes.batch})[0];
    Packing packing = code->pack(std::bind_front(form.b, batch));
    packing.axes = concatenated({batch}, packing.axes);
    plan.inputs[1].packing = packing;
  }
  plan.build = [=](KernelBuilder& kernel, Ports& ports) {
    launch_blocks(kernel, ports, form, tiling, *code);
  };
  return plan;
}

KernelPlan plan_unpacking(const GemmForm& form, const GemmTiling& tiling, const Target& target) {
  const CodeLayout layout(*form.node, *tiling.instruction);
  KernelPlan plan{tiling.describe(), layout.ports()};
  plan.inputs[0].is_rounded = tiling.instruction->operands != DType::kF32;
  plan.build = [=](KernelBuilder& kernel, Ports& ports) {
    const auto decoder = [&](const ThreadBlock& threads, Index batch, Span columns,
                             int64_t step_k) {
      columns.first =
          chosen_matrix(kernel, ports, *form.node, batch) * form.sizes.n + columns.first;
      return layout.tile(kernel, ports, threads, columns, step_k);
    };
    const auto code = tensorize_encoded(block_gemm(form, tiling), target, decoder);
    launch_blocks(kernel, ports, form, tiling, *code);
  };
  return plan;
}

}  // namespace

bool multiplies_codes(const Node& node) {
  return is_integer_contraction(node) || node.is("quantized_matmul");
}

KernelPlan plan_tiling_of_codes(const GemmForm& form, const GemmTiling& tiling,
                                const Target& target) {
  return (is_integer_contraction(*form.node) ? plan_integers : plan_unpacking)(form, tiling,
                                                                               target);
}

}  // namespace tecc::cuda
