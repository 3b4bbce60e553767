// Row kernels.
#include <algorithm>
#include <numeric>
#include <ranges>
#include <set>

#include "codegen/cpu/intrinsics.h"
#include "codegen/cpu/kernels/kernels.h"
#include "codegen/cpu/kernels/runs.h"
#include "codegen/cpu/stage_transposes.h"
#include "ir/ops/ops.h"

namespace tecc::cpu {
namespace {

// Columns that are reduced side by side. Wide runs suit the hardware's prefetcher.
constexpr int64_t kMostColumns = 256;
// Rows that are summed before joining the total, which keeps long sums accurate.
constexpr int64_t kRowsPerPartialSum = 256;
// Costly terms are kept for a later sweep if they fit the cache.
constexpr int64_t kLongestKeptRow = 1 << 18;

Expr identity(const Reduction& reduction) {
  return constant_expr(reduction.total->type,
                       identity_of(reduction.combiner, reduction.total->type));
}

/// Whether a sweep after reduction `number` computes that one's costly term again.
bool is_term_needed_later(const Sweeps& sweeps, size_t number) {
  const Expr term = sweeps.reductions[number].value;
  const auto needs_it = [&](const auto& later) {
    return contains(later.value, [&](Expr part) { return part == term; });
  };
  return term.type() == DType::kF32 && cost_of(term) >= kLeastCostlyTerm &&
         typical_value(product(extents_of(sweeps.inner))) <= kLongestKeptRow &&
         (std::ranges::any_of(sweeps.reductions | std::views::drop(number + 1), needs_it) ||
          std::ranges::any_of(sweeps.element_outputs, needs_it));
}

/// What a costly sweep asks for while memory is idle: the row's results, and the next row.
Exprs elements_to_prefetch(const Sweeps& sweeps) {
  Exprs elements;
  const auto add = [&](const Buffer* buffer, Index address) {
    if (stride_of(address, sweeps.inner.back()) != Index(1)) return;
    elements.push_back(address_of(buffer, address));
  };
  for (const Output& output : sweeps.element_outputs) add(output.buffer, output.address);
  if (sweeps.outer.empty()) return elements;
  for_each_unguarded_load(sweeps.reductions[0].value, [&](Expr element) {
    const Index step = stride_of(element->indices[0], sweeps.outer.back()).value_or(0);
    if (step != 0) add(element->buffer, element->indices[0] + step);
  });
  return elements;
}

/// Rows lie along memory. Costly terms, such as a softmax's exponentials, are kept between sweeps.
void lower_rows(KernelBuilder& kernel, const Sweeps& sweeps) {
  const Runs runs = runs_of(sweeps.inner.back(), kRunElements);
  const Shape row_shape = extents_of(sweeps.inner);
  const Index in_row = linearize(sweeps.inner, row_shape);
  std::map<const ExprNode*, Expr> kept;
  const auto reusing_kept = [&](Expr value) {
    return replace(
        value, [&](Expr part) { return kept.contains(part.get()) ? kept[part.get()] : Expr(); });
  };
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
    size_t number = 0;
    for (Reductions& together : by_sweep(sweeps.reductions)) {
      std::vector<Output> copies;
      const bool is_costly = cost_of(reusing_kept(together.back().value)) >= kLeastCostlyTerm;
      for (Reduction& reduction : together) {
        Expr term = reusing_kept(reduction.value);
        if (is_term_needed_later(sweeps, number++)) {
          const Buffer* row =
              kernel.allocate("terms", DType::kF32, Scope::kScratch, product(row_shape));
          copies.push_back({row, in_row, term});
          term = kept[reduction.value.get()] = load(row, in_row);
        }
        reduction.value = term;
        kernel.add({.kind = StmtKind::kAllocate, .buffer = reduction.total});
        kernel.store(reduction.total, 0, identity(reduction));
      }
      sweep([&] {
        for (const Expr element : is_costly ? elements_to_prefetch(sweeps) : Exprs()) {
          kernel.call(intrinsics::prefetch, {substitute(element, at)});
        }
        store_all(kernel, copies, at);
        for (const auto& [total, combiner, term] : together) {
          kernel.accumulate(total, 0, combiner, substitute(term, at));
        }
      });
    }
    store_all(kernel, sweeps.row_outputs, at);
    std::vector<Output> outputs = sweeps.element_outputs;
    for (Output& output : outputs) output.value = reusing_kept(output.value);
    if (!outputs.empty()) sweep([&] { store_all(kernel, outputs, at); });
  });
}

/// Rows lie across memory, so a run of them is swept at once, one in each lane. A row may also
/// span a few neighbouring columns, as a group of channels does in a group norm.
class ColumnSweeper {
 public:
  ColumnSweeper(KernelBuilder& kernel, const Sweeps& sweeps, const Target& target)
      : kernel_(kernel), sweeps_(sweeps), rows_(sweeps.inner), across_{sweeps.outer.back()} {
    if (sweeps.rows_are_contiguous) {
      across_.push_back(rows_.back());
      rows_.pop_back();
      span_ = across_.back().extent().value();
    }
    const Index column = Index::variable("column", product(extents_of(across_)));
    const int64_t unit = std::lcm<int64_t>(span_, target.lanes);
    // Half of the columns leave work for a second thread.
    const int64_t length =
        std::clamp(typical_value(column.extent()) / 2, kCacheLineFloats, kMostColumns);
    columns_ = runs_of(column, ceildiv(length, unit).value() * unit);
  }

