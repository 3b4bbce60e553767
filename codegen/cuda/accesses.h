// Questions about how a kernel touches its tensors, which decide what each thread takes.
#pragma once

#include "ir/loop/kernel.h"

namespace tecc::cuda {

struct Access {
  const Buffer* buffer;
  Index address;
};

using Accesses = std::vector<Access>;

/// Of tensors, that is, of global buffers.
Accesses loads_in(Expr value);
/// Stores first.
Accesses accesses_in(const Block& block);

/// The loads of tensors that `values` make whatever their conditions are, each with its cast.
Exprs certain_reads(const Exprs& values);

/// Whether every access along `variable` would move whole aligned vectors. If one would not, single
/// elements are better, since they use all of each sector.
bool suit_vectors(const Accesses& accesses, Index variable);

/// Whether the access moves less far with a step of `variable` than with one of `other`, and does
/// move. This is judged at typical sizes, so it may decide speed only.
bool runs_along(const Access& access, Index variable, Index other);

/// `size` where each symbol is as near to `wanted` as it can be, and each variable is zero.
int64_t value_near(Index size, int64_t wanted);

}  // namespace tecc::cuda
