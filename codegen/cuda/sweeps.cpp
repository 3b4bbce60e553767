// Pointwise and row kernels. Neighbouring threads always take neighbouring elements.
#include <algorithm>
#include <bit>

#include "codegen/cuda/gpus.h"
#include "codegen/cuda/kernels.h"
#include "ir/ops/ops.h"

namespace tecc::cuda {
namespace {

constexpr int64_t kBlockThreads = 128;
constexpr int64_t kSectorBytes = 32;
// A sweep of so few steps is unrolled, so that later sweeps find its loads in registers.
constexpr int64_t kMostUnrolledSteps = 8;

struct Access {
  const Buffer* buffer;
  Index address;
};

/// The loads and stores of tensors.
std::vector<Access> accesses_of(const Sweeps& sweeps) {
  std::vector<Access> accesses;
  const auto add_load = [&](Expr part) {
    if (part->kind == ExprKind::kLoad && part->buffer->scope == Scope::kGlobal)
      accesses.push_back({part->buffer, part->indices[0]});
  };
  for (const Reduction& reduction : sweeps.reductions) visit(reduction.value, add_load);
  for (const Output& output : concatenated(sweeps.row_outputs, sweeps.element_outputs)) {
    accesses.push_back({output.buffer, output.address});
    visit(output.value, add_load);
  }
  return accesses;
}

/// Whether every access along `variable` would move whole aligned vectors. If one would not, single
/// elements are better, since they use all of each sector.
bool suits_vectors(const Sweeps& sweeps, Index variable) {
  const Index lane = Index::variable("lane", kLanes);
  const Index vector = Index::variable("vector", ceildiv(variable.extent(), kLanes));
  return std::ranges::all_of(accesses_of(sweeps), [&](const Access& access) {
    const Index address = substitute(access.address, {{variable, vector * kLanes + lane}});
    if (!mentions(address, lane)) return true;
    return compute_type(access.buffer->type) == DType::kF32 &&
           stride_of(address, lane) == Index(1) && is_multiple(address - lane, kLanes);
  });
}

/// The points of some variables in runs of `width`, one for a thread at a time.
struct Runs {
  Indices variables;
  int64_t width = 1;

  Index points() const { return product(extents_of(variables)); }
  Index count() const { return ceildiv(points(), width); }

