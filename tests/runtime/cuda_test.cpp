// Device tensors, streams and graphs. test_cuda.py runs these under tecc-sim, whose streams do
// nothing until they are waited for, and reads its report.
#include <cuda.h>
#include <dlfcn.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <thread>

#include "tests/runtime/lookup_call.h"

// Looked up by hand, so that the cpu tests of this program start with no driver.
#define EXPANDED(name) #name
#define CU(function, ...)                                                                  \
  EXPECT_EQ(reinterpret_cast<decltype(&function)>(                                         \
                dlsym(dlopen("libcuda.so.1", RTLD_NOW), EXPANDED(function)))(__VA_ARGS__), \
            CUDA_SUCCESS)

namespace tecc::test {
namespace {

using testing::HasSubstr;

CUdeviceptr address_of(const model_tensor& tensor) {
  return reinterpret_cast<CUdeviceptr>(tensor.data) + tensor.byte_offset;
}

size_t bytes_of(const model_tensor& tensor) {
  size_t bytes = tensor.dtype.bits / 8;
  for (int axis = 0; axis < tensor.ndim; ++axis) bytes *= tensor.shape[axis];
  return bytes;
}

// The primary context of a GPU, current while this lives.
class CurrentGpu {
 public:
  explicit CurrentGpu(int device) : device_(device) {
    CUcontext context = nullptr;
    CU(cuInit, 0);
    CU(cuDevicePrimaryCtxRetain, &context, device);
    CU(cuCtxPushCurrent, context);
  }
  CurrentGpu(const CurrentGpu&) = delete;
  ~CurrentGpu() {
    CUcontext popped = nullptr;
    CU(cuCtxPopCurrent, &popped);
    CU(cuDevicePrimaryCtxRelease, device_);
  }

 private:
  int device_;
};

// A call with every tensor on the current GPU, `offset` bytes into its allocation. The inputs are
// sent on the legacy default stream, and not waited for.
struct DeviceCall : LookupCall {
  explicit DeviceCall(int64_t rows, int seed = 0, int offset = 0, int device = 0)
      : LookupCall(rows, 3, seed) {
    const auto move = [&](model_tensor& tensor) {
      CUdeviceptr address = 0;
      CU(cuMemAlloc, &address, offset + bytes_of(tensor));
      CU(cuMemcpyHtoDAsync, address + offset, tensor.data, bytes_of(tensor), nullptr);
      allocations.push_back(address);
      tensor.data = reinterpret_cast<void*>(address);
      tensor.byte_offset = offset;
      tensor.device = {MODEL_DEVICE_CUDA, device};
    };
    for (model_tensor& input : inputs) move(input);
    for (model_tensor& output : outputs) move(output);
  }
  ~DeviceCall() {
    for (const CUdeviceptr address : allocations) CU(cuMemFree, address);
  }

  // Reads and then wipes the outputs, on the legacy default stream.
  bool fetches_right() {
    CU(cuMemcpyDtoH, sum.data(), address_of(outputs[0]), bytes_of(outputs[0]));
    CU(cuMemcpyDtoH, picked.data(), address_of(outputs[1]), bytes_of(outputs[1]));
    for (const auto& output : outputs) CU(cuMemsetD8, address_of(output), 0xff, bytes_of(output));
    CU(cuStreamSynchronize, nullptr);
    return is_right();
  }

  void set_first_index(int64_t index) {
    CU(cuMemcpyHtoD, address_of(inputs[2]), &index, sizeof index);
  }

  std::vector<CUdeviceptr> allocations;
};

class CudaBackend : public testing::Test {
 protected:
  void SetUp() override { CU(cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING); }
  void TearDown() override { CU(cuStreamDestroy, stream_); }

