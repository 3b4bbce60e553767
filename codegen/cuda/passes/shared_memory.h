#pragma once

#include "ir/loop/kernel.h"

namespace tecc::cuda {

struct SharedLayout {
  std::map<const Buffer*, int64_t> offsets;  // in bytes
  int64_t bytes = 0;
};

/// Places the shared buffers of one thread's statements. Two overlap only where an outermost
/// barrier stands between all uses of one and all uses of the other.
SharedLayout lay_out_shared_memory(const Block& body);

}  // namespace tecc::cuda
