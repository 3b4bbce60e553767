#pragma once

#include <array>

#include "tools/sim/cublas/descriptors.h"
#include "tools/sim/machine/machine.h"

// D = epilogue(alpha * op(A) op(B) + beta * C), on column-major matrices.
namespace tecc::sim::cublas {

struct Layout {
  cudaDataType type;
  uint64_t rows;
  uint64_t columns;
  int64_t leading;  // elements from one column to the next
  int32_t batch;
  int64_t batch_stride;

  bool operator==(const Layout&) const = default;
  uint64_t element_bytes() const { return type == CUDA_R_32F ? 4 : 2; }
};

enum Role : uint8_t { kA, kB, kC, kD };

// What the descriptors say, which is all that an algorithm is chosen for.
struct Problem {
  std::array<Layout, 4> layouts;
  bool transposes_a;
  bool transposes_b;
  bool rounds_to_tf32;
  cublasLtEpilogue_t epilogue;

  bool operator==(const Problem&) const = default;
  bool has_bias() const { return (epilogue & CUBLASLT_EPILOGUE_BIAS) != 0; }
  uint64_t depth() const { return transposes_a ? layouts[kA].rows : layouts[kA].columns; }
};

// Refuses what cuBLASLt's documentation rules out, and what is not simulated.
Problem read_problem(cublasLtMatmulDesc_t operation,
                     const std::array<cublasLtMatrixLayout_t, 4>& layouts);

struct Arguments {
  std::array<uint64_t, 4> addresses;
  uint64_t bias;
  float alpha;
  float beta;
  uint64_t workspace;
  uint64_t workspace_bytes;
};

// Throws a Fault for memory that is out of bounds.
Counters multiply(Memory& memory, const Problem& problem, const Arguments& arguments);

}  // namespace tecc::sim::cublas
