#include "ir/loop/sweeps.h"

#include <algorithm>

#include "ir/ops/ops.h"

namespace tecc {
namespace {

std::vector<Output> outputs_of(const Sweeps& sweeps) {
  return concatenated(sweeps.element_outputs, sweeps.row_outputs);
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
