#include "passes/loop/hoist_arguments.h"
#include "passes/loop/pipeline.h"
#include "passes/loop/unroll.h"
#include "passes/loop/vectorize.h"
#include "tests/passes/ir_text.h"

namespace tecc {
namespace {

Block in_fours(const Block& block) {
  return vectorize(block, 4);
}

TEST(Unroll, GivesEachCopyItsOwnRegistersAndLeavesSymbolicLoops) {
  expect_loops(unroll, R"(
    unrolled i<2> {
      register %t:f32[1]
      if less(i64[i], i64(1)) { %t[0] = %x:f32[i] }
      unrolled j<n> { %y:f32[i + j] = %t[0] }
    })",
               R"(
    register %t:f32[1]
    %t[0] = %x:f32[0]
    unrolled j<n> { %y:f32[j] = %t[0] }
    register %t_2:f32[1]
    unrolled j_2<n> { %y[j_2 + 1] = %t_2[0] })");
}

TEST(HoistOffsets, TakesWhatAllAddressesShareInWholeVectors) {
  std::map<std::string, std::string> hoisted;
  const auto hoist = [&](Block block) {
    for (const auto& [buffer, offset] : hoist_offsets(block)) {
      hoisted[buffer->name] = to_string(offset);
    }
    return block;
  };
  expect_loops(hoist,
               "for i<n> { %y:f16[i + 13] = cast:f16(add(%x:f32[n * 8 + i + 5], %x[n * 4 + 9])) }",
               "for i<n> { %y:f16[i + 5] = cast:f16(add(%x:f32[n * 4 + i + 1], %x[5])) }");
  EXPECT_THAT(hoisted,
              testing::ElementsAre(testing::Pair("x", "n * 4 + 4"), testing::Pair("y", "8")));
}

TEST(Vectorize, GivesWholeVectorsAndAMaskedTail) {
  expect_loops(in_fours, "vector i<n> { %y:f16[i] = cast:f16(add(%x:f32[i], %b:f32[0])) }", R"(
    for i<floordiv(n, 4)> {
      %y:f16[i * 4, 4] = add(%x:f32<4>[i * 4, 4], splat<4>(%b:f32[0]))
    }
    if less(i64(0), i64[mod(n, 4)]) {
      %y[floordiv(n, 4) * 4, mod(n, 4)] = add(%x<4>[floordiv(n, 4) * 4, mod(n, 4)], splat<4>(%b[0]))
    })");
}

TEST(Vectorize, KeepsSeveralPartialTotalsOfALongSum) {
  const auto in_two_sets = [](const Block& block) {
    return vectorize(block, 4, VectorTypes::kFloats, 2);
  };
  expect_loops(in_two_sets, "vector i<68> { %s:f32[0] add= %x:f32[i] }", R"(
    register %partial:f32[8]
    %partial[0, 4] = splat<4>(f32(0))
    %partial[4, 4] = splat<4>(f32(0))
    for i<8> {
      %partial[0, 4] = add(%partial<4>[0, 4], %x:f32<4>[i * 8, 4])
      %partial[4, 4] = add(%partial<4>[4, 4], %x<4>[i * 8 + 4, 4])
    }
    %partial[0, 4] = add(%partial<4>[0, 4], %x<4>[64, 4])
    %s:f32[0] add= @reduce_add_vf32(add(%partial<4>[0, 4], %partial<4>[4, 4])))");
}

TEST(Vectorize, GathersWhatIsNotContiguous) {
  expect_loops(in_fours, "vector i<4> { %y:f32[i] = exp(%x:f32[i * 3]) }",
               "%y:f32[0, 4] = exp(per_lane<4>[lane<4>, 4](%x:f32[lane * 3]))");
}

TEST(Vectorize, FusesOnlyAMultiplyAddThatAsksForIt) {
  expect_loops(in_fours, R"(
    vector i<4> {
      %fused:f32[i] fused add= mul(%a:f32[i], %b:f32[0])
      %apart:f32[i] add= mul(%a[i], %b[0])
    })",
               R"(
    %fused:f32[0, 4] = @fma<4>(%a:f32<4>[0, 4], splat<4>(%b:f32[0]), %fused<4>[0, 4])
    %apart:f32[0, 4] = add(%apart<4>[0, 4], mul(%a<4>[0, 4], splat<4>(%b[0]))))");
}

