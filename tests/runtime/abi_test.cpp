// What both targets must do alike. test_cuda.py runs the cuda instances under tecc-sim.
#include <dlpack/dlpack.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstring>
#include <thread>

#include "tests/runtime/lookup_call.h"

namespace tecc::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

static_assert(sizeof(model_tensor) == sizeof(DLTensor));
static_assert(offsetof(model_tensor, device) == offsetof(DLTensor, device));
static_assert(offsetof(model_tensor, ndim) == offsetof(DLTensor, ndim));
static_assert(offsetof(model_tensor, dtype) == offsetof(DLTensor, dtype));
static_assert(offsetof(model_tensor, shape) == offsetof(DLTensor, shape));
static_assert(offsetof(model_tensor, strides) == offsetof(DLTensor, strides));
static_assert(offsetof(model_tensor, byte_offset) == offsetof(DLTensor, byte_offset));
static_assert(MODEL_DEVICE_CUDA_MANAGED == +kDLCUDAManaged && MODEL_TYPE_BOOL == +kDLBool);

std::vector<float> floats_of(const model_tensor& tensor, size_t count) {
  const auto* data = static_cast<const float*>(tensor.data);
  return {data, data + count};
}

class Abi : public testing::TestWithParam<std::string> {
 protected:
  // Spoils one good call, expects the refusal, and then expects a good call to work.
  void expect_refusal(void (*spoil)(LookupCall&), int32_t status, const char* message) {
    LookupCall bad;
    spoil(bad);
    EXPECT_EQ(bad.run(lookup_), status) << message;
    EXPECT_THAT(lookup_.last_error(), HasSubstr(message));
    LookupCall good;
    EXPECT_EQ(good.run(lookup_), MODEL_OK) << lookup_.last_error();
    EXPECT_TRUE(good.is_right());
  }

  void TearDown() override {
    lookup_.shutdown();
    positives_.shutdown();
    // The signature stays until the library is unloaded.
    EXPECT_EQ(heap_of(lookup_).live, 1);
    EXPECT_EQ(heap_of(positives_).live, 1);
  }

  run::Library lookup_{program_path("lookup", GetParam())};
  run::Library positives_{program_path("positives", GetParam())};
};

TEST_P(Abi, ServesGrowingShrinkingAndEmptyShapes) {
  for (const int64_t rows : {3, 700, 0, 1, 41, 700, 700}) {
    LookupCall call(rows, rows);
    ASSERT_EQ(call.run(lookup_), MODEL_OK) << lookup_.last_error();
    EXPECT_TRUE(call.is_right()) << rows;
  }
}

TEST_P(Abi, AllocatedOutputsOutliveTheirContextAndShutdown) {
  LookupCall call;
  call.outputs[0] = {};
  ASSERT_EQ(call.run(lookup_, run::make_context(lookup_).get()), MODEL_OK);
  lookup_.shutdown();
  model_tensor& sum = call.outputs[0];
  EXPECT_EQ(sum.device.device_type, MODEL_DEVICE_CPU);
  EXPECT_THAT(std::vector(sum.shape, sum.shape + sum.ndim), ElementsAre(3, 4));
  EXPECT_EQ(floats_of(sum, 12), call.expected_sum);
  EXPECT_EQ(call.picked, call.expected_picked);

  lookup_.tensor_free(&sum);
  const model_tensor zeroed{};
  EXPECT_EQ(std::memcmp(&sum, &zeroed, sizeof sum), 0);
  lookup_.tensor_free(&sum);
  lookup_.tensor_free(nullptr);
}

TEST_P(Abi, SizesMayDependOnTheData) {
  for (const auto& [values, expected] :
       {std::pair<std::vector<float>, std::vector<float>>{{-1, 2, 0, 5}, {2, 5}}, {{-1}, {}}}) {
    auto length = static_cast<int64_t>(values.size());
    const model_tensor x = host_tensor(const_cast<float*>(values.data()), kFloat32, 1, &length);
    int64_t total = -1;
    model_tensor outputs[] = {{}, host_tensor(&total, kInt64, 0, nullptr)};
    ASSERT_EQ(positives_.run(nullptr, &x, 1, outputs, 2), MODEL_OK) << positives_.last_error();
    EXPECT_EQ(floats_of(outputs[0], outputs[0].shape[0]), expected);
    EXPECT_EQ(total, expected.size());
    positives_.tensor_free(&outputs[0]);
  }
}

