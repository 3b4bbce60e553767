#include "ir/algebra/view.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "ir/eval/evaluator.h"
#include "ir/graph/tensor_ops.h"

namespace tecc {
namespace {

/// A chain of views, beside the addresses that its elements must come from.
class RandomChain {
 public:
  explicit RandomChain(unsigned seed) : random_(seed), addresses_(kElements) {
    std::iota(addresses_.begin(), addresses_.end(), 0);
    value_ = builder_.add_parameter({DType::kI64, {kElements}}, "x");
    for (int step = 0; step < 6; ++step) {
      if (step % 2 == 0) {
        reshape_at_random();
      } else {
        transpose_at_random();
      }
    }
  }

  const std::vector<double>& addresses() const { return addresses_; }

  std::vector<double> evaluate_addresses() {
    std::vector<double> input(kElements);
    std::iota(input.begin(), input.end(), 0);
    const Graph graph{{}, {}, builder_.end_region({value_})};
    const Tensor result = evaluate(graph, {Tensor::of(DType::kI64, {kElements}, input)})[0];
    for (int64_t k = 0; k < kElements; ++k) input[k] = result.number_at(k);
    return input;
  }

 private:
  static constexpr int64_t kElements = int64_t{2} * 2 * 2 * 3 * 3;

  void reshape_at_random() {
    Shape shape(1 + random_() % 4, 1);
    for (const int prime : {2, 2, 2, 3, 3}) {
      Index& dim = shape[random_() % shape.size()];
      dim = dim * prime;
    }
    value_ = reshape(builder_, value_, shape);
  }

  void transpose_at_random() {
    std::vector<int> order(value_.rank());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random_);
    const Indices strides = dense_strides(value_.shape());
    value_ = transpose(builder_, value_, order);
    const std::vector<double> before = addresses_;
    for (int64_t k = 0; k < kElements; ++k) {
      const Indices at = delinearize(k, value_.shape());
      Index from = 0;
      for (size_t axis = 0; axis < order.size(); ++axis) {
        from = from + at[axis] * strides[order[axis]];
      }
      addresses_[k] = before[from.value()];
    }
  }

  std::mt19937 random_;
  Builder builder_;
  Value value_;
  std::vector<double> addresses_;
};

TEST(View, RandomChainsReadTheRightElements) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    RandomChain chain(seed);
    ASSERT_EQ(chain.evaluate_addresses(), chain.addresses()) << "seed " << seed;
  }
}

TEST(View, SplittingHeadsAndMergingThemLeavesNothing) {
  Builder builder;
  const Index batch = Index::symbol("batch");
  const Index length = Index::symbol("length");
  const Value x = builder.add_parameter({DType::kF32, {batch, length, 768}}, "x");
  const Value heads =
      transpose(builder, reshape(builder, x, {batch, length, 12, 64}), {0, 2, 1, 3});
  const Value flat = reshape(builder, heads, {batch * 12, length, 64});
  EXPECT_EQ(flat.producer()->operands[0], x);
  const Value back = transpose(builder, reshape(builder, flat, heads.shape()), {0, 2, 1, 3});
  EXPECT_EQ(reshape(builder, back, x.shape()), x);
}

TEST(View, InvertsOnlyWhatIsOneToOne) {
  const View transposed = View::strided({3, 4}, {1, 3});
  const Indices at = make_variables({3, 4});
  EXPECT_EQ(transposed.invert(transposed.address(at), 12), at);
  EXPECT_FALSE(transposed.invert(0, 24));
  EXPECT_FALSE(View::strided({3, 4}, {0, 1}).invert(0, 4));
}

TEST(View, ARespelledShapeKeepsItsIndices) {
  const Index width = Index::symbol("width");
  const Shape source{Index::symbol("height"), width};
  const View view = View::strided({source[0], floordiv(width, 4) * 4}, dense_strides(source));
  const Indices anywhere{Index::symbol("y", -1), Index::symbol("x", -1)};
  EXPECT_EQ(view.source_indices(anywhere, source), anywhere);
  EXPECT_EQ(View::dense({1, 24}).source_indices({0, 7}, {4, 6}), (Indices{1, 1}));
}

TEST(View, ATransposeSwapsIndicesOfAnyRange) {
  const Shape source{3, 1, Index::symbol("length")};
  const View view = View::strided({source[2], 3}, {1, source[2]});
  const Indices anywhere{Index::symbol("y", -1), Index::symbol("x", -1)};
  EXPECT_EQ(view.source_indices(anywhere, source), (Indices{anywhere[1], 0, anywhere[0]}));
}

}  // namespace
}  // namespace tecc
