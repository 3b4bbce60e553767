#pragma once

#include "codegen/backend.h"

namespace tecc {

/// Writes a vectorised kernel as a `tecc_cpu_kernel`. The call's geometry is its task count, its
/// scratch bytes and an estimate of its cycles.
KernelCall write_c_kernel(Code& code, const Kernel& kernel, FaultTable& faults);

}  // namespace tecc
