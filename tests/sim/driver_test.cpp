// The stand-in driver is as lazy and as strict as a real one may be.

#include <dlfcn.h>
#include <gmock/gmock.h>

#include <thread>

#include "tests/sim/gpu.h"

extern "C" const void* image_for_sm_90();

namespace tecc::sim::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Driver : public testing::Test, protected Gpu {
 protected:
  Driver() {
    load("checks");
    check(cuMemHostAlloc(reinterpret_cast<void**>(&pinned_), sizeof(int), 0));
    *pinned_ = 0;
    check(cuEventCreate(&event_, 0));
  }

  static CUstream new_stream(unsigned flags = CU_STREAM_NON_BLOCKING) {
    CUstream stream = nullptr;
    check(cuStreamCreate(&stream, flags));
    return stream;
  }

  void copy_on(CUstream stream, CUdeviceptr target, CUdeviceptr source) {
    check(launch("copy", {.stream = stream}, target, source, 1, 0));
  }

  int fetch_on(CUstream stream, CUdeviceptr source) {
    check(cuMemcpyDtoHAsync(pinned_, source, sizeof(int), stream));
    check(cuStreamSynchronize(stream));
    return *pinned_;
  }

  int* pinned_ = nullptr;
  CUevent event_ = nullptr;
  CUstream stream_ = new_stream();
  CUdeviceptr one_ = upload(std::vector{1});
  CUdeviceptr two_ = upload(std::vector{2});
};

TEST_F(Driver, AMissingSynchronisationGivesAStaleResult) {
  copy_on(stream_, one_, two_);
  check(cuMemcpyDtoHAsync(pinned_, one_, sizeof(int), stream_));
  EXPECT_EQ(*pinned_, 0);
  EXPECT_TRUE(launches().empty());
  check(cuStreamSynchronize(stream_));
  EXPECT_EQ(*pinned_, 2);
}

TEST_F(Driver, StreamsAreUnorderedWithoutAnEvent) {
  CUstream other = new_stream();
  copy_on(stream_, one_, two_);
  EXPECT_EQ(fetch_on(other, one_), 1);
  check(cuEventRecord(event_, stream_));
  check(cuStreamWaitEvent(other, event_, 0));
  EXPECT_EQ(fetch_on(other, one_), 2);
}

TEST_F(Driver, OnlyBlockingStreamsAreOrderedWithTheLegacyStream) {
  const int three = 3;
  check(cuMemcpyHtoD(one_, &three, sizeof three));
  EXPECT_EQ(fetch_on(stream_, one_), 1);
  CUstream blocking = new_stream(CU_STREAM_DEFAULT);
  EXPECT_EQ(fetch_on(blocking, one_), 3);
  copy_on(blocking, one_, two_);
  EXPECT_THAT(download<int>(one_, 1), ElementsAre(2));
}

TEST_F(Driver, PinnedMemoryIsReadLateAndPageableAtOnce) {
  int pageable = 5;
  *pinned_ = 5;
  check(cuMemcpyHtoDAsync(one_, &pageable, sizeof(int), stream_));
  check(cuMemcpyHtoDAsync(two_, pinned_, sizeof(int), stream_));
  pageable = *pinned_ = 6;
  EXPECT_EQ(fetch_on(stream_, one_), 5);
  EXPECT_EQ(fetch_on(stream_, two_), 6);
}

TEST_F(Driver, PollingEndsButNotAtOnce) {
  CUevent start = nullptr;
  float milliseconds = -1;
  check(cuEventCreate(&start, 0));
  check(cuEventRecord(start, stream_));
  copy_on(stream_, one_, two_);
  check(cuEventRecord(event_, stream_));
  EXPECT_EQ(cuEventElapsedTime(&milliseconds, start, event_), CUDA_ERROR_NOT_READY);
  EXPECT_EQ(cuEventQuery(event_), CUDA_ERROR_NOT_READY);
  EXPECT_EQ(cuEventQuery(event_), CUDA_SUCCESS);
  check(cuEventElapsedTime(&milliseconds, start, event_));
  EXPECT_GT(milliseconds, 0);
}

