// Pointwise and row kernels.
#include <algorithm>

#include "codegen/cpu/kernels.h"
#include "ir/ops/ops.h"

namespace tecc::cpu {
namespace {

// A task is long enough to pay for finding its place, and short enough to share out evenly.
constexpr int64_t kLeastTaskElements = 256;
constexpr int64_t kRunElements = 2048;
// Columns that are reduced side by side. Wide runs suit the hardware's prefetcher.
constexpr int64_t kMostColumns = 256;
// Rows that are summed before joining the total, which keeps long sums accurate.
constexpr int64_t kRowsPerPartialSum = 256;

Expr identity(const Reduction& reduction) {
  return constant_expr(reduction.total->type,
                       identity_of(reduction.combiner, reduction.total->type));
}

void store_all(KernelBuilder& kernel, const std::vector<Output>& outputs, const Substitution& at) {
  for (const Output& output : outputs) {
    kernel.store(output.buffer, substitute(output.address, at), substitute(output.value, at));
  }
}

/// A variable cut into runs of at most `length`.
struct Runs {
  Index variable;
  Index length;

  Index count() const { return ceildiv(variable.extent(), length); }
  Index first(Index run) const { return run * length; }
  Index size(Index run) const {
    return is_multiple(variable.extent(), length) ? length
                                                  : min(length, variable.extent() - first(run));
  }
};

/// One run where the extent is known to be short, so that the loop over runs disappears.
Runs runs_of(Index variable, int64_t longest) {
  const auto extent = variable.extent().constant();
  return {variable, extent && *extent <= longest ? std::max<int64_t>(*extent, 1) : longest};
}

/// A parallel loop over `leading` and the runs. The body gets the run and where it is.
void for_each_task(KernelBuilder& kernel, const Indices& leading, Index runs,
                   const std::function<void(Index, const Substitution&)>& body) {
  kernel.loop("task", product(extents_of(leading)) * runs, LoopKind::kParallel,
              [&](Index task) { body(mod(task, runs), unflatten(floordiv(task, runs), leading)); });
}

void lower_pointwise(KernelBuilder& kernel, const Sweeps& sweeps) {
  if (sweeps.outer.empty()) return store_all(kernel, sweeps.row_outputs, {});
  const Runs runs = runs_of(sweeps.outer.back(), kRunElements);
  Indices leading = trimmed(sweeps.outer, 0, 1);
  Indices within;
  const auto task_elements = [&] {
    return typical_value(product(extents_of(within)) * runs.variable.extent());
  };
  while (leading.size() > 1 && task_elements() < kLeastTaskElements) {
    within.insert(within.begin(), leading.back());
    leading.pop_back();
  }
  for_each_task(kernel, leading, runs.count(), [&](Index run, Substitution at) {
    kernel.loops(within, [&] {
      kernel.loop("x", runs.size(run), LoopKind::kVector, [&](Index x) {
        at[runs.variable] = runs.first(run) + x;
        store_all(kernel, sweeps.row_outputs, at);
      });
    });
  });
}

void lower_rows(KernelBuilder& kernel, const Sweeps& sweeps) {
  const Runs runs = runs_of(sweeps.inner.back(), kRunElements);
  for_each_task(kernel, sweeps.outer, 1, [&](Index, Substitution at) {
    const auto sweep = [&](const KernelBuilder::Body& body) {
      kernel.loops(trimmed(sweeps.inner, 0, 1), [&] {
        kernel.loop("run", runs.count(), [&](Index run) {
          kernel.loop("x", runs.size(run), LoopKind::kVector, [&](Index x) {
            at[runs.variable] = runs.first(run) + x;
            body();
          });
        });
      });
    };
    for (const Reduction& reduction : sweeps.reductions) {
      kernel.add({.kind = StmtKind::kAllocate, .buffer = reduction.total});
      kernel.store(reduction.total, 0, identity(reduction));
      sweep([&] {
        kernel.accumulate(reduction.total, 0, reduction.combiner, substitute(reduction.value, at));
      });
    }
    store_all(kernel, sweeps.row_outputs, at);
    if (!sweeps.element_outputs.empty())
      sweep([&] { store_all(kernel, sweeps.element_outputs, at); });
  });
}

/// Rows lie across memory, so a run of them is swept at once, one in each lane.
class ColumnSweeper {
 public:
  ColumnSweeper(KernelBuilder& kernel, const Sweeps& sweeps, const Target& target)
      : kernel_(kernel), sweeps_(sweeps), columns_(choose_columns(sweeps, target)) {}

