// Traversal, substitution, addressing and printing of indices.
#include "ir/algebra/algebra.h"

#include <algorithm>
#include <set>

#include "tecc/error.h"

namespace tecc {
namespace {

// Neither tiny nor huge: about a sentence's tokens or a feature map's side.
constexpr int64_t kTypicalSize = 64;

std::string print_term(const Term& term,
                       const std::function<std::string(const Atom*)>& print_atom) {
  std::vector<std::string> factors;
  for (const Atom* factor : term.factors) factors.push_back(print_atom(factor));
  std::string magnitude = std::to_string(term.coefficient);
  if (term.coefficient < 0) magnitude.erase(0, 1);
  if (magnitude != "1" || factors.empty()) factors.push_back(magnitude);
  return join(factors, " * ");
}

void visit_atoms(Index index, std::set<const Atom*>& long_ones,
                 const std::function<void(const Atom*)>& visit) {
  for (const Term& term : index.polynomial().terms) {
    for (const Atom* factor : term.factors) {
      if (factor->is_long() && !long_ones.insert(factor).second) continue;
      if (!factor->is_leaf()) {
        for (const Index operand : factor->operands) visit_atoms(operand, long_ones, visit);
      }
      visit(factor);
    }
  }
}

class IndexSubstituter {
 public:
  explicit IndexSubstituter(const Substitution& substitution) : substitution_(substitution) {}

  Index replace(Index index) {
    const auto is_key = [&](const Atom* leaf) { return substitution_.contains(index_of(leaf)); };
    if (std::ranges::none_of(index.polynomial().leaves, is_key)) return index;
    return map_atoms(index, [&](const Atom* atom) { return replace(atom); });
  }

 private:
  Index replace(const Atom* atom) {
    if (atom->is_leaf() || atom->is_long()) {
      const auto found = substitution_.find(index_of(atom));
      if (found != substitution_.end()) return found->second;
      if (atom->is_leaf()) return index_of(atom);
      if (const auto known = long_ones_.find(atom); known != long_ones_.end()) return known->second;
    }
    const Indices operands{replace(atom->operands[0]), replace(atom->operands[1])};
    const Index result =
        operands == atom->operands ? index_of(atom) : tecc::apply(atom->kind, operands);
    if (atom->is_long()) long_ones_[atom] = result;
    return result;
  }

  const Substitution& substitution_;
  std::map<const Atom*, Index> long_ones_;
};

class IndexPrinter {
 public:
  IndexPrinter(Index whole, const LeafNamer& name) : name_(name) { count_uses(whole); }

  std::string print(Index index) {
    return print_sum(index, [&](const Atom* atom) { return print(atom); });
  }

 private:
  void count_uses(Index index) {
    for (const Term& term : index.polynomial().terms) {
      for (const Atom* factor : term.factors) {
        if (!factor->is_long() || ++uses_[factor] > 1) continue;
        for (const Index operand : factor->operands) count_uses(operand);
      }
    }
  }

  std::string print(const Atom* atom) {
    if (atom->is_leaf()) return name_(atom);
    std::string text;
    if (atom->is_long() && uses_[atom] > 1) {
      const auto [label, is_new] = labels_.emplace(atom, labels_.size());
      if (!is_new) return cat("@", label->second);
      text = cat("@", label->second, "=");
    }
    text += cat(atom_function_name(atom->kind), "(", print(atom->operands[0]), ", ");
    return cat(text, print(atom->operands[1]), ")");
  }

