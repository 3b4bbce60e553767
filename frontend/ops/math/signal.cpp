// Fourier transforms, windows, and the mel filter bank.
#include <cmath>
#include <numbers>

#include "frontend/ops/common.h"
#include "frontend/ops/control/loops.h"
#include "ir/ops/fourier.h"

namespace tecc {
namespace {

// A longer transform is split into two shorter ones, since it would outgrow shared memory.
constexpr int64_t kMostPoints = 2048;
// Up to this length, a product with a matrix costs less than Bluestein's algorithm.
constexpr int64_t kLongestDirect = 128;

/// exp(sign 2 pi i turns(k) / whole) for each k below `count`, as pairs.
Value unit_numbers(Builder& builder, DType dtype, Index count, Index whole, int sign,
                   const std::function<Index(Index)>& turns) {
  return compute(builder, {dtype, {count, 2}}, [&](const Indices& at, const Reader&) {
    const Expr angle =
        cast(DType::kF64, turns(at[0])) * (sign * 2 * std::numbers::pi) / cast(DType::kF64, whole);
    return if_then_else(is_zero(at[1]), cos(angle), sin(angle));
  });
}

Value roots_of_unity(Builder& builder, DType dtype, Index length, int sign) {
  return unit_numbers(builder, dtype, length, length, sign, std::identity());
}

/// The number at `at` in a tensor whose last axis holds one part or two.
Complex number_at(const Reader& read, Value x, const Indices& at) {
  return complex_of([&](Index part) {
    return part == x.dim(-1) ? literal(x.dtype(), 0) : read(x, concatenated(at, {part}));
  });
}

/// Part `to` of a * b, with no work for the other part.
Expr product_part(const Complex& a, const Complex& b, Index to) {
  return a.real * b[to] + a.imaginary * Complex{-b.imaginary, b.real}[to];
}

Value transform_directly(Builder& builder, Value x, Index bins, int sign) {
  const Index length = x.dim(1);
  const Value roots = roots_of_unity(builder, x.dtype(), length, sign);
  const TensorType type{x.dtype(), {length, x.dim(2), bins, 2}};
  const Value matrix = compute(builder, type, [&](const Indices& at, const Reader& read) {
    const Expr entry = read(roots, {mod(at[0] * at[2], length), mod(at[1] + at[3], 2)});
    return select(less(at[3], at[1]), -entry, entry);
  });
  const Index depth = length * x.dim(2);
  // Rounding the roots would leak the loud bins into the quiet ones.
  const Value spectrum = add_node(
      builder, "matmul",
      {reshape(builder, x, {x.dim(0), depth}), reshape(builder, matrix, {depth, bins * 2})},
      {{kFullPrecision, Index(1)}});
  return reshape(builder, spectrum, {x.dim(0), bins, 2});
}

int64_t largest_factor_up_to_root(int64_t number) {
  auto factor = static_cast<int64_t>(std::sqrt(static_cast<double>(number)));
  while (number % factor != 0) --factor;
  return factor;
}

Value transform_in_two_steps(Builder& builder, Value x, Index outer, int sign);

/// For a length that the op fft takes.
Value transform_by_butterflies(Builder& builder, Value x, Index bins, int sign) {
  const int64_t length = x.dim(1).constant().value_or(0);
  const bool packs_pairs = x.dim(2) == 1 && length % 2 == 0;
  if (length > kMostPoints * (packs_pairs ? 2 : 1)) {
    const Value whole = transform_in_two_steps(builder, x, largest_factor_up_to_root(length), sign);
    return slice(builder, whole, 1, 0, bins);
  }
  return add_node(builder, "fft", {x, roots_of_unity(builder, x.dtype(), x.dim(1), sign)},
                  {{"bins", bins}, {"sign", Index(sign)}});
}

/// The Cooley-Tukey step, for a length that is a multiple of `outer`.
Value transform_in_two_steps(Builder& builder, Value x, Index outer, int sign) {
  const Index rows = x.dim(0);
  const Index inner = floordiv(x.dim(1), outer);
  const auto regroup = [&](Value y, Index first, Index second, const Shape& shape) {
    return reshape(builder,
                   move_axis(builder, reshape(builder, y, {rows, first, second, y.dim(2)}), 2, 1),
                   shape);
  };
  const Value partial = transform_by_butterflies(
      builder, regroup(x, outer, inner, {rows * inner, outer, x.dim(2)}), outer, sign);
  const Value roots = roots_of_unity(builder, x.dtype(), x.dim(1), sign);
  const Value twiddled =
      compute(builder, partial.type(), [&](const Indices& at, const Reader& read) {
        return product_part(number_at(read, partial, {at[0], at[1]}),
                            number_at(read, roots, {mod(at[0], inner) * at[1]}), at[2]);
      });
  const Value whole = transform_by_butterflies(
      builder, regroup(twiddled, inner, outer, {rows * outer, inner, 2}), inner, sign);
  return regroup(whole, outer, inner, {rows, x.dim(1), 2});
}

/// Two factors of the least power of two that is at least `least`, which is odd.
Shape factors_of_power_above(Builder& builder, Index least) {
  const Expr bits = cast(DType::kI64, ceil(log(cast(DType::kF64, least)) / std::numbers::ln2));
  Shape factors;
  for (const Expr share : {bits / 2, bits - bits / 2}) {
    const Value factor = scalar(builder, call(Fn::kShiftLeft, {Index(1), share}));
    factors.push_back(integer_of(builder, factor, "fft_length", 1));
  }
  return factors;
}

/// Bluestein's algorithm: between two products with a chirp, a transform of any length is a
/// convolution with that chirp, which transforms of a longer and easier length work out.
Value transform_by_chirps(Builder& builder, Value x, Index bins, int sign) {
  const DType dtype = x.dtype();
  const Index length = x.dim(1);
  const Shape factors = factors_of_power_above(builder, max(length * 2 - 1, 1));
  const Index size = product(factors);
  const Value chirp = unit_numbers(builder, dtype, length, length * 2, sign,
                                   [&](Index k) { return mod(k * k, length * 2); });
  const auto sequences = [&](Index rows, Index count, const auto& element) {
    return compute(builder, {dtype, {rows, count, 2}}, element);
  };
  const auto spectrum_of = [&](Value y) {
    // One row is split even if it is short, which makes it quick to fold.
    return size.constant() && y.dim(0) != 1 ? transform_by_butterflies(builder, y, size, sign)
                                            : transform_in_two_steps(builder, y, factors[0], sign);
  };
  const Expr zero = literal(dtype, 0);
  const Value signal =
      spectrum_of(sequences(x.dim(0), size, [&](const Indices& at, const Reader& read) {
        const Expr part = product_part(number_at(read, x, {at[0], at[1]}),
                                       number_at(read, chirp, {at[1]}), at[2]);
        return if_then_else(less(at[1], length), part, zero);
      }));
  const Value filter = spectrum_of(sequences(1, size, [&](const Indices& at, const Reader& read) {
    const Index distance = min(at[1], size - at[1]);
    const Expr part = number_at(read, chirp, {distance}).conjugate()[at[2]] / cast(dtype, size);
    return if_then_else(less(distance, length), part, zero);
  }));
  // A second transform in the same direction gives the inverse in reverse order.
  const Value reversed =
      spectrum_of(sequences(x.dim(0), size, [&](const Indices& at, const Reader& read) {
        return product_part(number_at(read, signal, {at[0], at[1]}),
                            number_at(read, filter, {0, at[1]}), at[2]);
      }));
  return sequences(x.dim(0), bins, [&](const Indices& at, const Reader& read) {
    return product_part(number_at(read, reversed, {at[0], mod(size - at[1], size)}),
                        number_at(read, chirp, {at[1]}), at[2]);
  });
}

/// The first `bins` of the transform of x[rows, length, parts], unscaled.
Value transform(Builder& builder, Value x, Index bins, int sign) {
  const Index length = x.dim(1);
  if (!x.dim(2).constant()) {
    x = require_shape(builder, pad(builder, x, {0, 0, 0}, {0, 0, 2 - x.dim(2)}),
                      {x.dim(0), length, 2});
  }
  if (const int64_t known = length.constant().value_or(0); known > 1 && radices_of(known)) {
    return transform_by_butterflies(builder, x, bins, sign);
  }
  const auto branch = [&](bool is_short) {
    return Data{Datum::tensor(
        (is_short ? transform_directly : transform_by_chirps)(builder, x, bins, sign))};
  };
  return build_if(builder, less_equal(length, Index(kLongestDirect)), branch)[0].value;
}

/// A real or complex signal, in its compute type.
Value signal_of(Builder& builder, Value x) {
  require(builder, in_range(x.dim(-1) - 1, 2), "the last axis of a signal has size 1 or 2");
  return widened(builder, x);
}

/// The whole spectrum of a real signal, from its first half.
Value mirror_spectrum(Builder& builder, Value half, Index length) {
  return compute(builder, {half.dtype(), replaced(half.shape(), 1, length)},
                 [&](const Indices& at, const Reader& read) {
                   const Expr value = read(half, replaced(at, 1, min(at[1], length - at[1])));
                   return select(less(length, at[1] * 2) && !is_zero(at[2]), -value, value);
                 });
}

Value import_dft(const OnnxOp& op) {
  const Value given = signal_of(op, op.input_of_rank(0, 2, kMostAxes));
  const int last = given.rank() - 2;
  const int axis = checked_axis(
      op.has_input(2) ? constants_of(op, op.input(2), "axis").at(0) : op.integer("axis", -2),
      given.rank());
  if (axis > last) refuse("the last axis holds the parts of a number, and cannot be transformed");
  const Value moved = move_axis(op, given, axis, last);
  const Shape outer = leading(moved.shape(), last);
  const Index size = given.dim(axis);
  const bool is_inverse = op.flag("inverse");
  const bool gives_reals = is_inverse && op.flag("onesided");
  const Index length = op.has_input(1) ? integer_of(op, op.input(1), "dft_length", 1)
                       : gives_reals   ? max(size * 2 - 2, 0)
                                       : size;
  const Index half = floordiv(length, 2) + 1;

  Value x = reshape(op, moved, {product(outer), size, given.dim(-1)});
  x = pad(op, x, {0, 0, 0}, {0, (gives_reals ? half : length) - size, 0});
  if (gives_reals) x = mirror_spectrum(op, x, length);
  x = transform(op, x, op.flag("onesided") && !is_inverse ? half : length, is_inverse ? 1 : -1);
  if (gives_reals) x = slice(op, x, 2, 0, 1);
  if (is_inverse) x = unary(op, x, [&](Expr total) { return total / cast(total.type(), length); });
  x = reshape(op, convert(op, x, op.input(0).dtype()), concatenated(outer, {x.dim(1), x.dim(2)}));
  return move_axis(op, x, last, axis);
}

Value import_stft(const OnnxOp& op) {
  const Value given = op.input_of_rank(0, 2, 3);
  const Value x = signal_of(op, given.rank() == 2 ? unsqueeze(op, given, 2) : given);
  const Index step = integer_of(op, op.input(1), "frame_step", 1);
  const Index length = op.has_input(2) || !op.has_input(3)
                           ? op.input_of_rank(2, 1).dim(0)
                           : integer_of(op, op.input(3), "frame_length", 1);
  if (op.has_input(2) && op.has_input(3)) {
    require(op, equal(integer_of(op, op.input(3), "frame_length"), length),
            "the window of an STFT is not as long as a frame");
  }
  require(op, less_equal(length, x.dim(1)), "the signal of an STFT is shorter than a frame");
  const Index count = max(floordiv(x.dim(1) - length, step) + 1, 0);
  const Index parts = x.dim(2);
  Value frames = op.builder().view(x, View::strided({x.dim(0), count, length, parts},
                                                    {x.dim(1) * parts, step * parts, parts, 1}));
  if (op.has_input(2)) {
    frames = map(op, Fn::kMul, {frames, along_axis(op, widened(op, op.input(2)), 0, 2)});
  }
  const Index bins = op.flag("onesided") ? floordiv(length, 2) + 1 : length;
  const Value spectra =
      transform(op, reshape(op, frames, {x.dim(0) * count, length, parts}), bins, -1);
  return reshape(op, convert(op, spectra, given.dtype()), {x.dim(0), count, bins, 2});
}

Value import_hamming_window(const OnnxOp& op) {
  const Index size = sizes_of(op, as_scalar(op, op.input(0)), "size")[0];
  const Index period = op.flag("periodic") ? size : size - 1;
  const double alpha = op.number("alpha", 25.0 / 46);
  const double beta = op.number("beta", 21.0 / 46);
  return map(op, plain_type(op, "output_datatype"), {iota(op, size)}, [&](const Exprs& in) {
    const Expr turns = cast(DType::kF64, in[0]) / cast(DType::kF64, period);
    return alpha - call(Fn::kCos, {turns * (2 * std::numbers::pi)}) * beta;
  });
}

Value import_mel_weight_matrix(const OnnxOp& op) {
  const Index bands = sizes_of(op, op.input(0), "num_mel_bins").at(0);
  const Index length = sizes_of(op, op.input(1), "dft_length").at(0);
  const auto real = [](Expr x) { return cast(DType::kF64, x); };
  const Values operands{iota(op, bands + 2), as_scalar(op, op.input(2)), as_scalar(op, op.input(3)),
                        as_scalar(op, op.input(4))};
  // The mel scale is proportional to log(1 + hertz / 700).
  const Value edges = map(op, DType::kF64, operands, [&](const Exprs& in) {
    const Expr lowest = log(real(in[2]) / 700 + 1);
    const Expr mel = lowest + real(in[0]) * (log(real(in[3]) / 700 + 1) - lowest) / real(bands + 2);
    return floor(real(length + 1) * ((exp(mel) - 1) * 700) / real(in[1]));
  });
  const TensorType type{plain_type(op, "output_datatype"), {floordiv(length, 2) + 1, bands}};
  return compute(op, type, [&](const Indices& at, const Reader& read) {
    const Expr bin = real(at[0]);
    const Expr peak = read(edges, {at[1] + 1});
    const Expr foot = select(less(bin, peak), read(edges, {at[1]}), read(edges, {at[1] + 2}));
    const Expr slope = select(equal(foot, peak), like(bin, 0), (bin - foot) / (peak - foot));
    return select(equal(bin, peak), like(bin, 1), max(slope, like(bin, 0)));
  });
}

}  // namespace

Importers signal_importers() {
  return {{"DFT", import_dft},
          {"HammingWindow", import_hamming_window},
          {"MelWeightMatrix", import_mel_weight_matrix},
          {"STFT", import_stft}};
}

}  // namespace tecc
