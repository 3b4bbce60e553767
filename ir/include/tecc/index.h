// The integer algebra that serves both shapes and indices.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace tecc {

struct Polynomial;

inline constexpr int64_t kUnbounded = INT64_MAX;

/// An integer expression in canonical form. Equal expressions are one object, so `==` is cheap
/// and a true result is a proof; a false one means "different, or not known to be equal".
class Index {
 public:
  Index(int64_t constant = 0);  // NOLINT(google-explicit-constructor)
  explicit Index(const Polynomial& polynomial) : polynomial_(&polynomial) {}

  /// A new size or value that is fixed while a kernel runs.
  static Index symbol(std::string name, int64_t min = 0, int64_t max = kUnbounded);
  /// A new variable that takes the values from 0 to `extent - 1`.
  static Index variable(std::string name, Index extent);

  std::optional<int64_t> constant() const;
  /// The value of an index that must be constant.
  int64_t value() const;
  /// The least and greatest possible values, or -kUnbounded and kUnbounded.
  int64_t lower_bound() const;
  int64_t upper_bound() const;

  /// Of a symbol or variable.
  const std::string& name() const;
  /// Of a variable.
  Index extent() const;

  const Polynomial& polynomial() const { return *polynomial_; }
  friend bool operator==(Index a, Index b) { return a.polynomial_ == b.polynomial_; }

 private:
  const Polynomial* polynomial_;
};

using Indices = std::vector<Index>;
using Shape = std::vector<Index>;

Index operator+(Index a, Index b);
Index operator-(Index a, Index b);
Index operator-(Index a);
Index operator*(Index a, Index b);

/// Division rounds down, and divisors are positive.
Index floordiv(Index a, Index divisor);
Index mod(Index a, Index divisor);
Index ceildiv(Index a, Index divisor);
Index min(Index a, Index b);
Index max(Index a, Index b);

/// Whether `a <= b` holds for all values of the symbols and variables. False means "not proven".
bool always_at_most(Index a, Index b);

Index product(const Indices& factors);
std::string to_string(Index index);

}  // namespace tecc