  const LeafNamer& name_;
  std::map<const Atom*, int> uses_;
  std::map<const Atom*, size_t> labels_;
};

}  // namespace

Index apply(AtomKind kind, const Indices& operands) {
  switch (kind) {
    case AtomKind::kFloorDiv: return floordiv(operands.at(0), operands.at(1));
    case AtomKind::kMod: return mod(operands.at(0), operands.at(1));
    case AtomKind::kMin: return min(operands.at(0), operands.at(1));
    case AtomKind::kMax: return max(operands.at(0), operands.at(1));
    case AtomKind::kBroadcast: return broadcast_size(operands.at(0), operands.at(1));
    case AtomKind::kXor: return bitwise_xor(operands.at(0), operands.at(1));
    default: internal_error("a symbol or variable is no operation");
  }
}

Index map_atoms(Index index, const std::function<Index(const Atom*)>& replacement) {
  std::vector<Term> terms;
  for (const Term& term : index.polynomial().terms) {
    Index value = term.coefficient;
    for (const Atom* factor : term.factors) value = value * replacement(factor);
    terms.insert(terms.end(), value.polynomial().terms.begin(), value.polynomial().terms.end());
  }
  return recombine_remainders(sum_of(std::move(terms)));
}

void for_each_atom(Index index, const std::function<void(const Atom*)>& visit) {
  std::set<const Atom*> long_ones;
  visit_atoms(index, long_ones, visit);
}

Index substitute(Index index, const Substitution& substitution) {
  return IndexSubstituter(substitution).replace(index);
}

Indices substitute(const Indices& indices, const Substitution& substitution) {
  Indices results;
  for (const Index index : indices) results.push_back(substitute(index, substitution));
  return results;
}

bool mentions(Index index, Index leaf) {
  const auto& leaves = index.polynomial().leaves;
  return std::ranges::find(leaves, as_atom(leaf)) != leaves.end();
}

bool mentions_any(Index index, const Indices& leaves) {
  return std::ranges::any_of(leaves, [&](Index leaf) { return mentions(index, leaf); });
}

bool has_variables(Index index) {
  return std::ranges::any_of(index.polynomial().leaves,
                             [](const Atom* leaf) { return leaf->kind == AtomKind::kVariable; });
}

std::optional<Linear> split_linear(Index index, const Atom* atom) {
  std::vector<Term> slope;
  std::vector<Term> rest;
  for (Term term : index.polynomial().terms) {
    const size_t power = std::erase(term.factors, atom);
    if (power > 1) return std::nullopt;
    (power == 1 ? slope : rest).push_back(std::move(term));
  }
  return Linear{sum_of(std::move(slope)), sum_of(std::move(rest))};
}

std::optional<Index> stride_of(Index index, Index variable) {
  if (!mentions(index, variable)) return 0;
  const auto linear = split_linear(index, as_atom(variable));
  if (!linear || mentions(linear->slope, variable) || mentions(linear->rest, variable)) {
    return std::nullopt;
  }
  return linear->slope;
}

int64_t typical_value(Index index) {
  Substitution typical;
  for (const Atom* leaf : index.polynomial().leaves) {
    typical[index_of(leaf)] = std::clamp(kTypicalSize, leaf->range.min, leaf->range.max);
  }
  const int64_t value = substitute(index, typical).value();
  if (value != 0) return value;
  // A size that vanishes, as after the strides of an audio model, is meant for longer inputs.
  const Index lifted = map_atoms(index, [&](const Atom* atom) {
    const Index part = substitute(index_of(atom), typical);
    return part != 0 ? part : std::clamp(kTypicalSize, atom->range.min, atom->range.max);
  });
  return lifted.value();
}

Indices dense_strides(const Shape& shape) {
  Indices strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

Index linearize(const Indices& indices, const Shape& shape) {
  TECC_ASSERT(indices.size() == shape.size());
  Index address = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    address = shape[axis] == 1 ? address : address * shape[axis] + indices[axis];
  }
  return address;
}

Indices delinearize(Index address, const Shape& shape) {
  Indices indices(shape.size());
  size_t outermost = 0;
  while (outermost < shape.size() && shape[outermost] == 1) ++outermost;
  for (size_t axis = shape.size(); axis-- > outermost;) {
    // The address is in range, so the outermost index needs no remainder.
    indices[axis] = axis == outermost ? address : mod(address, shape[axis]);
    if (axis != outermost) address = floordiv(address, shape[axis]);
  }
  return indices;
}

Indices make_variables(const Shape& shape, const std::string& prefix) {
  Indices variables;
  for (const Index extent : shape) {
    variables.push_back(extent == 1 ? 0 : Index::variable(cat(prefix, variables.size()), extent));
  }
  return variables;
}

const char* atom_function_name(AtomKind kind) {
  switch (kind) {
    case AtomKind::kFloorDiv: return "floordiv";
    case AtomKind::kMod: return "mod";
    case AtomKind::kMin: return "min";
    case AtomKind::kMax: return "max";
    case AtomKind::kBroadcast: return "broadcast";
    case AtomKind::kXor: return "xor";
    default: internal_error("a symbol or variable is no operation");
  }
}

std::string print_sum(Index index, const std::function<std::string(const Atom*)>& print_atom) {
  std::string text;
  for (const Term& term : index.polynomial().terms) {
    if (term.coefficient < 0) {
      text += text.empty() ? "-" : " - ";
    } else if (!text.empty()) {
      text += " + ";
    }
    text += print_term(term, print_atom);
  }
  return text.empty() ? "0" : text;
}

std::string print_index(Index index, const LeafNamer& name) {
  return IndexPrinter(index, name).print(index);
}

std::string to_string(Index index) {
  return print_index(index, [](const Atom* leaf) { return leaf->name; });
}

}  // namespace tecc
