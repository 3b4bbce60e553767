// How the weight of a quantized_matmul lies on the GPU, and how a thread unpacks it.
//
// Codes are [chunk of K][column][4 words]. Word t of a chunk has what lane t of each four needs for
// its fragments of mma. Scales and zero points are [block of K][column].
#pragma once

#include "codegen/cuda/tiles/gemm.h"
#include "codegen/cuda/tiles/instructions.h"
#include "ir/ops/quantized.h"

namespace tecc::cuda {

class CodeLayout {
 public:
  enum Operand : uint8_t { kCodes = 1, kScales, kZeroPoints };
  static constexpr int64_t kChunkWords = 4;

  static bool suits(const Node& node);
  CodeLayout(const Node& node, const Instruction& instruction);

  int64_t k() const { return k_; }
  int64_t n() const { return n_; }
  int64_t chunk_codes() const { return kChunkWords * 32 / format_->bits; }
  /// The longest run of codes with one scale into which each run of `length` divides.
  int64_t group_within(int64_t length) const;

  /// The packing of all three operands.
  std::map<int, InputPort> ports() const;
  /// A scale or a zero point, as it is stored.
  Expr of_block(Ports& ports, Operand operand, Index k, Index column) const;

  /// Which word of its chunk holds the code at `k`.
  Index word_of(Index k) const { return mod(floordiv(k, side_by_side_), kChunkWords); }
  /// That code's number less the zero point, as an f32.
  Expr number(Expr word, Index k, Expr zero_point) const;

  /// Allocates a block's codes, scales and zero points for one step, in shared memory.
  EncodedTile tile(KernelBuilder& kernel, Ports& ports, const ThreadBlock& threads,
                   const Span& columns, int64_t step_k) const;

 private:
  Index slot_of(Index k) const;
  int64_t padded_n() const;
  int64_t padded_k() const;
  Index block_of(Index k) const { return block_ >= k_ ? 0 : floordiv(k, block_); }
  Packing pack_codes() const;
  Packing pack_by_block(Operand operand) const;

  const Node* node_;
  const WeightFormat* format_;
  int64_t k_;
  int64_t n_;
  int64_t block_;
  int64_t side_by_side_;              // the elements in a register of a fragment
  std::optional<double> zero_point_;  // if all are the same
};

}  // namespace tecc::cuda
