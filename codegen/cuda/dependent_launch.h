// Programmatic dependent launch: with sm_90a, a kernel starts while the one before it still runs.
#pragma once

#include <set>

#include "ir/loop/program.h"

namespace tecc::cuda {

using BufferSet = std::set<const Buffer*>;

/// By kernel, the parameters that are not a weight in some launch, so that earlier ones may use
/// them.
std::vector<BufferSet> dependent_parameters(const Program& program);

/// How many statements at the start of `body` may run before the earlier kernels have ended.
size_t independent_statements(const Block& body, const BufferSet& dependent);

}  // namespace tecc::cuda
