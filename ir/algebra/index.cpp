// Interning, sums and products.
#include <algorithm>
#include <deque>
#include <unordered_set>

#include "ir/algebra/algebra.h"
#include "ir/algebra/interval.h"
#include "tecc/error.h"

namespace tecc {
namespace {

bool created_earlier(const Atom* a, const Atom* b) {
  return a->id < b->id;
}

/// Graded lexicographic order, which multiplication preserves.
bool comes_first(const Term& a, const Term& b) {
  if (a.factors.size() != b.factors.size()) return a.factors.size() > b.factors.size();
  return std::ranges::lexicographical_compare(a.factors, b.factors, created_earlier);
}

const std::vector<Term>& terms_of(const std::vector<Term>& terms) {
  return terms;
}

const std::vector<Term>& terms_of(const Polynomial& polynomial) {
  return polynomial.terms;
}

struct TermsEqual {
  using is_transparent = void;
  bool operator()(const auto& a, const auto& b) const { return terms_of(a) == terms_of(b); }
};

struct TermsHash {
  using is_transparent = void;
  size_t operator()(const auto& sum) const {
    size_t hash = 0;
    for (const Term& term : terms_of(sum)) {
      hash = hash * 1000003 + static_cast<size_t>(term.coefficient);
      for (const Atom* factor : term.factors) hash = hash * 8191 + static_cast<size_t>(factor->id);
    }
    return hash;
  }
};

struct Tables {
  std::deque<Atom> atoms;
  std::map<std::vector<int64_t>, const Atom*> operations;
  // These take most of the memory of a long model's compile, so each holds its terms only once.
  std::unordered_set<Polynomial, TermsHash, TermsEqual> polynomials;
};

Tables& tables() {
  static auto* const instance = new Tables;
  return *instance;
}

const Atom* new_atom(AtomKind kind, std::string name, Indices operands, Interval range) {
  const auto id = static_cast<int64_t>(tables().atoms.size());
  Atom& atom = tables().atoms.emplace_back(kind, id, std::move(name), std::move(operands), range);
  if (atom.is_leaf()) return &atom;
  for (const Index operand : atom.operands) {
    for (const Term& term : operand.polynomial().terms) {
      for (const Atom* factor : term.factors) atom.length += factor->length;
    }
  }
  atom.length = std::min(atom.length, Atom::kLong);
  return &atom;
}

std::vector<const Atom*> leaves_of(const std::vector<Term>& terms) {
  std::vector<const Atom*> leaves;
  for (const Term& term : terms) {
    for (const Atom* factor : term.factors) {
      if (factor->is_leaf()) {
        leaves.push_back(factor);
        continue;
      }
      for (const Index operand : factor->operands) {
        const auto& inner = operand.polynomial().leaves;
        leaves.insert(leaves.end(), inner.begin(), inner.end());
      }
    }
  }
  std::ranges::sort(leaves, created_earlier);
  return {leaves.begin(), std::unique(leaves.begin(), leaves.end())};
}

const Polynomial& intern(const std::vector<Term>& terms) {
  auto& table = tables().polynomials;
  if (const auto found = table.find(terms); found != table.end()) return *found;
  const auto id = static_cast<int64_t>(table.size());
  return *table.insert(Polynomial{terms, id, range_of_sum(terms), leaves_of(terms)}).first;
}

const Polynomial& intern_constant(int64_t constant) {
  static const Polynomial* const zero = &intern({});
  return constant == 0 ? *zero : intern({Term{constant, {}}});
}

[[noreturn]] void overflow() {
  refuse("a size or index does not fit in 64 bits");
}

size_t factor_count(Index index) {
  size_t count = 0;
  for (const Term& term : index.polynomial().terms) count += term.factors.size();
  return count;
}

/// Products of sums grow exponentially. This is far beyond any index of a real tensor.
void check_product_size(Index a, Index b) {
  constexpr size_t kMostFactors = 100'000;
  const size_t factors =
      factor_count(a) * b.polynomial().terms.size() + factor_count(b) * a.polynomial().terms.size();
  if (factors > kMostFactors) refuse("the formula of a size or index is too complex");
}

const Atom& leaf_of(Index index) {
  const Atom* atom = as_atom(index);
  if (atom == nullptr || !atom->is_leaf()) internal_error(index, " is no symbol or variable");
  return *atom;
}

}  // namespace

Index::Index(int64_t constant) : polynomial_(&intern_constant(constant)) {}

Index Index::symbol(std::string name, int64_t min, int64_t max) {
  return index_of(new_atom(AtomKind::kSymbol, std::move(name), {}, {min, max}));
}

Index Index::variable(std::string name, Index extent) {
  const int64_t limit = extent.upper_bound();
  const Interval range{0, limit == kUnbounded ? limit : std::max<int64_t>(limit - 1, 0)};
  return index_of(new_atom(AtomKind::kVariable, std::move(name), {extent}, range));
}

std::optional<int64_t> Index::constant() const {
  const auto& terms = polynomial_->terms;
  if (terms.empty()) return 0;
  if (terms.size() == 1 && terms[0].factors.empty()) return terms[0].coefficient;
  return std::nullopt;
}

int64_t Index::value() const {
  const auto known = constant();
  if (!known) refuse("the size or value ", *this, " must be a constant here");
  return *known;
}

int64_t Index::lower_bound() const {
  return polynomial_->range.min;
}
int64_t Index::upper_bound() const {
  return polynomial_->range.max;
}
const std::string& Index::name() const {
  return leaf_of(*this).name;
}
Index Index::extent() const {
  return leaf_of(*this).operands.at(0);
}

bool IndexOrder::operator()(const Indices& a, const Indices& b) const {
  return std::ranges::lexicographical_compare(a, b, *this);
}

Index index_of(const Atom* atom) {
  return Index(intern({Term{1, {atom}}}));
}

Index sum_of(std::vector<Term> terms) {
  std::ranges::sort(terms, comes_first);
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (merged.empty() || merged.back().factors != term.factors) {
      merged.push_back(std::move(term));
    } else if (int64_t& total = merged.back().coefficient;
               __builtin_add_overflow(total, term.coefficient, &total)) {
      overflow();
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  return Index(intern(merged));
}

Index make_atom(AtomKind kind, const Indices& operands) {
  std::vector<int64_t> key{static_cast<int64_t>(kind)};
  for (const Index operand : operands) key.push_back(operand.polynomial().id);
  const Atom*& atom = tables().operations[key];
  if (atom == nullptr) atom = new_atom(kind, "", operands, range_of_operation(kind, operands));
  return index_of(atom);
}

const Atom* as_atom(Index index) {
  const auto& terms = index.polynomial().terms;
  if (terms.size() != 1 || terms[0].coefficient != 1 || terms[0].factors.size() != 1) {
    return nullptr;
  }
  return terms[0].factors[0];
}

bool is_symbol(Index index) {
  const Atom* atom = as_atom(index);
  return atom != nullptr && atom->kind == AtomKind::kSymbol;
}

Index operator+(Index a, Index b) {
  if (a.polynomial().terms.empty()) return b;
  if (b.polynomial().terms.empty()) return a;
  std::vector<Term> terms = a.polynomial().terms;
  terms.insert(terms.end(), b.polynomial().terms.begin(), b.polynomial().terms.end());
  return recombine_remainders(sum_of(std::move(terms)));
}

Index operator-(Index a) {
  return a * -1;
}
Index operator-(Index a, Index b) {
  if (b.polynomial().terms.empty()) return a;
  if (a.polynomial().terms.empty()) return -b;
  std::vector<Term> terms = a.polynomial().terms;
  for (Term term : b.polynomial().terms) {
    if (term.coefficient == INT64_MIN) overflow();
    term.coefficient = -term.coefficient;
    terms.push_back(std::move(term));
  }
  return recombine_remainders(sum_of(std::move(terms)));
}

Index operator*(Index a, Index b) {
  if (a.constant() == 1) return b;
  if (b.constant() == 1) return a;
  check_product_size(a, b);
  std::vector<Term> terms;
  for (const Term& left : a.polynomial().terms) {
    for (const Term& right : b.polynomial().terms) {
      Term& term = terms.emplace_back();
      if (__builtin_mul_overflow(left.coefficient, right.coefficient, &term.coefficient)) {
        overflow();
      }
      std::ranges::merge(left.factors, right.factors, std::back_inserter(term.factors),
                         created_earlier);
    }
  }
  return sum_of(std::move(terms));
}

Index product(const Indices& factors) {
  Index result = 1;
  for (const Index factor : factors) result = result * factor;
  return result;
}

}  // namespace tecc
