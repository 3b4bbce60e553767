// Compiled for two PTX targets, to show which of the texts a cubin was traced to.

extern "C" __global__ void tier(int* out) {
  *out = __CUDA_ARCH__ / 10;
}

// Keeps over 128 values alive, so that 512 threads do not fit a multiprocessor.
extern "C" __global__ void hungry(float* values, int rounds) {
  float kept[160];
#pragma unroll
  for (int index = 0; index < 160; ++index) kept[index] = values[index];
#pragma unroll 1
  for (int round = 0; round < rounds; ++round) {
#pragma unroll
    for (int index = 0; index < 160; ++index) kept[index] *= kept[(index + 1) % 160];
  }
#pragma unroll
  for (int index = 0; index < 160; ++index) values[160 * (threadIdx.x + 1) + index] = kept[index];
}
