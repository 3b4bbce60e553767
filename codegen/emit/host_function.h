#pragma once

#include "codegen/backend.h"

namespace tecc {

/// Where each weight lies in the library's one block of them.
using WeightOffsets = std::map<const Buffer*, int64_t>;

/// Writes `run`, which allocates memory, launches the kernels and takes the branches.
/// Gives the number of workspaces that it uses.
size_t write_run_function(Code& code, const Program& program, const DeviceCode& device_code,
                          Device device, const WeightOffsets& weights);

}  // namespace tecc
