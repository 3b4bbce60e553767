// Each check stays silent on a right kernel, and catches the same kernel with one mistake.

#include <gmock/gmock.h>

#include <cmath>

#include "tests/sim/gpu.h"

namespace tecc::sim::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

template <typename... Parts>
auto is_finding(const std::string& kind, Parts... parts) {
  return AllOf(StartsWith(kind + ": kernel "), HasSubstr(parts)...);
}

class Checks : public testing::Test, protected Gpu {
 protected:
  Checks() { load("checks"); }

  std::string read_shared(int area, int stride, int offset, int filled = 1024) {
    return run("read_shared", {.block = {32, 1, 1}, .shared_bytes = 128}, out_, area, stride,
               offset, filled);
  }

  std::string sum_parts(bool fence, bool synchronise) {
    return run("sum_parts", blocks_of(5, 64), out_, allocate(5 * 64 * 4), upload(std::vector{0}),
               fence, synchronise);
  }

  CUdeviceptr out_ = allocate(4096);
  CUdeviceptr in_ = upload(counting<int>(1024));
};

TEST_F(Checks, MissingBarrierBeforeARead) {
  ASSERT_EQ(run("reverse", blocks_of(1, 64), out_, true), "");
  EXPECT_THAT(download<int>(out_, 2), ElementsAre(63, 62));
  EXPECT_THAT(run("reverse", blocks_of(1, 64), out_, false),
              is_finding("race", "reverse", "tile", "st.shared", "ld.shared"));
}

TEST_F(Checks, MissingBarrierBeforeAnOverwrite) {
  ASSERT_EQ(run("reuse_tile", blocks_of(1, 64), out_, true), "");
  EXPECT_THAT(run("reuse_tile", blocks_of(1, 64), out_, false), is_finding("race", "tile"));
}

TEST_F(Checks, MissingWarpBarrier) {
  ASSERT_EQ(run("swap_in_warp", blocks_of(1, 64), out_, true), "");
  EXPECT_THAT(run("swap_in_warp", blocks_of(1, 64), out_, false), is_finding("race", "tile"));
}

TEST_F(Checks, WritesRaceOnlyOnTheSameByteWithDifferentValues) {
  ASSERT_EQ(run("write_bytes", blocks_of(3, 33), out_, 1, 1), "");
  ASSERT_EQ(run("write_bytes", blocks_of(3, 33), out_, 50, 0), "");
  EXPECT_THAT(run("write_bytes", blocks_of(2, 1), out_, 2, 1),
              is_finding("race", "another block wrote"));
}

TEST_F(Checks, InPlaceIsFineUntilBlocksOverlap) {
  ASSERT_EQ(run("copy", blocks_of(4, 32), in_, in_, 1, 0), "");
  EXPECT_THAT(run("copy", blocks_of(4, 32), in_, in_, 1, 32), is_finding("race", "another block"));
}

TEST_F(Checks, ReadOnlyLoadOfWhatTheLaunchWrites) {
  ASSERT_EQ(run("copy_read_only", blocks_of(1, 31), in_ + 31 * 4, in_), "");
  EXPECT_THAT(run("copy_read_only", blocks_of(1, 32), in_, in_),
              is_finding("race", "ld.global.nc may not"));
}

TEST_F(Checks, AFenceAndAnAtomicOrderBlocks) {
  ASSERT_EQ(sum_parts(true, true), "");
  EXPECT_THAT(download<int>(out_, 2), ElementsAre(10, 15));
  EXPECT_THAT(sum_parts(false, true), is_finding("race", "another block"));
}

TEST_F(Checks, AnAtomicPublishesOnlyWhatItsThreadWaitedFor) {
  EXPECT_THAT(sum_parts(true, false), is_finding("race", "another block"));
}

