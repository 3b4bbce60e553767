// Loads plugins, and stands between their code and the compiler.
#pragma once

#include "tools/compile/pipeline.h"

namespace tecc {

/// Whatever a plugin throws, now or later, becomes a refusal that names it. Later plugins win
/// over earlier ones.
Extensions load_plugins(const std::vector<std::filesystem::path>& paths);

}  // namespace tecc
