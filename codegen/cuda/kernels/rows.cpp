// Row kernels: reductions, softmax and the norms.
#include <algorithm>
#include <bit>

#include "codegen/cuda/gpus.h"
#include "codegen/cuda/kernels/kernels.h"
#include "codegen/cuda/tiles/runs.h"

namespace tecc::cuda {
namespace {

constexpr int64_t kBlockThreads = 128;
constexpr int64_t kSectorBytes = 32;
// A sweep over so few elements is unrolled, and they are held in registers for all sweeps.
constexpr int64_t kMostHeldElements = 32;
constexpr int64_t kUsualSteps = kMostHeldElements / kLanes;
// A row is spread over several blocks only if each then has this many runs, and there are enough
// of them to pay for a launch per sweep.
constexpr int64_t kRunsPerPart = 8 * kMostThreads;
constexpr int64_t kLeastParts = 4;
constexpr int64_t kThreadsPerPart = 256;

int64_t power_of_two_near(int64_t wanted, int64_t least, int64_t most) {
  const auto bounded = static_cast<uint64_t>(std::clamp(wanted, std::max<int64_t>(least, 1), most));
  return static_cast<int64_t>(std::bit_ceil(bounded));
}

/// How a block shares out its rows, and each row among its threads.
struct RowThreads {
  Runs runs;
  int64_t threads_per_row;
  int64_t rows_per_block;
  LoopKind along_row;
  LoopKind across_rows;
};

RowThreads threads_along_memory(const Sweeps& sweeps, Index rows, int64_t multiprocessors) {
  const Runs runs = runs_along_memory(sweeps, sweeps.inner);
  const int64_t length = typical_value(runs.count());
  // Few rows get more threads each, to have more loads in flight.
  const int64_t steps = typical_value(rows) < 4 * multiprocessors ? 2 : kUsualSteps;
  const int64_t least = runs.count().constant() ? std::min(length, kWarpSize) : kWarpSize;
  const int64_t threads = power_of_two_near((length + steps - 1) / steps, least, kMostThreads);
  const int64_t together = std::max<int64_t>(kBlockThreads / threads, 1);
  return {runs, threads, together, LoopKind::kThreadX, LoopKind::kThreadY};
}

RowThreads threads_across_memory(const Sweeps& sweeps, Index rows, int64_t multiprocessors) {
  int64_t rows_per_sector = 1;
  for (const Access& access : accesses_of(sweeps)) {
    rows_per_sector = std::max(rows_per_sector, kSectorBytes / byte_size(access.buffer->type));
  }
  const Runs runs{sweeps.inner};
  const int64_t together =
      power_of_two_near(typical_value(rows) / (2 * multiprocessors), rows_per_sector, kWarpSize);
  const bool rows_fill_gpu = typical_value(rows) >= kMostThreads * multiprocessors;
  const int64_t wanted = rows_fill_gpu ? typical_value(ceildiv(runs.count(), kMostHeldElements))
                                       : typical_value(runs.count()) / kUsualSteps;
  const int64_t threads = power_of_two_near(wanted, 1, kMostThreads / together);
  return {runs, threads, std::max(together, kBlockThreads / threads), LoopKind::kThreadY,
          LoopKind::kThreadX};
}

/// One thread's share of a row.
struct Share {
  const RowThreads& mapping;
  Sweeps sweeps;  // with no outer variables left
  Index row;
  Expr is_own_row;  // false in the threads that fill up the last block, and repeat the last row
  Index member;
  Index part;  // among the blocks that share the row
  Index held_step = Index::variable("step", kMostHeldElements);  // stands for a sweep's own

  Index parts() const { return extents_of({part})[0]; }
  Index steps() const { return ceildiv(mapping.runs.count(), parts() * mapping.threads_per_row); }
  bool is_short() const {
    return steps().constant() && steps().value() * mapping.runs.width <= kMostHeldElements;
  }

  void sweep(KernelBuilder& kernel, const std::function<void(const Substitution&)>& body) const {
    const LoopKind kind = is_short() ? LoopKind::kUnrolled : LoopKind::kSerial;
    kernel.loop("step", steps(), kind, [&](Index step) {
      const Index run = (step * parts() + part) * mapping.threads_per_row + member;
      mapping.runs.for_each_point(kernel, run, [&](Substitution at) {
        at[held_step] = step;
        body(at);
      });
    });
  }

  /// The same share, with its first reads fetched into registers now. No compiler would keep them
  /// across a barrier, or move them above one.
  Share holding_reads(KernelBuilder& kernel) const {
    const Runs& runs = mapping.runs;
    if (!is_short() || sweeps.element_outputs.empty() || !is_multiple(runs.points(), runs.width)) {
      return *this;
    }
    Share share = *this;
    std::vector<Expr*> values;
    for (Reduction& reduction : share.sweeps.reductions) values.push_back(&reduction.value);
    for (Output& output : share.sweeps.element_outputs) values.push_back(&output.value);
    Exprs given;
    for (const Expr* value : values) given.push_back(*value);

    const int64_t size = steps().value() * runs.width;
    const Index own = held_step * runs.width + mod(runs.variables.back(), runs.width);
    int64_t room = kMostHeldElements;
    for (const Expr read : certain_reads(given)) {
      if (size > room || !mentions(read, runs.variables.back())) continue;
      room -= size;
      const Buffer* held = kernel.allocate("held", read.type(), Scope::kRegister, size);
      sweep(kernel, [&](const Substitution& at) {
        kernel.store(held, substitute(own, at), substitute(read, at));
      });
      for (Expr* value : values) {
        *value =
            replace(*value, [&](Expr part) { return part == read ? load(held, own) : Expr(); });
      }
    }
    return share;
  }

