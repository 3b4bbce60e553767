#include "tools/run/ceilings.h"

#include <sched.h>

#include <algorithm>
#include <barrier>
#include <chrono>
#include <cstring>
#include <thread>
#include <vector>

namespace tecc::run {
namespace {

// Enough independent sums to hide the latency of a multiply-add, within 16 registers.
constexpr int kChains = 12;
constexpr int kSteps = 1 << 20;
constexpr size_t kFloatsBeyondCaches = size_t{64} << 20;
constexpr int kAttempts = 5;

template <int kLanes>
struct Loops {
  using Vector [[gnu::vector_size(4 * kLanes)]] = float;

  // Keeps the optimiser from dropping the work.
  [[gnu::always_inline]] static void consume(const Vector (&sums)[kChains]) {
    Vector total{};
    for (const Vector& sum : sums) total += sum;
    asm volatile("" : : "m"(total));
  }

  // Each gives the operations or the bytes that it did.
  [[gnu::always_inline]] static double multiply_add() {
    Vector sums[kChains];
    for (int chain = 0; chain < kChains; ++chain) {
      sums[chain] = Vector{} + static_cast<float>(chain);
    }
    for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
      for (Vector& sum : sums) sum = sum * 0.999F + 0.25F;
    }
    consume(sums);
    return 2.0 * kLanes * kChains * kSteps;
  }

  [[gnu::always_inline]] static double read(const std::vector<float>& values) {
    Vector sums[kChains] = {};
    size_t next = 0;
    while (next + kChains * kLanes <= values.size()) {
#pragma GCC unroll 12
      for (Vector& sum : sums) {
        Vector loaded;
        std::memcpy(&loaded, &values[next], sizeof loaded);
        sum += loaded;
        next += kLanes;
      }
    }
    consume(sums);
    return static_cast<double>(next * sizeof(float));
  }

  [[gnu::always_inline]] static double run(const std::vector<float>& values) {
    return values.empty() ? multiply_add() : read(values);
  }
};

#if defined(__x86_64__)
[[gnu::target("avx512f")]] double run_avx512(const std::vector<float>& values) {
  return Loops<16>::run(values);
}

[[gnu::target("avx2,fma")]] double run_avx2(const std::vector<float>& values) {
  return Loops<8>::run(values);
}
#endif

// Reads the values, or with none, multiplies and adds.
double run_widest(const std::vector<float>& values) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f")) return run_avx512(values);
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return run_avx2(values);
#endif
  return Loops<4>::run(values);
}

// The sum of each thread's best rate, in billions a second, with all of them at work together.
double giga_rate(int threads, size_t floats_each) {
  std::vector<double> best(threads);
  std::barrier together(threads);
  const auto work = [&](int thread) {
    const std::vector<float> values(floats_each, 1);
    for (int attempt = 0; attempt < kAttempts; ++attempt) {
      together.arrive_and_wait();
      const auto start = std::chrono::steady_clock::now();
      const double amount = run_widest(values);
      const std::chrono::duration<double, std::nano> taken =
          std::chrono::steady_clock::now() - start;
      best[thread] = std::max(best[thread], amount / taken.count());
    }
  };
  std::vector<std::jthread> workers;
  workers.reserve(threads);
  for (int thread = 0; thread < threads; ++thread) workers.emplace_back(work, thread);
  workers.clear();

  double total = 0;
  for (const double rate : best) total += rate;
  return total;
}

}  // namespace

Ceilings measure_cpu_ceilings(int threads) {
  cpu_set_t allowed;
  const int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  threads = threads == 0 ? cores : std::min(threads, cores);
  return {giga_rate(threads, 0), giga_rate(threads, kFloatsBeyondCaches / threads)};
}

}  // namespace tecc::run
