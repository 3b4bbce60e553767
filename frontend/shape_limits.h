// Limits on shapes, which keep a small file from taking any amount of time.
#pragma once

#include "tecc/graph.h"

namespace tecc {

/// Call it before working on the axes, as much of that work is quadratic in their number.
void check_rank(size_t rank);

/// The same for the rank that a tensor of sizes asks for.
void check_shape_operand(Value sizes);

/// Also refuses sizes whose formulas are too long to write out: each node can double them.
void check_shape(const Shape& shape);

}  // namespace tecc