TEST_P(Abi, ACallersBufferIsCheckedAgainstADataDependentSize) {
  float values[] = {1, 2, 3};
  float buffer[3] = {};
  int64_t length = 3;
  int64_t guess = 2;
  const model_tensor x = host_tensor(values, kFloat32, 1, &length);
  model_tensor outputs[] = {host_tensor(buffer, kFloat32, 1, &guess), {}};
  EXPECT_EQ(positives_.run(nullptr, &x, 1, outputs, 2), MODEL_WRONG_SHAPE);
  EXPECT_STREQ(positives_.last_error(), "output 0 'positives': expected shape [3], got [2]");
  EXPECT_THAT(buffer, ElementsAre(0, 0, 0));
}

TEST_P(Abi, TakesDenseStridesAndByteOffsets) {
  LookupCall call(1, 2);
  int64_t strides[] = {999, 1};  // that of a size-1 dimension means nothing
  call.inputs[0].strides = strides;
  call.inputs[1].data = reinterpret_cast<char*>(call.y.data()) - 7;
  call.inputs[1].byte_offset = 7;
  ASSERT_EQ(call.run(lookup_), MODEL_OK) << lookup_.last_error();
  EXPECT_TRUE(call.is_right());
}

TEST_P(Abi, RefusesWrongCountsAndNullArrays) {
  LookupCall call;
  EXPECT_EQ(lookup_.run(nullptr, call.inputs.data(), 2, call.outputs.data(), 2),
            MODEL_INVALID_ARGUMENT);
  EXPECT_THAT(lookup_.last_error(), HasSubstr("expected 3, got 2; 'indices'"));
  EXPECT_EQ(lookup_.run(nullptr, call.inputs.data(), 3, call.outputs.data(), 3),
            MODEL_INVALID_ARGUMENT);
  EXPECT_STREQ(lookup_.last_error(), "wrong output count: expected 2, got 3");
  EXPECT_EQ(lookup_.run(nullptr, nullptr, 3, call.outputs.data(), 2), MODEL_INVALID_ARGUMENT);
  EXPECT_EQ(lookup_.run(nullptr, call.inputs.data(), 3, nullptr, 2), MODEL_INVALID_ARGUMENT);
}

TEST_P(Abi, RefusesWrongTypes) {
  expect_refusal([](auto& call) { call.inputs[2].dtype.bits = 32; }, MODEL_WRONG_TYPE,
                 "input 2 'indices': expected int64, got int32");
  expect_refusal([](auto& call) { call.outputs[1].dtype.lanes = 4; }, MODEL_WRONG_TYPE,
                 "output 1 'picked': expected float32, got float32 in 4 lanes");
}

TEST_P(Abi, RefusesWrongShapes) {
  expect_refusal([](auto& call) { call.inputs[0].ndim = -1; }, MODEL_WRONG_SHAPE,
                 "input 0 'x': expected rank 2, with shape [rows, 4], got rank -1");
  expect_refusal([](auto& call) { call.shapes[0][1] = 5; }, MODEL_WRONG_SHAPE,
                 "input 0 'x': expected shape [rows, 4], got [3, 5]");
  expect_refusal([](auto& call) { call.shapes[1][0] = 2; }, MODEL_WRONG_SHAPE,
                 "'y': expected shape [rows, 4] with rows = 3 as in input 'x', got [2, 4]");
  expect_refusal([](auto& call) { call.shapes[0][0] = -3; }, MODEL_WRONG_SHAPE, "negative size -3");
  expect_refusal([](auto& call) { call.shapes[0][0] = INT64_MAX / 2; }, MODEL_WRONG_SHAPE,
                 "overflows");
  expect_refusal([](auto& call) { call.shapes[2][0] = 1001; }, MODEL_WRONG_SHAPE,
                 "count at most 1000, got [1001]");
  expect_refusal([](auto& call) { call.shapes[2][0] = 13; }, MODEL_WRONG_SHAPE,
                 "expected count <= 4 * rows, got 13");
  expect_refusal([](auto& call) { call.shapes[4][0] = 4; }, MODEL_WRONG_SHAPE,
                 "output 1 'picked': expected shape [5], got [4]");
}

