// floordiv and mod. Each rule stands under the identity that justifies it.
#include <algorithm>
#include <numeric>

#include "ir/algebra/algebra.h"
#include "tecc/error.h"

namespace tecc {
namespace {

struct Division {
  Index quotient;
  Index remainder;
};

bool created_earlier(const Atom* a, const Atom* b) {
  return a->id < b->id;
}

std::optional<Term> divide_term(const Term& term, const Term& divisor) {
  if (divisor.coefficient == -1 && term.coefficient == INT64_MIN) return std::nullopt;
  if (term.coefficient % divisor.coefficient != 0) return std::nullopt;
  if (!std::ranges::includes(term.factors, divisor.factors, created_earlier)) return std::nullopt;
  Term quotient{term.coefficient / divisor.coefficient, {}};
  std::ranges::set_difference(term.factors, divisor.factors, std::back_inserter(quotient.factors),
                              created_earlier);
  return quotient;
}

Term common_factor(const Term& a, const Term& b) {
  Term common{std::gcd(a.coefficient, b.coefficient), {}};
  std::ranges::set_intersection(a.factors, b.factors, std::back_inserter(common.factors),
                                created_earlier);
  return common;
}

/// `a + b` without looking for remainders to recombine.
Index plain_sum(Index a, Index b) {
  std::vector<Term> terms = a.polynomial().terms;
  terms.insert(terms.end(), b.polynomial().terms.begin(), b.polynomial().terms.end());
  return sum_of(std::move(terms));
}

/// Long division of polynomials: a = quotient * divisor + remainder.
Division long_divide(Index a, Index divisor) {
  const Term& leading = divisor.polynomial().terms.at(0);
  // Every partial sum would stay in memory, and a single term needs none.
  if (divisor.polynomial().terms.size() == 1) {
    std::vector<Term> quotient;
    std::vector<Term> remainder;
    for (const Term& term : a.polynomial().terms) {
      const std::optional<Term> step = divide_term(term, leading);
      (step ? quotient : remainder).push_back(step.value_or(term));
    }
    return {sum_of(std::move(quotient)), sum_of(std::move(remainder))};
  }
  Division result{0, a};
  while (true) {
    std::optional<Term> step;
    for (const Term& term : result.remainder.polynomial().terms) {
      step = divide_term(term, leading);
      if (step) break;
    }
    if (!step) return result;
    const Index part = sum_of({*step});
    result = {plain_sum(result.quotient, part), plain_sum(result.remainder, -part * divisor)};
  }
}

int64_t constant_term(Index index) {
  const auto& terms = index.polynomial().terms;
  return !terms.empty() && terms.back().factors.empty() ? terms.back().coefficient : 0;
}

bool is_below(Index a, Index limit) {
  return always_at_most(0, a) &&
         (a.upper_bound() < limit.lower_bound() || always_at_most(a + 1, limit));
}

/// Takes the whole multiples of `divisor` out of `a`.
Division take_multiples(Index a, Index divisor) {
  Division parts = long_divide(a, divisor);
  if (const auto constant = divisor.constant()) {
    const Index whole = floor_divide(constant_term(parts.remainder), *constant);
    return {parts.quotient + whole, parts.remainder - whole * divisor};
  }
  const bool is_simpler = parts.remainder.polynomial().terms.size() < a.polynomial().terms.size();
  return is_simpler ? parts : Division{0, a};
}

/// Factors of `divisor` that also scale some part of `a`.
Indices shared_factors(Index a, Index divisor) {
  Term content = divisor.polynomial().terms.at(0);
  for (const Term& term : divisor.polynomial().terms) content = common_factor(content, term);
  Indices factors;
  for (const Term& term : a.polynomial().terms) {
    if (term.factors.empty()) continue;
    factors.push_back(sum_of({common_factor(term, content)}));
    if (divisor.polynomial().terms.size() == 1) continue;
    if (const auto linear = split_linear(a, term.factors.back())) factors.push_back(linear->slope);
  }
  std::erase_if(factors, [&](Index factor) {
    return factor == 1 || factor == divisor || has_variables(factor) || !always_at_most(0, factor);
  });
  return factors;
}

Division divide(Index a, Index divisor);

/// With 0 <= b < g: (g * a + b) / (g * d) = a / d, and the remainder is g * (a % d) + b.
std::optional<Division> cancel_shared_factor(Index a, Index divisor) {
  for (const Index factor : shared_factors(a, divisor)) {
    const auto smaller_divisor = divide_exactly(divisor, factor);
    if (!smaller_divisor) continue;
    const Division parts = take_multiples(a, factor);
    if (!is_below(parts.remainder, factor)) continue;
    const Division inner = divide(parts.quotient, *smaller_divisor);
    return Division{inner.quotient, plain_sum(inner.remainder * factor, parts.remainder)};
  }
  return std::nullopt;
}

Division divide_reduced(Index a, Index divisor) {
  if (is_below(a, divisor)) return {0, a};
  if (const auto cancelled = cancel_shared_factor(a, divisor)) return *cancelled;

  const int64_t offset = constant_term(a);
  const Atom* inner = as_atom(a - offset);
  if (inner != nullptr && inner->kind == AtomKind::kFloorDiv) {
    // (x / c + k) / d = (x + k * c) / (c * d)
    const Index first = inner->operands[1];
    return {floordiv(inner->operands[0] + first * offset, first * divisor),
            make_atom(AtomKind::kMod, {a, divisor})};
  }
  if (inner != nullptr && inner->kind == AtomKind::kMod && offset == 0) {
    // x % (c * d) / d = x / d % c, and x % (c * d) % d = x % d
    if (const auto count = divide_exactly(inner->operands[1], divisor)) {
      const Division whole = divide(inner->operands[0], divisor);
      return {mod(whole.quotient, *count), whole.remainder};
    }
  }
  return {make_atom(AtomKind::kFloorDiv, {a, divisor}), make_atom(AtomKind::kMod, {a, divisor})};
}

Division divide(Index a, Index divisor) {
  const auto known_divisor = divisor.constant();
  if (known_divisor && *known_divisor <= 1) return {a, 0};
  if (const auto known = a.constant(); known && known_divisor) {
    return {floor_divide(*known, *known_divisor), floor_modulo(*known, *known_divisor)};
  }
  static auto* const cache = new std::map<std::pair<int64_t, int64_t>, Division>;
  const std::pair key{a.polynomial().id, divisor.polynomial().id};
  if (const auto found = cache->find(key); found != cache->end()) return found->second;

  // (q * d + r) / d = q + r / d
  const Division multiples = take_multiples(a, divisor);
  const Division rest =
      multiples.remainder == 0 ? Division{} : divide_reduced(multiples.remainder, divisor);
  return (*cache)[key] = {plain_sum(multiples.quotient, rest.quotient), rest.remainder};
}

bool contains_terms(Index sum, Index part) {
  const auto& terms = sum.polynomial().terms;
  return part != 0 && std::ranges::all_of(part.polynomial().terms, [&](const Term& term) {
           return std::ranges::find(terms, term) != terms.end();
         });
}

std::vector<const Atom*> remainders_in(Index sum) {
  std::vector<const Atom*> remainders;
  for (const Term& term : sum.polynomial().terms) {
    for (const Atom* factor : term.factors) {
      if (factor->kind == AtomKind::kMod) remainders.push_back(factor);
    }
  }
  return remainders;
}

/// Whether `sum` has an atom of `quotient`, or a remainder of it. Asking makes no new index.
bool may_hold_upper_digits(Index sum, Index quotient) {
  if (quotient.constant()) return true;
  const Atom* part_of_quotient = quotient.polynomial().terms[0].factors[0];
  return std::ranges::any_of(sum.polynomial().terms, [&](const Term& term) {
    return std::ranges::any_of(term.factors, [&](const Atom* factor) {
      return factor == part_of_quotient ||
             (factor->kind == AtomKind::kMod && factor->operands[0] == quotient);
    });
  });
}

/// One step of recombination, for the remainder x % d.
std::optional<Index> recombine(Index sum, const Atom* remainder) {
  const Index x = remainder->operands[0];
  const Index divisor = remainder->operands[1];
  const Index quotient = floordiv(x, divisor);
  if (!may_hold_upper_digits(sum, quotient)) return std::nullopt;
  const auto linear = split_linear(sum, remainder);
  if (!linear) return std::nullopt;
  const auto replace = [&](Index upper_digits, Index whole) -> std::optional<Index> {
    const Index partner = linear->slope * divisor * upper_digits;
    if (!contains_terms(linear->rest, partner)) return std::nullopt;
    return plain_sum(plain_sum(linear->rest, -partner), linear->slope * whole);
  };
  // d * (x / d) + x % d = x
  if (const auto whole = replace(quotient, x)) return whole;
  // d * (x / d % c) + x % d = x % (c * d)
  for (const Atom* upper : remainders_in(linear->rest)) {
    if (upper->operands[0] != quotient) continue;
    if (auto joined = replace(index_of(upper), mod(x, divisor * upper->operands[1]))) return joined;
  }
  return std::nullopt;
}

}  // namespace

int64_t floor_divide(int64_t a, int64_t divisor) {
  if (divisor <= 0) return a;
  return a / divisor - (a % divisor < 0 ? 1 : 0);
}

int64_t floor_modulo(int64_t a, int64_t divisor) {
  if (divisor <= 0) return 0;
  return a % divisor + (a % divisor < 0 ? divisor : 0);
}

Index floordiv(Index a, Index divisor) {
  return divide(a, divisor).quotient;
}
Index mod(Index a, Index divisor) {
  return divide(a, divisor).remainder;
}
Index ceildiv(Index a, Index divisor) {
  return floordiv(a + divisor - 1, divisor);
}

std::optional<Index> divide_exactly(Index a, Index divisor) {
  if (divisor == 0) return std::nullopt;
  const Division parts = long_divide(a, divisor);
  if (parts.remainder != 0) return std::nullopt;
  return parts.quotient;
}

bool is_multiple(Index a, Index divisor) {
  return divide_exactly(a, divisor).has_value();
}

Index recombine_remainders(Index sum) {
  for (const Atom* remainder : remainders_in(sum)) {
    if (const auto shorter = recombine(sum, remainder)) return recombine_remainders(*shorter);
  }
  return sum;
}

}  // namespace tecc
