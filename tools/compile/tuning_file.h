// Tuning files: JSON with a format version. docs/tuning.md describes them.
#pragma once

#include <filesystem>

#include "passes/tuning.h"

namespace tecc {

/// Refuses a file that is no tuning file, or is of a later version.
Tuning read_tuning(const std::filesystem::path& path);

/// The file holds either all that it did before, or all of `tuning`.
void write_tuning(const std::filesystem::path& path, const Tuning& tuning);

}  // namespace tecc
