#include "passes/loop/hoist_arguments.h"

#include <algorithm>

namespace tecc {
namespace {

constexpr int64_t kAlignment = 16;

bool is_tensor(const Buffer* buffer) {
  return buffer != nullptr && buffer->scope == Scope::kGlobal;
}

/// The terms that are the same throughout a launch, in whole multiples of `unit`.
Index fixed_part(Index address, int64_t unit) {
  std::vector<Term> terms;
  for (const Term& term : address.polynomial().terms) {
    if (term.coefficient < unit || has_variables(sum_of({term}))) continue;
    terms.push_back({term.coefficient / unit * unit, term.factors});
  }
  return sum_of(terms);
}

Index common_part(Index a, Index b) {
  const std::vector<Term>& others = b.polynomial().terms;
  std::vector<Term> terms;
  for (const Term& term : a.polynomial().terms) {
    const auto other = std::ranges::find(others, term.factors, &Term::factors);
    if (other == others.end()) continue;
    terms.push_back({std::min(term.coefficient, other->coefficient), term.factors});
  }
  return sum_of(terms);
}

void subtract(Block& block, const BufferOffsets& offsets) {
  const auto shifted = [&](Expr part) {
    if (!offsets.contains(part->buffer)) return part;
    ExprNode node = *part.get();
    node.indices[0] = node.indices[0] - offsets.at(node.buffer);
    return make_expr(std::move(node));
  };
  for (Stmt& statement : block) {
    if (offsets.contains(statement.buffer)) {
      statement.index = statement.index - offsets.at(statement.buffer);
    }
    if (statement.value.exists()) statement.value = rewrite(statement.value, shifted);
    subtract(statement.body, offsets);
    subtract(statement.otherwise, offsets);
  }
}

}  // namespace

BufferOffsets hoist_offsets(Block& body) {
  BufferOffsets offsets;
  const auto note = [&](const Buffer* buffer, Index address) {
    const auto known = offsets.find(buffer);
    if (known != offsets.end() && known->second == 0) return;
    const Index own = fixed_part(address, kAlignment / byte_size(buffer->type));
    offsets[buffer] = known == offsets.end() ? own : common_part(known->second, own);
  };
  for_each_stmt(body, [&](const Stmt& statement) {
    if (is_tensor(statement.buffer)) note(statement.buffer, statement.index);
  });
  for_each_expr(body, [&](Expr part) {
    if (is_tensor(part->buffer)) note(part->buffer, part->indices[0]);
  });
  std::erase_if(offsets, [](const auto& entry) { return entry.second == 0; });
  if (!offsets.empty()) subtract(body, offsets);
  return offsets;
}

Substitution hoist_long_sizes(Block& body) {
  Substitution names;
  Substitution formulas;
  for (const Buffer* buffer : parameters_of(body).buffers) {
    for_each_atom(buffer->size, [&](const Atom* atom) {
      const Index formula = index_of(atom);
      if (!atom->is_long() || names.contains(formula)) return;
      const Index symbol = Index::symbol("size", atom->range.min, atom->range.max);
      names[formula] = symbol;
      formulas[symbol] = formula;
      for (const Atom* leaf : formula.polynomial().leaves) names[index_of(leaf)] = index_of(leaf);
    });
  }
  if (!names.empty()) body = substitute(body, names);
  return formulas;
}

}  // namespace tecc
