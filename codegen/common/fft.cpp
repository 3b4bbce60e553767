// Stockham's FFT, for both targets. A task takes a few rows through all passes, between two halves
// of a buffer. On cpu those rows are the lanes of a vector, and on cuda a block shares them out.
#include "codegen/common/fft.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "codegen/common/irregular_kernels.h"
#include "ir/eval/evaluator.h"
#include "ir/ops/fourier.h"

namespace tecc {
namespace {

constexpr int64_t kBanks = 32;
constexpr int64_t kBlockThreads = 128;
constexpr int64_t kPointsPerBlock = 8 * kBlockThreads;
constexpr int64_t kMostSharedBytes = 48 << 10;
// Where rows lie next to one another in memory, this many of them fill a sector.
constexpr int64_t kRowsOfUnknownLength = 8;

using Complexes = std::vector<Complex>;

/// x times exp(2 pi i turns / whole).
Complex rotated(const Complex& x, int64_t turns, int64_t whole) {
  const int64_t part = floor_modulo(turns, whole);
  if (part == 0) return x;
  if (part * 4 == whole) return {-x.imaginary, x.real};
  if (part * 4 == whole * 3) return {x.imaginary, -x.real};
  const double angle =
      2 * std::numbers::pi * static_cast<double>(part) / static_cast<double>(whole);
  const DType type = x.real.type();
  return x * Complex{literal(type, std::cos(angle)), literal(type, std::sin(angle))};
}

/// Opposite inputs meet the same cosines and sines, so their sums and differences are taken first.
Complexes odd_butterfly(const Complexes& x, int64_t sign) {
  const int64_t radix = std::ssize(x);
  const DType type = x[0].real.type();
  Complexes results(radix, x[0]);
  for (int64_t bin = 1; bin * 2 < radix; ++bin) {
    Complex even = x[0];
    std::optional<Complex> odd;
    for (int64_t k = 1; k * 2 < radix; ++k) {
      const double angle =
          2 * std::numbers::pi * static_cast<double>(sign * k * bin) / static_cast<double>(radix);
      even = even + (x[k] + x[radix - k]) * literal(type, std::cos(angle));
      const Complex term = (x[k] - x[radix - k]) * literal(type, std::sin(angle));
      odd = odd ? *odd + term : term;
    }
    const Complex across = rotated(odd.value_or(even), 1, 4);
    results[0] = results[0] + (x[bin] + x[radix - bin]);
    results[bin] = even + across;
    results[radix - bin] = even - across;
  }
  return results;
}

/// The transform of a few numbers.
Complexes butterfly(const Complexes& x, int64_t sign) {
  const int64_t radix = std::ssize(x);
  if (radix % 2 != 0) return odd_butterfly(x, sign);
  std::array<Complexes, 2> halves;
  for (int64_t k = 0; k < radix; ++k) halves.at(k % 2).push_back(x[k]);
  const Complexes even = butterfly(halves[0], sign);
  const Complexes odd = butterfly(halves[1], sign);
  Complexes results(radix);
  for (int64_t bin = 0; bin < radix / 2; ++bin) {
    const Complex turned = rotated(odd[bin], sign * bin, radix);
    results[bin] = even[bin] + turned;
    results[bin + radix / 2] = even[bin] - turned;
  }
  return results;
}

class Transform {
 public:
  Transform(const Node& node, const Target& target, KernelBuilder& kernel, Ports& ports)
      : node_(node),
        kernel_(kernel),
        ports_(ports),
        is_cpu_(target.device == Device::kCpu),
        type_(node.result().dtype()),
        rows_(node.operands[0].dim(0)),
        length_(node.operands[0].dim(1)),
        is_real_(node.operands[0].dim(2) == 1),
        packs_pairs_(is_real_ && length_.constant() && is_multiple(length_, 2)),
        points_(packs_pairs_ ? floordiv(length_, 2) : length_) {
    if (is_cpu_) {
      together_ = rows_.upper_bound() <= 2 ? 1 : target.lanes;
    } else {
      together_ = points_.constant() ? kPointsPerBlock / points_.value() : kRowsOfUnknownLength;
      together_ = std::max<int64_t>(std::min(together_, rows_.upper_bound()), 1);
    }
    // One more point holds the last bin of a real signal.
    pitch_ = is_cpu_ ? points_ + 1 : points_ + floordiv(points_, kBanks) + 1;
  }

