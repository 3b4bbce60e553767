// A warp's part of a GEMM: its accumulators in registers, and the instructions that add to them.
#pragma once

#include "codegen/cuda/tiles/instructions.h"
#include "codegen/cuda/tiles/tile.h"

namespace tecc::cuda {

/// An unrolled loop. Registers need indices that are constant in the end.
void unrolled(KernelBuilder& kernel, const std::string& name, int64_t count,
              const std::function<void(Index)>& body);

/// They are in the layout of mma, with or without tensor cores. Of each 16 x 8 fragment, a lane
/// holds two neighbouring columns of row `lane / 4` and of the row 8 below.
struct Accumulators {
  const Buffer* buffer;
  int64_t rows;     // a multiple of 16
  int64_t columns;  // likewise
  Index first_row;  // in the block's tile
  Index first_column;
  Index lane;
  int64_t fragment_stride = 16;  // from one fragment's first row to that of the one below
  DType type = DType::kF32;

  /// New registers in the same layout, but with so many columns, filled with zeros.
  Accumulators allocate(KernelBuilder& kernel, std::string name, int64_t new_columns) const;
  void clear(KernelBuilder& kernel) const;

  int64_t own_rows() const { return rows / 8; }
  int64_t own_columns() const { return columns / 4; }
  /// For the lane's own row `i` and own column `j`:
  Index index(Index i, Index j) const;
  Index row(Index i) const {
    return first_row + fragment_stride * floordiv(i, 2) + 8 * mod(i, 2) + floordiv(lane, 4);
  }
  Index column(Index j) const {
    return first_column + 8 * floordiv(j, 2) + 2 * mod(lane, 4) + mod(j, 2);
  }
  void for_each(KernelBuilder& kernel, const std::function<void(Index, Index)>& body) const;
};

/// Operands of 16 rows by 32 bytes, each in four registers of a lane.
struct Fragments {
  const Buffer* values;
  /// For 3xTF32: the values with zeros for infinities, and what tf32 cuts off them.
  const Buffer* finite = nullptr;
  const Buffer* rest = nullptr;
};

/// How much of K one fragment covers.
inline int64_t fragment_k(const Instruction& instruction) {
  return 2 * chunk_of(instruction.operands);
}

/// The rows of `a` that go with those of `c`, from `k` on, rounded for the instruction.
Fragments load_rows(KernelBuilder& kernel, const Instruction& instruction, const Accumulators& c,
                    const Tile& a, int64_t k);

/// The same from an earlier GEMM's accumulators, for a half type.
Fragments pack_rows(KernelBuilder& kernel, const Instruction& instruction, const Accumulators& a,
                    int64_t k);

/// c[row, column] += a[row, k] * b[column, k], for k below `k_count` rounded up to a step.
/// `b_is_rounded` says that b holds tf32 numbers already.
void multiply_tiles(KernelBuilder& kernel, const Instruction& instruction, const Accumulators& c,
                    const Tile& a, const Tile& b, int64_t k_count, bool b_is_rounded);

/// The same, with each element of b worked out in the lane that needs it.
void multiply_elements(KernelBuilder& kernel, const Instruction& instruction, const Accumulators& c,
                       const Tile& a, const std::function<Expr(Index column, Index k)>& b,
                       int64_t k_count);

/// c[row, column] += a[row, k] * b[k, column], where a is the result of an earlier GEMM.
void multiply_accumulators(KernelBuilder& kernel, const Instruction& instruction,
                           const Accumulators& c, const Accumulators& a, const Tile& b);

}  // namespace tecc::cuda
