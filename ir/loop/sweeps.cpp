#include "ir/loop/sweeps.h"

#include <algorithm>
#include <unordered_set>

#include "ir/ops/ops.h"

namespace tecc {
namespace {

std::vector<Output> outputs_of(const Sweeps& sweeps) {
  return concatenated(sweeps.element_outputs, sweeps.row_outputs);
}

/// Each distinct part of the expressions.
Exprs parts_of(const Sweeps& sweeps) {
  Exprs parts;
  std::unordered_set<const ExprNode*> seen;
  const auto note = [&](Expr part) {
    if (seen.insert(part.get()).second) parts.push_back(part);
  };
  for (const Reduction& reduction : sweeps.reductions) visit(reduction.value, note);
  for (const Output& output : outputs_of(sweeps)) visit(output.value, note);
  return parts;
}

Indices indices_in(const Sweeps& sweeps) {
  Indices uses;
  for (const Reduction& reduction : sweeps.reductions) {
    uses = concatenated(uses, indices_in(reduction.value));
  }
  for (const Output& output : outputs_of(sweeps)) {
    uses = concatenated(uses, indices_in(output.value));
    uses.push_back(output.address);
  }
  return uses;
}

int64_t typical_stride(Index address, Index variable) {
  const auto stride = stride_of(address, variable);
  return !stride || *stride == 0 ? kUnbounded : std::abs(typical_value(*stride));
}

using Reshaping = Domain (*)(const Indices&, Indices);

void reshape_domain(Sweeps& sweeps, Reshaping reshaping) {
  for (Indices Sweeps::* variables : {&Sweeps::outer, &Sweeps::inner}) {
    const Domain domain = reshaping(sweeps.*variables, indices_in(sweeps));
    if (domain.variables == sweeps.*variables) continue;
    sweeps = substitute(std::move(sweeps), domain.substitution);
    sweeps.*variables = domain.variables;
  }
}

}  // namespace

Shape extents_of(const Indices& variables) {
  Shape extents;
  for (const Index variable : variables) extents.push_back(variable == 0 ? 1 : variable.extent());
  return extents;
}

Substitution unflatten(Index flat, const Indices& variables) {
  const Indices digits = delinearize(flat, extents_of(variables));
  Substitution substitution;
  for (size_t k = 0; k < variables.size(); ++k) substitution[variables[k]] = digits[k];
  return substitution;
}

std::vector<Reductions> by_sweep(const Reductions& reductions) {
  std::vector<Reductions> sweeps;
  for (const Reduction& reduction : reductions) {
    const auto is_needed = [&](const Reduction& earlier) {
      return contains(reduction.value, [&](Expr part) { return part->buffer == earlier.total; });
    };
    if (sweeps.empty() || std::ranges::any_of(sweeps.back(), is_needed)) sweeps.emplace_back();
    sweeps.back().push_back(reduction);
  }
  return sweeps;
}

std::map<const Buffer*, Index> count_partial_reads(const Sweeps& sweeps) {
  const Indices variables = concatenated(sweeps.outer, sweeps.inner);
  const Index points = product(extents_of(variables));
  std::map<const Buffer*, Index> counts;
  std::unordered_set<const Buffer*> tables;
  const Exprs parts = parts_of(sweeps);
  Indices from_data;
  for (const Expr part : parts) {
    if (part->kind == ExprKind::kReduce) return {};  // which reads many elements at each point
    if (part->kind == ExprKind::kLet) from_data.push_back(part->indices[0]);
  }
  for (const Expr part : parts) {
    if (part->kind != ExprKind::kLoad || part->buffer->scope != Scope::kGlobal) continue;
    counts[part->buffer] = counts[part->buffer] + points;
    if (mentions_any(part->indices[0], from_data)) tables.insert(part->buffer);
  }
  std::erase_if(counts, [&](const auto& entry) {
    const auto& [buffer, count] = entry;
    return !tables.contains(buffer) && !always_at_most(count, buffer->size);
  });
  return counts;
}

Sweeps substitute(Sweeps sweeps, const Substitution& substitution) {
  for (Reduction& reduction : sweeps.reductions) {
    reduction.value = substitute(reduction.value, substitution);
  }
  for (auto* outputs : {&sweeps.row_outputs, &sweeps.element_outputs}) {
    for (Output& output : *outputs) {
      output.address = substitute(output.address, substitution);
      output.value = substitute(output.value, substitution);
    }
  }
  return sweeps;
}

Index leading_address(const Sweeps& sweeps) {
  if (sweeps.reductions.empty()) return outputs_of(sweeps).at(0).address;
  // Where data picks the element, the address says little about how the loops move through memory.
  Indices picked;
  visit(sweeps.reductions[0].value, [&](Expr part) {
    if (part->kind == ExprKind::kLet) picked.push_back(part->indices[0]);
  });
  Index address = 0;
  std::pair<bool, int64_t> best{false, -1};
  visit(sweeps.reductions[0].value, [&](Expr part) {
    if (part->kind != ExprKind::kLoad) return;
    const Index place = part->indices[0];
    const bool spans_row = !mentions_any(place, picked) && mentions_any(place, sweeps.inner);
    const std::pair rank{!picked.empty() && spans_row, typical_value(part->buffer->size)};
    if (rank <= best) return;
    best = rank;
    address = place;
  });
  return address;
}

Sweeps simplify_domain(Sweeps sweeps) {
  reshape_domain(sweeps, split_to_remove_divisions);
  const Index address = leading_address(sweeps);
  const auto stride = [&](Index variable) { return typical_stride(address, variable); };
  std::ranges::stable_sort(sweeps.outer, std::greater(), stride);
  std::ranges::stable_sort(sweeps.inner, std::greater(), stride);
  sweeps.rows_are_contiguous =
      !sweeps.inner.empty() &&
      (sweeps.outer.empty() || stride(sweeps.inner.back()) <= stride(sweeps.outer.back()));
  reshape_domain(sweeps, merge_contiguous);
  return sweeps;
}

}  // namespace tecc