  void lower() {
    for_each_task(kernel_, trimmed(sweeps_.outer, 0, 1), columns_.count(),
                  [&](Index run, const Substitution& at) {
                    run_ = run;
                    at_ = at;
                    for (const Reduction& reduction : sweeps_.reductions) reduce(reduction);
                    store(sweeps_.row_outputs);
                    for (const Output& output : sweeps_.element_outputs) {
                      precompute_invariants(output.value);
                    }
                    if (!sweeps_.element_outputs.empty()) {
                      kernel_.loops(rows_, [&] { store(sweeps_.element_outputs); });
                    }
                  });
  }

 private:
  void for_each_column(const std::function<void(Index)>& body) {
    kernel_.loop("column", columns_.size(run_), LoopKind::kVector, [&](Index column) {
      for (const auto& [variable, value] : unflatten(columns_.first(run_) + column, across_)) {
        at_[variable] = value;
      }
      body(column);
    });
  }

  Expr in_column(Expr value, Index column) const {
    const Expr with_arrays = replace(value, [&](Expr part) {
      return by_column_.contains(part.get()) ? load(by_column_.at(part.get()), column) : Expr();
    });
    return substitute(with_arrays, at_);
  }

  const Buffer* fill_array(const std::string& name, Expr value) {
    const Buffer* array = kernel_.allocate(name, value.type(), Scope::kRegister, columns_.length);
    for_each_column([&](Index column) { kernel_.store(array, column, in_column(value, column)); });
    return array;
  }

  /// Works out once per column the parts of `value` that are the same down the column.
  void precompute_invariants(Expr value) {
    if (value->kind == ExprKind::kConstant || by_column_.contains(value.get())) return;
    const bool varies =
        std::ranges::any_of(rows_, [&](Index variable) { return mentions(value, variable); });
    if (!varies && value.type() == DType::kF32) {
      const Buffer* array = fill_array("invariant", value);
      by_column_[value.get()] = array;
    } else if (value->kind == ExprKind::kCall && searched_.insert(value.get()).second) {
      for (const Expr operand : value->operands) precompute_invariants(operand);
    }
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

  /// Gives each column the total of all columns that its row spans.
  void combine_spans(const Buffer* totals, Fn combiner) {
    kernel_.loop("span", floordiv(columns_.size(run_), span_), [&](Index span) {
      const Index first = span * span_;
      kernel_.loop("other", span_ - 1, [&](Index k) {
        kernel_.accumulate(totals, first, combiner, load(totals, first + k + 1));
      });
      kernel_.loop("other", span_ - 1,
                   [&](Index k) { kernel_.store(totals, first + k + 1, load(totals, first)); });
    });
  }

  void reduce(const Reduction& reduction) {
    precompute_invariants(reduction.value);
    const Buffer* totals = fill_array(reduction.total->name, identity(reduction));
    const Runs bands = runs_of(rows_.back(), kRowsPerPartialSum);
    kernel_.loops(trimmed(rows_, 0, 1), [&] {
      kernel_.loop("band", bands.count(), [&](Index band) {
        const Buffer* partials = fill_array("partials", identity(reduction));
        kernel_.loop("row", bands.size(band), [&](Index row) {
          at_[bands.variable] = bands.first(band) + row;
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
    at_.erase(bands.variable);
    if (span_ > 1) combine_spans(totals, reduction.combiner);
    by_column_[load(reduction.total).get()] = totals;
  }

  KernelBuilder& kernel_;
  const Sweeps& sweeps_;
  Indices rows_;    // the variables that run down a column
  Indices across_;  // those that pick the column
  int64_t span_ = 1;
  Runs columns_;
  Index run_;
  Substitution at_;
  std::map<const ExprNode*, const Buffer*> by_column_;
  std::set<const ExprNode*> searched_;
};

/// Whether each row is many short pieces that lie between the pieces of its neighbours.
bool rows_interleave(const Sweeps& sweeps, const Target& target) {
  if (sweeps.outer.empty() || sweeps.inner.size() < 2) return false;
  const auto piece = sweeps.inner.back().extent().constant();
  return piece && *piece > 0 && *piece <= 4 * target.lanes &&
         stride_of(leading_address(sweeps), sweeps.outer.back()) == Index(*piece);
}

}  // namespace

void lower_sweeps(KernelBuilder& kernel, const Sweeps& sweeps, const Target& target) {
  if (sweeps.inner.empty()) return lower_pointwise(kernel, sweeps, target);
  if (sweeps.rows_are_contiguous && !rows_interleave(sweeps, target)) {
    return lower_rows(kernel, sweeps);
  }
  ColumnSweeper(kernel, sweeps, target).lower();
}

}  // namespace tecc::cpu
