// Outside witnesses: CUB's use of shuffles, votes and barriers. Each runs one block of 128 threads.

#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/warp/warp_exchange.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>

// shfl.down for floats, and redux for integers.
template <typename T>
__device__ void block_sum(T* values) {
  using Reduce = cub::BlockReduce<T, 128>;
  __shared__ typename Reduce::TempStorage storage;
  const T sum = Reduce(storage).Sum(values[threadIdx.x]);
  if (threadIdx.x == 0) values[0] = sum;
}

extern "C" __global__ void sum_floats(float* values) {
  block_sum(values);
}
extern "C" __global__ void sum_integers(int* values) {
  block_sum(values);
}

// shfl.up, on both halves of 64 bits.
extern "C" __global__ void scan(long long* values) {
  using Scan = cub::BlockScan<long long, 128, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage storage;
  Scan(storage).InclusiveSum(values[threadIdx.x], values[threadIdx.x]);
}

// shfl.idx, within groups of 8 lanes that have their own member masks.
extern "C" __global__ void group_totals(int* values) {
  using Scan = cub::WarpScan<int, 8>;
  __shared__ Scan::TempStorage storage[16];
  int running = 0;
  Scan(storage[threadIdx.x / 8]).InclusiveSum(values[threadIdx.x], running, values[threadIdx.x]);
}

// vote.ballot. A segment starts at every fifth lane, and its first lane gets its sum.
extern "C" __global__ void segment_sums(int* values) {
  using Reduce = cub::WarpReduce<int>;
  __shared__ Reduce::TempStorage storage[4];
  const int is_head = threadIdx.x % 32 % 5 == 0;
  const int sum = Reduce(storage[threadIdx.x / 32]).HeadSegmentedSum(values[threadIdx.x], is_head);
  values[threadIdx.x] = is_head ? sum : 0;
}

// shfl.bfly: transposes each 4x4 matrix that four lanes hold.
extern "C" __global__ void transpose(int* values) {
  using Exchange = cub::WarpExchange<int, 4, 4, cub::WARP_EXCHANGE_SHUFFLE>;
  __shared__ Exchange::TempStorage storage[32];
  int (&items)[4] = reinterpret_cast<int (*)[4]>(values)[threadIdx.x];
  Exchange(storage[threadIdx.x / 4]).BlockedToStriped(items, items);
}

// Bit fields, and shared memory accessed at several widths.
extern "C" __global__ void sort(int* values) {
  using Sort = cub::BlockRadixSort<int, 128, 4>;
  __shared__ Sort::TempStorage storage;
  Sort(storage).Sort(reinterpret_cast<int (*)[4]>(values)[threadIdx.x]);
}