  void build() {
    const Index tasks = ceildiv(rows_, together_);
    const Index size = pitch_ * together_ * 4;
    kernel_.loop("task", tasks, is_cpu_ ? LoopKind::kParallel : LoopKind::kBlockX, [&](Index task) {
      first_row_ = task * together_;
      if (is_cpu_) {
        buffer_ = kernel_.allocate("points", type_, Scope::kScratch, size);
        return run_task();
      }
      const bool fits = size.upper_bound() <= kMostSharedBytes / byte_size(type_);
      buffer_ = kernel_.allocate("points", type_, fits ? Scope::kShared : Scope::kGlobal,
                                 fits ? size : size * tasks);
      start_ = fits ? 0 : task * size;
      kernel_.loop("thread", kBlockThreads, LoopKind::kThreadX, [&](Index thread) {
        thread_ = thread;
        run_task();
      });
    });
  }

 private:
  using Body = std::function<void(const Indices&)>;

  void run_task() {
    read_rows();
    Index half = length_.constant() ? run_mixed_radices() : run_radix_two();
    if (packs_pairs_) {
      separate_pairs(half);
      half = 1 - half;
    }
    write_rows(half);
  }

  Index address(Index half, Index row, Index point, Index part) const {
    if (is_cpu_) return linearize({half, point, part, row}, {2, pitch_, 2, together_});
    // A gap after each row of banks spreads out the strided writes of the first passes.
    return start_ +
           linearize({half, part, row, point + floordiv(point, kBanks)}, {2, 2, together_, pitch_});
  }

  Complex point_at(Index half, Index row, Index point) const {
    return complex_of([&](Index part) { return load(buffer_, address(half, row, point, part)); });
  }

  void set_point(Index half, Index row, Index point, const Complex& value) const {
    for (const int part : {0, 1})
      kernel_.store(buffer_, address(half, row, point, part), value[part]);
  }

  /// The task's threads run `body` at each position, with neighbours along the last axis.
  void for_each(const Shape& shape, const Body& body) const {
    if (is_cpu_) {
      const Indices at = make_variables(shape);
      return kernel_.loops(at, [&] { body(at); });
    }
    const Index count = product(shape);
    kernel_.loop("round", ceildiv(count, kBlockThreads), [&](Index round) {
      const Index slot = round * kBlockThreads + thread_;
      kernel_.when(less(slot, count),
                   [&] { body(delinearize(kernel_.let("slot", slot, count), shape)); });
    });
  }

  /// One pass, in which each row's `inputs` at each position of `shape` become other points.
  void run_pass(const Shape& shape, const std::function<Complexes(Index, const Indices&)>& inputs,
                const std::function<void(Index, const Indices&, const Complexes&)>& finish) const {
    const Index lanes = is_cpu_ ? together_ : 1;
    for_each(is_cpu_ ? shape : concatenated({together_}, shape), [&](const Indices& position) {
      const Index lane = make_variables({lanes}, "lane")[0];
      const Index row = is_cpu_ ? lane : position[0];
      const Indices at = is_cpu_ ? position : trimmed(position, 1);
      Complexes values = inputs(row, at);
      const Buffer* held =
          kernel_.allocate("held", type_, Scope::kRegister, lanes * std::ssize(values) * 2);
      kernel_.loop(lane, LoopKind::kVector, [&] {
        for (int64_t k = 0; k < std::ssize(values); ++k) {
          values[k] = complex_of([&](Index part) {
            kernel_.store(held, (k * 2 + part) * lanes + lane, values[k][part]);
            return load(held, (k * 2 + part) * lanes + lane);
          });
        }
        finish(row, at, values);
      });
    });
    if (!is_cpu_) kernel_.barrier();
  }

  /// Whether the operand is stored with its rows side by side, as in a step of a long transform.
  bool rows_adjoin() const {
    const Indices at = make_variables({rows_, length_});
    std::optional<bool> adjoin;
    visit(ports_.in(0, {at[0], at[1], 0}), [&](Expr part) {
      if (adjoin || part->kind != ExprKind::kLoad || !mentions(part, at[0])) return;
      const auto address_at = [&](int row, int point) {
        return typical_value(substitute(part->indices[0], {{at[0], row}, {at[1], point}}));
      };
      adjoin = address_at(1, 0) < address_at(0, 1);
    });
    return adjoin.value_or(false);
  }

  /// Pairs of real elements count as complex ones.
  void read_rows() const {
    const auto read = [&](Index row, Index point, Index part) {
      const Index source = min(first_row_ + row, rows_ - 1);
      Expr value = ports_.in(0, packs_pairs_ ? Indices{source, point * 2 + part, 0}
                                             : Indices{source, point, is_real_ ? 0 : part});
      if (is_real_ && !packs_pairs_) value = Complex{value, literal(type_, 0)}[part];
      kernel_.store(buffer_, address(0, row, point, part), value);
    };
    const bool is_across = rows_adjoin();
    const Shape shape = is_across ? Shape{points_, together_} : Shape{together_, points_};
    for_each(concatenated(shape, {2}),
             [&](const Indices& at) { read(at[is_across ? 1 : 0], at[is_across ? 0 : 1], at[2]); });
    if (!is_cpu_) kernel_.barrier();
  }

