// Pointwise kernels: which variable lies in the lanes, and how the loops around it are cut.
#include <algorithm>

#include "codegen/cpu/kernels/kernels.h"
#include "codegen/cpu/kernels/runs.h"
#include "codegen/cpu/kernels/tables.h"
#include "codegen/cpu/stage_transposes.h"
#include "ir/loop/pieces.h"
#include "ir/ops/ops.h"

namespace tecc::cpu {
namespace {

// A task is long enough to pay for finding its place, and short enough to share out evenly.
constexpr int64_t kLeastTaskElements = 256;
constexpr int64_t kMostTaskElements = 1 << 14;
// Tables stay in the cache, and serve enough rows to pay for filling them.
constexpr int64_t kTableEntries = 512;
constexpr int64_t kRowsPerTable = 32;
// A block of a transpose reads and writes runs that are long enough to be prefetched.
constexpr int64_t kTransposedRows = 64;
constexpr int64_t kTransposedColumns = 128;
constexpr int64_t kMostUnrolledTaps = 16;
constexpr int64_t kMostUnrolledElements = 4;

bool any_part(const Sweeps& sweeps, const std::function<bool(Expr)>& predicate) {
  return std::ranges::any_of(
      sweeps.row_outputs, [&](const Output& output) { return contains(output.value, predicate); });
}

/// Spells out small windows whose guards depend on the lane, so that the loop can be cut at them.
Sweeps unroll_guarded_windows(Sweeps sweeps) {
  const auto guards_lanes = [&](Expr part) {
    return part->kind == ExprKind::kIf && mentions(part->operands[0], sweeps.outer.back());
  };
  const auto unroll = [&](Expr window) {
    if (window->kind != ExprKind::kReduce) return window;
    const int64_t taps = product(extents_of(window->indices)).constant().value_or(0);
    if (taps == 0 || taps > kMostUnrolledTaps || !contains(window, guards_lanes)) return window;
    Expr total;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const Expr term = substitute(window->operands[0], unflatten(tap, window->indices));
      total = total.exists() ? call(window->function, {total, term}) : term;
    }
    return total;
  };
  for (Output& output : sweeps.row_outputs) output.value = rewrite(output.value, unroll);
  return sweeps;
}

/// A variable that fills too little of a vector, as after doubling an axis, leaves the lanes to the
/// next one if the work is worth storing them singly.
Sweeps unroll_short_innermost(Sweeps sweeps, const Target& target) {
  const Index innermost = sweeps.outer.back();
  const int64_t count = innermost.extent().constant().value_or(0);
  if (sweeps.outer.size() < 2 || count == 0 ||
      count > std::min<int64_t>(target.lanes / 2, kMostUnrolledElements) ||
      cost_of(sweeps.row_outputs.back().value) < kLeastCostlyTerm) {
    return sweeps;
  }
  const Index next = sweeps.outer[sweeps.outer.size() - 2];
  bool has_vectors = typical_value(next.extent()) >= 2 * target.lanes;
  for (const Output& output : sweeps.row_outputs) {
    visit(output.value, [&](Expr part) {
      if (part->kind != ExprKind::kLoad) return;
      const Index stride = stride_of(part->indices[0], next).value_or(1);
      has_vectors &= stride == 0 || stride == 1;
    });
  }
  if (!has_vectors) return sweeps;
  Sweeps unrolled{.outer = trimmed(sweeps.outer, 0, 1)};
  for (int64_t element = 0; element < count; ++element) {
    unrolled.row_outputs =
        concatenated(unrolled.row_outputs, substitute(sweeps, {{innermost, element}}).row_outputs);
  }
  return unrolled;
}

/// Whether the places that data picks change with `variable`. Such a variable gives no vectors.
bool moves_picks(const Sweeps& sweeps, Index variable) {
  return any_part(sweeps, [&](Expr part) {
    return part->kind == ExprKind::kLet && mentions(part->operands[0], variable);
  });
}

bool runs_through_picked_loads(const Sweeps& sweeps, Index variable) {
  return any_part(sweeps, [&](Expr let) {
    return let->kind == ExprKind::kLet && contains(let->operands[1], [&](Expr part) {
             return part->kind == ExprKind::kLoad && mentions(part, let->indices[0]) &&
                    stride_of(part->indices[0], variable) == Index(1);
           });
  });
}

/// Tables hold nothing of a reduction.
bool picks_in_reductions(const Sweeps& sweeps) {
  return any_part(sweeps, [](Expr part) {
    return part->kind == ExprKind::kReduce && contains(part, ExprKind::kLet);
  });
}

/// Where each lane would find its own places, as in sampling an image: a variable whose lanes would
/// share them, as the channels do. Otherwise 0.
Index find_sharing_variable(const Sweeps& sweeps, const Target& target) {
  if (!moves_picks(sweeps, sweeps.outer.back())) return 0;
  Index found = 0;
  for (const Index variable : sweeps.outer) {
    if (moves_picks(sweeps, variable) || typical_value(variable.extent()) < target.lanes) continue;
    if (runs_through_picked_loads(sweeps, variable)) return variable;
    found = variable;
  }
  return found;
}

/// A variable that runs along the memory which the innermost one crosses, or 0.
Index find_transposed_variable(const Sweeps& sweeps) {
  Indices addresses;
  for (const Output& output : sweeps.row_outputs) {
    addresses.push_back(output.address);
    for_each_unguarded_load(output.value,
                            [&](Expr element) { addresses.push_back(element->indices[0]); });
  }
  for (const Index address : addresses) {
    for (const Index variable : trimmed(sweeps.outer, 0, 1)) {
      if (is_transposed(address, variable, sweeps.outer.back())) return variable;
    }
  }
  return 0;
}

/// In blocks that `stage_transposes` takes.
void lower_transposed(KernelBuilder& kernel, const Sweeps& sweeps, Index row_variable) {
  const Runs bands = runs_of(row_variable, kTransposedRows);
  const Runs runs = runs_of(sweeps.outer.back(), kTransposedColumns);
  Indices leading = trimmed(sweeps.outer, 0, 1);
  std::erase(leading, row_variable);
  for_each_task(kernel, leading, bands.count() * runs.count(), [&](Index task, Substitution at) {
    const Index band = kernel.let("band", floordiv(task, runs.count()), bands.count());
    const Index run = kernel.let("run", mod(task, runs.count()), runs.count());
    kernel.loop("row", bands.size(band), [&](Index row) {
      kernel.loop("x", runs.size(run), LoopKind::kVector, [&](Index x) {
        at[row_variable] = bands.first(band) + row;
        at[runs.variable] = runs.first(run) + x;
        store_all(kernel, sweeps.row_outputs, at);
      });
    });
  });
}

/// The innermost loop is cut at guards that would part the lanes of a vector, unless that leaves
/// costly functions to pieces that cannot fill one.
std::vector<Piece> innermost_pieces(const Sweeps& sweeps, const Target& target) {
  const Index variable = sweeps.outer.back();
  const Indices points = turning_points(sweeps, variable);
  const auto parts_lanes = [&](Index point) { return !is_multiple(point, target.lanes); };
  if (std::ranges::none_of(points, parts_lanes)) return {{0, variable, sweeps}};
  std::vector<Piece> pieces = cut_into_pieces(sweeps, variable);
  const bool are_short = typical_value(variable.extent()) < std::ssize(pieces) * target.lanes / 2;
  const auto is_costly = [](const Piece& piece) {
    return cost_of(piece.sweeps.row_outputs.back().value) >= kLeastCostlyTerm;
  };
  if (are_short && std::ranges::all_of(pieces, is_costly)) return {{0, variable, sweeps}};
  return pieces;
}

/// A task fills the tables for one run, and then takes that run of many rows.
void lower_with_tables(KernelBuilder& kernel, const Sweeps& sweeps, const Tables& tables) {
  const Runs runs{sweeps.outer.back(), tables.slot.extent()};
  const Runs bands =
      runs_of(Index::variable("row", product(extents_of(tables.shared))), kRowsPerTable);
  const Index band = Index::variable("band", bands.count());
  Indices leading = trimmed(sweeps.outer, 0, 1);
  std::erase_if(leading, [&](Index variable) { return mentions_any(variable, tables.shared); });
  leading.push_back(band);
  for (const Output& entry : tables.entries) {
    kernel.add({.kind = StmtKind::kAllocate, .buffer = entry.buffer});
  }
  for_each_task(kernel, leading, runs.count(), [&](Index run, Substitution at) {
    const auto store_run = [&](const std::vector<Output>& outputs) {
      kernel.loop("x", runs.size(run), LoopKind::kVector, [&](Index x) {
        at[runs.variable] = runs.first(run) + x;
        at[tables.slot] = x;
        store_all(kernel, outputs, at);
      });
    };
    store_run(tables.entries);
    kernel.loop("row", bands.size(at[band]), [&](Index row) {
      const Index number = bands.first(at[band]) + row;
      at.merge(unflatten(kernel.let("sharer", number, bands.variable.extent()), tables.shared));
      store_run(tables.outputs);
    });
  });
}

/// `count` elements of `piece` from `first` on. A last vector that overlaps the one before is
/// quicker than a part of one.
void store_piece(KernelBuilder& kernel, const Piece& piece, Index first, Index count,
                 Substitution at, int64_t lanes) {
  const auto store_run = [&](Index start, Index length) {
    kernel.loop("x", length, LoopKind::kVector, [&](Index x) {
      at[piece.variable] = start + x;
      store_all(kernel, piece.sweeps.row_outputs, at);
    });
  };
  const int64_t length = count.constant().value_or(0);
  if (length <= lanes || length % lanes == 0) return store_run(first, count);
  store_run(first, length - length % lanes);
  store_run(first + length - lanes, lanes);
}

void lower_pieces(KernelBuilder& kernel, const Sweeps& sweeps, const std::vector<Piece>& pieces,
                  const Target& target) {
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
  const auto store_run = [&](Index run, const Substitution& at) {
    kernel.loops(within, [&] {
      for (const Piece& piece : pieces) {
        const Index first = max(runs.first(run) - piece.start, 0);
        const Index end = min(runs.first(run + 1) - piece.start, piece.variable.extent());
        const Index count = pieces.size() == 1 ? runs.size(run) : max(end - first, 0);
        store_piece(kernel, piece, first, count, at, target.lanes);
      }
    });
  };
  if (within.empty() || task_elements() <= kMostTaskElements) {
    return for_each_task(kernel, leading, runs.count(), store_run);
  }
  // A long loop was taken in, as over the pixels of an image with few channels.
  const Index long_loop = within.front();
  within.erase(within.begin());
  const Runs bands{long_loop, ceildiv(kRunElements, task_elements())};
  for_each_task(kernel, leading, bands.count() * runs.count(), [&](Index task, Substitution at) {
    const Index band = floordiv(task, runs.count());
    kernel.loop("row", bands.size(band), [&](Index row) {
      at[long_loop] = bands.first(band) + row;
      store_run(mod(task, runs.count()), at);
    });
  });
}

void lower_in_order(KernelBuilder& kernel, const Sweeps& sweeps, const Target& target) {
  if (const Index row = find_transposed_variable(sweeps); row != 0) {
    return lower_transposed(kernel, sweeps, row);
  }
  lower_pieces(kernel, sweeps, {{0, sweeps.outer.back(), sweeps}}, target);
}

}  // namespace

void lower_pointwise(KernelBuilder& kernel, const Sweeps& given, const Target& target) {
  if (given.outer.empty()) return store_all(kernel, given.row_outputs, {});
  Sweeps sweeps = unroll_guarded_windows(unroll_short_innermost(given, target));
  const std::vector<Piece> pieces = innermost_pieces(sweeps, target);
  if (pieces.size() > 1) return lower_pieces(kernel, sweeps, pieces, target);

  const Index sharing = find_sharing_variable(sweeps, target);
  if (sharing == 0 ||
      !(runs_through_picked_loads(sweeps, sharing) || picks_in_reductions(sweeps))) {
    const auto tables = find_tables(sweeps, runs_of(sweeps.outer.back(), kTableEntries).length);
    if (tables) return lower_with_tables(kernel, sweeps, *tables);
  }
  if (sharing != 0 && cost_of(sweeps.row_outputs.back().value) >= 2 * kLeastCostlyTerm) {
    std::erase(sweeps.outer, sharing);
    sweeps.outer.push_back(sharing);
  }
  lower_in_order(kernel, sweeps, target);
}

}  // namespace tecc::cpu