  /// Gives every member the totals of what `add` accumulates in all of them.
  void combine(KernelBuilder& kernel, const Reductions& reductions,
               const KernelBuilder::Body& add) const {
    for (const Reduction& reduction : reductions) {
      const DType type = reduction.total->type;
      kernel.add({.kind = StmtKind::kAllocate, .buffer = reduction.total});
      kernel.store(reduction.total, 0, constant_expr(type, identity_of(reduction.combiner, type)));
    }
    add();
    for (const Reduction& reduction : reductions) {
      kernel.all_reduce(reduction.total, 0, reduction.combiner, mapping.along_row);
    }
  }

  void reduce(KernelBuilder& kernel, const Reductions& reductions) const {
    combine(kernel, reductions, [&] {
      sweep(kernel, [&](const Substitution& at) {
        for (const auto& [total, combiner, value] : reductions) {
          kernel.accumulate(total, 0, combiner, substitute(value, at));
        }
      });
    });
  }

  void write_outputs(KernelBuilder& kernel) const {
    kernel.when(is_own_row, [&] {
      if (!sweeps.row_outputs.empty()) {
        kernel.when(equal(member + part, Index(0)),
                    [&] { store_all(kernel, sweeps.row_outputs, {}); });
      }
      if (!sweeps.element_outputs.empty()) {
        sweep(kernel,
              [&](const Substitution& at) { store_all(kernel, sweeps.element_outputs, at); });
      }
    });
  }
};

void for_each_share(KernelBuilder& kernel, const Sweeps& sweeps, const RowThreads& mapping,
                    int64_t parts, const std::function<void(const Share&)>& body) {
  const Index rows = product(extents_of(sweeps.outer));
  kernel.loop("part", parts, LoopKind::kBlockY, [&](Index part) {
    kernel.loop("band", ceildiv(rows, mapping.rows_per_block), LoopKind::kBlockX, [&](Index band) {
      kernel.loop(
          "row_in_band", mapping.rows_per_block, mapping.across_rows, [&](Index row_in_band) {
            kernel.loop("member", mapping.threads_per_row, mapping.along_row, [&](Index member) {
              const Index position = band * mapping.rows_per_block + row_in_band;
              const Index row = kernel.let("row", min(position, rows - 1), rows);
              body({mapping, substitute(sweeps, unflatten(row, sweeps.outer)), row,
                    less(position, rows), member, parts == 1 ? 0 : part});
            });
          });
    });
  });
}

/// A launch for each sweep leaves one partial total per block, which later launches combine.
void lower_long_rows(KernelBuilder& kernel, const Sweeps& sweeps, const RowThreads& mapping,
                     int64_t parts) {
  const Index size = product(extents_of(sweeps.outer)) * parts;
  std::map<const Buffer*, const Buffer*> partials;  // by total
  Reductions done;
  const auto combine_partials = [&](const Share& share) {
    share.combine(kernel, done, [&] {
      for (const Reduction& reduction : done) {
        const Expr partial = load(partials[reduction.total], share.row * parts + share.member);
        kernel.when(less(share.member, Index(parts)),
                    [&] { kernel.store(reduction.total, 0, partial); });
      }
    });
  };
  const std::vector<Reductions> all = by_sweep(sweeps.reductions);
  for (size_t number = 0; number < all.size(); ++number) {
    for_each_share(kernel, sweeps, mapping, parts, [&](const Share& share) {
      combine_partials(share);
      share.reduce(kernel, by_sweep(share.sweeps.reductions).at(number));
      for (const Reduction& reduction : all[number]) {
        const Buffer* total = reduction.total;
        partials[total] = kernel.allocate("partial_totals", total->type, Scope::kGlobal, size);
        kernel.when(share.is_own_row && equal(share.member, Index(0)), [&] {
          kernel.store(partials[total], share.row * parts + share.part, load(total));
        });
      }
    });
    done.insert(done.end(), all[number].begin(), all[number].end());
    kernel.next_launch();
  }
  for_each_share(kernel, sweeps, mapping, sweeps.element_outputs.empty() ? 1 : parts,
                 [&](const Share& share) {
                   combine_partials(share);
                   share.write_outputs(kernel);
                 });
}

}  // namespace

void lower_rows(KernelBuilder& kernel, const Sweeps& sweeps, int64_t multiprocessors) {
  const Index rows = product(extents_of(sweeps.outer));
  const RowThreads mapping = sweeps.rows_are_contiguous
                                 ? threads_along_memory(sweeps, rows, multiprocessors)
                                 : threads_across_memory(sweeps, rows, multiprocessors);
  const int64_t blocks = std::max<int64_t>(typical_value(ceildiv(rows, mapping.rows_per_block)), 1);
  const int64_t parts =
      std::min({2 * multiprocessors / blocks, mapping.threads_per_row,
                typical_value(mapping.runs.count()) * mapping.rows_per_block / kRunsPerPart});
  if (parts >= kLeastParts && blocks < multiprocessors / kLeastParts) {
    if (!sweeps.rows_are_contiguous) return lower_long_rows(kernel, sweeps, mapping, parts);
    // Smaller blocks reach more multiprocessors, and combine their totals sooner.
    RowThreads finer = mapping;
    finer.threads_per_row = kThreadsPerPart;
    return lower_long_rows(kernel, sweeps, finer,
                           std::min(parts * kMostThreads / kThreadsPerPart, kThreadsPerPart));
  }
  for_each_share(kernel, sweeps, mapping, 1, [&](const Share& plain) {
    const Share share = plain.holding_reads(kernel);
    for (const Reductions& some : by_sweep(share.sweeps.reductions)) share.reduce(kernel, some);
    share.write_outputs(kernel);
  });
}

}  // namespace tecc::cuda
