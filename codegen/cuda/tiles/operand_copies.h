// Operands that cp.async cannot read where they are: of another type, transposed or unaligned.
#pragma once

#include "codegen/cuda/tiles/tile.h"

namespace tecc::cuda {

/// A stack of matrices, each of whose rows runs along K.
struct Operand {
  Shape shape;  // batch, rows, K
  std::function<Expr(Index batch, Index row, Index k)> element;
};

/// Takes the condition out of a padded read, since a copy can write the zeros itself.
Element within(Expr value, Expr is_inside);

/// If that makes it readable by cp.async and takes no more elements than its sources have, adds a
/// launch that copies `operand` as `type`, with its rows padded to whole lines, and gives the copy.
std::optional<Operand> copy_into_chunks(KernelBuilder& kernel, const Operand& operand, DType type);

}  // namespace tecc::cuda
