#include <gtest/gtest.h>

#include "tecc/error.h"
#include "tests/ir/random_index.h"

namespace tecc {
namespace {

TEST(Algebra, EqualSumsAreOneObject) {
  const Index a = Index::symbol("a");
  const Index b = Index::symbol("b");
  EXPECT_EQ((a + b) * (a - b), a * a - b * b);
  EXPECT_EQ(to_string(b * 2 + a * b - 3), "a * b + b * 2 - 3");
}

TEST(Algebra, DividesByWhatAVariableStaysBelow) {
  const Index width = Index::symbol("past") + Index::symbol("new");
  const Index row = Index::variable("row", Index::symbol("height"));
  const Index column = Index::variable("column", width);
  EXPECT_EQ(floordiv(row * width + column, width), row);
  EXPECT_EQ(mod(row * width + column, width), column);
}

TEST(Algebra, JoinsDigitsAgain) {
  const Shape shape{Index::symbol("batch"), 3, Index::symbol("height"), 5};
  const Index address = Index::variable("address", product(shape));
  EXPECT_EQ(linearize(delinearize(address, shape), shape), address);
}

TEST(Algebra, KeepsLanesOutOfDivisionsByWholeVectors) {
  const Index vector = Index::variable("vector", 96);
  const Index lane = Index::variable("lane", 8);
  EXPECT_EQ(floordiv(vector * 8 + lane, 64), floordiv(vector, 8));
  EXPECT_EQ(stride_of(mod(vector * 8 + lane, 64), lane), Index(1));
}

TEST(Algebra, ProvesOnlyWhatAlwaysHolds) {
  const Index size = Index::symbol("size");
  const Index tile = Index::variable("tile", ceildiv(size, 8));
  EXPECT_TRUE(always_at_most(tile * 8 + 1, size));
  EXPECT_FALSE(always_at_most(tile * 8 + 2, size));
  EXPECT_EQ(min(size, kUnbounded), size);
}

TEST(Algebra, KeepsASwizzleInsideItsLine) {
  const Index chunk = Index::variable("chunk", 8);
  const Index row = Index::variable("row", 5);
  const Index swizzled = bitwise_xor(chunk, row);
  EXPECT_EQ(swizzled, bitwise_xor(row, chunk));
  EXPECT_EQ(bitwise_xor(chunk, 0), chunk);
  EXPECT_EQ(swizzled.upper_bound(), 7);
  EXPECT_EQ(floordiv(swizzled, 8), Index(0));
  EXPECT_EQ(substitute(swizzled, {{chunk, 6}, {row, 3}}), Index(5));
}

TEST(Algebra, BroadcastIsIdempotent) {
  const Index a = Index::symbol("a");
  const Index b = Index::symbol("b");
  EXPECT_EQ(broadcast_size(broadcast_size(a, b), b), broadcast_size(b, a));
  EXPECT_EQ(substitute(broadcast_size(a, b), {{a, 1}, {b, 0}}), Index(0));
}

TEST(Algebra, ASizeThatIsOneWithASymbolNeverStretchesIt) {
  const Index a = Index::symbol("a");
  const Index b = Index::symbol("b");
  EXPECT_EQ(broadcast_size(min(a, 512), a), a);
  EXPECT_EQ(broadcast_size(a, a + b - b * min(a, 1)), a);
  EXPECT_EQ(substitute(broadcast_size(a, a + b), {{a, 1}, {b, 4}}), Index(5));
}

TEST(Algebra, RefusesOverflow) {
  EXPECT_THROW(Index(INT64_MAX) + 1, UserError);
  EXPECT_THROW(Index(int64_t{1} << 40) * (int64_t{1} << 40), UserError);
}

TEST(Algebra, RandomExpressionsKeepTheirValuesAndBounds) {
  RandomIndices random(1);
  for (int round = 0; round < 3000; ++round) {
    const Sample a = random.draw(1 + round % 4);
    const Sample b = random.draw(2);
    const bool is_ordered = always_at_most(a.index, b.index);
    for (int trial = 0; trial < 8; ++trial) {
      const Substitution point = random.draw_point();
      const int64_t value = a.value(point);
      ASSERT_EQ(substitute(a.index, point).value(), value) << to_string(a.index);
      ASSERT_GE(value, a.index.lower_bound()) << to_string(a.index);
      ASSERT_LE(value, a.index.upper_bound()) << to_string(a.index);
      ASSERT_TRUE(!is_ordered || value <= b.value(point)) << cat(a.index, " <= ", b.index);
    }
  }
}

}  // namespace
}  // namespace tecc
