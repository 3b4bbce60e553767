// Loads the test programs, and makes calls to the one in programs/lookup.c.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "tests/runtime/programs/heap_probe.h"
#include "tools/run/library.h"

namespace tecc::test {

constexpr model_dtype kFloat32 = {MODEL_TYPE_FLOAT, 32, 1};
constexpr model_dtype kInt64 = {MODEL_TYPE_INT, 64, 1};

// The library that programs/`program`.c was built into for `target`.
std::string program_path(const std::string& program, const std::string& target);

heap_probe& heap_of(const run::Library& library);

model_tensor host_tensor(void* data, model_dtype dtype, int32_t ndim, int64_t* shape);

// Good arguments in host memory, with the caller's own output buffers.
struct LookupCall {
  explicit LookupCall(int64_t rows = 3, int64_t count = 5, int seed = 0);
  LookupCall(const LookupCall&) = delete;

  int32_t run(const run::Library& library, model_context* context = nullptr);
  bool is_right() const { return sum == expected_sum && picked == expected_picked; }

  std::vector<float> x, y, sum, picked, expected_sum, expected_picked;
  std::vector<int64_t> indices;
  std::array<std::array<int64_t, 2>, 5> shapes;
  std::array<model_tensor, 3> inputs;
  std::array<model_tensor, 2> outputs;
};

}  // namespace tecc::test
