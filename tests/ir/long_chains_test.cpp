// What a long chain of nodes builds must not grow with its length.
#include <gtest/gtest.h>

#include "ir/graph/tensor_ops.h"
#include "ir/text/expr_parser.h"

namespace tecc {
namespace {

TEST(LongChains, AShrinkingSizeDoesNotNest) {
  const Index n = Index::symbol("n");
  Index size = n;
  for (int step = 0; step < 50; ++step) size = max(size - 2, 0);
  EXPECT_EQ(size, max(n - 100, 0));
}

TEST(LongChains, AHigherInnerFloorStays) {
  const Index n = Index::symbol("n");
  const Index m = Index::symbol("m");
  EXPECT_EQ(substitute(max(max(n, m) - 2, 0), {{n, 0}, {m, 5}}), Index(3));
}

TEST(LongChains, HalvingAndDoublingSettle) {
  const auto hourglass = [](Index size) { return broadcast_size(size, ceildiv(size, 2) * 2); };
  const Index first = hourglass(Index::symbol("n"));
  EXPECT_EQ(hourglass(first), first);
}

TEST(LongChains, AnOddSizeMayStillBeOne) {
  const Index n = Index::symbol("n");
  const Index m = Index::symbol("m");
  EXPECT_EQ(substitute(broadcast_size(n * 2 + 1, m), {{n, 0}, {m, 5}}), Index(5));
}

TEST(LongChains, AFormulaThatDoublesIsWalkedAndWrittenOnce) {
  const Index n = Index::symbol("n");
  const auto shrunk = [](Index size) {
    for (int step = 0; step < 40; ++step) size = ceildiv(size, 2) + floordiv(size, 3);
    return size;
  };
  constexpr int64_t kStart = 1'000'000'000;
  EXPECT_EQ(substitute(shrunk(n), {{n, kStart}}), shrunk(kStart));
  const std::string text = to_string(shrunk(n));
  EXPECT_LT(text.size(), 10'000);

  Scanner scanner(text);
  EXPECT_EQ(to_string(ExprParser(scanner).index()), text);
}

TEST(LongChains, AFormulaOverSymbolsStopsGrowing) {
  Builder builder;
  Value x = scalar(builder, cast(DType::kF32, Index::symbol("n")));
  EXPECT_TRUE(is_produced_by(map(builder, Fn::kTanh, {x}), "symbolic"));
  for (int step = 0; step < 200; ++step) x = map(builder, Fn::kTanh, {x});
  EXPECT_TRUE(is_produced_by(x, "map"));
}

}  // namespace
}  // namespace tecc
