// Matmul of doubles. The loop IR has no vectors of them, so the register tile is an intrinsic.
#include "codegen/common/matrix_forms.h"
#include "codegen/cpu/intrinsics.h"
#include "codegen/cpu/kernels/kernels.h"
#include "codegen/cpu/tiles/register_tile.h"

namespace tecc::cpu {
namespace {

constexpr int64_t kTileRows = 6;  // as in multiply_doubles
// Each task copies both operands, which is little beside the work on so large a block.
constexpr int64_t kMostBlockRows = 96;
constexpr int64_t kBlockColumns = 128;
constexpr int64_t kLeastProducts = 1024;

void build(KernelBuilder& kernel, Ports& ports, const MatmulForm& form, int64_t width) {
  const GemmSizes sizes = form.sizes();
  const Index k = sizes.k;
  const RowBlocks blocks = RowBlocks::even(sizes.m, kMostBlockRows, kTileRows);
  const Buffer* a = kernel.allocate("a_block", DType::kF64, Scope::kScratch, blocks.block * k);
  const Buffer* b = kernel.allocate("b_panel", DType::kF64, Scope::kScratch, k * width);
  const Buffer* c = kernel.allocate("c_tile", DType::kF64, Scope::kScratch, kTileRows * width);
  const Shape tasks{sizes.batch, blocks.count(), ceildiv(sizes.n, kBlockColumns)};
  kernel.loop("task", product(tasks), LoopKind::kParallel, [&](Index task) {
    const Indices place = delinearize(task, tasks);
    const Index batch = place[0];
    const RowBlocks::Block block = blocks.open(kernel, place[1]);
    const Index tiles = ceildiv(block.rows, kTileRows);
    // Past the edges, the last row and column are repeated.
    kernel.loop("row", tiles * kTileRows, [&](Index row) {
      const Index source = min(block.first + row, sizes.m - 1);
      kernel.loop("k", k, [&](Index step) {
        kernel.store(a, row * k + step, ports.in(0, form.a_indices(batch, source, step)));
      });
    });
    const Index columns = part_size(sizes.n, kBlockColumns, place[2]);
    kernel.loop("panel", ceildiv(columns, width), [&](Index panel) {
      const Index first = kernel.let("first", place[2] * kBlockColumns + panel * width, sizes.n);
      kernel.loop("k", k, [&](Index step) {
        kernel.loop("column", width, LoopKind::kUnrolled, [&](Index column) {
          const Indices at = form.b_indices(batch, step, min(first + column, sizes.n - 1));
          kernel.store(b, step * width + column, ports.in(1, at));
        });
      });
      kernel.loop("tile", tiles, [&](Index tile) {
        kernel.call(intrinsics::multiply_doubles,
                    {address_of(c), address_of(a, tile * kTileRows * k), address_of(b), k});
        kernel.loop("row", part_size(block.rows, kTileRows, tile), [&](Index row) {
          kernel.loop("column", min(width, sizes.n - first), [&](Index column) {
            const Index own_row = block.first + tile * kTileRows + row;
            ports.out(form.result_indices(batch, own_row, first + column),
                      load(c, row * width + column));
          });
        });
      });
    });
  });
}

}  // namespace

std::vector<KernelPlan> plan_double_gemm(const Node& node, const Target& target) {
  const MatmulForm form(node);
  const GemmSizes sizes = form.sizes();
  if (node.result().dtype() != DType::kF64 || sizes.batch == 0 ||
      (sizes.m * sizes.n * sizes.k).upper_bound() < kLeastProducts) {
    return {};
  }
  KernelPlan plan;
  plan.inputs[0].takes_expression = true;
  plan.build = [form, width = target.lanes](KernelBuilder& kernel, Ports& ports) {
    build(kernel, ports, form, width);
  };
  return {plan};
}

}  // namespace tecc::cpu