TEST_P(Abi, RefusesBadMemory) {
  const int32_t invalid = MODEL_INVALID_ARGUMENT;
  expect_refusal([](auto& call) { call.inputs[1].data = nullptr; }, invalid, "'y': data is NULL");
  expect_refusal([](auto& call) { call.outputs[0].shape = nullptr; }, invalid, "shape is NULL");
  expect_refusal([](auto& call) { call.inputs[0].byte_offset = 2; }, invalid, "aligned to 4");
  expect_refusal([](auto& call) { call.inputs[0].byte_offset = UINT64_MAX; }, invalid, "overflows");
  expect_refusal([](auto& call) { call.inputs[0].device.device_type = 7; }, invalid,
                 "got device type 7");
  expect_refusal([](auto& call) { call.inputs[0].strides = call.shapes[0].data(); }, invalid,
                 "with stride 1 in dimension 1, got stride 4");
  expect_refusal([](auto& call) { call.outputs[1].data = &call.y[7]; }, invalid,
                 "output 1 'picked': its memory overlaps input 'y'");
  expect_refusal([](auto& call) { call.outputs[1].data = &call.sum[7]; }, invalid,
                 "overlaps output 'sum'");
}

TEST_P(Abi, ABadIndexIsAnErrorThatLeavesNothingAllocated) {
  LookupCall call;
  call.indices[2] = 12;
  call.outputs = {};
  EXPECT_EQ(call.run(lookup_), MODEL_BAD_DATA);
  EXPECT_EQ(call.outputs[0].data, nullptr);
  expect_refusal([](auto& other) { other.indices[0] = -1; }, MODEL_BAD_DATA,
                 "node 'pick': an index is out of range");
}

TEST_P(Abi, ASteadyRunAllocatesNothing) {
  LookupCall call(100, 10);
  ASSERT_EQ(call.run(lookup_), MODEL_OK);
  const long before = heap_of(lookup_).made;
  for (int round = 0; round < 5; ++round) ASSERT_EQ(call.run(lookup_), MODEL_OK);
  EXPECT_EQ(heap_of(lookup_).made, before);
}

TEST_P(Abi, SurvivesTheFailureOfEachAllocation) {
  heap_probe& heap = heap_of(lookup_);
  for (long nth = 1;; ++nth) {
    heap.failing = heap.made + nth;
    LookupCall call;
    call.outputs[0] = {};
    const int32_t status = call.run(lookup_);
    const bool failed = heap.made >= heap.failing;
    heap.failing = 0;
    if (status == MODEL_OK) {
      EXPECT_EQ(call.picked, call.expected_picked);
      lookup_.tensor_free(&call.outputs[0]);
    } else {
      EXPECT_EQ(status, MODEL_OUT_OF_MEMORY) << nth << ": " << lookup_.last_error();
    }
    LookupCall next;
    EXPECT_EQ(next.run(lookup_), MODEL_OK);
    lookup_.shutdown();
    ASSERT_EQ(heap.live, 1) << nth;
    if (!failed) {
      EXPECT_GT(nth, 5);
      break;
    }
  }
}

TEST_P(Abi, DescribesItsSignature) {
  const model_signature& signature = lookup_.signature();
  EXPECT_EQ(signature.device_type, GetParam() == "cpu" ? MODEL_DEVICE_CPU : MODEL_DEVICE_CUDA);
  ASSERT_EQ(signature.input_count, 3);
  EXPECT_STREQ(signature.inputs[2].type_name, "int64");
  EXPECT_STREQ(signature.inputs[2].dims[0].name, "count");
  EXPECT_EQ(signature.inputs[2].dims[0].max, 1000);
  EXPECT_EQ(signature.outputs[0].dims[1].size, 4);
  EXPECT_STREQ(positives_.signature().outputs[0].dims[0].name, "found");
}

