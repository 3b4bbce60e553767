#include <gmock/gmock.h>

#include <set>

#include "tests/sim/gpu.h"

namespace tecc::sim::test {
namespace {

using testing::Each;
using testing::ElementsAre;

class Control : public testing::Test, protected Gpu {
 protected:
  Control() { load("control"); }

  CUdeviceptr out_ = allocate(1 << 16);
};

TEST_F(Control, LanesPartAndMeetAgain) {
  std::vector<int> expected(64);
  for (int thread = 0; thread < 64; ++thread) {
    for (int value = thread + 1; value != 1; ++expected[thread ^ 1]) {
      value = value % 2 == 0 ? value / 2 : 3 * value + 1;
    }
  }
  ASSERT_EQ(run("collatz", blocks_of(1, 64), out_), "");
  EXPECT_EQ(download<int>(out_, 64), expected);
}

TEST_F(Control, EveryThreadOfAnUnevenGridRunsOnce) {
  ASSERT_EQ(run("coordinates", {{3, 2, 4}, {5, 3, 7}}, out_), "");
  EXPECT_EQ(download<int>(out_, 24 * 105), counting<int>(24 * 105));
  EXPECT_EQ(launches()[0]["blocks"], 24);
}

TEST_F(Control, CallsPassStructsAndSeeModuleVariables) {
  const struct {
    std::array<int, 5> entries = {1, 2, 3, 4, 5};
    int16_t bias = -1;
  } table;
  ASSERT_EQ(run("call", blocks_of(1, 5), out_, table), "");
  EXPECT_THAT(download<int>(out_, 5), ElementsAre(3, 17, 2, 195, 604));
  CUdeviceptr counter = 0;
  check(cuModuleGetGlobal(&counter, nullptr, module(), "launches"));
  EXPECT_THAT(download<int>(counter, 1), ElementsAre(41));
}

TEST_F(Control, BarriersDoNotWaitForThreadsThatEnded) {
  ASSERT_EQ(run("count_votes", blocks_of(1, 128), out_, 40), "");
  EXPECT_THAT(download<int>(out_, 40), Each(1410));
}

TEST_F(Control, Atomics) {
  struct Totals {
    float sum = 0;
    int least = 0;
    uint64_t bits = 0;
    uint32_t halves = 0;
    uint32_t product = 1;
  };
  const CUdeviceptr address = upload(std::vector<Totals>(1));
  ASSERT_EQ(run("atomics", blocks_of(2, 48), address), "");
  const Totals totals = download<Totals>(address, 1)[0];
  uint32_t product = 1;
  for (int thread = 0; thread < 96; ++thread) product *= 3;
  EXPECT_EQ(totals.sum, 95 * 48);
  EXPECT_EQ(totals.least, -90);
  EXPECT_EQ(totals.bits, (1ULL << 48) - 1);
  EXPECT_EQ(totals.halves, 0xDA005600);  // -192 and 96
  EXPECT_EQ(totals.product, product);
}

TEST_F(Control, TheOrderOfBlocksVaries) {
  std::set<std::vector<unsigned>> orders;
  for (int attempt = 0; attempt < 8; ++attempt) {
    ASSERT_EQ(run("take_tickets", blocks_of(16, 1), out_, upload(std::vector{0})), "");
    orders.insert(download<unsigned>(out_, 16));
  }
  EXPECT_GT(orders.size(), 1);
}

}  // namespace
}  // namespace tecc::sim::test
