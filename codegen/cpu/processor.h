#pragma once

#include "ir/strategy.h"

namespace tecc {

/// The target for `native`, `x86-64`, `x86-64-v2`, `-v3` or `-v4`, or `aarch64`.
Target cpu_target(const std::string& arch);

}  // namespace tecc
