#include "ir/algebra/view.h"

#include <algorithm>

#include "tecc/error.h"

namespace tecc {
namespace {

/// Drops factors of extent 1, and merges those that continue one another.
std::vector<Factor> canonical(const std::vector<Factor>& factors) {
  std::vector<Factor> merged;
  for (const Factor& factor : factors) {
    if (factor.extent == 1) continue;
    if (!merged.empty() && merged.back().stride == factor.stride * factor.extent) {
      merged.back() = {merged.back().extent * factor.extent, factor.stride};
    } else {
      merged.push_back(factor);
    }
  }
  return merged;
}

Shape extents_of(const std::vector<Factor>& factors) {
  Shape extents;
  for (const Factor& factor : factors) extents.push_back(factor.extent);
  return extents;
}

/// Applies `step` to the domain's substitution and to `uses`.
void advance(Domain& domain, Indices& uses, const Substitution& step) {
  uses = substitute(uses, step);
  for (auto& [variable, value] : domain.substitution) value = substitute(value, step);
}

Domain unchanged(const Indices& variables) {
  Domain domain{variables, {}};
  for (const Index variable : variables) domain.substitution[variable] = variable;
  return domain;
}

/// The inner extent to split `variable` by so that it no longer straddles `division`.
std::optional<Index> useful_split(const Atom& division, Index variable) {
  const auto stride = stride_of(division.operands[0], variable);
  if (!stride || *stride == 0) return std::nullopt;
  const auto inner = divide_exactly(division.operands[1], *stride);
  if (!inner || *inner == 1 || !always_at_most(0, *inner)) return std::nullopt;
  const auto outer = divide_exactly(variable.extent(), *inner);
  if (!outer || *outer == 1 || *outer == 0) return std::nullopt;
  return inner;
}

std::optional<Index> useful_split(const Indices& uses, Index variable) {
  std::optional<Index> inner;
  for (const Index use : uses) {
    for_each_atom(use, [&](const Atom* atom) {
      const bool divides = atom->kind == AtomKind::kFloorDiv || atom->kind == AtomKind::kMod;
      if (divides && !inner) inner = useful_split(*atom, variable);
    });
  }
  return inner;
}

/// The indices into the source, if `view` only reorders its axes.
std::optional<Indices> transposed_indices(const View& view, const Indices& indices,
                                          const Shape& source) {
  if (view.offset != 0) return std::nullopt;
  const View dense = View::dense(source);
  Indices permuted(source.size());
  std::vector<bool> is_taken(source.size());
  for (size_t axis = 0; axis < view.dims.size(); ++axis) {
    if (view.dims[axis].empty()) continue;
    const size_t place = std::ranges::find(dense.dims, view.dims[axis]) - dense.dims.begin();
    if (place == source.size() || is_taken[place]) return std::nullopt;
    is_taken[place] = true;
    permuted[place] = indices[axis];
  }
  return permuted;
}

}  // namespace

View View::strided(const Shape& shape, const Indices& strides, Index offset) {
  View view{offset, {}};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    view.dims.push_back(canonical({{shape[axis], strides.at(axis)}}));
  }
  return view;
}

View View::dense(const Shape& shape) {
  return strided(shape, dense_strides(shape));
}

Shape View::shape() const {
  Shape shape;
  for (const auto& factors : dims) shape.push_back(product(extents_of(factors)));
  return shape;
}

Index View::address(const Indices& indices) const {
  TECC_ASSERT(indices.size() == dims.size());
  Index address = offset;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    const Indices digits = delinearize(indices[axis], extents_of(dims[axis]));
    for (size_t k = 0; k < digits.size(); ++k) address = address + digits[k] * dims[axis][k].stride;
  }
  return address;
}

Indices View::source_indices(const Indices& indices, const Shape& source) const {
  // A view that keeps every axis and its stride only shortens, respells or broadcasts them. That
  // holds even where the algebra could not prove that no index carries into the next axis.
  const Indices strides = dense_strides(source);
  Indices kept;
  for (size_t axis = 0; offset == 0 && dims.size() == source.size() && axis < dims.size(); ++axis) {
    if (source[axis] == 1 &&
        (dims[axis].empty() || (dims[axis].size() == 1 && dims[axis][0].stride == 0))) {
      kept.emplace_back(0);
    } else if (dims[axis].size() == 1) {
      const auto step = divide_exactly(dims[axis][0].stride, strides[axis]);
      if (step == Index(1) || step == broadcast_step(source[axis])) {
        kept.push_back(indices[axis] * *step);
      }
    }
  }
  if (kept.size() == source.size()) return kept;
  const auto permuted = transposed_indices(*this, indices, source);
  return permuted ? *permuted : delinearize(address(indices), source);
}

