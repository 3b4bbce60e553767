#include "passes/loop/load_ahead.h"

#include <algorithm>

namespace tecc {
namespace {

using Buffers = std::set<const Buffer*>;

Buffers buffers_in(const Block& block) {
  Buffers buffers;
  for_each_stmt(block, [&](const Stmt& statement) { buffers.insert(statement.buffer); });
  for_each_expr(block, [&](Expr part) { buffers.insert(part->buffer); });
  buffers.erase(nullptr);
  return buffers;
}

bool touches(const Block& block, const Buffers& buffers) {
  return std::ranges::any_of(buffers_in(block),
                             [&](const Buffer* buffer) { return buffers.contains(buffer); });
}

/// Statements that fill new registers from staged buffers, and those that follow up to the next.
struct Step {
  Block allocations;
  Block loads;
  Block work;
};

/// Whether `load` does nothing but fill the register that `allocation` makes.
bool fills(const Stmt& allocation, const Stmt& load, Index trip, Buffers staged) {
  const auto changes = [&](Index index) { return mentions(index, trip); };
  staged.insert(allocation.buffer);
  return allocation.kind == StmtKind::kAllocate &&
         written_buffers({load}) == std::vector{allocation.buffer} &&
         std::ranges::includes(staged, buffers_in({load})) &&
         std::ranges::none_of(indices_in(Block{load}), changes);
}

/// Work before the first load counts as that load's. No steps if the statements have another form.
std::vector<Step> steps_of(const Block& consumer, Index trip, const Buffers& staged) {
  std::vector<Step> steps(1);
  size_t early_work = 0;
  for (const Stmt& statement : consumer) {
    if (statement.kind == StmtKind::kLet || statement.kind == StmtKind::kBarrier) return {};
    Block& work = steps.back().work;
    if (!touches({statement}, staged)) {
      work.push_back(statement);
      continue;
    }
    if (work.empty() || !fills(work.back(), statement, trip, staged)) return {};
    const Stmt allocation = work.back();
    work.pop_back();
    if (steps.back().loads.empty()) early_work = work.size();
    if (work.size() > (steps.size() == 1 ? early_work : 0)) steps.emplace_back();
    steps.back().allocations.push_back(allocation);
    steps.back().loads.push_back(statement);
  }
  return steps;
}

}  // namespace

std::optional<LoadsAhead> load_ahead(const Block& consumer, Index trip, const Buffers& staged) {
  const std::vector<Step> steps = steps_of(consumer, trip, staged);
  if (steps.size() < 2 || touches(steps.back().work, buffers_in(steps[0].allocations))) {
    return std::nullopt;
  }
  Block middle;
  for (size_t k = 1; k < steps.size(); ++k) {
    for (const Block* part : {&steps[k].allocations, &steps[k].loads, &steps[k - 1].work}) {
      middle.insert(middle.end(), part->begin(), part->end());
    }
  }
  return LoadsAhead{steps[0].allocations, steps[0].loads, middle, steps.back().work};
}

}  // namespace tecc
