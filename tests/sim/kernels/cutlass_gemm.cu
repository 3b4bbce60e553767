// Outside witnesses: whole CUTLASS GEMMs, with their pipelines, swizzles and epilogues.
// D[m][n] = sum of A[m][k] * B[k][n], all row-major, one block per tile.

#include <cutlass/epilogue/thread/linear_combination.h>
#include <cutlass/gemm/kernel/default_gemm.h>

namespace {

using cutlass::gemm::GemmShape;
using RowMajor = cutlass::layout::RowMajor;

template <typename Element, typename Tile, typename WarpTile, typename Instruction>
__device__ void gemm(Element* a, Element* b, float* d, int m, int n, int k) {
  constexpr bool kScalar = Instruction::kM == 1;
  constexpr int kAlignment = kScalar ? 1 : 16 / sizeof(Element);
  using Class = cutlass::platform::conditional<kScalar, cutlass::arch::OpClassSimt,
                                               cutlass::arch::OpClassTensorOp>;
  using Architecture =
      cutlass::platform::conditional<kScalar, cutlass::arch::Sm50, cutlass::arch::Sm80>;
  using Kernel = typename cutlass::gemm::kernel::DefaultGemm<
      Element, RowMajor, kAlignment, Element, RowMajor, kAlignment, float, RowMajor, float,
      typename Class::type, typename Architecture::type, Tile, WarpTile, Instruction,
      cutlass::epilogue::thread::LinearCombination<float, kScalar ? 1 : 4>,
      cutlass::gemm::threadblock::GemmIdentityThreadblockSwizzle<>, kScalar ? 2 : 3, false,
      cutlass::arch::OpMultiplyAdd>::GemmKernel;

  __shared__ __align__(128) char storage[sizeof(typename Kernel::SharedStorage)];
  const typename Kernel::Params params({m, n, k}, {int(gridDim.x), int(gridDim.y), 1}, {a, k},
                                       {b, n}, {d, n}, {d, n}, {1, 0});
  Kernel()(params, *reinterpret_cast<typename Kernel::SharedStorage*>(storage));
}

}  // namespace

extern "C" __global__ void gemm_fp32(float* a, float* b, float* d, int m, int n, int k) {
  gemm<float, GemmShape<128, 64, 8>, GemmShape<64, 32, 8>, GemmShape<1, 1, 1>>(a, b, d, m, n, k);
}

extern "C" __global__ void gemm_tf32(float* a, float* b, float* d, int m, int n, int k) {
  gemm<float, GemmShape<128, 64, 16>, GemmShape<64, 32, 16>, GemmShape<16, 8, 8>>(a, b, d, m, n, k);
}

extern "C" __global__ void gemm_fp16(cutlass::half_t* a, cutlass::half_t* b, float* d, int m, int n,
                                     int k) {
  gemm<cutlass::half_t, GemmShape<128, 64, 32>, GemmShape<64, 32, 32>, GemmShape<16, 8, 16>>(
      a, b, d, m, n, k);
}