  /// Runs `body` for each point of `run`, which may be past the last.
  void for_each_point(KernelBuilder& kernel, Index run,
                      const std::function<void(const Substitution&)>& body) const {
    const auto at_lane = [&](Index lane) { body(unflatten(run * width + lane, variables)); };
    const Index whole = floordiv(points(), width);
    kernel.when(less(run, whole), [&] { kernel.loop("lane", width, LoopKind::kVector, at_lane); });
    if (is_multiple(points(), width)) return;
    kernel.when(equal(run, whole), [&] { kernel.loop("lane", mod(points(), width), at_lane); });
  }
};

Runs runs_along_memory(const Sweeps& sweeps, const Indices& variables) {
  if (variables.empty()) return {};
  const Index last = variables.back();
  const bool divides = variables.size() == 1 || is_multiple(last.extent(), kLanes);
  return {variables, divides && suits_vectors(sweeps, last) ? kLanes : 1};
}

int64_t power_of_two_near(int64_t wanted, int64_t least, int64_t most) {
  const auto bounded = static_cast<uint64_t>(std::clamp(wanted, std::max<int64_t>(least, 1), most));
  return static_cast<int64_t>(std::bit_ceil(bounded));
}

void store_all(KernelBuilder& kernel, const std::vector<Output>& outputs, const Substitution& at) {
  for (const Output& output : outputs)
    kernel.store(output.buffer, substitute(output.address, at), substitute(output.value, at));
}

void lower_pointwise(KernelBuilder& kernel, const Sweeps& sweeps) {
  const Runs runs = runs_along_memory(sweeps, sweeps.outer);
  kernel.loop("run", runs.count(), LoopKind::kParallel, [&](Index run) {
    runs.for_each_point(kernel, run,
                        [&](const Substitution& at) { store_all(kernel, sweeps.row_outputs, at); });
  });
}

/// How a block shares out its rows, and each row among its threads.
struct RowTeam {
  Runs runs;
  int64_t threads_per_row;
  int64_t rows_per_block;
  LoopKind along_row;
  LoopKind across_rows;
};

RowTeam team_along_memory(const Sweeps& sweeps, Index rows) {
  const Runs runs = runs_along_memory(sweeps, sweeps.inner);
  const int64_t length = typical_value(runs.count());
  // Few rows get more threads each, to have more loads in flight.
  const int64_t steps = typical_value(rows) < 4 * kMultiprocessors ? 2 : kMostUnrolledSteps;
  const int64_t least = runs.count().constant() ? std::min(length, kWarpSize) : kWarpSize;
  const int64_t threads = power_of_two_near((length + steps - 1) / steps, least, kMostThreads);
  const int64_t together = std::max<int64_t>(kBlockThreads / threads, 1);
  return {runs, threads, together, LoopKind::kThreadX, LoopKind::kThreadY};
}

RowTeam team_across_memory(const Sweeps& sweeps, Index rows) {
  int64_t rows_per_sector = 1;
  for (const Access& access : accesses_of(sweeps))
    rows_per_sector = std::max(rows_per_sector, kSectorBytes / byte_size(access.buffer->type));
  const Runs runs{sweeps.inner};
  const int64_t together =
      power_of_two_near(typical_value(rows) / (2 * kMultiprocessors), rows_per_sector, kWarpSize);
  const int64_t threads = power_of_two_near(typical_value(runs.count()) / kMostUnrolledSteps, 1,
                                            kMostThreads / together);
  return {runs, threads, std::max(together, kBlockThreads / threads), LoopKind::kThreadY,
          LoopKind::kThreadX};
}

/// One thread's part in a row. `sweeps` has no outer variables left.
void lower_row(KernelBuilder& kernel, const Sweeps& sweeps, const RowTeam& team, Index member) {
  const Index steps = ceildiv(team.runs.count(), team.threads_per_row);
  const bool is_short = steps.constant() && steps.value() <= kMostUnrolledSteps;
  const auto sweep = [&](const std::function<void(const Substitution&)>& body) {
    kernel.loop("step", steps, is_short ? LoopKind::kUnrolled : LoopKind::kSerial, [&](Index step) {
      team.runs.for_each_point(kernel, step * team.threads_per_row + member, body);
    });
  };
  for (const auto& [total, combiner, value] : sweeps.reductions) {
    kernel.add({.kind = StmtKind::kAllocate, .buffer = total});
    kernel.store(total, 0, constant_expr(total->type, identity_of(combiner, total->type)));
    sweep([&](const Substitution& at) {
      kernel.accumulate(total, 0, combiner, substitute(value, at));
    });
    kernel.all_reduce(total, 0, combiner, team.along_row);
  }
  if (!sweeps.row_outputs.empty())
    kernel.when(equal(member, Index(0)), [&] { store_all(kernel, sweeps.row_outputs, {}); });
  if (!sweeps.element_outputs.empty())
    sweep([&](const Substitution& at) { store_all(kernel, sweeps.element_outputs, at); });
}

void lower_rows(KernelBuilder& kernel, const Sweeps& sweeps) {
  const Index rows = product(extents_of(sweeps.outer));
  const RowTeam team = sweeps.rows_are_contiguous ? team_along_memory(sweeps, rows)
                                                  : team_across_memory(sweeps, rows);
  kernel.loop("band", ceildiv(rows, team.rows_per_block), LoopKind::kBlockX, [&](Index band) {
    kernel.loop("row_in_band", team.rows_per_block, team.across_rows, [&](Index row_in_band) {
      kernel.loop("member", team.threads_per_row, team.along_row, [&](Index member) {
        const Index position = band * team.rows_per_block + row_in_band;
        kernel.when(less(position, rows), [&] {
          const Index row = kernel.let("row", position, rows);
          lower_row(kernel, substitute(sweeps, unflatten(row, sweeps.outer)), team, member);
        });
      });
    });
  });
}

}  // namespace

void lower_sweeps(KernelBuilder& kernel, const Sweeps& sweeps) {
  if (sweeps.inner.empty()) return lower_pointwise(kernel, sweeps);
  lower_rows(kernel, sweeps);
}

}  // namespace tecc::cuda