  Complex root(Index power) const {
    return complex_of([&](Index part) { return ports_.in(1, {power, part}); });
  }

  /// The factor for input `k` of a butterfly. Constant ones get a table in the order of their use.
  Complex twiddle(Index span, int64_t radix, int64_t k, Index offset) const {
    const Index stride = floordiv(length_, span * radix);
    if (!is_constant(node_.operands[1])) return root(offset * k * stride);
    const Shape shape{radix - 1, 2, span};
    const Indices at = make_variables(shape);
    const Buffer* table = ports_.packed_constant(
        1, {type_, at, operand_expr(0, type_, {(at[0] + 1) * at[2] * stride, at[1]})});
    return complex_of(
        [&](Index part) { return load(table, linearize({k - 1, part, offset}, shape)); });
  }

  /// Joins each `radix` transforms of `span` points into one.
  void join(Index half, Index span, int64_t radix) const {
    const Index apart = floordiv(points_, radix);
    const auto inputs = [&](Index row, const Indices& at) {
      Complexes values;
      for (int64_t k = 0; k < radix; ++k) {
        const Complex value = point_at(half, row, at[0] * span + at[1] + apart * k);
        values.push_back(k == 0 || span == 1 ? value : value * twiddle(span, radix, k, at[1]));
      }
      return values;
    };
    run_pass({floordiv(apart, span), span}, inputs,
             [&](Index row, const Indices& at, const Complexes& values) {
               const Complexes results = butterfly(values, node_.integer("sign"));
               for (int64_t k = 0; k < radix; ++k) {
                 set_point(1 - half, row, (at[0] * radix + k) * span + at[1], results[k]);
               }
             });
  }

  /// Like the next, gives the half that holds the result.
  Index run_mixed_radices() const {
    Index half = 0;
    Index span = 1;
    for (const int64_t radix : radices_of(points_.value()).value_or(std::vector<int64_t>{})) {
      join(half, span, radix);
      half = 1 - half;
      span = span * radix;
    }
    return half;
  }

  Index run_radix_two() const {
    const Index passes = irregular::bits_for(kernel_, points_);
    kernel_.loop("pass", passes, [&](Index pass) {
      join(mod(pass, 2), irregular::power_of_two(kernel_, pass, points_), 2);
    });
    return mod(passes, 2);
  }

  /// From the transform of the pairs, that of the real signal up to its middle bin.
  void separate_pairs(Index half) const {
    const auto inputs = [&](Index row, const Indices& at) {
      return Complexes{point_at(half, row, mod(at[0], points_)),
                       point_at(half, row, mod(points_ - at[0], points_)).conjugate()};
    };
    run_pass({floordiv(points_, 2) + 1}, inputs,
             [&](Index row, const Indices& at, const Complexes& values) {
               const Expr one_half = literal(type_, 0.5);
               const Complex even = values[0] * one_half + values[1] * one_half;
               const Complex odd = rotated(values[0] * one_half - values[1] * one_half, -1, 4);
               const Complex turned = odd * root(at[0]);
               set_point(1 - half, row, points_ - at[0], (even - turned).conjugate());
               set_point(1 - half, row, at[0], even + turned);
             });
  }

  void write_rows(Index half) const {
    const Index rows = is_cpu_ ? min(together_, rows_ - first_row_) : together_;
    for_each({rows, node_.result().dim(1), 2}, [&](const Indices& at) {
      const bool may_mirror = packs_pairs_ && !always_at_most(at[1], points_);
      const Index point = may_mirror ? min(at[1], length_ - at[1]) : at[1];
      Expr value = load(buffer_, address(half, at[0], point, at[2]));
      if (may_mirror) value = select(less(points_, at[1]) && equal(at[2], Index(1)), -value, value);
      kernel_.when(less(first_row_ + at[0], rows_),
                   [&] { ports_.out({first_row_ + at[0], at[1], at[2]}, value); });
    });
  }

  const Node& node_;
  KernelBuilder& kernel_;
  Ports& ports_;
  bool is_cpu_;
  DType type_;
  Index rows_;
  Index length_;
  bool is_real_;
  bool packs_pairs_;
  Index points_;      // the length of the complex transform
  int64_t together_;  // the rows of a task
  Index pitch_;
  Index first_row_;
  Index thread_;
  const Buffer* buffer_ = nullptr;
  Index start_;  // of the task's part of the buffer
};

}  // namespace

std::vector<KernelPlan> plan_fft(const Node& node, const Target& target) {
  KernelPlan plan;
  plan.inputs[0].takes_expression = true;
  plan.build = [&node, target](KernelBuilder& kernel, Ports& ports) {
    Transform(node, target, kernel, ports).build();
  };
  return {plan};
}

}  // namespace tecc