  void lower() {
    for_each_task(kernel_, trimmed(sweeps_.outer, 0, 1), columns_.count(),
                  [&](Index run, const Substitution& at) {
                    run_ = run;
                    at_ = at;
                    for (const Reduction& reduction : sweeps_.reductions) reduce(reduction);
                    store(sweeps_.row_outputs);
                    if (!sweeps_.element_outputs.empty())
                      kernel_.loops(sweeps_.inner, [&] { store(sweeps_.element_outputs); });
                  });
  }

 private:
  static Runs choose_columns(const Sweeps& sweeps, const Target& target) {
    const int64_t columns = typical_value(sweeps.outer.back().extent());
    const int64_t half =
        ceildiv(columns, 2 * target.lanes).value() * target.lanes;  // for a second thread
    constexpr int64_t kCacheLineFloats = 16;
    return runs_of(sweeps.outer.back(), std::clamp(half, kCacheLineFloats, kMostColumns));
  }

  void for_each_column(const std::function<void(Index)>& body) {
    kernel_.loop("column", columns_.size(run_), LoopKind::kVector, [&](Index column) {
      at_[columns_.variable] = columns_.first(run_) + column;
      body(column);
    });
  }

  /// `value` for one column, with each total read from that column's place.
  Expr in_column(Expr value, Index column) const {
    return rewrite(substitute(value, at_), [&](Expr part) {
      return totals_.contains(part->buffer) ? load(totals_.at(part->buffer), column) : part;
    });
  }

  void store(const std::vector<Output>& outputs) {
    if (outputs.empty()) return;
    for_each_column([&](Index column) {
      for (const Output& output : outputs) {
        kernel_.store(output.buffer, substitute(output.address, at_),
                      in_column(output.value, column));
      }
    });
  }

  const Buffer* start_totals(const std::string& name, const Reduction& reduction) {
    const Buffer* totals =
        kernel_.allocate(name, reduction.total->type, Scope::kRegister, columns_.length);
    for_each_column([&](Index column) { kernel_.store(totals, column, identity(reduction)); });
    return totals;
  }

  void reduce(const Reduction& reduction) {
    const Buffer* totals = start_totals(reduction.total->name, reduction);
    const Runs rows = runs_of(sweeps_.inner.back(), kRowsPerPartialSum);
    kernel_.loops(trimmed(sweeps_.inner, 0, 1), [&] {
      kernel_.loop("band", rows.count(), [&](Index band) {
        const Buffer* partials = start_totals("partials", reduction);
        kernel_.loop("row", rows.size(band), [&](Index row) {
          at_[rows.variable] = rows.first(band) + row;
          for_each_column([&](Index column) {
            kernel_.accumulate(partials, column, reduction.combiner,
                               in_column(reduction.value, column));
          });
        });
        for_each_column([&](Index column) {
          kernel_.accumulate(totals, column, reduction.combiner, load(partials, column));
        });
      });
    });
    at_.erase(rows.variable);
    totals_[reduction.total] = totals;
  }

  KernelBuilder& kernel_;
  const Sweeps& sweeps_;
  Runs columns_;
  Index run_;
  Substitution at_;
  std::map<const Buffer*, const Buffer*> totals_;
};

}  // namespace

void lower_sweeps(KernelBuilder& kernel, const Sweeps& sweeps, const Target& target) {
  if (sweeps.inner.empty()) return lower_pointwise(kernel, sweeps);
  if (sweeps.rows_are_contiguous) return lower_rows(kernel, sweeps);
  ColumnSweeper(kernel, sweeps, target).lower();
}

}  // namespace tecc::cpu