TEST_F(Checks, GlobalReadPastTheEnd) {
  ASSERT_EQ(run("copy", blocks_of(1, 32), out_, in_, 1, 992), "");
  EXPECT_THAT(run("copy", blocks_of(1, 32), out_, in_, 1, 993),
              is_finding("out_of_bounds", "thread (31,0,0)", "ld.global",
                         "offset 4096 of an allocation of 4096 bytes"));
  // As on a real GPU, the context is lost.
  EXPECT_EQ(cuMemsetD8(out_, 0, 1), CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST_F(Checks, GlobalReadBeforeTheStart) {
  EXPECT_THAT(run("copy", blocks_of(1, 32), out_, in_, -1, 30),
              is_finding("out_of_bounds", "offset -4 of"));
}

TEST_F(Checks, UseAfterFree) {
  check(cuMemFree(in_));
  EXPECT_THAT(run("copy", blocks_of(1, 32), out_, in_, 1, 0),
              is_finding("out_of_bounds", "a freed allocation"));
}

TEST_F(Checks, KernelsReachPinnedButNotPageableMemory) {
  void* pinned = nullptr;
  check(cuMemHostAlloc(&pinned, 128, CU_MEMHOSTALLOC_DEVICEMAP));
  ASSERT_EQ(run("copy", blocks_of(1, 32), pinned, in_, 1, 0), "");
  EXPECT_EQ(static_cast<int*>(pinned)[31], 31);
  std::array<int, 32> pageable{};
  EXPECT_THAT(run("copy", blocks_of(1, 32), pageable.data(), in_, 1, 0),
              is_finding("out_of_bounds", "neither device memory nor pinned"));
}

TEST_F(Checks, ASharedArrayDoesNotRunIntoItsNeighbour) {
  ASSERT_EQ(read_shared(0, 1, 992), "");
  EXPECT_THAT(read_shared(0, 1, 993),
              is_finding("out_of_bounds", "offset 4096 of shared", "first"));
}

TEST_F(Checks, DynamicSharedMemoryEndsWhereTheLaunchSays) {
  ASSERT_EQ(read_shared(2, 1, 0), "");
  EXPECT_THAT(read_shared(2, 1, 1), is_finding("out_of_bounds", "dynamic memory (128 bytes)"));
}

TEST_F(Checks, LocalReadPastTheEnd) {
  ASSERT_EQ(run("read_local", blocks_of(1, 2), out_, 7), "");
  EXPECT_THAT(download<int>(out_, 2), ElementsAre(49, 50));
  EXPECT_THAT(run("read_local", blocks_of(1, 2), out_, 8),
              is_finding("out_of_bounds", "local memory"));
}

TEST_F(Checks, MisalignedVectorAccess) {
  ASSERT_EQ(run("copy_vectors", blocks_of(1, 32), out_, in_, 4), "");
  EXPECT_THAT(download<int>(out_, 5), ElementsAre(4, 5, 6, 7, 8));
  EXPECT_THAT(run("copy_vectors", blocks_of(1, 32), out_, in_, 2),
              is_finding("misaligned", "16 bytes", "offset 8 "));
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_MISALIGNED_ADDRESS);
}

TEST_F(Checks, LaxWaitForAnAsyncCopy) {
  ASSERT_EQ(run("copy_async", blocks_of(1, 64), out_, in_, false, 32, true), "");
  EXPECT_THAT(download<int>(out_, 2), ElementsAre(384, 385));
  EXPECT_THAT(run("copy_async", blocks_of(1, 64), out_, in_, true, 32, true),
              is_finding("async_copy", "has waited for its copy", "cp.async"));
}

TEST_F(Checks, AWaitCoversOnlyTheThreadsOwnCopies) {
  ASSERT_EQ(run("copy_async", blocks_of(1, 64), out_, in_, false, 0, false), "");
  EXPECT_THAT(run("copy_async", blocks_of(1, 64), out_, in_, false, 1, false),
              is_finding("race", "cp.async"));
}

TEST_F(Checks, AShortAsyncCopyReadsLessAndFillsWithZeros) {
  ASSERT_EQ(run("copy_with_zero_fill", blocks_of(1, 4), out_, upload(std::vector{1, 2, 3})), "");
  EXPECT_THAT(download<int>(out_, 16), ElementsAre(0, 0, 0, 0, 1, 0, 0, 0, 1, 2, 0, 0, 1, 2, 3, 0));
  EXPECT_THAT(run("copy_with_zero_fill", blocks_of(1, 5), out_, upload(std::vector{1, 2, 3})),
              is_finding("out_of_bounds", "cp.async"));
}

TEST_F(Checks, FreshMemoryIsPoisonAndReadingItOnlyWarns) {
  ASSERT_EQ(read_shared(0, 1, 0, 32), "");
  EXPECT_EQ(warnings(), "");
  ASSERT_EQ(read_shared(0, 1, 1, 32), "");
  EXPECT_THAT(warnings(), is_finding("uninitialised_read", "offset 128 of shared"));
  ASSERT_EQ(run("copy", blocks_of(1, 1), out_, allocate(4), 1, 0), "");
  EXPECT_THAT(warnings(), HasSubstr("an allocation of 4 bytes, which nothing wrote"));
  EXPECT_TRUE(std::isnan(download<float>(out_, 1)[0]));
}

TEST_F(Checks, DeadlockBetweenAShuffleAndABarrier) {
  ASSERT_EQ(run("partial_shuffle", blocks_of(1, 32), out_, 32), "");
  EXPECT_THAT(run("partial_shuffle", blocks_of(1, 32), out_, 20),
              is_finding("deadlock", "20 wait at", "shfl", "12 wait at"));
}

TEST_F(Checks, PollingForEver) {
  ASSERT_EQ(run("wait_for_flag", {}, in_ + 4), "");
  EXPECT_THAT(run("wait_for_flag", {}, in_), is_finding("deadlock", "keeps polling"));
}

TEST_F(Checks, FailedAssertion) {
  ASSERT_EQ(run("assert_below", blocks_of(1, 40), 40), "");
  EXPECT_THAT(run("assert_below", blocks_of(1, 40), 39), is_finding("trap", "thread (39,0,0)"));
}

TEST_F(Checks, CountsSectors) {
  // Stride, offset, and the sectors that one warp's load then takes. Its store takes 4.
  for (const auto [stride, offset, sectors] :
       {std::array{1, 0, 4}, {1, 1, 5}, {2, 0, 8}, {32, 0, 32}, {0, 0, 1}}) {
    ASSERT_EQ(run("copy", blocks_of(1, 32), out_, in_, stride, offset), "");
    auto counters = launches().back();
    EXPECT_EQ(counters["global_sectors"], sectors + 4) << stride;
    EXPECT_EQ(counters["global_sectors_ideal"], stride == 0 ? 5 : 8);
    EXPECT_EQ(counters["global_bytes_read"], stride == 0 ? 4 : 128);
    EXPECT_EQ(counters["global_bytes_written"], 128);
  }
}

TEST_F(Checks, CountsBankConflicts) {
  for (const auto [stride, extra_cycles] : {std::array{1, 0}, {0, 0}, {2, 1}, {32, 31}, {33, 0}}) {
    ASSERT_EQ(read_shared(0, stride, 0), "");
    auto counters = launches().back();
    EXPECT_EQ(counters["shared_cycles"] - counters["shared_cycles_ideal"], extra_cycles) << stride;
  }
  // Vectors go a quarter of a warp at a time: two warps write two and read one each.
  ASSERT_EQ(run("copy_async", blocks_of(1, 64), out_, in_, false, 0, true), "");
  EXPECT_EQ(launches().back()["shared_cycles"], 2 * 3 * 4);
}

}  // namespace
}  // namespace tecc::sim::test
