#include "codegen/cuda/accesses.h"

#include <algorithm>
#include <set>

#include "codegen/cuda/gpus.h"
#include "ir/ops/ops.h"

namespace tecc::cuda {

Accesses loads_in(Expr value) {
  Accesses loads;
  visit(value, [&](Expr part) {
    if (part->kind == ExprKind::kLoad && part->buffer->scope == Scope::kGlobal) {
      loads.push_back({part->buffer, part->indices[0]});
    }
  });
  return loads;
}

Accesses accesses_in(const Block& block) {
  Accesses stores;
  Accesses loads;
  for_each_stmt(block, [&](const Stmt& statement) {
    if (statement.kind == StmtKind::kStore && statement.buffer->scope == Scope::kGlobal) {
      stores.push_back({statement.buffer, statement.index});
    }
    if (statement.value.exists()) loads = concatenated(loads, loads_in(statement.value));
  });
  return concatenated(stores, loads);
}

Exprs certain_reads(const Exprs& values) {
  Exprs reads;
  std::set<const ExprNode*> seen;
  const std::function<void(Expr)> search = [&](Expr value) {
    if (!seen.insert(value.get()).second) return;
    const Expr stored = without_cast(value);
    if (stored->kind == ExprKind::kLoad && stored->buffer->scope == Scope::kGlobal) {
      reads.push_back(value);
    } else if (value->kind == ExprKind::kCall) {
      std::ranges::for_each(value->operands, search);
    }
  };
  std::ranges::for_each(values, search);
  return reads;
}

bool suit_vectors(const Accesses& accesses, Index variable) {
  const Index lane = Index::variable("lane", kLanes);
  const Index vector = Index::variable("vector", ceildiv(variable.extent(), kLanes));
  return std::ranges::all_of(accesses, [&](const Access& access) {
    const Index address = substitute(access.address, {{variable, vector * kLanes + lane}});
    if (!mentions(address, lane)) return true;
    return compute_type(access.buffer->type) == DType::kF32 &&
           stride_of(address, lane) == Index(1) && is_multiple(address - lane, kLanes);
  });
}

bool runs_along(const Access& access, Index variable, Index other) {
  const auto distance = [&](Index moving) {
    constexpr int64_t kTypicalSize = 64;
    const Index moved = substitute(access.address, {{moving, 1}});
    const int64_t step = value_near(moved, kTypicalSize) - value_near(access.address, kTypicalSize);
    return step == 0 || moving.extent() == 1 ? kUnbounded : std::abs(step);
  };
  return distance(variable) < distance(other);
}

int64_t value_near(Index size, int64_t wanted) {
  Substitution values;
  for (const Atom* leaf : size.polynomial().leaves) {
    const bool is_size = leaf->kind == AtomKind::kSymbol;
    values[index_of(leaf)] = is_size ? std::clamp(wanted, leaf->range.min, leaf->range.max) : 0;
  }
  return substitute(size, values).value();
}

}  // namespace tecc::cuda
