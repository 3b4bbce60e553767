// What a target gives to tensorised schedules: the code for one block of a GEMM.
//
// A schedule decides the blocks, where they run and what surrounds them. Inside a block, the
// target's tile code moves the operands, issues the instruction and hands out the results.
#pragma once

#include <memory>

#include "ir/schedule/strategy.h"
#include "tecc/schedule.h"

namespace tecc {

/// c[batch, row, column] = sum over k of a[batch, row, k] * b[batch, k, column].
struct GemmSizes {
  Index batch;
  Index m;
  Index n;
  Index k;

  bool operator==(const GemmSizes&) const = default;
};

/// A tensorised stage, as its schedule cut it.
struct BlockedGemm {
  GemmSizes sizes;
  /// K is made of runs of this length, such as a convolution's channels. All of K if it is one.
  Index run;
  DType stored_type;  // of the node's result
  Index block_m;
  int64_t block_n;
  Stage::Tile tile;
  std::string instruction;  // empty for the target's choice
  int stages;               // 1 if it is not pipelined
  int64_t most_splits;
  bool is_b_packed;
};

using MatrixElement = std::function<Expr(Index row, Index column)>;

/// The block in hand, in terms of the loops around it. Rows and columns count in the whole matrix.
struct GemmBlock {
  Index batch;
  Index row_block;
  Index column_block;
  MatrixElement a;
  MatrixElement b;
  /// Replaces `b` if that is packed.
  std::function<Expr(const Indices&)> packed_b;
  std::function<void(Index row, Index column, Expr value)> store;
  /// Of any batch, for a launch that prepares an operand.
  std::function<Expr(Index batch, Index row, Index k)> any_a;
  std::function<Expr(Index batch, Index k, Index column)> any_b;
  // cuda:
  Index thread;
  Index split;
};

class TileCode {
 public:
  virtual ~TileCode() = default;

  /// How it reads an operand that is not packed.
  virtual InputPort port() const = 0;
  /// cuda: the threads of a block, and how many blocks share its K.
  virtual int64_t threads() const { return 1; }
  virtual Index splits() const { return 1; }

  /// Lays out one matrix b in the order in which `packed_b` is read.
  virtual Packing pack(const MatrixElement& b) const = 0;

  /// Adds what must stand outside all loops, and gives what adds the block's statements.
  virtual KernelBuilder::Body prepare(KernelBuilder& kernel, const GemmBlock& block) const = 0;
};

/// Refuses a GEMM that the target cannot run as it is cut.
using Tensorizer = std::unique_ptr<TileCode> (*)(const BlockedGemm&, const Target&);

}  // namespace tecc