TEST(Vectorize, KeepsAPartialTotalInEachLane) {
  expect_loops(in_fours, "vector i<3> { %total:f32[0] max= %x:f32[i] }", R"(
    register %partial:f32[4]
    %partial[0, 4] = splat<4>(f32(-inf))
    %partial[0, 4] = max(%partial<4>[0, 4],
                         select(@first_lanes<4>(i64(3)), %x:f32<4>[0, 3], splat<4>(f32(-inf))))
    %total:f32[0] max= @reduce_max_vf32(%partial<4>[0, 4]))");
}

std::string copy_and_sum(int trips) {
  return cat("shared %tile:f32[32] for step<", trips, R"(> stages 3 {
      %tile[0, 4] = %x:f32<4>[step * 4, 4]
      barrier
      %y:f32[0] add= %tile[1]
    })");
}

TEST(Pipeline, PeelsAPrologueAndAdvancesItsStagesWithNoDivision) {
  expect_loops(pipeline, copy_and_sum(10), R"(
    shared %tile:f32[96]
    for prologue<2> {
      @cp_async(&%tile[prologue * 32], &%x:f32[prologue * 4], bool(1))
      @cp_async_commit()
    }
    register %reading:i32[1]
    %reading[0] = i32(0)
    register %filling:i32[1]
    %filling[0] = i32(2)
    for step<10> {
      @cp_async_wait(i64(1))
      barrier
      let filled<3> = cast:i64(%filling[0])
      %filling[0] = cast:i32(select(equal(i64[filled], i64(2)), i64(0), i64[filled + 1]))
      @cp_async(&%tile[filled * 32], &%x[step * 4 + 8], less(i64[step + 2], i64(10)))
      @cp_async_commit()
      let stage<3> = cast:i64(%reading[0])
      %reading[0] = cast:i32(select(equal(i64[stage], i64(2)), i64(0), i64[stage + 1]))
      %y:f32[0] add= %tile[stage * 32 + 1]
    }
    @cp_async_wait(i64(0))
    barrier)");
}

TEST(Pipeline, LoadsEachFragmentBeforeTheWorkOnTheLastOne) {
  const std::string text = print_block(pipeline(parse_block(R"(
    shared %tile:f32[32]
    for step<10> stages 3 {
      %tile[0, 4] = %x:f32<4>[step * 4, 4]
      barrier
      register %first:f32[1]
      %first[0] = %tile[1]
      %y:f32[0] add= %first[0]
      register %second:f32[1]
      %second[0] = %tile[2]
      %y[1] add= %second[0]
    })")));
  size_t at = 0;
  for (const char* part :
       {"%first[0] = %tile[1]", "for step<10>", "@cp_async(", "%second[0] = %tile[stage * 32 + 2]",
        "add= %first[0]", "barrier", "%first[0] = %tile[next * 32 + 1]", "add= %second[0]"}) {
    at = text.find(part, at);
    ASSERT_NE(at, std::string::npos) << part << " is out of place in\n" << text;
  }
}

TEST(Pipeline, GivesEachCopyOneComparisonForItsRowAndItsTrip) {
  const std::string text = print_block(pipeline(parse_block(R"(
    shared %tile:f32[32]
    let rows<9> = %count:i64[0]
    for step<10> stages 2 {
      unrolled row<8> {
        @cp_async(&%tile[row * 4], &%x:f32[row * 40 + step * 4], less(i64[row], i64[rows]))
      }
      barrier
      %y:f32[0] add= %tile[1]
    })")));
  EXPECT_THAT(text, testing::HasSubstr("select(less(i64[step + 1], i64(10)), i32[rows], i32(0))"));
}

TEST(Pipeline, GivesAShortLoopNoMoreCopiesThanTrips) {
  const std::string text = print_block(pipeline(parse_block(copy_and_sum(2))));
  EXPECT_THAT(text, testing::HasSubstr("shared %tile:f32[64]"));
  EXPECT_THAT(text, testing::Not(testing::HasSubstr("filled")));
}

}  // namespace
}  // namespace tecc
