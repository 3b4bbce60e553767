// Divergence, calls, module variables and atomics.

#include <cuda_fp16.h>

// Lanes leave the loop at different times, and meet again at the shuffle.
extern "C" __global__ void collatz(int* out) {
  int steps = 0;
  for (unsigned value = threadIdx.x + 1; value != 1; ++steps) {
    value = value % 2 == 0 ? value / 2 : 3 * value + 1;
  }
  out[threadIdx.x] = __shfl_xor_sync(0xFFFFFFFF, steps, 1);
}

extern "C" __global__ void coordinates(int* out) {
  const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  const int index = block * blockDim.x * blockDim.y * blockDim.z + thread;
  out[index] = index;
}

struct Table {
  int entries[5];
  short bias;
};

__constant__ int primes[5] = {2, 3, 5, 7, 11};
__device__ const int* primes_pointer = primes;
__device__ int launches = 40;

__device__ __noinline__ Table scaled(Table table, int index) {
  if (index == 2) return table;
  table.entries[index] *= primes_pointer[index];
  return table;
}

extern "C" __global__ void call(int* out, Table table) {
  const Table result = scaled(scaled(table, threadIdx.x), threadIdx.x);
  out[threadIdx.x] = result.entries[threadIdx.x] + result.bias;
  if (threadIdx.x == 0) ++launches;
}

// Threads from `staying` on end before the barriers.
extern "C" __global__ void count_votes(int* out, int staying) {
  if (threadIdx.x >= staying) return;
  const int count = __syncthreads_count(threadIdx.x % 3 == 0);
  const int all = __syncthreads_and(threadIdx.x < 1000);
  const int any = __syncthreads_or(threadIdx.x > 1000);
  out[threadIdx.x] = 100 * count + 10 * all + any;
}

struct Totals {
  float sum;
  int least;
  unsigned long long bits;
  __half2 halves;
  unsigned product;
};

extern "C" __global__ void atomics(Totals* totals) {
  __shared__ int least;
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (threadIdx.x == 0) least = 0;
  __syncthreads();
  atomicMin(&least, 5 - index);
  __syncthreads();
  atomicMin(&totals->least, least);
  atomicAdd(&totals->sum, index);
  atomicOr(&totals->bits, 1ULL << (index / 2));
  atomicAdd(&totals->halves, __floats2half2_rn(1, -2));
  for (unsigned seen = 0, old = 1; old != seen;) {
    seen = old;
    old = atomicCAS(&totals->product, seen, 3 * seen);
  }
}

// The order in which blocks ran.
extern "C" __global__ void take_tickets(unsigned* out, unsigned* next) {
  out[blockIdx.x] = atomicAdd(next, 1);
}
