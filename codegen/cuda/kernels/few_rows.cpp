// A few rows times a constant matrix. Reading the weights is all the cost, so each is read once, by
// threads that run along a column's K.
#include <algorithm>
#include <bit>

#include "codegen/common/matrix_forms.h"
#include "codegen/cuda/kernels/kernels.h"
#include "codegen/cuda/kernels/matmul.h"
#include "codegen/cuda/tiles/warp_mma.h"
#include "ir/eval/evaluator.h"

namespace tecc::cuda {
namespace {

constexpr int64_t kLeastK = 32;
constexpr int64_t kBlockThreads = 256;
// Enough loads in flight to fill the widest memory bus. Tuning files name what follows from it.
constexpr int64_t kWantedThreads = 132 << 10;
// So many columns share one read of the rows, which lie in shared memory if they fit.
constexpr int64_t kLeastColumns = 16;
constexpr int64_t kMostStagedFloats = 12 << 10;
constexpr int64_t kMostUnrolledSteps = 8;

/// The threads that share a column.
int64_t choose_threads_per_column(const GemmSizes& sizes) {
  const int64_t vectors = ceildiv(sizes.k, kLanes).value();
  const int64_t columns = (sizes.batch * sizes.n).value();
  const int64_t wanted = std::max(kWantedThreads / columns, kWarpSize);
  const int64_t most = std::min({wanted, std::max<int64_t>(vectors / 2, 8), kBlockThreads});
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(most)));
}

using RowReader = std::function<Expr(Index batch, Index row, Index k)>;

RowReader stage_rows(KernelBuilder& kernel, Ports& ports, const MatmulForm& form, Index thread,
                     int64_t threads) {
  const GemmSizes sizes = form.sizes();
  const auto given = [&](Index batch, Index row, Index k) {
    return ports.in(0, form.a_indices(batch, row, k));
  };
  const int64_t rows = std::min(sizes.m.upper_bound(), kFewRows);
  const int64_t pitch = round_up(sizes.k, kLanes).value();
  if (sizes.batch != 1 || rows * pitch > kMostStagedFloats) return given;
  const Buffer* staged = kernel.allocate("rows", DType::kF32, Scope::kShared, rows * pitch);
  for (int64_t row = 0; row < rows; ++row) {
    kernel.when(less(Index(row), sizes.m), [&] {
      kernel.loop("pass", ceildiv(pitch, threads), [&](Index pass) {
        const Index k = pass * threads + thread;
        kernel.when(less(k, Index(pitch)), [&] {
          kernel.store(staged, row * pitch + k,
                       if_then_else(less(k, sizes.k), given(0, row, k), literal(DType::kF32, 0)));
        });
      });
    });
  }
  kernel.barrier();
  return [=](Index, Index row, Index k) { return load(staged, row * pitch + k); };
}

void build_column(KernelBuilder& kernel, Ports& ports, const MatmulForm& form, const RowReader& a,
                  const WeightReader& weight, Index batch, Index column, Index member) {
  const GemmSizes sizes = form.sizes();
  const int64_t per_column = member.extent().value();
  const int64_t steps = ceildiv(sizes.k, per_column * kLanes).value();
  std::vector<const Buffer*> totals;
  for (int64_t row = 0; row < std::min(sizes.m.upper_bound(), kFewRows); ++row) {
    totals.push_back(kernel.allocate("total", DType::kF32, Scope::kRegister));
    kernel.store(totals.back(), 0, literal(DType::kF32, 0));
  }
  const auto for_each_row = [&](const std::function<void(Index, const Buffer*)>& body) {
    for (int64_t row = 0; row < std::ssize(totals); ++row) {
      kernel.when(less(Index(row), sizes.m), [&] { body(row, totals[row]); });
    }
  };
  const LoopKind kind = steps <= kMostUnrolledSteps ? LoopKind::kUnrolled : LoopKind::kSerial;
  kernel.loop("step", steps, kind, [&](Index step) {
    kernel.loop("lane", kLanes, LoopKind::kVector, [&](Index lane) {
      const Index k = (step * per_column + member) * kLanes + lane;
      for (int64_t row = 0; row < std::ssize(totals); ++row) {
        const Expr exists = less(k, sizes.k) && less(Index(row), sizes.m);
        const auto or_zero = [&](Expr x) { return if_then_else(exists, x, literal(x.type(), 0)); };
        kernel.multiply_add(totals[row], 0, or_zero(a(batch, row, k)),
                            or_zero(weight(ports, batch, k, column)));
      }
    });
  });
  for_each_row([&](Index row, const Buffer* total) {
    kernel.all_reduce(total, 0, Fn::kAdd, LoopKind::kThreadX);
    kernel.when(equal(member, Index(0)),
                [&] { ports.out(form.result_indices(batch, row, column), load(total)); });
  });
}

}  // namespace

Expr has_few_rows(const Node& node) {
  const GemmSizes sizes = MatmulForm(node).sizes();
  if (compute_type(node.result().dtype()) != DType::kF32 || !is_constant(node.operands[1]) ||
      !sizes.batch.constant() || product(node.result().shape()) == 0 || sizes.k.value() < kLeastK) {
    return boolean(false);
  }
  return less_equal(sizes.m, Index(kFewRows));
}

KernelBuild build_few_rows(const Node& node, const WeightReader& weight) {
  return [form = MatmulForm(node), has_few = has_few_rows(node), weight](KernelBuilder& kernel,
                                                                         Ports& ports) {
    const GemmSizes sizes = form.sizes();
    const Index columns = sizes.batch * sizes.n;
    // Beside the GEMM's variants, no tuning file names the count.
    const int64_t most = has_few == boolean(true) ? kBlockThreads : kMostThreads / kLeastColumns;
    const int64_t per_column = std::min(choose_threads_per_column(sizes), most);
    const int64_t together =
        std::clamp(kLeastColumns, kBlockThreads / per_column, kMostThreads / per_column);
    kernel.loop("band", ceildiv(columns, together), LoopKind::kBlockX, [&](Index band) {
      kernel.loop("column_in_band", together, LoopKind::kThreadY, [&](Index column_in_band) {
        kernel.loop("member", per_column, LoopKind::kThreadX, [&](Index member) {
          const RowReader a = stage_rows(kernel, ports, form, column_in_band * per_column + member,
                                         together * per_column);
          const Index position = band * together + column_in_band;
          kernel.when(less(position, columns), [&] {
            const Indices at =
                delinearize(kernel.let("column", position, columns), {sizes.batch, sizes.n});
            build_column(kernel, ports, form, a, weight, at[0], at[1], member);
          });
        });
      });
    });
  };
}

std::vector<KernelPlan> plan_few_rows(const Node& node, const Target& target) {
  if (has_few_rows(node) != boolean(true)) return {};
  const MatmulForm form(node);
  const GemmSizes sizes = form.sizes();
  KernelPlan plan{cat(choose_threads_per_column(sizes), " threads per column")};
  const Indices axes = make_variables({sizes.batch, sizes.n, round_up(sizes.k, kLanes)});
  const Expr weight = operand_expr(0, DType::kF32, form.b_indices(axes[0], axes[2], axes[1]));
  plan.inputs[1].packing = {instruction_for(node.result().dtype(), target).operands, axes,
                            if_then_else(less(axes[2], sizes.k), weight, literal(DType::kF32, 0))};
  plan.build = build_few_rows(node, [](Ports& ports, Index batch, Index k, Index column) {
    return ports.in(1, {batch, column, k});
  });
  return {plan};
}

}  // namespace tecc::cuda
