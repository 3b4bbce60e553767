#pragma once

#include "codegen/backend.h"

namespace tecc {

/// Writes `output_shapes`, which also checks the inputs' sizes, `launch_costs` and `state_room`.
void write_shape_functions(Code& code, const Program& program);

}  // namespace tecc
