// Ops whose elements depend on one another, so that no compute can state them. Each works along
// one axis, and treats the others as independent problems.
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "ir/ops/fourier.h"
#include "ir/ops/ops.h"
#include "ir/ops/recurrent.h"
#include "ir/ops/trees.h"

namespace tecc {
namespace {

using Types = std::vector<TensorType>;
using Tensors = std::vector<Tensor>;

void expect_type(const Node& node, int operand, const TensorType& type) {
  if (node.operands[operand].type() != type) {
    refuse(node.op->name, " got ", node.operands[operand].type(), " where it needs ", type);
  }
}

Value operand_of_rank(const Node& node, int operand, int rank) {
  const Value value = node.operands[operand];
  if (value.rank() != rank) refuse(node.op->name, " needs ", rank, " axes, and got ", value.type());
  return value;
}

/// The type of `x`, or with the attribute `shape` its elements in that shape.
TensorType result_like(const Node& node, Value x) {
  if (!node.attributes.contains("shape")) return x.type();
  const auto& shape = node.attribute<Indices>("shape");
  if (product(shape) != product(x.shape())) refuse(x.type(), " does not fill ", shape);
  return {x.dtype(), shape};
}

Scalar apply_to(Fn function, DType type, Scalar a, Scalar b) {
  Scalar result{};
  apply_function(function, type, type, std::array{&std::as_const(a), &std::as_const(b)},
                 {&result, 1});
  return result;
}

/// cumulative(x[outer, n, inner]) combiner: each element combined with those before it along n.
OpDef cumulative_op() {
  const auto infer = [](const Node& node) {
    expect_operands(node, 1, 1);
    if (!combiner_of(node)) refuse("cumulative needs a combiner");
    return Types{result_like(node, operand_of_rank(node, 0, 3))};
  };
  const auto evaluate = [](const Node& node, const Tensors& operands, Tensors& results) {
    const Tensor& x = operands[0];
    const Fn combiner = *combiner_of(node);
    const DType type = compute_type(x.dtype());
    const int64_t length = x.dims()[1];
    const int64_t inner = x.dims()[2];
    for (int64_t line = 0; line < x.dims()[0] * inner; ++line) {
      Scalar total = identity_of(combiner, type);
      for (int64_t step = 0; step < length; ++step) {
        const int64_t address = (line / inner * length + step) * inner + line % inner;
        total = apply_to(combiner, type, total, x.at(address));
        results[0].set(address, total);
      }
    }
  };
  return {"cumulative", infer, nullptr, evaluate};
}

/// scatter(x[outer, n, inner], places[outer, m, inner], updates[outer, m, inner]) combiner:
/// x with each update, in order, combined into its place along n. The combiner "replace"
/// overwrites, and "place" does so where no two places are the same. A place outside x is skipped.
OpDef scatter_op() {
  const auto infer = [](const Node& node) {
    expect_operands(node, 3, 3);
    const Value x = operand_of_rank(node, 0, 3);
    const Shape shape{x.dim(0), operand_of_rank(node, 1, 3).dim(1), x.dim(2)};
    expect_type(node, 1, {DType::kI64, shape});
    expect_type(node, 2, {x.dtype(), shape});
    combiner_of(node);
    return Types{result_like(node, x)};
  };
  const auto evaluate = [](const Node& node, const Tensors& operands, Tensors& results) {
    const Tensor& updates = operands[2];
    Tensor& result = results[0];
    std::copy_n(operands[0].data(), result.bytes(), result.mutable_data());
    const auto combiner = combiner_of(node);
    const int64_t length = operands[0].dims()[1];
    const int64_t inner = operands[0].dims()[2];
    for (int64_t k = 0; k < updates.size(); ++k) {
      const int64_t place = operands[1].at(k).integer;
      if (place < 0 || place >= length) continue;
      const int64_t address = (k / inner / updates.dims()[1] * length + place) * inner + k % inner;
      const DType type = compute_type(result.dtype());
      result.set(address, combiner ? apply_to(*combiner, type, result.at(address), updates.at(k))
                                   : updates.at(k));
    }
  };
  return {"scatter", infer, nullptr, evaluate};
}

/// argsort(x[rows, n]) count descending: the places of the first `count` elements of each row in
/// sorted order. Equal elements keep their order, NaN is the largest, and `count` is at most n.
OpDef argsort_op() {
  const auto infer = [](const Node& node) {
    expect_operands(node, 1, 1);
    node.integer("descending");
    return Types{
        {DType::kI64, {operand_of_rank(node, 0, 2).dim(0), node.attribute<Index>("count")}}};
  };
  const auto evaluate = [](const Node& node, const Tensors& operands, Tensors& results) {
    const Tensor& x = operands[0];
    const DType type = compute_type(x.dtype());
    const auto is_less = [&](Scalar a, Scalar b) {
      if (is_float(type)) return a.real < b.real || (std::isnan(b.real) && !std::isnan(a.real));
      return apply_to(Fn::kLess, type, a, b).integer != 0;
    };
    const bool descending = node.integer("descending") != 0;
    const int64_t length = x.dims()[1];
    const int64_t count = results[0].dims()[1];
    std::vector<int64_t> order(length);
    for (int64_t row = 0; row < x.dims()[0]; ++row) {
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, [&](int64_t a, int64_t b) {
        if (descending) std::swap(a, b);
        return is_less(x.at(row * length + a), x.at(row * length + b));
      });
      for (int64_t k = 0; k < count; ++k) results[0].set(row * count + k, {.integer = order.at(k)});
    }
  };
  return {"argsort", infer, nullptr, evaluate};
}

/// Of boxes that are two lower and then two upper coordinates.
bool overlap_exceeds(const Tensor& boxes, int64_t a, int64_t b, double threshold) {
  const auto at = [&](int64_t box, int k) {
    return static_cast<float>(boxes.number_at(box * 4 + k));
  };
  const auto area = [&](int64_t box) {
    return (at(box, 2) - at(box, 0)) * (at(box, 3) - at(box, 1));
  };
  const auto shared = [&](int k) {
    return std::max(std::min(at(a, k + 2), at(b, k + 2)) - std::max(at(a, k), at(b, k)), 0.0F);
  };
  const float intersection = shared(0) * shared(1);
  return intersection / (area(a) + area(b) - intersection) > threshold;
}

/// suppress(boxes[rows, n, 4], candidates[rows, n], threshold[], limit[]): goes through each row's
/// candidates in order, and keeps up to `limit` of them: those whose intersection over union with
/// each box kept so far is at most `threshold`. Gives their places, and then -1 to fill the row.
OpDef suppress_op() {
  const auto infer = [](const Node& node) {
    expect_operands(node, 4, 4);
    const Shape shape = operand_of_rank(node, 1, 2).shape();
    expect_type(node, 0, {DType::kF32, concatenated(shape, {4})});
    expect_type(node, 1, {DType::kBool, shape});
    expect_type(node, 2, {DType::kF32, {}});
    expect_type(node, 3, {DType::kI64, {}});
    return Types{{DType::kI64, shape}};
  };
  const auto evaluate = [](const Node&, const Tensors& operands, Tensors& results) {
    const int64_t length = operands[1].dims()[1];
    for (int64_t first = 0; first < results[0].size(); first += length) {
      std::vector<int64_t> kept;
      for (int64_t box = 0; box < length && std::ssize(kept) < operands[3].at(0).integer; ++box) {
        const auto hides = [&](int64_t other) {
          return overlap_exceeds(operands[0], first + box, first + other, operands[2].number_at(0));
        };
        if (operands[1].at(first + box).integer != 0 && std::ranges::none_of(kept, hides)) {
          kept.push_back(box);
        }
      }
      kept.resize(length, -1);
      for (int64_t k = 0; k < length; ++k) results[0].set(first + k, {.integer = kept[k]});
    }
  };
  return {"suppress", infer, nullptr, evaluate};
}

}  // namespace

std::optional<Fn> combiner_of(const Node& node) {
  const auto& name = node.attribute<std::string>("combiner");
  if (name == "replace" || name == "place") return std::nullopt;
  const auto function = function_named(name);
  if (!function) refuse("'", name, "' is no combiner");
  identity_of(*function, DType::kF32);  // refuses the other functions
  return function;
}

std::vector<Op> irregular_ops() {
  return {{cumulative_op()},
          {scatter_op()},
          {fft_op()},
          {recurrent_op()},
          {argsort_op(), {.compares_elements = true}},
          {suppress_op(), {.compares_elements = true}},
          {tree_ensemble_op(), {.compares_elements = true}}};
}

}  // namespace tecc
