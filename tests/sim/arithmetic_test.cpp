// Compiled arithmetic against the host's, on seeded random inputs.

#include <gmock/gmock.h>
#include <math.h>

#include <bit>
#include <limits>
#include <random>

#include "tests/sim/gpu.h"
#include "tests/sim/kernels/maths.h"
#include "tests/sim/kernels/portable.h"

namespace tecc::sim::test {
namespace {

constexpr unsigned kThreads = 128;

// Any bits, or a value of modest size as an integer, float or double, or an edge of some type.
uint64_t interesting_bits(std::mt19937_64& random) {
  constexpr auto kEdges =
      std::to_array<uint64_t>({0, 1, ~0ULL, 0x80, 0x7C00, 0x7F80, 0x8000, 0x7BFF, 0x80000000,
                               0x7F800000, 0x7FC00000, 0x477FF000, 0x33000000, 0x3F801000,
                               0x3F808000, 0x3F000000, 0x7FF0000000000000, 0x8000000000000000});
  const uint64_t bits = random();
  const double modest =
      std::ldexp(static_cast<int32_t>(bits), static_cast<int>(random() % 48) - 58);
  switch (random() % 5) {
    case 0: return bits;
    case 1: return static_cast<int64_t>(bits) >> (random() % 64);
    case 2: return std::bit_cast<uint32_t>(static_cast<float>(modest));
    case 3: return std::bit_cast<uint64_t>(modest);
    default: return kEdges[bits % kEdges.size()];
  }
}

TEST(Arithmetic, MatchesTheHostBitForBit) {
  constexpr unsigned kBlocks = 40;
  std::mt19937_64 random(1);
  std::vector<uint64_t> a(kBlocks * kThreads);
  std::vector<uint64_t> b(a.size());
  std::vector<uint64_t> expected(a.size() * kPortableResults);
  Gpu gpu;
  gpu.load("arithmetic");
  const CUdeviceptr out = gpu.upload(expected);
  for (size_t index = 0; index < a.size(); ++index) {
    a[index] = interesting_bits(random);
    b[index] = interesting_bits(random);
    portable_operations(a[index], b[index], &expected[index * kPortableResults]);
  }
  ASSERT_EQ(gpu.run("portable", blocks_of(kBlocks, kThreads), gpu.upload(a), gpu.upload(b), out),
            "");
  const std::vector<uint64_t> actual = gpu.download<uint64_t>(out, expected.size());
  for (size_t index = 0; index < expected.size(); ++index) {
    if (actual[index] == expected[index]) continue;
    const size_t input = index / kPortableResults;
    FAIL() << "result " << index % kPortableResults << std::hex << " of " << a[input] << " and "
           << b[input] << " is " << actual[index] << ", not " << expected[index];
  }
}

template <typename T>
std::vector<T> maths_inputs(unsigned seed) {
  using Limits = std::numeric_limits<T>;
  std::mt19937_64 random(seed);
  const std::vector<T> edges = {
      0, 1, -1, 2, Limits::infinity(), Limits::quiet_NaN(), Limits::max(), Limits::denorm_min()};
  std::vector<T> values(16 * kThreads);
  for (T& value : values) {
    // A few are huge, for the slow path of the trigonometric functions.
    const int exponent = random() % 8 == 0 ? static_cast<int>(random() % 200) - 100
                                           : static_cast<int>(random() % 12) - 4;
    value = std::ldexp(static_cast<T>(static_cast<int64_t>(random())), exponent - 63);
    if (random() % 16 == 0) value = edges[random() % edges.size()];
  }
  return values;
}

template <typename T>
void expect_close(Gpu& gpu, const std::string& kernel,
                  long double (*exact)(long double, long double), int ulps) {
  const std::vector<T> xs = maths_inputs<T>(2);
  const std::vector<T> ys = maths_inputs<T>(3);
  const CUdeviceptr values = gpu.upload(xs);
  ASSERT_EQ(gpu.run(kernel, blocks_of(xs.size() / kThreads, kThreads), values, gpu.upload(ys)), "");
  const std::vector<T> results = gpu.download<T>(values, xs.size());
  for (size_t index = 0; index < xs.size(); ++index) {
    const auto wanted = static_cast<T>(exact(xs[index], ys[index]));
    const T actual = results[index];
    const T ulp =
        std::nextafter(std::abs(wanted), std::numeric_limits<T>::infinity()) - std::abs(wanted);
    const bool is_close = actual == wanted || std::abs(actual - wanted) <= ulps * ulp ||
                          (std::isnan(actual) && std::isnan(wanted));
    ASSERT_TRUE(is_close) << kernel << std::hexfloat << "(" << xs[index] << ", " << ys[index]
                          << ") is " << actual << ", not " << wanted;
  }
}

TEST(Arithmetic, TheMathsLibraryKeepsItsErrorBounds) {
  Gpu gpu;
  gpu.load("arithmetic");
#define CHECK_FUNCTION(name, expression, float_ulps, double_ulps)          \
  {                                                                        \
    const auto exact = [](long double x, [[maybe_unused]] long double y) { \
      return std::expression;                                              \
    };                                                                     \
    expect_close<float>(gpu, #name "_float", exact, float_ulps);           \
    expect_close<double>(gpu, #name "_double", exact, double_ulps);        \
  }
  TECC_MATHS_FUNCTIONS(CHECK_FUNCTION)
#undef CHECK_FUNCTION
}

}  // namespace
}  // namespace tecc::sim::test