TEST_F(Driver, WorkOutlivesItsStream) {
  copy_on(stream_, one_, two_);
  check(cuStreamDestroy(stream_));
  EXPECT_EQ(cuStreamSynchronize(stream_), CUDA_ERROR_INVALID_HANDLE);
  check(cuCtxSynchronize());
  EXPECT_THAT(download<int>(one_, 1), ElementsAre(2));
}

TEST_F(Driver, AContextIsCurrentOnOneThreadOnly) {
  std::thread([] {
    CUdeviceptr address = 0;
    EXPECT_EQ(cuMemAlloc(&address, 4), CUDA_ERROR_INVALID_CONTEXT);
  }).join();
}

TEST_F(Driver, RefusesBadMemoryCalls) {
  CUdeviceptr address = 0;
  EXPECT_EQ(cuMemAlloc(&address, 0), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemAlloc(&address, size_t{1} << 50), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_EQ(cuMemcpyDtoD(one_, two_, 5), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemFree(one_ + 1), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemFree(reinterpret_cast<CUdeviceptr>(pinned_)), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemFree(one_), CUDA_SUCCESS);
  EXPECT_EQ(cuMemFree(one_), CUDA_ERROR_INVALID_VALUE);
  EXPECT_THAT(warnings(), HasSubstr("cuMemAlloc returned CUDA_ERROR_INVALID_VALUE: the size is 0"));
}

TEST_F(Driver, RefusesLaunchesBeyondTheLimits) {
  for (const Shape& shape : {blocks_of(0, 1), blocks_of(1, 1025), Shape{.grid = {1, 65536, 1}},
                             Shape{.block = {32, 33, 1}}, Shape{.block = {1, 1, 65}}}) {
    EXPECT_EQ(launch("copy", shape, one_, two_, 0, 0), CUDA_ERROR_INVALID_VALUE);
  }
  check(try_load(image_for_sm_90()));
  EXPECT_EQ(launch("hungry", blocks_of(1, 512), one_, 0), CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
  EXPECT_EQ(run("hungry", blocks_of(1, 256), upload(counting<float>(160 * 257)), 1), "");
}

TEST_F(Driver, LargeSharedMemoryNeedsTheAttribute) {
  constexpr auto kAttribute = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  const Shape shape = {.shared_bytes = 48 * 1024 + 1};
  EXPECT_EQ(launch("copy", shape, one_, two_, 0, 0), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuFuncSetAttribute(function("copy"), kAttribute, 227 * 1024 + 1),
            CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuFuncSetAttribute(function("read_shared"), kAttribute, 227 * 1024),
            CUDA_ERROR_INVALID_VALUE);
  check(cuFuncSetAttribute(function("copy"), kAttribute, 227 * 1024));
  EXPECT_EQ(run("copy", shape, one_, two_, 0, 0), "");
}

TEST_F(Driver, ACubinWithoutItsPtxIsAFault) {
  EXPECT_EQ(try_load(read_kernels("tiers_90.cubin").data()), CUDA_ERROR_INVALID_PTX);
  EXPECT_THAT(faults(), HasSubstr("embedded in the same program or library"));
  EXPECT_EQ(try_load("no image"), CUDA_ERROR_INVALID_IMAGE);
}

TEST_F(Driver, HasNoLegacyNames) {
  EXPECT_NE(dlsym(RTLD_DEFAULT, "cuMemAlloc_v2"), nullptr);
  EXPECT_EQ(dlsym(RTLD_DEFAULT, "cuMemAlloc"), nullptr);
}

class Capture : public Driver {
 protected:
  Capture() { check(cuStreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)); }

  CUresult end() { return cuStreamEndCapture(stream_, &graph_); }

  CUgraphExec instantiate() {
    CUgraphExec exec = nullptr;
    check(end());
    check(cuGraphInstantiate(&exec, graph_, 0));
    check(cuGraphDestroy(graph_));
    return exec;
  }

  CUgraph graph_ = nullptr;
};

TEST_F(Capture, RunsNothingUntilTheGraphIsLaunched) {
  copy_on(stream_, one_, two_);
  CUgraphExec exec = instantiate();
  EXPECT_EQ(fetch_on(stream_, one_), 1);
  check(cuMemsetD32Async(two_, 7, 1, stream_));
  check(cuGraphLaunch(exec, stream_));
  EXPECT_EQ(fetch_on(stream_, one_), 7);
  EXPECT_EQ(launches().at(0)["from_graph"], 1);
}

TEST_F(Capture, AGraphFreezesItsPointers) {
  copy_on(stream_, one_, two_);
  CUgraphExec exec = instantiate();
  check(cuMemFree(two_));
  two_ = upload(std::vector{2});
  check(cuGraphLaunch(exec, stream_));
  EXPECT_EQ(cuStreamSynchronize(stream_), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_THAT(faults(), HasSubstr("a freed allocation"));
}

TEST_F(Capture, SynchronisingBreaksIt) {
  EXPECT_EQ(cuStreamSynchronize(stream_), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  EXPECT_EQ(launch("copy", {.stream = stream_}, one_, two_, 1, 0),
            CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  EXPECT_EQ(end(), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  EXPECT_EQ(graph_, nullptr);
  copy_on(stream_, one_, two_);
  EXPECT_EQ(fetch_on(stream_, one_), 2);
}

TEST_F(Capture, OnlyOtherThreadsMayAllocate) {
  CUcontext context = nullptr;
  CUdeviceptr address = 0;
  check(cuCtxGetCurrent(&context));
  std::thread([&] {
    cuCtxSetCurrent(context);
    EXPECT_EQ(cuMemAlloc(&address, 4), CUDA_SUCCESS);
  }).join();
  EXPECT_EQ(cuMemAlloc(&address, 4), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  EXPECT_EQ(end(), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

TEST_F(Capture, ARelaxedThreadMayAllocate) {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  CUdeviceptr address = 0;
  check(cuThreadExchangeStreamCaptureMode(&mode));
  EXPECT_EQ(cuMemAlloc(&address, 4), CUDA_SUCCESS);
  check(cuThreadExchangeStreamCaptureMode(&mode));
  EXPECT_EQ(end(), CUDA_SUCCESS);
}

TEST_F(Driver, OnlyEdgesOrderTheNodesOfAGraph) {
  const auto copy = [](CUdeviceptr target, CUdeviceptr source) {
    return CUDA_MEMCPY3D{.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                         .srcDevice = source,
                         .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                         .dstDevice = target,
                         .WidthInBytes = sizeof(int),
                         .Height = 1,
                         .Depth = 1};
  };
  for (const size_t edges : {0, 1}) {
    const CUdeviceptr last = upload(std::vector{0});
    const std::array copies = {copy(one_, upload(std::vector{7 + edges})), copy(last, one_)};
    CUgraph graph = nullptr;
    CUgraphExec exec = nullptr;
    CUgraphNode first = nullptr;
    CUgraphNode second = nullptr;
    check(cuGraphCreate(&graph, 0));
    check(cuGraphAddMemcpyNode(&first, graph, nullptr, 0, &copies.front(), nullptr));
    check(cuGraphAddMemcpyNode(&second, graph, &first, edges, &copies.back(), nullptr));
    check(cuGraphInstantiate(&exec, graph, 0));
    check(cuGraphLaunch(exec, stream_));
    EXPECT_EQ(fetch_on(stream_, last), edges == 0 ? 1 : 8);
    check(cuGraphDestroy(graph));
    EXPECT_NE(cuGraphExecMemcpyNodeSetParams(exec, first, &copies.back(), nullptr), CUDA_SUCCESS);
  }
}

TEST_F(Capture, AForkedStreamMustRejoin) {
  CUstream forked = new_stream();
  for (const bool rejoins : {false, true}) {
    check(cuEventRecord(event_, stream_));
    check(cuStreamWaitEvent(forked, event_, 0));
    copy_on(forked, one_, two_);
    check(cuEventRecord(event_, forked));
    if (rejoins) check(cuStreamWaitEvent(stream_, event_, 0));
    EXPECT_EQ(end(), rejoins ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
    check(cuStreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  }
}

}  // namespace
}  // namespace tecc::sim::test
