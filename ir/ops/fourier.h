// fft(x[rows, n, parts], roots[n, 2]) bins sign: the first bins of each row's Fourier transform,
// unscaled, as [rows, bins, 2]. A signal has one part if it is real, and else two.
//
// roots[k] is exp(sign 2 pi i k / n). A constant n has radices, and any other is a power of two.
#pragma once

#include "ir/ops/traits.h"

namespace tecc {

struct Complex {
  Expr real;
  Expr imaginary;

  /// Part 0 or 1.
  Expr operator[](Index part) const { return select(equal(part, Index(0)), real, imaginary); }
  Complex conjugate() const { return {real, -imaginary}; }
};

Complex operator+(const Complex& a, const Complex& b);
Complex operator-(const Complex& a, const Complex& b);
Complex operator*(const Complex& a, const Complex& b);
Complex operator*(const Complex& a, Expr factor);
/// The number whose two parts `part` gives.
Complex complex_of(const std::function<Expr(Index)>& part);

/// The sizes of the butterflies that make up a transform, or nothing if one would be too large.
std::optional<std::vector<int64_t>> radices_of(int64_t length);

OpDef fft_op();

}  // namespace tecc