TEST_P(Abi, GivesOutputShapesFromShapesAlone) {
  int64_t sizes[] = {9, 4};
  const model_tensor inputs[] = {
      {.ndim = 2, .shape = sizes}, {.ndim = 2, .shape = sizes}, {.ndim = 1, .shape = sizes}};
  int64_t first[2] = {};
  int64_t second = 0;
  int64_t* shapes[] = {first, &second};
  ASSERT_EQ(lookup_.output_shapes(inputs, 3, shapes, 2), MODEL_OK);
  EXPECT_THAT(first, ElementsAre(9, 4));
  EXPECT_EQ(second, 9);

  shapes[1] = nullptr;
  EXPECT_EQ(lookup_.output_shapes(inputs, 3, shapes, 2), MODEL_INVALID_ARGUMENT);
  ASSERT_EQ(positives_.output_shapes(&inputs[2], 1, shapes, 2), MODEL_OK);
  EXPECT_EQ(first[0], -1);
}

TEST_P(Abi, OptionsMayGrow) {
  struct {
    model_context_options known;
    int64_t newer;
  } options = {{.struct_size = sizeof options}, 0};
  model_context* context = nullptr;
  ASSERT_EQ(lookup_.context_create(&options.known, &context), MODEL_OK);
  lookup_.context_destroy(context);

  options.newer = 1;
  EXPECT_EQ(lookup_.context_create(&options.known, &context), MODEL_INVALID_ARGUMENT);
  EXPECT_EQ(context, nullptr);
  options.known.struct_size = 0;
  EXPECT_EQ(lookup_.context_create(&options.known, &context), MODEL_INVALID_ARGUMENT);
  EXPECT_THROW(run::make_context(lookup_, {.threads = -1}), UserError);
  EXPECT_THROW(run::make_context(lookup_, {.flags = 2}), UserError);
  EXPECT_THROW(run::make_context(lookup_, {.device_id = 99}), UserError);
}

TEST_P(Abi, ProfilesTheLatestRun) {
  const model_profile_event* events = nullptr;
  size_t count = 0;
  EXPECT_EQ(lookup_.context_profile(run::make_context(lookup_).get(), &events, &count),
            MODEL_INVALID_ARGUMENT);

  const run::Context context = run::make_context(lookup_, {.flags = MODEL_CONTEXT_PROFILE});
  ASSERT_EQ(LookupCall(7, 1).run(lookup_, context.get()), MODEL_OK);
  ASSERT_EQ(LookupCall(50, 0).run(lookup_, context.get()), MODEL_OK);
  ASSERT_EQ(lookup_.context_profile(context.get(), &events, &count), MODEL_OK);
  ASSERT_EQ(count, 2);
  EXPECT_STREQ(events[0].name, "scale");
  EXPECT_STREQ(events[1].name, "add");
  EXPECT_EQ(events[1].flops, 200);
  EXPECT_GT(events[1].duration_ns, 0);
  EXPECT_GE(events[1].start_ns, events[0].start_ns + events[0].duration_ns);
}

TEST_P(Abi, EachThreadHasItsOwnError) {
  EXPECT_NE(lookup_.run(nullptr, nullptr, 9, nullptr, 2), MODEL_OK);
  std::thread([&] {
    EXPECT_STREQ(lookup_.last_error(), "");
    EXPECT_NE(lookup_.context_create(nullptr, nullptr), MODEL_OK);
  }).join();
  EXPECT_THAT(lookup_.last_error(), HasSubstr("got 9"));
}

TEST_P(Abi, ManyThreadsShareTheNullContext) {
  std::vector<std::jthread> threads;
  threads.reserve(6);
  for (int seed = 0; seed < 6; ++seed) {
    threads.emplace_back([this, seed] {
      for (int round = 0; round < 30; ++round) {
        LookupCall call(1 + (round * 13 + seed) % 60, 3, seed);
        ASSERT_EQ(call.run(lookup_), MODEL_OK);
        ASSERT_TRUE(call.is_right());
        if (seed == 0 && round % 10 == 0) lookup_.shutdown();
      }
    });
  }
}

INSTANTIATE_TEST_SUITE_P(Cpu, Abi, testing::Values("cpu"));
INSTANTIATE_TEST_SUITE_P(Cuda, Abi, testing::Values("cuda"));

}  // namespace
}  // namespace tecc::test
