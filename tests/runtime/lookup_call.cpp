#include "tests/runtime/lookup_call.h"

namespace tecc::test {

std::string program_path(const std::string& program, const std::string& target) {
  return std::string(TECC_TEST_PROGRAMS) + "/" + program + "_" + target + ".so";
}

heap_probe& heap_of(const run::Library& library) {
  return *library.find<heap_probe>("test_heap_probe");
}

model_tensor host_tensor(void* data, model_dtype dtype, int32_t ndim, int64_t* shape) {
  return {data, {MODEL_DEVICE_CPU, 0}, ndim, dtype, shape, nullptr, 0};
}

LookupCall::LookupCall(int64_t rows, int64_t count, int seed)
    : sum(4 * rows, -1),
      picked(count, -1),
      shapes{{{rows, 4}, {rows, 4}, {count}, {rows, 4}, {count}}} {
  for (int64_t i = 0; i < 4 * rows; ++i) {
    x.push_back(static_cast<float>(i + seed));
    y.push_back(static_cast<float>(i % 7));
    expected_sum.push_back(x[i] * static_cast<float>(i % 4 + 1) + y[i]);
  }
  for (int64_t i = 0; i < count; ++i) {
    indices.push_back((5 * i + seed) % (4 * rows));
    expected_picked.push_back(expected_sum[indices[i]]);
  }
  inputs = {host_tensor(x.data(), kFloat32, 2, shapes[0].data()),
            host_tensor(y.data(), kFloat32, 2, shapes[1].data()),
            host_tensor(indices.data(), kInt64, 1, shapes[2].data())};
  outputs = {host_tensor(sum.data(), kFloat32, 2, shapes[3].data()),
             host_tensor(picked.data(), kFloat32, 1, shapes[4].data())};
}

int32_t LookupCall::run(const run::Library& library, model_context* context) {
  return library.run(context, inputs.data(), inputs.size(), outputs.data(), outputs.size());
}

}  // namespace tecc::test
