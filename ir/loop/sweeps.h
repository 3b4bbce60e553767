// The form in which pointwise and row kernels reach a target.
#pragma once

#include <map>

#include "ir/loop/kernel.h"

namespace tecc {

/// One tensor that a kernel writes.
struct Output {
  const Buffer* buffer;
  Index address;
  Expr value;
};

struct Reduction {
  const Buffer* total;  // a register of one element, which later expressions load
  Fn combiner;
  Expr value;
};

using Reductions = std::vector<Reduction>;

/// For each row, at the variables `outer`: one sweep over `inner` per reduction, in order, then
/// the row's own outputs, then a last sweep for the outputs of its elements. A pointwise kernel
/// has only rows. Both lists of variables go from the largest stride in memory to the smallest.
struct Sweeps {
  Indices outer;
  Indices inner;
  Reductions reductions;
  std::vector<Output> row_outputs;
  std::vector<Output> element_outputs;
  /// Whether memory runs along the last of `inner`, rather than the last of `outer`.
  bool rows_are_contiguous = false;
};

/// The sizes of `variables`.
Shape extents_of(const Indices& variables);
/// Each of `variables` in terms of one index that runs over all of them.
Substitution unflatten(Index flat, const Indices& variables);

/// The address whose order the loops follow: of the largest input to the first reduction, or
/// else of the first output.
Index leading_address(const Sweeps& sweeps);

/// Reductions that do not need one another's totals may share a sweep.
std::vector<Reductions> by_sweep(const Reductions& reductions);

/// The tensors of which a lookup or a slice may read only a part, and at most how many elements.
std::map<const Buffer*, Index> count_partial_reads(const Sweeps& sweeps);

Sweeps substitute(Sweeps sweeps, const Substitution& substitution);
/// Reorders, splits and merges the variables for the simplest addressing.
Sweeps simplify_domain(Sweeps sweeps);

}  // namespace tecc
