// Kernels that are right or wrong as an argument says, so that each check is seen both ways.

#include <cuda_pipeline.h>

#include <cassert>

extern "C" __global__ void reverse(int* out, bool synchronise) {
  __shared__ int tile[64];
  tile[threadIdx.x] = threadIdx.x;
  if (synchronise) __syncthreads();
  out[threadIdx.x] = tile[63 - threadIdx.x];
}

// The second barrier keeps the next round's writes from this round's reads.
extern "C" __global__ void reuse_tile(int* out, bool synchronise) {
  __shared__ int tile[64];
  int sum = 0;
  for (int round = 0; round < 2; ++round) {
    tile[threadIdx.x] = round;
    __syncthreads();
    sum += tile[63 - threadIdx.x];
    if (synchronise) __syncthreads();
  }
  out[threadIdx.x] = sum;
}

extern "C" __global__ void swap_in_warp(int* out, bool synchronise) {
  __shared__ int tile[64];
  tile[threadIdx.x] = threadIdx.x;
  if (synchronise) __syncwarp();
  out[threadIdx.x] = tile[threadIdx.x ^ 1];
}

extern "C" __global__ void write_bytes(char* out, int divisor, int step) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  out[index / divisor] = 1 + step * index;
}

extern "C" __global__ void copy(float* out, const float* in, int stride, int offset) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  out[index] = in[index * stride + offset];
}

extern "C" __global__ void copy_read_only(float* out, const float* in) {
  out[threadIdx.x] = __ldg(in + threadIdx.x);
}

extern "C" __global__ void copy_vectors(float4* out, const float* in, int offset) {
  out[threadIdx.x] = reinterpret_cast<const float4*>(in + offset)[threadIdx.x];
}

// Three areas side by side, of which `area` is read at `offset` + `stride` * thread.
extern "C" __global__ void read_shared(int* out, int area, int stride, int offset, int filled) {
  __shared__ int first[1024];
  __shared__ int second[32];
  extern __shared__ int dynamic[];
  for (int index = threadIdx.x; index < filled; index += 32) first[index] = index;
  second[threadIdx.x] = dynamic[threadIdx.x] = threadIdx.x;
  __syncthreads();
  const int* source = area == 0 ? first : area == 1 ? second : dynamic;
  out[threadIdx.x] = source[offset + stride * threadIdx.x];
}

extern "C" __global__ void read_local(int* out, int index) {
  int squares[8];
  for (int each = 0; each < 8; ++each) squares[each] = each * each + threadIdx.x;
  out[threadIdx.x] = squares[index];
}

// Two groups of copies; thread t then reads what thread t ^ `partner` copied in the second.
extern "C" __global__ void copy_async(int4* out, const int4* in, bool lax, int partner,
                                      bool synchronise) {
  __shared__ int4 stages[2][64];
  for (int stage = 0; stage < 2; ++stage) {
    __pipeline_memcpy_async(&stages[stage][threadIdx.x], in + 64 * stage + threadIdx.x, 16);
    __pipeline_commit();
  }
  if (lax) {
    __pipeline_wait_prior(1);
  } else {
    __pipeline_wait_prior(0);
  }
  if (synchronise) __syncthreads();
  out[threadIdx.x] = stages[1][threadIdx.x ^ partner];
}

// Thread t copies 4 * t bytes of 16. Thread 0 has no valid source at all.
extern "C" __global__ void copy_with_zero_fill(int4* out, const int4* in) {
  __shared__ int4 tile[5];
  const unsigned target = __cvta_generic_to_shared(tile + threadIdx.x);
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target),
               "l"(threadIdx.x == 0 ? nullptr : in), "r"(4 * threadIdx.x));
  asm volatile("cp.async.wait_all;" ::: "memory");
  out[threadIdx.x] = tile[threadIdx.x];
}

// Split-K: each block stores a part, and the last to arrive sums them.
extern "C" __global__ void sum_parts(int* out, int* parts, unsigned* arrivals, bool fence,
                                     bool synchronise) {
  __shared__ bool is_last;
  parts[blockIdx.x * 64 + threadIdx.x] = blockIdx.x + threadIdx.x;
  if (fence) __threadfence();
  if (synchronise) __syncthreads();
  if (threadIdx.x == 0) is_last = atomicAdd(arrivals, 1) == gridDim.x - 1;
  __syncthreads();
  if (!is_last) return;
  int sum = 0;
  for (int block = 0; block < gridDim.x; ++block) sum += __ldcg(parts + block * 64 + threadIdx.x);
  out[threadIdx.x] = sum;
  if (threadIdx.x == 0) *arrivals = 0;
}

// Lanes from `shuffling` on go straight to the barrier, although the mask names them.
extern "C" __global__ void partial_shuffle(int* out, int shuffling) {
  int value = threadIdx.x;
  if (threadIdx.x < shuffling) value = __shfl_xor_sync(0xFFFFFFFF, value, 1);
  __syncthreads();
  out[threadIdx.x] = value;
}

extern "C" __global__ void wait_for_flag(volatile int* flag) {
  while (*flag == 0) continue;
}

extern "C" __global__ void assert_below(int limit) {
  assert(threadIdx.x < limit);
}
