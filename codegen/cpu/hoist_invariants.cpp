#include "codegen/cpu/hoist_invariants.h"

#include <algorithm>
#include <unordered_map>

namespace tecc::cpu {
namespace {

constexpr int64_t kLeastHoistedCost = 4;
// A shorter loop is unrolled, and its steps then share what is equal.
constexpr int64_t kLeastLoopElements = 33;

class LoopHoister {
 public:
  explicit LoopHoister(const Stmt& loop) : loop_(loop), written_(written_buffers(loop.body)) {}

  Block run() {
    Stmt loop = loop_;
    // An empty loop may be one whose loads would be out of bounds.
    kernel_.when(less(Index(0), loop.index.extent()), [&] {
      for (Stmt& statement : loop.body) statement.value = hoist(statement.value);
      kernel_.add(loop);
    });
    return has_hoisted_ ? std::move(kernel_.finish().at(0)) : Block{loop_};
  }

 private:
  bool varies(Expr value) {
    if (const auto found = varies_.find(value.get()); found != varies_.end()) return found->second;
    const auto has_variable = [&](Index index) { return mentions(index, loop_.index); };
    const auto has_varying_extent = [&](Index bound) { return has_variable(bound.extent()); };
    const bool result = std::ranges::count(written_, value->buffer) != 0 ||
                        std::ranges::any_of(value->indices, has_variable) ||
                        std::ranges::any_of(bound_variables(value), has_varying_extent) ||
                        std::ranges::any_of(value->operands, [&](Expr in) { return varies(in); });
    return varies_[value.get()] = result;
  }

  Expr hoist(Expr value) {
    if (const auto found = hoisted_.find(value.get()); found != hoisted_.end())
      return found->second;
    const Expr result = varies(value) ? hoist_operands(value) : keep(value);
    return hoisted_[value.get()] = result;
  }

  /// What a guard protects, or a bound variable feeds, stays where it is.
  Expr hoist_operands(Expr value) {
    if (value->kind == ExprKind::kReduce || value->operands.empty()) return value;
    const bool only_first = value->kind == ExprKind::kIf || value->kind == ExprKind::kLet;
    ExprNode node = *value.get();
    for (size_t k = 0; k < (only_first ? 1 : node.operands.size()); ++k) {
      node.operands[k] = hoist(node.operands[k]);
    }
    return make_expr(std::move(node));
  }

  Expr keep(Expr value) {
    if (value->operands.empty() || cost_of(value) < kLeastHoistedCost ||
        value.type() != compute_type(value.type())) {
      return value;
    }
    has_hoisted_ = true;
    const Buffer* invariant = kernel_.allocate("invariant", value.type(), Scope::kRegister);
    kernel_.store(invariant, 0, value);
    return load(invariant);
  }

  const Stmt& loop_;
  std::vector<const Buffer*> written_;
  KernelBuilder kernel_;
  bool has_hoisted_ = false;
  std::unordered_map<const ExprNode*, bool> varies_;
  std::unordered_map<const ExprNode*, Expr> hoisted_;
};

bool is_long_vector_loop(const Stmt& loop) {
  const auto is_plain = [](const Stmt& statement) {
    return statement.kind == StmtKind::kStore || statement.kind == StmtKind::kAccumulate;
  };
  return loop.kind == StmtKind::kLoop && loop.loop == LoopKind::kVector &&
         loop.index.extent().upper_bound() >= kLeastLoopElements &&
         std::ranges::all_of(loop.body, is_plain);
}

}  // namespace

Block hoist_invariants(const Block& block) {
  Block result;
  for (Stmt statement : block) {
    if (is_long_vector_loop(statement)) {
      std::ranges::move(LoopHoister(statement).run(), std::back_inserter(result));
      continue;
    }
    statement.body = hoist_invariants(statement.body);
    statement.otherwise = hoist_invariants(statement.otherwise);
    result.push_back(std::move(statement));
  }
  return result;
}

}  // namespace tecc::cpu
