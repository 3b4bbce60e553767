// The inside of Index, and the operations on it that only the compiler needs.
#pragma once

#include <functional>
#include <map>

#include "tecc/index.h"

namespace tecc {

struct Interval {
  int64_t min = -kUnbounded;
  int64_t max = kUnbounded;
};

enum class AtomKind : uint8_t { kSymbol, kVariable, kFloorDiv, kMod, kMin, kMax, kBroadcast, kXor };

/// An indivisible factor of a term. Atoms and polynomials live as long as the process.
struct Atom {
  AtomKind kind;
  int64_t id;  // order of creation: an atom depends only on earlier ones
  std::string name;
  Indices operands;  // a variable's only operand is its extent
  Interval range;
  int64_t length = 1;  // in atoms when written out, but counted only as far as kLong

  /// Written out, a formula can double with each level. So a long one gets a name.
  static constexpr int64_t kLong = 24;

  bool is_leaf() const { return kind == AtomKind::kSymbol || kind == AtomKind::kVariable; }
  bool is_long() const { return length >= kLong; }
};

struct Term {
  int64_t coefficient;
  std::vector<const Atom*> factors;  // by rising id

  bool operator==(const Term&) const = default;
};

/// A sum of terms, highest degree first.
struct Polynomial {
  std::vector<Term> terms;
  int64_t id;
  Interval range;
  std::vector<const Atom*> leaves;  // the symbols and variables that it mentions, by rising id
  mutable std::optional<bool> is_nonnegative;
};

/// An order that is the same in every run.
struct IndexOrder {
  bool operator()(Index a, Index b) const { return a.polynomial().id < b.polynomial().id; }
  bool operator()(const Indices& a, const Indices& b) const;
};

template <typename T>
using IndexMap = std::map<Index, T, IndexOrder>;
using Substitution = IndexMap<Index>;

Index index_of(const Atom* atom);
Index sum_of(std::vector<Term> terms);
/// The interned atom of a division, minimum, maximum or broadcast that simplifies no further.
Index make_atom(AtomKind kind, const Indices& operands);
/// The atom that `index` consists of, or null.
const Atom* as_atom(Index index);
bool is_symbol(Index index);

/// Applies the operation `kind` with all its simplifications.
Index apply(AtomKind kind, const Indices& operands);
/// Replaces each top-level atom by what `replacement` gives for it.
Index map_atoms(Index index, const std::function<Index(const Atom*)>& replacement);
/// Visits all atoms, operands first, and long ones only once. The extents of variables are not
/// visited.
void for_each_atom(Index index, const std::function<void(const Atom*)>& visit);
/// Replaces symbols and variables, all at once. A long atom may be a key too, if its leaves are.
Index substitute(Index index, const Substitution& substitution);
Indices substitute(const Indices& indices, const Substitution& substitution);

bool mentions(Index index, Index leaf);
bool mentions_any(Index index, const Indices& leaves);
bool has_variables(Index index);

/// `index` as `slope * atom + rest`, unless the atom is raised to a power. The atom may still
/// occur inside other atoms of either part.
struct Linear {
  Index slope;
  Index rest;
};
std::optional<Linear> split_linear(Index index, const Atom* atom);
/// How much `index` grows with each step of `variable`, if it is affine in it.
std::optional<Index> stride_of(Index index, Index variable);

/// `a / divisor` where the division is exact as one of polynomials.
std::optional<Index> divide_exactly(Index a, Index divisor);
bool is_multiple(Index a, Index divisor);
/// Turns `d * floordiv(x, d) + mod(x, d)` back into `x` wherever it occurs in a sum.
Index recombine_remainders(Index sum);

/// The size that two sizes broadcast to: the one that is not 1.
Index broadcast_size(Index a, Index b);
/// Of two indices that are not negative, as in a swizzle.
Index bitwise_xor(Index a, Index b);

/// The value of `index` when every symbol has a typical size, for choices that affect only speed.
int64_t typical_value(Index index);

/// Row-major addressing.
Indices dense_strides(const Shape& shape);
Index linearize(const Indices& indices, const Shape& shape);
Indices delinearize(Index address, const Shape& shape);
/// A variable for each dimension; one of size 1 gets the constant 0.
Indices make_variables(const Shape& shape, const std::string& prefix = "i");

using LeafNamer = std::function<std::string(const Atom*)>;
/// A long atom with several uses is labelled at the first: `min(@0=max(...), @0 * 2)`.
std::string print_index(Index index, const LeafNamer& name);
/// Prints a sum of terms with `print_atom` for each factor.
std::string print_sum(Index index, const std::function<std::string(const Atom*)>& print_atom);
const char* atom_function_name(AtomKind kind);

/// Division that rounds down. A divisor below 1, which only empty tensors lead to, counts as 1.
int64_t floor_divide(int64_t a, int64_t divisor);
int64_t floor_modulo(int64_t a, int64_t divisor);

}  // namespace tecc
