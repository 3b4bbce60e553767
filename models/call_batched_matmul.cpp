// Calls the cuda library of scenarios/batched_matmul.yaml with DLTensors in device memory, as a
// framework would hand them over. No strides or launch sizes are passed: only the three tensors.
//
//   call_batched_matmul build/scenarios/batched_matmul/cuda.so
#include <cuda.h>
#include <dlfcn.h>
#include <dlpack/dlpack.h>

#include <array>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

// model_tensor has the layout of DLTensor, so the call can be declared in DLPack's terms.
using RunFunction = int32_t (*)(void*, const DLTensor*, size_t, DLTensor*, size_t);
using ErrorFunction = const char* (*)();

constexpr int64_t kBatch = 3;
constexpr int64_t kRows = 65;
constexpr int64_t kDepth = 17;
constexpr int64_t kColumns = 67;

void check(CUresult result) {
  if (result != CUDA_SUCCESS) throw std::runtime_error("CUDA error " + std::to_string(result));
}

/// A stack of matrices in device memory.
class DeviceTensor {
 public:
  DeviceTensor(int64_t rows, int64_t columns) : shape_{kBatch, rows, columns} {
    check(cuMemAlloc(&data_, size() * sizeof(float)));
  }
  ~DeviceTensor() { cuMemFree(data_); }
  DeviceTensor(const DeviceTensor&) = delete;
  DeviceTensor& operator=(const DeviceTensor&) = delete;

  /// Small whole numbers, whose sums are exact.
  void fill(int period) {
    std::vector<float> values(size());
    for (size_t k = 0; k < values.size(); ++k) values[k] = static_cast<float>(k % period) - 3;
    check(cuMemcpyHtoD(data_, values.data(), values.size() * sizeof(float)));
  }

  std::vector<float> download() const {
    std::vector<float> values(size());
    check(cuMemcpyDtoH(values.data(), data_, values.size() * sizeof(float)));
    return values;
  }

  DLTensor dlpack() {
    return {reinterpret_cast<void*>(data_), {kDLCUDA, 0}, 3, {kDLFloat, 32, 1}, shape_.data()};
  }

 private:
  size_t size() const { return shape_[0] * shape_[1] * shape_[2]; }

  std::array<int64_t, 3> shape_;
  CUdeviceptr data_ = 0;
};

std::vector<float> multiply_on_host(const std::vector<float>& a, const std::vector<float>& b) {
  std::vector<float> r(kBatch * kRows * kColumns);
  for (int64_t row = 0; row < kBatch * kRows; ++row) {
    for (int64_t k = 0; k < kDepth; ++k) {
      const int64_t b_row = row / kRows * kDepth + k;
      for (int64_t j = 0; j < kColumns; ++j) {
        r[row * kColumns + j] += a[row * kDepth + k] * b[b_row * kColumns + j];
      }
    }
  }
  return r;
}

bool multiplies_correctly(const char* path) {
  void* library = dlopen(path, RTLD_NOW);
  if (library == nullptr) throw std::runtime_error(dlerror());
  const auto run = reinterpret_cast<RunFunction>(dlsym(library, "model_run"));
  const auto last_error = reinterpret_cast<ErrorFunction>(dlsym(library, "model_last_error"));
  if (run == nullptr || last_error == nullptr) throw std::runtime_error("it is no tecc library");

  CUdevice device = 0;
  CUcontext context = nullptr;
  check(cuInit(0));
  check(cuDeviceGet(&device, 0));
  check(cuDevicePrimaryCtxRetain(&context, device));
  check(cuCtxSetCurrent(context));

  DeviceTensor a(kRows, kDepth);
  DeviceTensor b(kDepth, kColumns);
  DeviceTensor r(kRows, kColumns);
  a.fill(7);
  b.fill(11);
  const std::array inputs{a.dlpack(), b.dlpack()};
  DLTensor output = r.dlpack();
  if (run(nullptr, inputs.data(), inputs.size(), &output, 1) != 0) {
    throw std::runtime_error(last_error());
  }
  return r.download() == multiply_on_host(a.download(), b.download());
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 2) throw std::runtime_error("usage: call_batched_matmul LIBRARY.so");
    const bool is_right = multiplies_correctly(argv[1]);
    std::cout << "The product is " << (is_right ? "right" : "WRONG") << ".\n";
    return is_right ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << "call_batched_matmul: " << error.what() << '\n';
    return 1;
  }
}
