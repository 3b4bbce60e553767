#pragma once

#include "ir/loop/kernel.h"

namespace tecc::cuda {

/// What is stored in a half type needs few digits. Its divisions, and factors such as those of GELU
/// and SiLU, get quicker forms.
Block quicken_half_results(Block block);

}  // namespace tecc::cuda