  CurrentGpu gpu_{0};
  run::Library lookup_{program_path("lookup", "cuda")};
  CUstream stream_ = nullptr;
};

TEST_F(CudaBackend, KeepsInOrderWithTheDefaultStream) {
  const run::Context context = run::make_context(lookup_);
  for (const int offset : {0, 8}) {
    for (model_context* used : {context.get(), static_cast<model_context*>(nullptr)}) {
      DeviceCall call(70, offset, offset);
      for (int round = 0; round < 3; ++round) {
        ASSERT_EQ(call.run(lookup_, used), MODEL_OK) << lookup_.last_error();
        EXPECT_TRUE(call.fetches_right()) << offset << " " << round;
      }
    }
  }
}

TEST_F(CudaBackend, ARunOnTheCallersStreamDoesNotWait) {
  const run::Context context = run::make_context(lookup_, {.stream = stream_});
  DeviceCall call(9);
  CU(cuStreamSynchronize, nullptr);
  ASSERT_EQ(call.run(lookup_, context.get()), MODEL_OK);
  EXPECT_FALSE(call.fetches_right());
  CU(cuStreamSynchronize, stream_);
  EXPECT_TRUE(call.fetches_right());
}

TEST_F(CudaBackend, TheNextWaitReportsABadIndexOnce) {
  const run::Context context = run::make_context(lookup_);
  DeviceCall call(9);
  call.set_first_index(36);
  ASSERT_EQ(call.run(lookup_, context.get()), MODEL_OK);
  call.set_first_index(call.indices[0]);
  ASSERT_EQ(call.run(lookup_, context.get()), MODEL_OK);
  EXPECT_EQ(lookup_.context_synchronize(context.get()), MODEL_BAD_DATA);
  EXPECT_THAT(lookup_.last_error(), HasSubstr("out of range"));
  EXPECT_EQ(lookup_.context_synchronize(context.get()), MODEL_OK);
  ASSERT_EQ(call.run(lookup_, context.get()), MODEL_OK);
  EXPECT_EQ(lookup_.context_synchronize(context.get()), MODEL_OK);
  EXPECT_TRUE(call.fetches_right());
}

TEST_F(CudaBackend, OutputsAllocatedOnTheGpuOutliveShutdown) {
  LookupCall call;
  call.outputs[0] = {.device = {MODEL_DEVICE_CUDA, 0}};
  ASSERT_EQ(call.run(lookup_), MODEL_OK) << lookup_.last_error();
  lookup_.shutdown();
  CU(cuMemcpyDtoH, call.sum.data(), address_of(call.outputs[0]), bytes_of(call.outputs[0]));
  EXPECT_TRUE(call.is_right());
  lookup_.tensor_free(&call.outputs[0]);
}

TEST_F(CudaBackend, RefusesAHostPointerThatClaimsToBeOnTheGpu) {
  LookupCall call;
  call.inputs[1].device = {MODEL_DEVICE_CUDA, 0};
  EXPECT_EQ(call.run(lookup_), MODEL_INVALID_ARGUMENT);
  EXPECT_THAT(lookup_.last_error(), HasSubstr("input 'y': expected memory of GPU 0"));
}

TEST_F(CudaBackend, TensorsChooseTheGpu) {
  DeviceCall first(5);
  {
    const CurrentGpu second_gpu(1);
    DeviceCall second(5, 1, 0, 1);
    ASSERT_EQ(second.run(lookup_), MODEL_OK) << lookup_.last_error();
    EXPECT_TRUE(second.fetches_right());
    EXPECT_EQ(second.run(lookup_, run::make_context(lookup_).get()), MODEL_INVALID_ARGUMENT);
    EXPECT_THAT(lookup_.last_error(), HasSubstr("expected GPU 0, where this run is, got GPU 1"));
    second.inputs[1].data = first.inputs[1].data;
    EXPECT_EQ(second.run(lookup_), MODEL_INVALID_ARGUMENT);
    EXPECT_THAT(lookup_.last_error(), HasSubstr("got that of GPU 0"));
  }
  ASSERT_EQ(first.run(lookup_), MODEL_OK);
  EXPECT_TRUE(first.fetches_right());
}

TEST_F(CudaBackend, MoreShapesAndPointersThanCachedGraphsStayRight) {
  const run::Context context = run::make_context(lookup_);
  std::vector<std::unique_ptr<DeviceCall>> calls;
  calls.reserve(80);
  for (int i = 0; i < 80; ++i) calls.push_back(std::make_unique<DeviceCall>(1 + i % 7 * 20, i));
  long live_after_first_pass = 0;
  for (int pass = 0; pass < 2; ++pass) {
    // Nothing waits here, so graphs are evicted, and the workspace grows, with runs in flight.
    for (const auto& call : calls) {
      for (int round = 0; round < 3; ++round) {
        ASSERT_EQ(call->run(lookup_, context.get()), MODEL_OK);
      }
    }
    for (const auto& call : calls) EXPECT_TRUE(call->fetches_right());
    if (pass == 0) live_after_first_pass = heap_of(lookup_).live;
  }
  EXPECT_EQ(heap_of(lookup_).live, live_after_first_pass);
}

TEST_F(CudaBackend, TheCallerMayCaptureARun) {
  const run::Context context = run::make_context(lookup_, {.stream = stream_});
  DeviceCall call(9);
  DeviceCall larger(500);
  CU(cuStreamSynchronize, nullptr);
  ASSERT_EQ(call.run(lookup_, context.get()), MODEL_OK);
  ASSERT_EQ(lookup_.context_synchronize(context.get()), MODEL_OK);
  EXPECT_TRUE(call.fetches_right());

  CU(cuStreamBeginCapture, stream_, CU_STREAM_CAPTURE_MODE_GLOBAL);
  EXPECT_EQ(larger.run(lookup_, context.get()), MODEL_INVALID_ARGUMENT);
  EXPECT_THAT(lookup_.last_error(), HasSubstr("being captured"));
  EXPECT_EQ(LookupCall().run(lookup_, context.get()), MODEL_INVALID_ARGUMENT);
  EXPECT_EQ(call.run(lookup_, context.get()), MODEL_OK) << lookup_.last_error();
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  CU(cuStreamEndCapture, stream_, &graph);
  CU(cuGraphInstantiate, &executable, graph, 0);
  CU(cuGraphLaunch, executable, stream_);
  EXPECT_EQ(lookup_.context_synchronize(context.get()), MODEL_OK);
  EXPECT_TRUE(call.fetches_right());
  CU(cuGraphExecDestroy, executable);
  CU(cuGraphDestroy, graph);
}

TEST_F(CudaBackend, AnotherThreadsCaptureSurvivesTheWholeLifeOfAModel) {
  CU(cuStreamBeginCapture, stream_, CU_STREAM_CAPTURE_MODE_GLOBAL);
  std::thread([&] {
    for (const int64_t rows : {3, 3, 900}) {
      LookupCall call(rows);
      call.outputs[0] = {.device = {MODEL_DEVICE_CUDA, 0}};
      EXPECT_EQ(call.run(lookup_), MODEL_OK) << lookup_.last_error();
      EXPECT_EQ(call.picked, call.expected_picked);
      lookup_.tensor_free(&call.outputs[0]);
    }
    lookup_.shutdown();
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    CU(cuThreadExchangeStreamCaptureMode, &mode);
    EXPECT_EQ(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
  }).join();
  CUgraph graph = nullptr;
  CU(cuStreamEndCapture, stream_, &graph);
  CU(cuGraphDestroy, graph);
}

TEST_F(CudaBackend, AnotherThreadMaySynchroniseWhileGraphsAreBuilt) {
  const std::jthread other([](const std::stop_token& stop) {
    const CurrentGpu gpu(0);
    while (!stop.stop_requested()) {
      CU(cuCtxSynchronize);
      std::this_thread::yield();
    }
  });
  for (int round = 0; round < 40; ++round) {
    LookupCall call(30 - round / 2);
    ASSERT_EQ(call.run(lookup_), MODEL_OK) << lookup_.last_error();
    EXPECT_TRUE(call.is_right());
  }
}

TEST_F(CudaBackend, RunsInFlightShareAGraphThatIsUpdated) {
  const run::Context context = run::make_context(lookup_);
  std::vector<std::unique_ptr<DeviceCall>> calls;
  calls.reserve(10);
  for (int i = 0; i < 10; ++i) calls.push_back(std::make_unique<DeviceCall>(90 - 7 * i, i, 8));
  for (const auto& call : calls) ASSERT_EQ(call->run(lookup_, context.get()), MODEL_OK);
  for (const auto& call : calls) EXPECT_TRUE(call->fetches_right());
}

// test_cuda.py runs these where memory is freed with no wait, and its address is given out again.
using CudaRecycling = CudaBackend;

TEST_F(CudaRecycling, AGraphFollowsAnAddressToItsNewAllocation) {
  const run::Context context = run::make_context(lookup_);
  for (const int offset : {0, 8}) {
    for (int seed = 0; seed < 5; ++seed) {
      DeviceCall call(9, seed, offset);
      for (int round = 0; round < 3; ++round) {
        ASSERT_EQ(call.run(lookup_, context.get()), MODEL_OK) << lookup_.last_error();
        EXPECT_TRUE(call.fetches_right());
      }
    }
  }
}

TEST_F(CudaRecycling, AnOutputIsFreedOnlyAfterItsWriterAndItsReaders) {
  const run::Context context = run::make_context(lookup_, {.stream = stream_});
  DeviceCall call(9);
  CU(cuStreamSynchronize, nullptr);
  const model_tensor own = call.outputs[0];
  call.outputs[0] = {.device = {MODEL_DEVICE_CUDA, 0}};
  ASSERT_EQ(call.run(lookup_, context.get()), MODEL_OK) << lookup_.last_error();
  CU(cuMemcpyDtoDAsync, address_of(own), address_of(call.outputs[0]), bytes_of(own), nullptr);
  lookup_.tensor_free(&call.outputs[0]);
  call.outputs[0] = own;
  EXPECT_EQ(lookup_.context_synchronize(context.get()), MODEL_OK);
  EXPECT_TRUE(call.fetches_right());
}

// test_cuda.py compares the driver calls of different numbers of runs.
TEST_F(CudaBackend, RepeatsOneRun) {
  const char* runs = std::getenv("TEST_RUNS");
  const run::Context context = run::make_context(lookup_);
  DeviceCall call(100);
  for (int left = runs ? std::stoi(runs) : 3; left > 0; --left) {
    ASSERT_EQ(call.run(lookup_, context.get()), MODEL_OK);
  }
  EXPECT_TRUE(call.fetches_right());
}

// Takes each path through the driver, and calls it only through the models. test_cuda.py runs this
// with each driver call failing in turn: a step may fail once, and must then work.
TEST(CudaFailures, EachStepRecovers) {
  const run::Library lookup(program_path("lookup", "cuda"));
  const run::Library positives(program_path("positives", "cuda"));
  const auto step = [](const run::Library& library, const auto& action) {
    const int32_t status = action();
    if (status == MODEL_OK) return;
    std::printf("refused with %d: %s\n", status, library.last_error());
    ASSERT_EQ(action(), MODEL_OK) << library.last_error();
  };

  for (const int64_t rows : {3, 3, 3, 90, 80, 70}) {
    LookupCall call(rows);
    step(lookup, [&] { return call.run(lookup); });
    EXPECT_TRUE(call.is_right());
  }

  const model_context_options options = {.struct_size = sizeof options,
                                         .flags = MODEL_CONTEXT_PROFILE};
  model_context* context = nullptr;
  step(lookup, [&] { return lookup.context_create(&options, &context); });
  LookupCall call;
  call.outputs[0] = {.device = {MODEL_DEVICE_CUDA, 0}};
  step(lookup, [&] { return call.run(lookup, context); });
  EXPECT_EQ(call.picked, call.expected_picked);
  const model_profile_event* events = nullptr;
  size_t count = 0;
  step(lookup, [&] { return lookup.context_profile(context, &events, &count); });
  EXPECT_EQ(count, 3);

  float values[] = {4, -1, 7};
  int64_t length = 3;
  int64_t total = 0;
  const model_tensor x = host_tensor(values, kFloat32, 1, &length);
  model_tensor outputs[] = {{}, host_tensor(&total, kInt64, 0, nullptr)};
  step(positives, [&] { return positives.run(nullptr, &x, 1, outputs, 2); });
  EXPECT_EQ(total, 2);
  positives.tensor_free(&outputs[0]);
  lookup.tensor_free(&call.outputs[0]);
  lookup.context_destroy(context);
}

}  // namespace
}  // namespace tecc::test
