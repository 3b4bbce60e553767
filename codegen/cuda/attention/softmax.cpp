#include "codegen/cuda/attention/softmax.h"

#include <cmath>
#include <numbers>

#include "codegen/cuda/intrinsics.h"

namespace tecc::cuda {
namespace {

Expr number(double value) {
  return literal(DType::kF32, value);
}

/// It passes over a NaN, which reaches the total through its own weight.
Expr larger(Expr a, Expr b) {
  return intrinsics::max_number({a, b});
}

}  // namespace

RunningSoftmax::RunningSoftmax(KernelBuilder& kernel, const Accumulators& mixed, double sharpness)
    : kernel_(kernel),
      mixed_(mixed),
      rows_(mixed.allocate(kernel, "peaks_and_totals", 8)),
      sharpness_(sharpness) {
  start();
}

void RunningSoftmax::start() const {
  for (int64_t i = 0; i < rows_.own_rows(); ++i) {
    kernel_.store(rows_.buffer, rows_.index(i, kPeak), number(-INFINITY));
  }
}

Expr RunningSoftmax::keep(const std::string& name, Expr value) const {
  const Buffer* buffer = kernel_.allocate(name, DType::kF32, Scope::kRegister);
  kernel_.store(buffer, 0, value);
  return load(buffer);
}

/// The difference comes first: as one multiply-add, a huge peak would not cancel itself.
Expr RunningSoftmax::weight(Expr score, Expr shift) const {
  return intrinsics::fast_exp2({(score - shift) * number(sharpness_ * std::numbers::log2e)});
}

void RunningSoftmax::update_row(const Accumulators& c, Index i,
                                const std::function<Expr(Expr)>& change) const {
  unrolled(kernel_, "j", c.own_columns(), [&](Index j) {
    kernel_.store(c.buffer, c.index(i, j), change(load(c.buffer, c.index(i, j))));
  });
}

Expr RunningSoftmax::combine_in_row(Expr value, Expr (*combiner)(Expr, Expr)) const {
  for (const int64_t distance : {1, 2}) {
    value = keep("combined", combiner(value, intrinsics::shuffle_xor({value, Index(distance)})));
  }
  return value;
}

Expr RunningSoftmax::raise_peak(Index i, Expr new_peak) const {
  // While every key is masked, the weights must be zero, not NaN.
  const Expr shift = keep("shift", select(equal(new_peak, number(-INFINITY)), number(0), new_peak));
  const Expr shrink = keep("shrink", weight(peak(i), shift));
  update_row(mixed_, i, [&](Expr sum) { return sum * shrink; });
  kernel_.accumulate(rows_.buffer, rows_.index(i, kTotal), Fn::kMul, shrink);
  kernel_.store(rows_.buffer, rows_.index(i, kPeak), new_peak);
  return shift;
}

void RunningSoftmax::turn_into_weights(const Accumulators& scores) const {
  unrolled(kernel_, "i", scores.own_rows(), [&](Index i) {
    const auto score = [&](Index j) { return load(scores.buffer, scores.index(i, j)); };
    const Expr highest = keep("highest", peak(i));
    unrolled(kernel_, "j", scores.own_columns(),
             [&](Index j) { kernel_.store(highest->buffer, 0, larger(highest, score(j))); });
    const Expr shift = raise_peak(i, combine_in_row(highest, larger));
    update_row(scores, i, [&](Expr old) { return weight(old, shift); });
    unrolled(kernel_, "j", scores.own_columns(), [&](Index j) {
      kernel_.accumulate(rows_.buffer, rows_.index(i, kTotal), Fn::kAdd, score(j));
    });
  });
}

Expr RunningSoftmax::join(const ThreadBlock& threads, const Split& split, Index rows) const {
  if (split.count == 1) return boolean(true);
  const PartialSums row_parts(kernel_, threads, split, rows_, rows);
  const PartialSums mixed_parts(kernel_, threads, split, mixed_, rows);
  const auto write = [&] {
    row_parts.write();
    mixed_parts.write();
    rows_.clear(kernel_);
    mixed_.clear(kernel_);
    start();
  };
  const auto add = [&](Index part) {
    const Accumulators other = rows_.allocate(kernel_, "other", rows_.columns);
    const auto others = [&](Index i, Index j) { return load(other.buffer, other.index(i, j)); };
    row_parts.read(part, [&](Index i, Index j, Expr value) {
      kernel_.store(other.buffer, other.index(i, j), value);
    });
    const Buffer* weights =
        kernel_.allocate("weights", DType::kF32, Scope::kRegister, rows_.own_rows());
    unrolled(kernel_, "i", rows_.own_rows(), [&](Index i) {
      const Expr shift = raise_peak(i, keep("highest", larger(peak(i), others(i, kPeak))));
      kernel_.store(weights, i, weight(others(i, kPeak), shift));
      kernel_.multiply_add(rows_.buffer, rows_.index(i, kTotal), load(weights, i),
                           others(i, kTotal));
    });
    mixed_parts.read(part, [&](Index i, Index j, Expr value) {
      kernel_.multiply_add(mixed_.buffer, mixed_.index(i, j), load(weights, i), value);
    });
  };
  return join_splits(kernel_, split, write, [&] { kernel_.loop("part", split.count, add); });
}

void RunningSoftmax::normalize(const std::function<Expr(Expr)>& is_zero) const {
  unrolled(kernel_, "i", mixed_.own_rows(), [&](Index i) {
    const Expr total = combine_in_row(load(rows_.buffer, rows_.index(i, kTotal)),
                                      [](Expr a, Expr b) { return a + b; });
    const Expr inverse = keep("inverse", number(1) / total);
    update_row(mixed_, i,
               [&](Expr sum) { return select(is_zero(total), number(0), sum * inverse); });
  });
}

}  // namespace tecc::cuda
