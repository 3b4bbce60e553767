// The thread pool, and the cpu backend's life in a process.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <fstream>
#include <thread>

#include "tests/runtime/lookup_call.h"

namespace tecc::test {
namespace {

using namespace std::chrono_literals;
using testing::HasSubstr;

// The scheduler's state letter for each of the process's pool threads.
std::string worker_states() {
  std::string states;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string id;
    std::string name;
    char state = 0;
    std::ifstream(task.path() / "stat") >> id >> name >> state;
    if (name == "(tecc-worker)") states += state;
  }
  return states;
}

// Threads take a moment to fall asleep, and to leave /proc once joined.
bool workers_reach(const std::string& states) {
  for (int attempt = 0; attempt < 2000 && worker_states() != states; ++attempt) {
    std::this_thread::sleep_for(5ms);
  }
  return worker_states() == states;
}

bool runs_right(const run::Library& library, model_context* context, int64_t rows = 500) {
  LookupCall call(rows, 4);
  return call.run(library, context) == MODEL_OK && call.is_right();
}

class CpuBackend : public testing::Test {
 protected:
  void SetUp() override { setenv("TECC_NUM_THREADS", "3", 1); }
  void TearDown() override { unsetenv("TECC_NUM_THREADS"); }

  run::Library lookup_{program_path("lookup", "cpu")};
};

TEST_F(CpuBackend, SharesCoverEveryTaskForAnyThreadCount) {
  for (const int32_t threads : {1, 2, 3, 7, 64}) {
    const run::Context context = run::make_context(lookup_, {.threads = threads});
    for (int64_t rows = 1; rows < 400; rows += 7) {
      ASSERT_TRUE(runs_right(lookup_, context.get(), rows)) << threads << " " << rows;
    }
  }
}

TEST_F(CpuBackend, PiecesThatThreadsTakeFromOneAnotherCoverEveryTask) {
  for (const int32_t threads : {2, 5, 16}) {
    const run::Context context = run::make_context(lookup_, {.threads = threads});
    for (int64_t rows = 1000; rows < 60000; rows += 3001) {
      ASSERT_TRUE(runs_right(lookup_, context.get(), rows)) << threads << " " << rows;
    }
  }
}

TEST_F(CpuBackend, ThreadsStartWhenNeededSleepWhenIdleAndEndAtShutdown) {
  ASSERT_TRUE(runs_right(lookup_, nullptr, 2));
  EXPECT_TRUE(workers_reach(""));
  ASSERT_TRUE(runs_right(lookup_, nullptr));
  EXPECT_TRUE(workers_reach("SS"));
  ASSERT_TRUE(runs_right(lookup_, nullptr));
  lookup_.shutdown();
  EXPECT_TRUE(workers_reach(""));
}

TEST_F(CpuBackend, RefusesABadThreadCount) {
  for (const char* setting : {"0", "-2", "four", "2x", "99999999999999999999"}) {
    setenv("TECC_NUM_THREADS", setting, 1);
    EXPECT_EQ(LookupCall().run(lookup_), MODEL_INVALID_ARGUMENT);
    EXPECT_THAT(lookup_.last_error(), HasSubstr("TECC_NUM_THREADS"));
  }
}

TEST_F(CpuBackend, WorksInAChildThatWasForkedDuringRuns) {
  const run::Context context = run::make_context(lookup_);
  ASSERT_TRUE(runs_right(lookup_, context.get()));
  const std::jthread busy([this](const std::stop_token& stop) {
    while (!stop.stop_requested()) EXPECT_TRUE(runs_right(lookup_, nullptr));
  });
  for (int round = 0; round < 20; ++round) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);
      const bool right = runs_right(lookup_, nullptr) && runs_right(lookup_, context.get());
      const bool has_own_workers = worker_states().size() == 4;
      lookup_.shutdown();
      _exit(right && has_own_workers ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0);
  }
}

TEST_F(CpuBackend, TwoThreadsOnOneContextAreRefusedAndNeverWrong) {
  const run::Context context = run::make_context(lookup_);
  std::atomic<bool> refused = false;
  const auto contend = [&] {
    LookupCall call(20000, 4);
    while (!refused) {
      const int32_t status = call.run(lookup_, context.get());
      if (status != MODEL_OK) refused = true;
      EXPECT_TRUE(status == MODEL_OK ? call.is_right() : status == MODEL_BUSY);
    }
  };
  const std::jthread other(contend);
  contend();
}

TEST_F(CpuBackend, RefusesTensorsOnAGpu) {
  LookupCall call;
  call.outputs[0] = {.device = {MODEL_DEVICE_CUDA, 0}};
  EXPECT_EQ(call.run(lookup_), MODEL_INVALID_ARGUMENT);
  EXPECT_THAT(lookup_.last_error(), HasSubstr("'sum': expected host memory"));
}

TEST(CpuFeatures, AMissingInstructionSetIsAnError) {
  const run::Library library(program_path("lookup", "future_cpu"));
  EXPECT_EQ(LookupCall().run(library), MODEL_UNSUPPORTED_HARDWARE);
  EXPECT_THAT(library.last_error(), HasSubstr("avx1024: compile the model again"));
#if defined(__x86_64__)
  const std::string message = library.last_error();
  const auto found = [&](const char* name) { return message.find(name) == std::string::npos; };
  EXPECT_TRUE(found("sse2"));
  EXPECT_EQ(found("avx2"), __builtin_cpu_supports("avx2") != 0);
  EXPECT_EQ(found("avx512vl"), __builtin_cpu_supports("avx512vl") != 0);
  EXPECT_EQ(found("avx512fp16"), __builtin_cpu_supports("avx512fp16") != 0);
#endif
}

TEST(CpuMemory, ALargeWorkspaceIsGivenBackAfterAWhileOfSmallRuns) {
  const run::Library lookup(program_path("lookup", "cpu"));
  const run::Context context = run::make_context(lookup, {.threads = 1});
  LookupCall small;
  LookupCall large(600'000);
  const auto run_small = [&](int runs) {
    while (runs-- > 0) ASSERT_EQ(small.run(lookup, context.get()), MODEL_OK);
  };
  long with_it = 0;
  for (int round = 0; round < 3; ++round) {
    ASSERT_EQ(large.run(lookup, context.get()), MODEL_OK);
    if (round == 0) with_it = heap_of(lookup).live;
    run_small(50);
    EXPECT_EQ(heap_of(lookup).live, with_it);
  }
  run_small(14);
  EXPECT_LT(heap_of(lookup).live, with_it);
  run_small(1);
  EXPECT_TRUE(small.is_right());
}

TEST(CpuMemory, ALargeOutputsMemoryServesTheNextRunAndThenGoes) {
  const run::Library lookup(program_path("lookup", "cpu"));
  const auto run_and_free = [&](int64_t rows) {
    LookupCall call(rows);
    call.outputs[0] = {};
    ASSERT_EQ(call.run(lookup), MODEL_OK);
    EXPECT_EQ(static_cast<float*>(call.outputs[0].data)[4 * rows - 1], call.expected_sum.back());
    lookup.tensor_free(&call.outputs[0]);
  };
  run_and_free(3);
  const long without_it = heap_of(lookup).live;
  for (const int64_t rows : {40'000, 41'000, 30'000}) {
    run_and_free(rows);
    EXPECT_EQ(heap_of(lookup).live, without_it + 1);
  }
  for (int round = 0; round < 64; ++round) run_and_free(3);
  EXPECT_EQ(heap_of(lookup).live, without_it);
}

}  // namespace
}  // namespace tecc::test