std::optional<Indices> View::invert(Index address, Index size) const {
  std::vector<const Factor*> unplaced;
  for (const auto& factors : dims) {
    for (const Factor& factor : factors) unplaced.push_back(&factor);
  }
  // In a one-to-one view the strides, smallest first, are those of a dense tensor.
  std::vector<const Factor*> storage_order;
  Shape storage_shape;
  Index covered = 1;
  while (!unplaced.empty()) {
    const auto next = std::ranges::find(unplaced, covered, &Factor::stride);
    if (next == unplaced.end()) return std::nullopt;
    storage_order.insert(storage_order.begin(), *next);
    storage_shape.insert(storage_shape.begin(), (*next)->extent);
    covered = covered * (*next)->extent;
    unplaced.erase(next);
  }
  if (offset != 0 || covered != size) return std::nullopt;

  const Indices digits = delinearize(address, storage_shape);
  Indices indices;
  for (const auto& factors : dims) {
    Index index = 0;
    for (const Factor& factor : factors) {
      const auto place = std::ranges::find(storage_order, &factor) - storage_order.begin();
      index = index * factor.extent + digits[place];
    }
    indices.push_back(index);
  }
  return indices;
}

bool View::repeats_elements() const {
  return std::ranges::any_of(dims, [](const auto& factors) {
    return std::ranges::find(factors, Index(0), &Factor::stride) != factors.end();
  });
}

Index broadcast_step(Index size) {
  return min(max(size - 1, 0), 1);
}

std::optional<View> compose(const View& outer, const View& inner) {
  const Indices axes = make_variables(outer.shape());
  Indices variables = axes;
  std::erase(variables, Index(0));
  const Index nested = inner.address(delinearize(outer.address(axes), inner.shape()));
  const Domain domain = split_to_remove_divisions(variables, {nested});
  const Index address = substitute(nested, domain.substitution);

  View view{address, {}};
  for (const Index axis : axes) {
    std::vector<Factor> factors;
    for (const Index variable : domain.variables) {
      if (!mentions(substitute(axis, domain.substitution), variable)) continue;
      const auto stride = stride_of(address, variable);
      if (!stride || has_variables(*stride)) return std::nullopt;
      factors.push_back({variable.extent(), *stride});
      view.offset = view.offset - variable * *stride;
    }
    view.dims.push_back(canonical(factors));
  }
  return view;
}

Domain split_to_remove_divisions(const Indices& variables, Indices uses) {
  Domain domain = unchanged(variables);
  size_t place = 0;
  while (place < domain.variables.size()) {
    const Index variable = domain.variables[place];
    const auto inner_extent = useful_split(uses, variable);
    if (!inner_extent) {
      ++place;
      continue;
    }
    const Index outer_extent = floordiv(variable.extent(), *inner_extent);
    const Index outer = Index::variable(variable.name(), outer_extent);
    const Index inner = Index::variable(variable.name(), *inner_extent);
    domain.variables[place] = inner;
    domain.variables.insert(domain.variables.begin() + static_cast<ptrdiff_t>(place), outer);
    advance(domain, uses, {{variable, outer * *inner_extent + inner}});
    place = 0;  // one split can enable another
  }
  return domain;
}

Domain merge_contiguous(const Indices& variables, Indices uses) {
  Domain domain = unchanged(variables);
  for (size_t place = variables.size(); place-- > 1;) {
    const Index outer = domain.variables[place - 1];
    const Index inner = domain.variables[place];
    const bool is_one_run = std::ranges::all_of(uses, [&](Index use) {
      const auto outer_stride = stride_of(use, outer);
      const auto inner_stride = stride_of(use, inner);
      return outer_stride && inner_stride && *outer_stride == *inner_stride * inner.extent();
    });
    if (!is_one_run) continue;
    const Index merged = Index::variable(outer.name(), outer.extent() * inner.extent());
    domain.variables[place - 1] = merged;
    domain.variables.erase(domain.variables.begin() + static_cast<ptrdiff_t>(place));
    advance(domain, uses, {{outer, 0}, {inner, merged}});
  }
  return domain;
}

}  // namespace tecc
